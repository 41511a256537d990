//! Propagation words and the root mode.

use mountns::Propagation;
use mountns::shared::PropagationOption;
use nodekit_types::MountPropagation;
use nodekit_types::text::printable;

use super::Draft;
use crate::layout::Entry;
use crate::options::OciOption;
use crate::{ChangeKind, Error, ErrorKind, Result};

/// Leaves `mode` as the one propagation word, where the first one was or else last.
fn set_mode(options: &mut Vec<String>, mode: PropagationOption) {
    let is_mode = |word: &String| OciOption::parse(word).propagation().is_some();
    let place = options.iter().position(is_mode).unwrap_or(options.len());
    options.retain(|word| !is_mode(word));
    options.insert(place, mode.to_string());
}

impl Draft {
    /// Gives a bind the one word for `flow`, unless it has it.
    pub(super) fn set_flow(&mut self, index: usize, flow: MountPropagation, why: &str) {
        let entry = &self.layout.mounts[index];
        let modes: Vec<PropagationOption> = entry.propagation_options().collect();
        if !matches!(modes[..], [mode] if mode.direction() == flow) {
            // crun would take the r of a recursive word as making the bind recursive.
            let mode = PropagationOption::of(flow, entry.is_rbind());
            self.edit_options(index, why, |options| set_mode(options, mode));
        }
    }

    /// The root mode that lets `flow` through, if the present one does not.
    pub(super) fn raised_root(&self, flow: MountPropagation) -> Result<Option<PropagationOption>> {
        let layout = &self.layout;
        let conflict = |why: String| {
            Err(Error::new(ErrorKind::Conflict, format!("no bind can be {flow}: {why}")))
        };
        if flow == MountPropagation::Bidirectional && layout.namespace("user").is_some() {
            return conflict("the kernel keeps a user namespace's mounts from the host".into());
        }
        match layout.rootfs_option() {
            _ if flow == MountPropagation::None => Ok(None),
            Some(mode) if mode.direction() >= flow => Ok(None),
            // A word without the r leaves the host's other mounts shared, and must go on doing so.
            Some(PropagationOption {
                kind: Propagation::Private | Propagation::Slave,
                recursive: false,
            }) => Ok(Some(PropagationOption::of(flow, false))),
            None | Some(PropagationOption { kind: Propagation::Unbindable, .. })
                if !layout.rootfs_propagation.is_empty() =>
            {
                let mode = printable(&layout.rootfs_propagation);
                conflict(format!("linux.rootfsPropagation is \"{mode}\"; remove it"))
            }
            // Every runtime takes "shared". "slave" would miss all but the host's root mount.
            _ => Ok(Some(PropagationOption::of(flow, flow != MountPropagation::Bidirectional))),
        }
    }

    /// Raises the root mode for `flow`, and keeps the other binds as they were.
    pub(super) fn raise_root(&mut self, flow: MountPropagation) -> Result<()> {
        let Some(new) = self.raised_root(flow)? else { return Ok(()) };
        let old = self.layout.rootfs_option();
        let was_private = old.is_some_and(|mode| mode.kind == Propagation::Private);
        let kept = self.inherited_flow();
        self.layout.rootfs_propagation = new.to_string();
        let what = match old {
            Some(old) => format!("raised linux.rootfsPropagation from \"{old}\" to \"{new}\""),
            None => format!("set linux.rootfsPropagation to \"{new}\""),
        };
        self.record(ChangeKind::RootMode, None, format!("{what}: a {flow} bind needs it"));
        if self.layout.binds_inherit_peers() || was_private {
            self.seal_binds(kept, |_| true);
        }
        Ok(())
    }

    /// The flow that a bind with no word is meant to have under the present root mode.
    pub(super) fn inherited_flow(&self) -> MountPropagation {
        match self.layout.rootfs_option() {
            Some(PropagationOption { kind: Propagation::Slave, .. }) => {
                MountPropagation::HostToContainer
            }
            _ => MountPropagation::None,
        }
    }

    /// Keeps the chosen binds that did not ask to be shared from taking after the root mode.
    pub(super) fn seal_binds(&mut self, flow: MountPropagation, chosen: impl Fn(&Entry) -> bool) {
        let why = match self.layout.binds_inherit_peers() {
            true => "the root mode would let mounts below it leak to the host",
            false => "the raised root mode would let the host's mounts in",
        };
        for index in 0..self.layout.mounts.len() {
            let entry = &self.layout.mounts[index];
            if !entry.is_bind() || !chosen(entry) {
                continue;
            }
            if entry.direction().is_none() {
                self.set_flow(index, flow, why);
            } else if entry.exposes_submounts() {
                let is_narrow = |word: &&mut String| {
                    PropagationOption::parse(word)
                        .is_some_and(|mode| mode.kind != Propagation::Shared)
                };
                self.edit_options(index, why, |options| {
                    options.iter_mut().filter(is_narrow).for_each(|word| word.insert(0, 'r'));
                });
            }
        }
    }
}
