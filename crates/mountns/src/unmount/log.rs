//! What an unmount has changed so far, for its error to list.

use std::collections::BTreeMap;

use nodekit_types::text::printable;

use super::rejoin::Model;
use crate::{Error, ErrorKind, Mount, Result, bytes, threads};

/// What an unmount has done so far.
#[derive(Default)]
pub(super) struct Log {
    pub(super) removed: usize,
    /// Changes other than unmounts, in words. They matter only while their tree is still mounted.
    pub(super) changed: Vec<String>,
    /// The abort of each filesystem, in words. It outlasts the tree, since other mounts share it.
    pub(super) aborted: BTreeMap<Option<(u32, u32)>, String>,
    /// Whether the tree that is being unmounted has been made private.
    pub(super) is_private: bool,
    /// What can take that back.
    pub(super) model: Option<Model>,
    /// The copies that could not be removed, in words.
    pub(super) copies_left: Vec<String>,
}

impl Log {
    pub(super) fn has_changes(&self) -> bool {
        self.removed > 0 || self.is_private || !self.changed.is_empty()
    }

    /// Notes that a forced unmount has reached `mount`, or a mount that could not be looked up.
    pub(super) fn forced(&mut self, mount: Option<Mount<'_>>) {
        if mount.is_some_and(|mount| !threads::has_server(bytes::of(mount.fs_type()))) {
            return;
        }
        let device = mount.map(|mount| (mount.device().major(), mount.device().minor()));
        self.aborted.entry(device).or_insert_with(|| match mount {
            Some(mount) => format!(
                "the aborting of the requests of the filesystem at {}, for all of its users",
                printable(mount.mount_point())
            ),
            None => "the aborting of the filesystem's requests, if it has a server".to_owned(),
        });
    }

    /// Takes back the change of propagation, if it can, for a tree that stays mounted.
    pub(super) fn restore_propagation(&mut self, top: Mount<'_>) {
        if self.model.take().is_some_and(|model| model.restore(top)) {
            self.is_private = false;
        }
    }

    /// Forgets the changes to a tree that has gone.
    pub(super) fn tree_is_gone(&mut self) {
        self.changed.clear();
        (self.is_private, self.model) = (false, None);
    }

    /// Adds to an error what stays changed.
    pub(super) fn explain(self, result: Result<()>) -> Result<usize> {
        let mut error = match result {
            Ok(()) if self.copies_left.is_empty() => return Ok(self.removed),
            Ok(()) => {
                let message =
                    format!("it is unmounted here, but {} stays", self.copies_left.join(", and "));
                Error::new(ErrorKind::Busy, "copy-left", message)
                    .fix("unmount that copy in its own namespace, or stop that container")
            }
            Err(error) => error,
        };
        if !self.aborted.is_empty() {
            error = super::explain::after_abort(error).leaving_all(self.aborted.into_values());
        }
        let unmounts = (self.removed > 0)
            .then(|| format!("the unmounting of {} other mount(s)", self.removed));
        let private =
            self.is_private.then(|| "the change of the tree's propagation to private".to_owned());
        Err(error.leaving_all(unmounts).leaving_all(self.changed).leaving_all(private))
    }
}
