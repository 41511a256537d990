//! Access to `/proc`. It also works on a thread that has entered a mount namespace where `/proc` is
//! missing or belongs to another PID namespace.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, Dir, OFlags};
use rustix::io::Errno;

use crate::{Error, ErrorKind, MountId, Result, fd};

thread_local! {
    /// The `/proc` that was opened before this thread entered another mount namespace. Only this
    /// crate's threads have one, and each of them has its own working directory.
    static PINNED: RefCell<Option<Arc<OwnedFd>>> = const { RefCell::new(None) };
}

pub(crate) fn pinned() -> Option<Arc<OwnedFd>> {
    PINNED.with_borrow(Clone::clone)
}

/// Gives this thread its own root and working directory, and makes it use `proc` as `/proc`.
pub(crate) fn pin(proc: Arc<OwnedFd>) -> Result<(), Errno> {
    unshare(CloneFlags::CLONE_FS).map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
    PINNED.set(Some(proc));
    Ok(())
}

fn at<T>(name: &str, call: impl FnOnce(BorrowedFd<'_>, &str) -> Result<T, Errno>) -> Result<T> {
    let path = format!("/proc/{name}");
    let result = match pinned() {
        Some(proc) => call(proc.as_fd(), name),
        None => call(CWD, &path),
    };
    result.map_err(|errno| match errno {
        Errno::NOENT
            if name.starts_with("thread-self/")
                && matches!(Path::new("/proc/self").try_exists(), Ok(false)) =>
        {
            Error::new(ErrorKind::Unsupported, "proc-missing", "/proc does not show this process")
                .fix("run `mount -t proc proc /proc`")
        }
        _ => Error::os(errno).at(path),
    })
}

pub(crate) fn open_with(name: &str, flags: OFlags) -> Result<OwnedFd> {
    at(name, |dir, path| fd::open_at(dir, path, flags))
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
    at(name, |dir, path| fd::read_link_at(dir, path))
}

/// Lists the entries of a directory whose names are numbers: processes, threads or descriptors.
pub(crate) fn numbers_in(name: &str) -> Result<Vec<u32>> {
    let dir = Dir::new(open_with(name, OFlags::RDONLY | OFlags::DIRECTORY)?).map_err(Error::os)?;
    let entries = dir.collect::<Result<Vec<_>, _>>().map_err(Error::os)?;
    Ok(entries.iter().filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
}

pub(crate) fn no_process(pid: u32) -> Error {
    Error::new(ErrorKind::NotFound, "process-missing", format!("no process {pid} is running"))
}

/// Explains an error from a file in `/proc/PID`.
pub(crate) fn explain(pid: u32, error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => no_process(pid),
        ErrorKind::PermissionDenied => Error::os(Errno::ACCESS)
            .because("privilege-missing", format!("this user may not inspect process {pid}"))
            .fix("run as root, or with CAP_SYS_PTRACE"),
        _ => error,
    }
}

/// Returns the path of an open file. This does not access its filesystem.
pub(crate) fn path_of(fd: impl AsFd) -> Result<PathBuf> {
    read_link(&format!("thread-self/fd/{}", fd.as_fd().as_raw_fd()))
}

/// Returns a name for an open file in a message: its path, or else its entry in `/proc`.
pub(crate) fn name_of(fd: impl AsFd) -> PathBuf {
    path_of(&fd).unwrap_or_else(|_| format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into())
}

/// Opens the directory in `/proc` of the process that `pidfd` refers to.
///
/// `/proc` may belong to an outer PID namespace, where the process has another ID than the one that
/// the caller knows. The pidfd's fdinfo gives the ID that is valid in this `/proc`.
pub(crate) fn directory_of(pidfd: impl AsFd) -> Result<OwnedFd> {
    // The field is -1 once the process has been reaped.
    let pid = || fdinfo_number(&pidfd, "Pid:")?.ok_or_else(|| Error::os(Errno::SRCH));
    let directory = open_with(&pid()?.to_string(), OFlags::PATH | OFlags::DIRECTORY)?;
    // The process still has its ID, so the directory is not that of a successor.
    pid().map(|_| directory)
}

fn fdinfo_number(fd: impl AsFd, field: &str) -> Result<Option<u32>> {
    let text = read(&format!("thread-self/fdinfo/{}", fd.as_fd().as_raw_fd()))?;
    let text = String::from_utf8_lossy(&text);
    Ok(text.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok()))
}

/// Returns the ID of the mount that an open file is on. This does not access its filesystem.
///
/// # Errors
///
/// Fails if `/proc` cannot be read.
pub fn mount_id_of(fd: impl AsFd) -> Result<MountId> {
    fdinfo_number(fd, "mnt_id:")?.map(MountId).ok_or_else(|| Error::os(Errno::NOSYS))
}

/// Runs a system call that accepts only paths, with the path in `/proc` of the descriptor `file`.
pub(crate) fn with_path<T>(
    file: impl AsFd,
    call: impl FnOnce(&Path) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let path = format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd());
    let Some(proc) = pinned() else { return call(path.as_ref()) };
    let before = fd::open(".", OFlags::PATH)?;
    rustix::process::fchdir(proc)?;
    let result = call(path.trim_start_matches("/proc/").as_ref());
    rustix::process::fchdir(before).and(result)
}
