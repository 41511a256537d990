//! Opening the source of a bind mount.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use nodekit_types::text::{printable, shell_word};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Bind;
use crate::attach::Request;
use crate::stat::FileStat;
use crate::{
    Api, Error, ErrorKind, MountId, MountStatus, MountTable, Propagation, Result, fd, procfs,
};

/// A bind mount whose source has been opened.
pub(super) struct OpenBind<'a> {
    pub(super) bind: &'a Bind,
    pub(super) request: &'a Request,
    pub(super) fd: Arc<OwnedFd>,
    pub(super) stat: FileStat,
    /// For a shared bind: the source's mount table, mount ID and resolved path.
    pub(super) shared_source: Option<(MountTable, MountId, PathBuf)>,
}

impl<'a> OpenBind<'a> {
    pub(super) fn new(bind: &'a Bind, request: &'a Request) -> Result<Self> {
        let fd = bind.open_source()?;
        let stat = FileStat::of(&fd).map_err(|errno| Error::os(errno).at(bind.source.name()))?;
        let mut shared_source = None;
        if bind.wanted_propagation() == Some(Propagation::Shared) {
            let (id, path) = (procfs::mount_id_of(&fd)?, procfs::path_of(&fd)?);
            shared_source = Some((MountTable::current()?, id, path));
        }
        Ok(Self { bind, request, fd, stat, shared_source })
    }
}

impl Bind {
    pub(super) fn open_source(&self) -> Result<Arc<OwnedFd>> {
        // Only a request for a directory triggers an automount.
        let opened =
            self.source.open(|path| match fd::open(path, OFlags::PATH | OFlags::DIRECTORY) {
                Err(Errno::NOTDIR) => fd::open(path, OFlags::PATH),
                opened => opened,
            });
        let checked = opened.map_err(explain).and_then(|fd| match self.peer {
            true => require_shared(&fd).map(|()| fd),
            false => Ok(fd),
        });
        checked.map_err(|error| error.at(self.source.name()))
    }
}

fn require_shared(source: &OwnedFd) -> Result<()> {
    let status = MountStatus::of_fd(source, Api::Auto)?;
    if status.propagation().is_shared() {
        return Ok(());
    }
    let point = status.mount_point();
    let message = format!(
        "the source is on the mount {}, which is not shared, so the bind cannot be its peer",
        printable(point)
    );
    let share = format!("run `mount --make-shared {}` first", shell_word(point));
    let fix = match status.propagation().is_slave() {
        true => format!(
            "it is a slave, so bind from the mount namespace of its master. Only if mounts need \
             not reach the master, {share}"
        ),
        false => share,
    };
    Err(Error::new(ErrorKind::Conflict, "source-not-shared", message).fix(fix))
}

fn explain(errno: Errno) -> Error {
    match errno {
        Errno::NOENT => Error::os(errno)
            .because("source-missing", "the source does not exist")
            .fix("create it; if a CSI plugin mounted it, `nodekit doctor` says why it is missing"),
        _ => Error::os(errno),
    }
}
