//! A private place in which to make a mount ready, for want of a detached one.
//!
//! Flag changes never propagate, so a mount must be finished before it is attached where others
//! receive it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags as Type, UnmountFlags, mount_change};
use tempfile::TempDir;

use crate::target::Made;
use crate::{Error, Result, refusal};

pub(crate) struct Stage {
    directory: TempDir,
    path: PathBuf,
}

fn open(path: &Path) -> Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map_err(Error::os)
}

impl Stage {
    pub(crate) fn new(is_dir: bool) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix(".mountns-");
        let directory =
            builder.tempdir().or_else(|_| builder.tempdir_in("/run")).map_err(|_| {
                refusal::unsupported("mount(2) needs a writable temporary directory or /run")
            })?;
        let (top, flags) = (directory.path(), MountFlags::empty());
        rustix::mount::mount("mountns", top, "tmpfs", flags, c"mode=700")
            .map_err(refusal::of_mount)?;
        let stage = Self { path: top.join("mount"), directory };
        // Unbindable, so that a recursive bind of a directory above it leaves it out.
        mount_change(stage.directory.path(), Type::UNBINDABLE).map_err(refusal::of_mount)?;
        Made::default().make(open(stage.directory.path())?.as_fd(), "mount".as_ref(), is_dir)?;
        Ok(stage)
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
        .map_err(refusal::of_mount)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Cut from its peers first, or this would unmount their submounts.
        let top = self.directory.path();
        if mount_change(top, Type::PRIVATE | Type::REC).is_ok() {
            let _ = rustix::mount::unmount(top, UnmountFlags::DETACH);
        }
        // `TempDir` would delete recursively, into a mount if one were left.
        self.directory.disable_cleanup(true);
        let _ = std::fs::remove_dir(self.directory.path());
    }
}
