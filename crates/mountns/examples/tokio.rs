//! Calling mountns from tokio: `cargo run -p mountns --example tokio -- /proc`.
//!
//! Every call blocks, so it goes through `spawn_blocking`. The mount namespace is that of the pool's
//! thread, which is the process's own: never call `setns` on one, and use `Namespace::run` instead.
//!
//! **Cancellation.** Dropping the future, as a gRPC server does when its client gives up, does not
//! stop the call. It runs to its end, and its result is thrown away. So:
//!
//! - move the volume's lock into the closure, or a retry would start beside the first call;
//! - use `ensure`, so that the retry finds the finished work and answers `Unchanged`;
//! - give a deadline to whatever may hang, since tokio waits for its pool when it shuts down.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mountns::{Health, Watcher};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Mutex;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

/// Runs `work` while holding `lock`, which stays held until it ends even if this future is dropped.
async fn locked<T: Send + 'static>(
    lock: Arc<Mutex<()>>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let guard = lock.lock_owned().await;
    spawn_blocking(move || {
        let _held = guard;
        work()
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = PathBuf::from(std::env::args_os().nth(1).ok_or("give a mount point")?);
    let volume = Arc::new(Mutex::new(()));
    let probe = |caller: &'static str, slowness| {
        let path = path.clone();
        locked(Arc::clone(&volume), move || {
            std::thread::sleep(slowness);
            let health = Health::probe(path, Instant::now() + Duration::from_secs(5));
            println!("{caller} call has ended: {health:?}");
        })
    };

    let first = timeout(Duration::from_millis(10), probe("the first", Duration::from_millis(200)));
    if first.await.is_err() {
        println!("the first caller gave up, and its call goes on");
    }
    probe("the second", Duration::ZERO).await?;

    println!("watching the table for a second");
    // SAFETY: a watcher keeps one descriptor open for its whole life.
    #[allow(unsafe_code)]
    let registered =
        unsafe { AsyncFd::register_with_interest(Watcher::current()?, Interest::READABLE) };
    let mut watcher = registered?;
    loop {
        // On a node with thousands of mounts, this read belongs in `spawn_blocking` too.
        watcher.get_mut().changes()?.iter().for_each(|change| println!("{change:?}"));
        match timeout(Duration::from_secs(1), watcher.readable()).await {
            Ok(ready) => ready?.clear_ready(),
            Err(_) => return Ok(()),
        }
    }
}
