//! Adds a bind mount.

use std::path::{Component, Path};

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

/// Why the request's paths cannot be used, if they cannot.
fn invalid_paths(bind: &BindRequest) -> Option<&'static str> {
    let (source, destination) = (bind.source(), bind.destination());
    let is_text = |path: &Path| path.to_str().is_some_and(|text| !text.contains('\0'));
    let has_dots = destination.components().any(|part| part == Component::ParentDir);
    Some(match () {
        () if !is_text(source) || !is_text(destination) => "paths must be UTF-8 without NUL",
        () if source.as_os_str().is_empty() => "the source is empty",
        () if !destination.is_absolute() => "the destination must start with /",
        () if has_dots => "the destination must not contain ..",
        () if clean(destination).parent().is_none() => "the container's / is set by root.path",
        () => return None,
    })
}

/// Why the mount that is already there cannot become the requested bind, if it cannot.
fn mismatch(entry: &Entry, bind: &BindRequest) -> Option<String> {
    let opposite = Some((Flag::ReadOnly, !bind.is_read_only()));
    let wider = entry.propagation_options().find(|it| it.direction() > bind.propagation());
    Some(match wider {
        _ if !entry.is_bind() => format!("a mount of type {} is there", printable(&entry.fs_type)),
        _ if entry.source != bind.source() => {
            format!("{} is bound there", printable(&entry.source))
        }
        _ if entry.has_bind_option() && !entry.is_rbind() => "it is bound without submounts".into(),
        Some(option) => format!("it is already bound with \"{option}\", which propagates more"),
        None if entry.parsed_options().all(|option| option.flag() != opposite) => return None,
        None if bind.is_read_only() => "it is already bound there, and writable".into(),
        None => "it is already bound there, and read-only".into(),
    })
}

impl Draft {
    pub(super) fn ensure_bind(&mut self, bind: &BindRequest) -> Result<()> {
        if let Some(why) = invalid_paths(bind) {
            return Err(refusal(bind, ErrorKind::InvalidInput, why));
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
        self.expose(&target);
        Ok(())
    }

    /// Gives a bind that is already in the config the options that it lacks.
    fn complete_bind(&mut self, index: usize, bind: &BindRequest) -> Result<()> {
        let entry = &self.layout.mounts[index];
        if let Some(why) = mismatch(entry, bind) {
            return Err(refusal(bind, ErrorKind::Conflict, &why));
        }
        let missing = [
            (!entry.has_bind_option()).then_some("rbind"),
            (bind.is_read_only() && !entry.is_read_only()).then_some("ro"),
        ];
        self.edit_options(index, "as requested", |options| {
            options.extend(missing.into_iter().flatten().map(String::from));
        });
        self.set_propagation(index, bind.propagation(), "as requested");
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
}
