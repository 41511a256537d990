//! A private tmpfs under which a mount is prepared, where a detached mount cannot be used.
//!
//! Flag changes never propagate, so a mount must have its final flags before it is attached where
//! other namespaces receive it.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nodekit_types::text::printable;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags as Type, UnmountFlags, mount, mount_change};

use crate::errno::{self, retry_transient};
use crate::mutex::lock;
use crate::target::CreatedPaths;
use crate::{Error, Result, failure, fd, procfs};

/// A sentence for each scratch directory that one call could not remove.
pub(crate) type Leftovers = Arc<Mutex<Vec<String>>>;

/// The scratch directories that earlier calls of this process could not remove.
static ABANDONED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Tries once more to remove what earlier calls have left.
pub(super) fn remove_abandoned() {
    let mut left = std::mem::take(&mut *lock(&ABANDONED));
    // Someone may have put a symlink in its place since. Only a mount point gives EBUSY.
    let try_again = |directory: &Path| match rustix::fs::rmdir(directory) {
        Err(Errno::BUSY) => remove(directory),
        other => other,
    };
    left.retain(|directory| try_again(directory).is_err_and(|errno| !errno::is_absent(errno)));
    lock(&ABANDONED).extend(left);
}

fn unmount(directory: &Path) -> Result<(), Errno> {
    // It must become private first, or this would unmount the submounts of its peers.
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
    /// The directory or file to mount on.
    pub(crate) path: PathBuf,
    leftovers: Leftovers,
}

fn create_directory() -> Result<PathBuf> {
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
        let (directory, leftovers) = (create_directory()?, leftovers.clone());
        let scratch = Self { path: directory.join("mount"), directory, leftovers };
        mount("mountns", &scratch.directory, "tmpfs", MountFlags::empty(), c"mode=700")
            .map_err(failure::of_mount)?;
        // Unbindable, so that a recursive bind of a directory above it leaves it out.
        mount_change(&scratch.directory, Type::UNBINDABLE).map_err(failure::of_mount)?;
        let directory = fd::open(&scratch.directory, OFlags::PATH).map_err(Error::os)?;
        CreatedPaths::default().create(directory, "mount".as_ref(), is_dir)?;
        Ok(scratch)
    }

    /// Opens the mount at `path`.
    pub(crate) fn open(&self) -> Result<OwnedFd> {
        fd::open(&self.path, OFlags::PATH).map_err(Error::os)
    }

    pub(super) fn bind_on(&self, target: &OwnedFd) -> Result<()> {
        procfs::with_path(target, |target| rustix::mount::mount_bind_recursive(&self.path, target))
            .map_err(failure::of_mount)
    }
}

impl Drop for ScratchMount {
    fn drop(&mut self) {
        if let Err(errno) = remove(&self.directory) {
            let directory = printable(&self.directory);
            let sentence = format!("The scratch directory {directory} is still there: {errno}");
            lock(&self.leftovers).push(sentence);
            lock(&ABANDONED).push(self.directory.clone());
        }
    }
}
