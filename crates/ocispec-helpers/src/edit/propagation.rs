//! Propagation words and the root mode.

use nodekit_types::Flow;
use nodekit_types::text::printable;

use super::{ChangeKind, Draft};
use crate::layout::Entry;
use crate::options::{Mode, Sharing, Word};
use crate::{Error, ErrorKind, Result};

/// Leaves `mode` as the one propagation word, where the first one was or else last.
fn set_mode(options: &mut Vec<String>, mode: Mode) {
    let is_mode = |word: &String| Word::parse(word).mode().is_some();
    let place = options.iter().position(is_mode).unwrap_or(options.len());
    options.retain(|word| !is_mode(word));
    options.insert(place, mode.to_string());
}

impl Draft {
    /// Gives a bind the one word for `flow`, unless it has it.
    pub(super) fn set_flow(&mut self, index: usize, flow: Flow, why: &str) {
        let entry = &self.layout.mounts[index];
        let modes: Vec<Mode> = entry.modes().collect();
        if !matches!(modes[..], [mode] if mode.sharing.flow() == flow) {
            // crun would take the r of a recursive word as making the bind recursive.
            let mode = Mode::of(flow, entry.is_rbind());
            self.edit_options(index, why, |options| set_mode(options, mode));
        }
    }

    /// The root mode that lets `flow` through, if the present one does not.
    pub(super) fn raised_root(&self, flow: Flow) -> Result<Option<Mode>> {
        let layout = &self.layout;
        let conflict = |why: String| {
            Err(Error::new(ErrorKind::Conflict, format!("no bind can be {flow}: {why}")))
        };
        if flow == Flow::Bidirectional && layout.namespace("user").is_some() {
            return conflict("the kernel keeps a user namespace's mounts from the host".into());
        }
        match layout.mode() {
            _ if flow == Flow::None => Ok(None),
            Some(mode) if mode.sharing.flow() >= flow => Ok(None),
            // A word without the r leaves the host's other mounts shared, and must go on doing so.
            Some(Mode { sharing: Sharing::Private | Sharing::Slave, recursive: false }) => {
                Ok(Some(Mode::of(flow, false)))
            }
            None | Some(Mode { sharing: Sharing::Unbindable, .. })
                if !layout.root_mode.is_empty() =>
            {
                let mode = printable(&layout.root_mode);
                conflict(format!("linux.rootfsPropagation is \"{mode}\"; remove it"))
            }
            // Every runtime takes "shared". "slave" would miss all but the host's root mount.
            _ => Ok(Some(Mode::of(flow, flow != Flow::Bidirectional))),
        }
    }

    /// Raises the root mode for `flow`, and keeps the other binds as they were.
    pub(super) fn raise_root(&mut self, flow: Flow) -> Result<()> {
        let Some(new) = self.raised_root(flow)? else { return Ok(()) };
        let old = self.layout.mode();
        let was_private = old.is_some_and(|mode| mode.sharing == Sharing::Private);
        let kept = self.inherited_flow();
        self.layout.root_mode = new.to_string();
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
    pub(super) fn inherited_flow(&self) -> Flow {
        match self.layout.mode() {
            Some(Mode { sharing: Sharing::Slave, .. }) => Flow::HostToContainer,
            _ => Flow::None,
        }
    }

    /// Keeps the chosen binds that did not ask to be shared from taking after the root mode.
    pub(super) fn seal_binds(&mut self, flow: Flow, chosen: impl Fn(&Entry) -> bool) {
        let why = match self.layout.binds_inherit_peers() {
            true => "the root mode would let mounts below it leak to the host",
            false => "the raised root mode would let the host's mounts in",
        };
        for index in 0..self.layout.mounts.len() {
            let entry = &self.layout.mounts[index];
            if !entry.is_bind() || !chosen(entry) {
                continue;
            }
            if entry.flow().is_none() {
                self.set_flow(index, flow, why);
            } else if entry.exposes_submounts() {
                let is_narrow = |word: &&mut String| {
                    Mode::parse(word).is_some_and(|mode| mode.sharing != Sharing::Shared)
                };
                self.edit_options(index, why, |options| {
                    options.iter_mut().filter(is_narrow).for_each(|word| word.insert(0, 'r'));
                });
            }
        }
    }
}
