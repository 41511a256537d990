//! What an errno says about a file. Most errnos say nothing about it, and must not be read as an
//! answer such as "not mounted".

use rustix::io::Errno;

/// Whether the errno means that the path does not exist.
pub fn is_absent(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR)
}

/// Whether the caller ran out of descriptors, memory or processes, or was interrupted.
pub fn is_transient(errno: Errno) -> bool {
    matches!(errno, Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN | Errno::INTR)
}

/// Whether the filesystem has lost its server or its device.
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

/// Runs a cleanup step, and retries it up to three times after a transient error or EIO.
///
/// # Errors
///
/// Returns the errno of the last attempt.
pub fn retry_transient<T>(mut call: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    for _ in 0..3 {
        match call() {
            Err(errno) if is_transient(errno) || errno == Errno::IO => std::thread::yield_now(),
            result => return result,
        }
    }
    call()
}
