//! Adding a bind.

use std::path::{Component, Path, PathBuf};

use mountns::shared::{Flag, PropagationOption};
use nodekit_types::BindRequest;
use nodekit_types::text::printable;

use super::Draft;
use crate::layout::{Entry, clean};
use crate::{ChangeKind, Error, ErrorKind, Result};

fn refusal(bind: &BindRequest, kind: ErrorKind, why: &str) -> Error {
    let (source, destination) = (printable(bind.source()), printable(bind.destination()));
    Error::new(kind, format!("cannot bind {source} at {destination}: {why}")).at(bind.destination())
}

fn fault_in_paths(bind: &BindRequest) -> Option<&'static str> {
    let (source, destination) = (bind.source(), bind.destination());
    let is_text = |path: &Path| path.to_str().is_some_and(|text| !text.contains('\0'));
    Some(match () {
        () if !is_text(source) || !is_text(destination) => "a config's paths are UTF-8 without NUL",
        () if source.as_os_str().is_empty() => "the source is empty",
        () if !destination.is_absolute() => "the destination must start with /",
        () if destination.components().any(|part| part == Component::ParentDir) => {
            "the destination must not have .."
        }
        () if clean(destination).parent().is_none() => "the container's / is set by root.path",
        () => return None,
    })
}

/// Why the mount that is already there is not the bind asked for.
fn mismatch(entry: &Entry, bind: &BindRequest) -> Option<String> {
    let says = |wanted| {
        [false, true]
            .into_iter()
            .any(|deep| entry.flag_values(Flag::ReadOnly, deep).any(|set| set == wanted))
    };
    Some(match entry.propagation_options().find(|mode| mode.direction() > bind.propagation()) {
        _ if !entry.is_bind() => format!("a mount of type {} is there", printable(&entry.fs_type)),
        _ if entry.source != bind.source() => {
            format!("{} is bound there", printable(&entry.source))
        }
        _ if entry.has_bind_option() && !entry.is_rbind() => {
            "it is there, but not recursive".into()
        }
        Some(mode) => format!("it is there with \"{mode}\", which lets more through"),
        None if !says(!bind.is_read_only()) => return None,
        None if bind.is_read_only() => "it is there, and writable".into(),
        None => "it is there, and read-only".into(),
    })
}

impl Draft {
    pub(super) fn ensure_bind(&mut self, bind: &BindRequest) -> Result<()> {
        if let Some(fault) = fault_in_paths(bind) {
            return Err(refusal(bind, ErrorKind::InvalidInput, fault));
        }
        let target = clean(bind.destination());
        let mounts = &self.layout.mounts;
        let present = mounts.iter().rposition(|entry| entry.target() == target);
        match present.filter(|index| !mounts[*index].is_standard()) {
            Some(index) => self.complete_bind(index, bind)?,
            None => self.add_bind(bind, &target),
        }
        self.raise_rootfs_propagation(bind.propagation())
            .map_err(|error| refusal(bind, error.kind(), &error.to_string()))?;
        if self.layout.binds_inherit_peers() {
            self.isolate_binds(self.default_propagation(), |entry| {
                target.starts_with(entry.target())
            });
        }
        self.uncover_below(&target);
        Ok(())
    }

    fn complete_bind(&mut self, index: usize, bind: &BindRequest) -> Result<()> {
        let entry = &self.layout.mounts[index];
        if let Some(why) = mismatch(entry, bind) {
            return Err(refusal(bind, ErrorKind::Conflict, &why));
        }
        let lacking = [
            (!entry.has_bind_option()).then_some("rbind"),
            (bind.is_read_only() && !entry.is_read_only()).then_some("ro"),
        ];
        self.edit_options(index, "as asked", |options| {
            options.extend(lacking.into_iter().flatten().map(String::from));
        });
        self.set_propagation(
            index,
            bind.propagation(),
            &format!("its flow is to be {}", bind.propagation()),
        );
        Ok(())
    }

    fn add_bind(&mut self, bind: &BindRequest, target: &Path) {
        let replaced = self.layout.mounts.extract_if(.., |entry| entry.is_replaced_by(target));
        for entry in replaced.collect::<Vec<_>>() {
            let message = format!("removed {entry}: the bind at {} replaces it", printable(target));
            self.record(ChangeKind::Removed, Some(&entry), message);
        }
        let mut options =
            vec!["rbind".to_owned(), PropagationOption::of(bind.propagation(), true).to_string()];
        options.extend(bind.is_read_only().then(|| "ro".to_owned()));
        self.add(Entry {
            destination: target.to_owned(),
            fs_type: "bind".to_owned(),
            source: bind.source().to_owned(),
            options,
            ..Entry::default()
        });
    }

    /// Adds a mount as late as it can go without hiding one that can be seen now.
    pub(super) fn add(&mut self, entry: Entry) {
        let (mounts, target) = (&self.layout.mounts, entry.target());
        let last_above = mounts.iter().rposition(|other| target.starts_with(other.target()));
        let place = (last_above.map_or(0, |index| index + 1)..mounts.len())
            .find(|index| mounts[*index].target().starts_with(&target))
            .unwrap_or(mounts.len());
        let message = format!("added {} at {entry}", printable(&entry.source));
        self.record(ChangeKind::Added, Some(&entry), message);
        self.layout.mounts.insert(place, entry);
    }

    /// Moves the mount at `target` after any that hides it, and takes along those that it holds.
    pub(super) fn uncover_below(&mut self, target: &Path) {
        let targets: Vec<PathBuf> = self.layout.mounts.iter().map(Entry::target).collect();
        let Some(own) = targets.iter().rposition(|other| other == target) else { return };
        let is_above = |other: &PathBuf| other != target && target.starts_with(other);
        let Some(hider) = targets.iter().rposition(is_above).filter(|last| *last > own) else {
            return;
        };
        let mut block = Vec::new();
        for index in (own..hider).rev().filter(|index| targets[*index].starts_with(target)) {
            block.push(self.layout.mounts.remove(index));
        }
        block.reverse();
        let place = hider + 1 - block.len();
        for entry in &block {
            let message =
                format!("moved {entry} after {}, which hid it", self.layout.mounts[place - 1]);
            self.record(ChangeKind::Moved, Some(entry), message);
        }
        self.layout.mounts.splice(place..place, block);
    }
}
