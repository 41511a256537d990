//! Reaching `/proc`, also from a thread that has entered a namespace where it is absent or
//! belongs to someone else.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::{Error, ErrorKind, MountId, Result};

thread_local! {
    /// The `/proc` that this thread brought along. Only our own threads have one, and each of them
    /// has a working directory of its own.
    static BROUGHT: RefCell<Option<Arc<OwnedFd>>> = const { RefCell::new(None) };
}

pub(crate) fn brought() -> Option<Arc<OwnedFd>> {
    BROUGHT.with_borrow(Clone::clone)
}

/// Makes this thread use `proc`. It must not share its working directory.
pub(crate) fn bring(proc: Arc<OwnedFd>) {
    BROUGHT.set(Some(proc));
}

fn at<T>(name: &str, call: impl FnOnce(BorrowedFd<'_>, &str) -> Result<T, Errno>) -> Result<T> {
    use std::os::fd::AsFd;
    let path = format!("/proc/{name}");
    let result = match brought() {
        Some(proc) => call(proc.as_fd(), name),
        None => call(CWD, &path),
    };
    result.map_err(|errno| match errno {
        Errno::NOENT
            if name.starts_with("thread-self/")
                && matches!(Path::new("/proc/self").try_exists(), Ok(false)) =>
        {
            Error::new(ErrorKind::Unsupported, "proc-missing", "/proc does not show this process")
                .fix("mount -t proc proc /proc")
        }
        _ => Error::os(errno).at(path),
    })
}

pub(crate) fn open_with(name: &str, flags: OFlags) -> Result<OwnedFd> {
    at(name, |dir, path| rustix::fs::openat(dir, path, flags | OFlags::CLOEXEC, Mode::empty()))
}

pub(crate) fn open(name: &str) -> Result<File> {
    open_with(name, OFlags::RDONLY).map(File::from)
}

pub(crate) fn read(name: &str) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    open(name)?.read_to_end(&mut text).map_err(Error::io)?;
    Ok(text)
}

pub(crate) fn read_link(name: &str) -> Result<PathBuf> {
    let link = at(name, |dir, path| rustix::fs::readlinkat(dir, path, Vec::new()))?;
    Ok(OsString::from_vec(link.into_bytes()).into())
}

/// The entries of a directory whose names are numbers: processes, threads or descriptors.
pub(crate) fn numbers_in(name: &str) -> Result<Vec<u32>> {
    let dir = Dir::new(open_with(name, OFlags::RDONLY | OFlags::DIRECTORY)?).map_err(Error::os)?;
    let entries = dir.collect::<Result<Vec<_>, _>>().map_err(Error::os)?;
    Ok(entries.iter().filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
}

pub(crate) fn no_process(pid: u32) -> Error {
    Error::new(ErrorKind::NotFound, "process-missing", format!("no process {pid} is running"))
}

/// Explains an error from a file of process `pid`.
pub(crate) fn of(pid: u32, error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => no_process(pid),
        ErrorKind::PermissionDenied => {
            let message = format!("this user may not look into process {pid}");
            Error::new(ErrorKind::PermissionDenied, "privilege-missing", message)
                .with_errno(Errno::ACCESS)
                .fix("run as root, or with CAP_SYS_PTRACE")
        }
        _ => error,
    }
}

/// The path of an open file. This does not touch its filesystem.
pub(crate) fn path_of(fd: BorrowedFd<'_>) -> Result<PathBuf> {
    read_link(&format!("thread-self/fd/{}", fd.as_raw_fd()))
}

/// The mount of the descriptor that the `fdinfo` file `name` describes.
pub(crate) fn mount_in_fdinfo(name: &str) -> Result<MountId> {
    let text = read(name)?;
    let text = String::from_utf8_lossy(&text);
    let id = text.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.map(MountId).ok_or_else(|| Error::os(Errno::NOSYS))
}

/// The mount of an open file. This does not touch its filesystem.
pub(crate) fn mount_of(fd: BorrowedFd<'_>) -> Result<MountId> {
    mount_in_fdinfo(&format!("thread-self/fdinfo/{}", fd.as_raw_fd()))
}

/// Runs a call that takes only paths, giving it a path for each descriptor.
pub(crate) fn with_paths<T, const N: usize>(
    fds: [BorrowedFd<'_>; N],
    call: impl FnOnce([PathBuf; N]) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let paths = |proc| fds.map(|fd| format!("{proc}thread-self/fd/{}", fd.as_raw_fd()).into());
    let Some(proc) = brought() else { return call(paths("/proc/")) };
    let before = rustix::fs::open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    rustix::process::fchdir(proc)?;
    let result = call(paths(""));
    rustix::process::fchdir(before).and(result)
}
