//! Joining a cgroup between fork and exec.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::{Errno, retry_on_intr};

/// A child can report only one number to its parent. This bit, which is far above any errno, marks
/// the number as a failure to join the cgroup.
const JOIN_FAILED: i32 = 1 << 24;

/// Makes the child write itself into `procs`, and look for its program among `programs`, before it
/// execs.
///
/// If either fails, the child adds the errno to the eventfd `failures` and exits. If it returned
/// the error through `Command` instead, `Command` would wait for it, and would panic if the calling
/// program had reaped it first.
pub(crate) fn join_before_exec(
    command: &mut Command,
    procs: OwnedFd,
    programs: Vec<CString>,
    failures: Arc<OwnedFd>,
) {
    let join = move || {
        let code = match retry_on_intr(|| rustix::io::write(&procs, b"0")) {
            Ok(_) => match predict_exec_error(&programs) {
                Some(errno) => errno.raw_os_error(),
                None => return Ok(()),
            },
            Err(errno) => errno.raw_os_error() | JOIN_FAILED,
        };
        let number = u64::from(code.unsigned_abs()).to_ne_bytes();
        if rustix::io::write(&failures, &number).is_ok() {
            // SAFETY: it ends the child, and runs none of the parent's exit handlers.
            unsafe { libc::_exit(127) }
        }
        Err(io::Error::from_raw_os_error(code))
    };
    // SAFETY: the hook only makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(join) };
}

/// Returns the error that `execvp(3)` is certain to fail with for these paths, if there is one.
fn predict_exec_error(programs: &[CString]) -> Option<Errno> {
    let mut why = None;
    for program in programs {
        match rustix::fs::accessat(CWD, program.as_c_str(), Access::EXEC_OK, AtFlags::EACCESS) {
            Err(Errno::NOENT) => why = why.or(Some(Errno::NOENT)),
            // Without `faccessat2`, the kernel answers as if only root had capabilities.
            Err(Errno::ACCESS) if rustix::process::geteuid().is_root() => why = Some(Errno::ACCESS),
            _ => return None,
        }
    }
    why
}

/// Returns the child, or the error that it reported to `failures` before it exited.
pub(crate) fn check_started(mut child: Child, failures: &OwnedFd) -> io::Result<Child> {
    let mut number = [0; 8];
    // Reading an eventfd into eight bytes fails only if its count is zero.
    if retry_on_intr(|| rustix::io::read(failures, &mut number)).is_err() {
        return Ok(child);
    }
    // This fails if the calling program has reaped the child already.
    let _ = child.wait();
    Err(io::Error::from_raw_os_error(u64::from_ne_bytes(number) as i32))
}

/// Returns the errno of the write to `cgroup.procs`, if that write is what failed in the child.
pub(crate) fn join_failure(error: &io::Error) -> Option<Errno> {
    let code = error.raw_os_error().filter(|code| code & JOIN_FAILED != 0)?;
    Some(Errno::from_raw_os_error(code & !JOIN_FAILED))
}
