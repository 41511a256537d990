//! Preparing a bind mount, with the new mount API or with mount(2).

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::mount::{mount_bind, mount_bind_recursive};

use super::Bind;
use super::source::OpenBind;
use crate::attach::ScratchMount;
use crate::detached::{clone_path, clone_tree};
use crate::path_or_fd::PathOrFd;
use crate::setattr::{apply, explain_setattr, set_flags, set_propagation};
use crate::sys::Setattr;
use crate::{Api, Error, ErrorKind, MountStatus, Propagation, Result, failure, procfs};

impl Bind {
    /// Creates the detached mount with its final flags and propagation type.
    pub(super) fn detached(&self, propagation: Option<Propagation>) -> Result<OwnedFd> {
        // If the path cannot be cloned in one call, opening it first finds the cause.
        let by_path = match &self.source {
            PathOrFd::Path(path) if !self.peer => clone_path(path, self.recursive).ok(),
            _ => None,
        };
        let tree = by_path.map_or_else(|| self.clone_source(&*self.open_source()?), Ok)?;
        self.configure(tree, propagation)
    }

    fn clone_source(&self, source: &OwnedFd) -> Result<OwnedFd> {
        clone_tree(source, self.recursive).map_err(|error| self.explain_bind(error, source))
    }

    fn configure(&self, tree: OwnedFd, propagation: Option<Propagation>) -> Result<OwnedFd> {
        let all = self.flags_of_all_mounts();
        let top = self.flags.then(all);
        let recursive = self.recursive;
        let flags = if recursive { all } else { top };
        if propagation.is_some() || !flags.is_empty() {
            apply(&tree, Setattr { flags, propagation, id_map: None, recursive })
                .map_err(explain_setattr)?;
        }
        if flags != top {
            set_flags(&tree, top, false, Api::Descriptor)?;
        }
        if let Some((namespace, recursive)) = &self.id_map {
            let id_map = Some(namespace.as_fd());
            apply(&tree, Setattr { id_map, recursive: *recursive, ..Setattr::default() })
                .map_err(explain_id_map)?;
        }
        Ok(tree)
    }

    fn explain_bind(&self, error: Error, fd: &OwnedFd) -> Error {
        if !error.is(Errno::INVAL) {
            return error;
        }
        let source = &self.source.name();
        let explained = match MountStatus::of_fd(fd, Api::Auto) {
            Ok(status) if status.propagation().is_unbindable() => failure::unbindable(source),
            Err(error) if error.kind() == ErrorKind::InvalidInput => failure::foreign(source),
            Ok(_) if !self.recursive => {
                let message = "mounts below the source came from a more privileged namespace, and \
                               leaving them out would uncover what they hide";
                Error::new(ErrorKind::Locked, "submounts-locked", message)
                    .fix("use a recursive bind mount (rbind)")
                    .at(source)
            }
            _ => return error,
        };
        explained.with_errno(Errno::INVAL)
    }
}

impl OpenBind<'_> {
    pub(super) fn detached(&self) -> Result<OwnedFd> {
        let bind = self.bind;
        bind.configure(bind.clone_source(&self.fd)?, Some(bind.propagation_before_attaching()))
    }

    pub(super) fn prepare_on_scratch(&self) -> Result<ScratchMount> {
        let bind = self.bind;
        if bind.id_map.is_some() {
            return Err(failure::unsupported(
                "ID mapping requires mount_setattr (Linux 5.12) and a filesystem that supports it",
            ));
        }
        let scratch = ScratchMount::new(self.stat.is_dir(), &self.request.left)?;
        procfs::with_path(&self.fd, |source| match bind.recursive {
            true => mount_bind_recursive(source, &scratch.path),
            false => mount_bind(source, &scratch.path),
        })
        .map_err(|errno| failure::if_source_deleted(failure::of_mount(errno), &self.fd))
        .map_err(|error| bind.explain_bind(error, &self.fd))?;
        let top = scratch.open()?;
        set_propagation(&top, bind.propagation_before_attaching(), true, Api::Classic)?;
        set_flags(&top, bind.flags_of_all_mounts(), true, Api::Classic)?;
        if !bind.flags.is_empty() {
            set_flags(&top, bind.flags.then(bind.flags_of_all_mounts()), false, Api::Classic)?;
        }
        Ok(scratch)
    }
}

fn explain_id_map(error: Error) -> Error {
    if error.is(Errno::INVAL) {
        let message = "the filesystem does not support ID mapping, or the descriptor is not a user \
                       namespace with both of its maps written";
        return failure::unsupported(message).with_errno(Errno::INVAL);
    }
    if error.is(Errno::PERM) && error.finding().is_none() {
        let message = "ID mapping requires CAP_SYS_ADMIN over the filesystem and the user \
                       namespace, a user namespace other than the initial one, and a source that \
                       is not ID-mapped already";
        return error.because("id-map-refused", message);
    }
    error
}
