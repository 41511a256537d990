//! Making a bind ready, by either interface.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::mount::{mount_bind, mount_bind_recursive};

use super::source::Opened;
use crate::attach::{Leftovers, ScratchMount};
use crate::detached::clone_tree;
use crate::sys::{Call, Setattr};
use crate::{Api, Error, ErrorKind, FlagChange, MountStatus, Result, failure, procfs, setattr};

impl Opened<'_> {
    pub(super) fn detached(&self) -> Result<OwnedFd> {
        let bind = self.bind;
        let tree = clone_tree(self.fd.as_fd(), bind.recursive)
            .map_err(|error| self.explain_copy(error))?;
        let apply = |change: Setattr<'_>| {
            change.apply(tree.as_fd()).map_err(|errno| failure::of_call(Call::MountSetattr, errno))
        };
        let (top, all) = (bind.flags.then(bind.tree_flags()), bind.tree_flags());
        let propagation = Some(bind.first_propagation());
        let flags = if bind.recursive { all } else { top };
        apply(Setattr { flags, propagation, id_map: None, recursive: bind.recursive })
            .and_then(|()| match flags == top {
                true => Ok(()),
                false => apply(Setattr { flags: top, ..Setattr::default() }),
            })
            .map_err(setattr::explain_setattr)?;
        if let Some((namespace, recursive)) = &bind.id_map {
            let id_map = Some(namespace.as_fd());
            apply(Setattr { id_map, recursive: *recursive, ..Setattr::default() })
                .map_err(explain_id_map)?;
        }
        Ok(tree)
    }

    pub(super) fn prepare_on_scratch(&self, leftovers: &Leftovers) -> Result<ScratchMount> {
        let bind = self.bind;
        if bind.id_map.is_some() {
            return Err(failure::unsupported(
                "an id-mapped mount takes mount_setattr (Linux 5.12) and a filesystem that allows it",
            ));
        }
        let scratch = ScratchMount::new(self.stat.is_dir(), leftovers)?;
        procfs::with_paths([self.fd.as_fd()], |[source]| match bind.recursive {
            true => mount_bind_recursive(source, scratch.path()),
            false => mount_bind(source, scratch.path()),
        })
        .map_err(|errno| self.explain_copy(failure::of_mount(errno)))?;
        let top = scratch.open()?;
        setattr::set_propagation(top.as_fd(), bind.first_propagation(), true, Api::Classic)?;
        let set =
            |flags: FlagChange, all| setattr::set_flags(top.as_fd(), flags, all, Api::Classic);
        set(bind.tree_flags(), true)?;
        if !bind.flags.is_empty() {
            set(bind.flags.then(bind.tree_flags()), false)?;
        }
        Ok(scratch)
    }

    fn explain_copy(&self, error: Error) -> Error {
        if !error.is(Errno::INVAL) {
            return error;
        }
        let source = &self.bind.source;
        let explained = match MountStatus::of_fd(self.fd.as_fd(), Api::Auto) {
            Ok(status) if status.propagation().is_unbindable() => failure::unbindable(source),
            Err(error) if error.kind() == ErrorKind::InvalidInput => failure::foreign(source),
            Ok(_) if !self.bind.recursive => {
                let message = "mounts below the source came from a more privileged namespace, and \
                               leaving them out would uncover what they hide";
                Error::new(ErrorKind::Locked, "submounts-locked", message)
                    .fix("make the bind recursive")
                    .at(source)
            }
            _ => return error,
        };
        explained.with_errno(Errno::INVAL)
    }
}

fn explain_id_map(error: Error) -> Error {
    if error.is(Errno::INVAL) {
        let message = "the filesystem does not allow id mapping, or the descriptor is not a user \
                       namespace with both of its maps written";
        return failure::unsupported(message).with_errno(Errno::INVAL);
    }
    if error.is(Errno::PERM) && error.finding().is_none() {
        let message = "id mapping takes CAP_SYS_ADMIN over the filesystem and the user namespace, \
                       a namespace other than the first, and a source that is not mapped already";
        return Error::new(ErrorKind::PermissionDenied, "id-map-refused", message)
            .with_errno(Errno::PERM);
    }
    error
}
