//! Edits the propagation options of binds, and `linux.rootfsPropagation`.

use mountns::Propagation;
use mountns::shared::PropagationOption;
use nodekit_types::MountPropagation;
use nodekit_types::text::printable;

use super::Draft;
use crate::layout::Entry;
use crate::{ChangeKind, Error, ErrorKind, Result};

/// Makes `new` the only propagation option. It goes where the first one was, or else last.
fn replace_propagation(options: &mut Vec<String>, new: PropagationOption) {
    let is_propagation = |option: &String| PropagationOption::parse(option).is_some();
    let position = options.iter().position(is_propagation).unwrap_or(options.len());
    options.retain(|option| !is_propagation(option));
    options.insert(position, new.to_string());
}

/// Turns `private`, `slave` and `unbindable` into their recursive forms.
fn extend_to_submounts(options: &mut Vec<String>) {
    for option in options {
        if PropagationOption::parse(&option).is_some_and(|it| it.kind != Propagation::Shared) {
            option.insert(0, 'r');
        }
    }
}

impl Draft {
    /// Gives a bind exactly one propagation option, for `wanted`, unless it already has that.
    pub(super) fn set_propagation(&mut self, index: usize, wanted: MountPropagation, why: &str) {
        let entry = &self.layout.mounts[index];
        if !entry.propagation_options().map(PropagationOption::direction).eq([wanted]) {
            // crun would make the bind itself recursive if it had a recursive propagation option.
            let option = PropagationOption::of(wanted, entry.is_rbind());
            self.edit_options(index, why, |options| replace_propagation(options, option));
        }
    }

    /// Returns the `rootfsPropagation` that `wanted` requires, unless the present one is enough.
    pub(super) fn required_rootfs_propagation(
        &self,
        wanted: MountPropagation,
    ) -> Result<Option<PropagationOption>> {
        let (layout, both_ways) = (&self.layout, wanted == MountPropagation::Bidirectional);
        let conflict = |why: &str| {
            Err(Error::new(ErrorKind::Conflict, format!("no bind can be {wanted}: {why}")))
        };
        if both_ways && layout.namespace("user").is_some() {
            return conflict("the kernel does not propagate a user namespace's mounts to the host");
        }
        match layout.rootfs_option() {
            _ if wanted == MountPropagation::None => Ok(None),
            Some(old) if old.direction() >= wanted => Ok(None),
            // A non-recursive value leaves the host's other mounts shared, and that must not change.
            Some(old) if !old.recursive && old.kind != Propagation::Unbindable => {
                Ok(Some(PropagationOption::of(wanted, false)))
            }
            None | Some(PropagationOption { kind: Propagation::Unbindable, .. })
                if !layout.rootfs_propagation.is_empty() =>
            {
                let old = printable(&layout.rootfs_propagation);
                conflict(&format!("linux.rootfsPropagation is \"{old}\"; remove it"))
            }
            // Every runtime accepts "shared". "slave" would apply only to the host's root mount.
            _ => Ok(Some(PropagationOption::of(wanted, !both_ways))),
        }
    }

    /// Raises `rootfsPropagation` to allow `wanted`, and keeps the propagation of the other binds.
    pub(super) fn raise_rootfs_propagation(&mut self, wanted: MountPropagation) -> Result<()> {
        let Some(new) = self.required_rootfs_propagation(wanted)? else { return Ok(()) };
        let (old, old_default) = (self.layout.rootfs_option(), self.default_propagation());
        self.layout.rootfs_propagation = new.to_string();
        let what = match old {
            Some(old) => format!("raised linux.rootfsPropagation from \"{old}\" to \"{new}\""),
            None => format!("set linux.rootfsPropagation to \"{new}\""),
        };
        self.record(ChangeKind::RootMode, None, format!("{what}: a {wanted} bind needs it"));
        let was_private = old.is_some_and(|old| old.kind == Propagation::Private);
        if self.layout.binds_inherit_peers() || was_private {
            self.isolate_binds(old_default, |_| true);
        }
        Ok(())
    }

    /// Returns the propagation that a bind with no propagation option is meant to have.
    pub(super) fn default_propagation(&self) -> MountPropagation {
        match self.layout.rootfs_option().map(|option| option.kind) {
            Some(Propagation::Slave) => MountPropagation::HostToContainer,
            _ => MountPropagation::None,
        }
    }

    /// Stops the chosen binds from inheriting `rootfsPropagation`, unless they ask to be shared.
    /// A bind with no propagation option gets the one for `limit`.
    pub(super) fn isolate_binds(
        &mut self,
        limit: MountPropagation,
        chosen: impl Fn(&Entry) -> bool,
    ) {
        let why = match self.layout.binds_inherit_peers() {
            true => "linux.rootfsPropagation would let mounts below it leak to the host",
            false => "the new linux.rootfsPropagation would let the host's mounts appear below it",
        };
        for index in 0..self.layout.mounts.len() {
            let entry = &self.layout.mounts[index];
            if !entry.is_bind() || !chosen(entry) {
                continue;
            }
            if entry.direction().is_none() {
                self.set_propagation(index, limit, why);
            } else if entry.exposes_submounts() {
                self.edit_options(index, why, extend_to_submounts);
            }
        }
    }
}
