//! The state of one unmount call. An error lists the changes that are recorded here.

use std::collections::BTreeMap;

use nodekit_types::text::printable;

use super::Unmount;
use super::restore::PropagationBackup;
use crate::{Error, ErrorKind, Mount, Result, bytes, threads};

/// An unmount in progress, with what it has changed so far.
#[derive(Default)]
pub(super) struct Job {
    pub(super) options: Unmount,
    pub(super) removed: usize,
    /// A sentence for each change other than an unmount. These matter only while the tree is
    /// mounted.
    pub(super) changed: Vec<String>,
    /// A sentence for each aborted filesystem. These still matter after the tree is unmounted,
    /// because other mounts share the filesystem.
    pub(super) aborted: BTreeMap<Option<(u32, u32)>, String>,
    /// Whether the tree that is being unmounted has been made private.
    pub(super) is_private: bool,
    /// The means to restore its propagation.
    pub(super) backup: Option<PropagationBackup>,
    /// A description of each propagated copy that could not be unmounted.
    pub(super) copies_left: Vec<String>,
}

impl Job {
    pub(super) fn new(options: &Unmount) -> Self {
        Self { options: options.clone(), ..Self::default() }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.removed > 0 || self.is_private || !self.changed.is_empty()
    }

    /// Records a forced unmount of `mount`. `None` is a mount that could not be looked up.
    pub(super) fn record_abort(&mut self, mount: Option<Mount<'_>>) {
        if mount.is_some_and(|mount| !threads::has_server(bytes::of(mount.fs_type()))) {
            return;
        }
        let device = mount.map(|mount| (mount.device().major(), mount.device().minor()));
        self.aborted.entry(device).or_insert_with(|| match mount {
            Some(mount) => format!(
                "The requests of the filesystem at {} were aborted, for all of its users",
                printable(mount.mount_point())
            ),
            None => "The filesystem's requests were aborted, if it has a server".to_owned(),
        });
    }

    /// Tries to restore the propagation of a tree that stays mounted.
    pub(super) fn restore_propagation(&mut self, top: Mount<'_>) {
        if self.backup.take().is_some_and(|backup| backup.restore(top)) {
            self.is_private = false;
        }
    }

    /// Forgets the changes to a tree that has been unmounted.
    pub(super) fn tree_is_gone(&mut self) {
        self.changed.clear();
        (self.is_private, self.backup) = (false, None);
    }

    /// Returns the number of unmounts, or an error that lists the changes that remain.
    pub(super) fn finish(self, result: Result<()>) -> Result<usize> {
        let mut error = match result {
            Ok(()) if self.copies_left.is_empty() => return Ok(self.removed),
            Ok(()) => {
                let copies = self.copies_left.join(", nor at ");
                let message = format!("it is unmounted here, but not at {copies}");
                Error::new(ErrorKind::Busy, "copy-left", message)
                    .fix("unmount that copy in its own namespace, or stop that container")
            }
            Err(error) => error,
        };
        if !self.aborted.is_empty() {
            error = super::explain::after_abort(error).leaving_all(self.aborted.into_values());
        }
        let unmounts =
            (self.removed > 0).then(|| format!("{} other mount(s) were unmounted", self.removed));
        let private = self.is_private.then(|| "The tree's propagation is now private".to_owned());
        Err(error.leaving_all(unmounts).leaving_all(self.changed).leaving_all(private))
    }
}
