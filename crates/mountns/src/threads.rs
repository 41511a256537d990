//! Threads for work that a hung server could block forever. The caller can abandon such a thread.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, panic, thread};

use rustix::io::Errno;

use crate::mutex::lock;
use crate::{Error, ErrorKind, MountTable, Result, procfs};

/// Whether a filesystem of this type waits for a server.
pub fn has_server(fs_type: &[u8]) -> bool {
    const TYPES: [&str; 16] = [
        "9p", "afs", "beegfs", "ceph", "cifs", "fuse", "fuseblk", "gfs2", "gpfs", "lustre", "nfs",
        "nfs4", "ocfs2", "orangefs", "smb3", "virtiofs",
    ];
    let main_type = fs_type.split(|byte| *byte == b'.').next().unwrap_or_default();
    TYPES.iter().any(|name| name.as_bytes() == main_type)
}

pub(crate) fn no_thread(cause: &io::Error, consequence: &str) -> Error {
    let message = format!("no thread can be started, and without one {consequence}");
    Error::new(ErrorKind::Other, "no-thread", message)
        .with_errno(Errno::from_io_error(cause).unwrap_or(Errno::AGAIN))
        .fix("raise the limit on processes (pids.max, RLIMIT_NPROC) or on memory, then try again")
}

/// Runs `work` on a new thread, which inherits the caller's mount namespace.
///
/// If no thread can be started, it runs on the calling thread, provided that no FUSE or network
/// filesystem is mounted in this namespace.
///
/// # Errors
///
/// Fails if no thread can be started and the work could hang.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    start(work, false).map(drop)
}

fn start(
    work: impl FnOnce() + Send + 'static,
    needs_thread: bool,
) -> Result<Option<thread::JoinHandle<()>>> {
    // A failed spawn drops its closure, so the work is kept where it can be taken back.
    let slot = Arc::new(Mutex::new(Some(work)));
    let run = move || {
        let work = lock(&slot).take();
        if let Some(work) = work {
            work();
        }
    };
    let cause = match thread::Builder::new().name("mountns".into()).spawn(run.clone()) {
        Ok(thread) => return Ok(Some(thread)),
        Err(cause) => cause,
    };
    let may_hang =
        |table: MountTable| table.iter().any(|it| has_server(crate::bytes::of(it.fs_type())));
    if needs_thread || MountTable::current().map_or(true, may_hang) {
        return Err(no_thread(&cause, "a hung server could block the caller past its deadline"));
    }
    run();
    Ok(None)
}

/// Runs `prepare` and then `work` on a new thread, and waits for it. If no thread can be started,
/// `prepare` is skipped and `work` runs on the calling thread. A panic is passed on.
pub fn on_prepared_thread<T: Send>(
    prepare: impl FnOnce() + Send,
    work: impl Fn() -> T + Sync,
) -> T {
    let body = || {
        prepare();
        work()
    };
    thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, body) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
        Err(_) => work(),
    })
}

/// Runs `work` as [`spawn`] does, and waits for it. `None` means that it is still running at the
/// deadline. A panic is passed on.
///
/// # Errors
///
/// Fails as [`spawn`] does.
pub fn run_with_deadline<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>> {
    wait_for(deadline, false, work)
}

/// Like [`run_with_deadline`]. With `needs_thread`, the work never runs on the calling thread.
pub(crate) fn wait_for<T: Send + 'static>(
    deadline: Instant,
    needs_thread: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let proc = procfs::pinned();
    let body = move || {
        let pinned = proc.map_or(Ok(()), procfs::pin).map_err(Error::os);
        let _ = sender.send(pinned.map(|()| work()));
    };
    let thread = start(body, needs_thread)?;
    let answer = match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        Err(RecvTimeoutError::Timeout) => return Ok(None),
        answer => answer.ok(),
    };
    if let Some(Err(panic)) = thread.map(thread::JoinHandle::join) {
        panic::resume_unwind(panic);
    }
    answer.transpose()
}
