//! What an error number says about a file. Most say nothing, and must not be taken for an answer.

use rustix::io::Errno;

/// The path names nothing.
pub fn is_absent(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR)
}

/// The caller lacked descriptors, memory or processes, or was interrupted.
pub fn is_transient(errno: Errno) -> bool {
    matches!(errno, Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN | Errno::INTR)
}

/// The filesystem has lost its server or its device.
pub fn is_broken(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::NOTCONN
            | Errno::CONNABORTED
            | Errno::CONNREFUSED
            | Errno::CONNRESET
            | Errno::SHUTDOWN
            | Errno::STALE
            | Errno::IO
            | Errno::HOSTDOWN
            | Errno::HOSTUNREACH
            | Errno::NETDOWN
            | Errno::NETUNREACH
            | Errno::TIMEDOUT
            | Errno::NODEV
            | Errno::NXIO
            | Errno::UCLEAN
    )
}

/// Makes a call that tidies up, and gives a transient error a few chances to pass.
pub fn retry_transient<T>(mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    for _ in 0..3 {
        match call() {
            Err(errno) if is_transient(errno) || errno == Errno::IO => std::thread::yield_now(),
            result => return result,
        }
    }
    call()
}
