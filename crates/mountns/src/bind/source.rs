//! Opening the source of a bind mount.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Bind;
use crate::stat::FileStat;
use crate::{Error, ErrorKind, MountTable, Propagation, Result, Target};

/// A bind with its source open.
pub(super) struct Opened<'a> {
    pub(super) bind: &'a Bind,
    pub(super) target: &'a Target,
    pub(super) fd: OwnedFd,
    pub(super) stat: FileStat,
    /// The source's table, for a bind that stays its peer.
    pub(super) table: Option<(MountTable, crate::MountId, PathBuf)>,
}

impl<'a> Opened<'a> {
    pub(super) fn new(bind: &'a Bind, target: &'a Target) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let open = |flags| rustix::fs::open(&bind.source, flags, rustix::fs::Mode::empty());
        // Asking for a directory is what sets off an automount.
        let opened = match open(flags | OFlags::DIRECTORY) {
            Err(Errno::NOTDIR) => open(flags),
            opened => opened,
        };
        let (stat, fd) = opened.and_then(|fd| Ok((FileStat::of(&fd)?, fd))).map_err(|errno| {
            let error = match errno {
                Errno::NOENT => Error::new(
                    ErrorKind::NotFound,
                    "source-missing",
                    "the source does not exist",
                )
                .with_errno(errno)
                .fix(
                    "make it; if a plugin mounted it, `nodekit doctor` says why it did not arrive",
                ),
                _ => Error::os(errno),
            };
            error.at(&bind.source)
        })?;
        let place = || {
            let (id, path) =
                (crate::procfs::mount_of(fd.as_fd())?, crate::procfs::path_of(fd.as_fd())?);
            Ok((MountTable::current()?, id, path))
        };
        let table = (bind.propagation == Some(Propagation::Shared)).then(place).transpose()?;
        Ok(Self { bind, target, fd, stat, table })
    }
}
