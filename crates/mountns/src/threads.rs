//! Threads for work that a hung server could block forever. The caller can abandon such a thread.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, panic, thread};

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::gettid;

use crate::mutex::lock;
use crate::{Error, ErrorKind, MountTable, Result, procfs, sys, wait};

/// Whether a filesystem of this type waits for a server.
pub fn has_server(fs_type: &[u8]) -> bool {
    const TYPES: [&str; 16] = [
        "9p", "afs", "beegfs", "ceph", "cifs", "fuse", "fuseblk", "gfs2", "gpfs", "lustre", "nfs",
        "nfs4", "ocfs2", "orangefs", "smb3", "virtiofs",
    ];
    let main_type = fs_type.split(|byte| *byte == b'.').next().unwrap_or_default();
    TYPES.iter().any(|name| name.as_bytes() == main_type)
}

/// Waits until a thread that has been joined is no longer part of the process.
///
/// Joining returns as soon as the thread has let go of its memory. Until it is gone, the kernel
/// refuses `unshare(CLONE_NEWUSER)`, and `setns` into a user or mount namespace.
fn wait_until_gone(thread: Pid) {
    // A debugger that is stopped keeps the thread from going, so the wait has a limit.
    wait::until(wait::in_millis(10_000), || sys::has_left_process(thread).then_some(()));
}

/// Runs `work` on a new thread, and returns when that thread is gone. A panic is passed on.
pub(crate) fn run_to_end<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("mountns".into());
        let joined = builder.spawn_scoped(scope, || (work(), gettid()))?.join();
        let (answer, thread) = joined.unwrap_or_else(|panic| panic::resume_unwind(panic));
        wait_until_gone(thread);
        Ok(answer)
    })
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
) -> Result<Option<thread::JoinHandle<Pid>>> {
    // A failed spawn drops its closure, so the work is kept where it can be taken back.
    let slot = Arc::new(Mutex::new(Some(work)));
    let run = move || {
        let work = lock(&slot).take();
        if let Some(work) = work {
            work();
        }
        gettid()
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
    run_to_end(body).unwrap_or_else(|_| work())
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
    if let Some(thread) = thread {
        wait_until_gone(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
    }
    answer.transpose()
}
