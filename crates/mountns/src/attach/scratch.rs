//! A private place in which to make a mount ready, for want of a detached one.
//!
//! Flag changes never propagate, so a mount must be finished before it is attached where others
//! receive it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nodekit_types::text::printable;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags as Type, UnmountFlags, mount_change};

use crate::errno::{self, retry_transient};
use crate::target::CreatedPaths;
use crate::{Error, Result, failure};

/// The scratch mounts and directories that one call could not remove, in words.
#[derive(Clone, Default)]
pub(crate) struct Leftovers(Arc<Mutex<Vec<String>>>);

impl Leftovers {
    fn add(&self, what: String) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(what);
    }

    pub(super) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The scratch directories that earlier calls of this process could not remove.
static ABANDONED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn abandoned() -> MutexGuard<'static, Vec<PathBuf>> {
    ABANDONED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tries once more to remove what earlier calls have left.
pub(super) fn remove_abandoned() {
    let mut left = std::mem::take(&mut *abandoned());
    // Someone may have put a symlink in its place since. Only a mount point gives EBUSY.
    let try_again = |directory: &Path| match rustix::fs::rmdir(directory) {
        Err(Errno::BUSY) => remove(directory),
        other => other,
    };
    left.retain(|directory| try_again(directory).is_err_and(|errno| !errno::is_absent(errno)));
    abandoned().extend(left);
}

fn unmount(directory: &Path) -> Result<(), Errno> {
    // Made private first, or this would unmount the submounts of its peers.
    let private = || mount_change(directory, Type::PRIVATE | Type::REC);
    private().or_else(|_| retry_transient(private))?;
    retry_transient(|| rustix::mount::unmount(directory, UnmountFlags::DETACH))
}

/// Removes a scratch directory, with the mounts on it if it has any.
fn remove(directory: &Path) -> Result<(), Errno> {
    let rmdir = || retry_transient(|| rustix::fs::rmdir(directory));
    match unmount(directory) {
        Ok(()) => rmdir(),
        Err(errno) => rmdir().map_err(|other| if other == Errno::BUSY { errno } else { other }),
    }
}

pub(crate) struct ScratchMount {
    directory: PathBuf,
    path: PathBuf,
    leftovers: Leftovers,
}

fn open(path: &Path) -> Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map_err(Error::os)
}

fn make_directory() -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    // tempfile's own `tempdir` hides the error number, and deletes recursively.
    let builder = builder.prefix(".mountns-").disable_cleanup(true);
    let mut last = Errno::NOENT;
    for parent in [std::env::temp_dir(), "/run".into()] {
        let created = builder.make_in(parent, |path| {
            Ok(rustix::fs::mkdir(path, Mode::RWXU).inspect_err(|errno| last = *errno)?)
        });
        if let Ok(created) = created {
            return Ok(created.path().to_owned());
        }
    }
    if errno::is_absent(last) || matches!(last, Errno::ACCESS | Errno::PERM | Errno::ROFS) {
        return Err(failure::unsupported("mount(2) needs a writable temporary directory or /run"));
    }
    Err(Error::os(last).at("/run"))
}

impl ScratchMount {
    pub(crate) fn new(is_dir: bool, leftovers: &Leftovers) -> Result<Self> {
        let (directory, leftovers) = (make_directory()?, leftovers.clone());
        let scratch = Self { path: directory.join("mount"), directory, leftovers };
        rustix::mount::mount(
            "mountns",
            &scratch.directory,
            "tmpfs",
            MountFlags::empty(),
            c"mode=700",
        )
        .map_err(failure::of_mount)?;
        // Unbindable, so that a recursive bind of a directory above it leaves it out.
        mount_change(&scratch.directory, Type::UNBINDABLE).map_err(failure::of_mount)?;
        CreatedPaths::default().make(
            open(&scratch.directory)?.as_fd(),
            "mount".as_ref(),
            is_dir,
        )?;
        Ok(scratch)
    }

    /// Where to mount.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Opens what is mounted there.
    pub(crate) fn open(&self) -> Result<OwnedFd> {
        open(&self.path)
    }

    pub(super) fn bind_on(&self, target: BorrowedFd<'_>) -> Result<()> {
        crate::procfs::with_paths([target], |[target]| {
            rustix::mount::mount_bind_recursive(&self.path, target)
        })
        .map_err(failure::of_mount)
    }
}

impl Drop for ScratchMount {
    fn drop(&mut self) {
        if let Err(errno) = remove(&self.directory) {
            let directory = printable(&self.directory);
            self.leftovers.add(format!("the scratch directory {directory} ({errno})"));
            abandoned().push(self.directory.clone());
        }
    }
}
