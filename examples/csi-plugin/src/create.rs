//! Creating a volume or a snapshot, or finding the one that an earlier call created.

use std::path::Path;
use std::time::Instant;

use csicontroller::{ContentSource, Context, CreateRequest, SnapshotRequest, Volume};
use csinode::text::printable;
use csinode::{Error, ErrorKind, LoopDevice, Result};

use crate::copy::{self, Copied};
use crate::id;
use crate::local::Local;
use crate::parameters::{self, MIB, invalid};
use crate::store::{Entry, Kind, Mark, Store};

/// An ID, and the method that finds its entry.
type Lookup<'a> = (&'a str, fn(&Store, &str) -> Result<Entry>);

fn lookup_of(source: &ContentSource) -> Result<Lookup<'_>> {
    match source {
        ContentSource::Snapshot(id) => Ok((id, Store::snapshot)),
        ContentSource::Volume(id) => Ok((id, Store::volume)),
        _ => Err(invalid("the source is of an unknown type")),
    }
}

impl Local {
    /// Serves every `CreateVolume`: for an empty volume, a clone or a restored snapshot.
    pub async fn create(&self, request: &CreateRequest, context: &Context) -> Result<Volume> {
        let requisite = request.requisite();
        if !requisite.is_empty() && !requisite.iter().any(|topology| self.is_here(topology)) {
            let message = format!("this controller creates volumes only on {}", self.node_id);
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let (request, id) = (request.clone(), id::of_volume(request.name()));
        let kind = parameters::kind(request.parameters())?;
        let protected = parameters::protected(request.mutable_parameters())?;
        let marks = Vec::from_iter((protected == Some(true)).then_some(Mark::Protected));
        self.locked(&id, context, move |this, id, deadline| {
            let (store, range) = (this.store(), request.capacity_range());
            let (capabilities, fs_type) = (request.capabilities().to_vec(), store.fs_type);
            let least = move |kind| parameters::min_size(kind, &capabilities, fs_type);
            let entry = match (store.find(id)?, request.source()) {
                (Some(entry), _) => entry,
                (None, None) => {
                    let kind = kind.unwrap_or(Kind::Image);
                    store.create(id, kind, range.round(MIB, least(kind)?.., 1024 * MIB)?, &marks)?
                }
                (None, Some(source)) => {
                    let least = least.clone();
                    let size = move |source: &Entry| {
                        if kind.is_some_and(|kind| kind != source.kind) {
                            return Err(invalid("a copy must be of the same kind as its source"));
                        }
                        range.round(MIB, least(source.kind)?.max(source.capacity).., 0)
                    };
                    this.copy(id, lookup_of(source)?, deadline, size, marks)?
                }
            };
            let wanted =
                kind.unwrap_or(if entry.source.is_some() { entry.kind } else { Kind::Image });
            let is_protected = store.has(id, Mark::Protected)?;
            let difference = if entry.kind != wanted || entry.capacity < least(wanted)? {
                format!("kind {:?} and {} bytes", entry.kind, entry.capacity)
            } else if protected == Some(!is_protected) {
                format!("protected={is_protected}")
            } else {
                return Ok(this.describe(entry));
            };
            let name = printable(request.name());
            Err(Error::new(
                ErrorKind::Conflict,
                format!("{name} already exists, with {difference}"),
            ))
        })
        .await
    }

    pub async fn snapshot(&self, request: &SnapshotRequest, context: &Context) -> Result<Entry> {
        parameters::require_known(request.parameters(), &[])?;
        let source = request.source_volume_id().to_owned();
        self.locked(&id::of_snapshot(request.name()), context, move |this, id, deadline| {
            let size = |volume: &Entry| Ok(volume.capacity);
            match this.store().find(id)? {
                Some(entry) => Ok(entry),
                None => this.copy(id, (&source, Store::volume), deadline, size, Vec::new()),
            }
        })
        .await
    }

    /// Creates `id` as a copy of the entry that `find` returns, which is locked meanwhile.
    fn copy(
        &self,
        id: &str,
        (source_id, find): Lookup<'_>,
        deadline: Instant,
        size: impl FnOnce(&Entry) -> Result<u64> + Send + 'static,
        marks: Vec<Mark>,
    ) -> Result<Entry> {
        // The caller has locked `id`, which does not exist. A call that waits only for an entry that
        // does exist cannot be waiting for itself, or for a call that waits for it.
        find(self.store(), source_id)?;
        let (this, id, owned) = (self.clone(), id.to_owned(), source_id.to_owned());
        self.node.while_locked(source_id, deadline, move || {
            let source = find(this.store(), &owned)?;
            let fill = |to: &Path| this.copy_contents(&source, to, deadline);
            this.store().copy(&id, &source, size(&source)?, &marks, fill)
        })
    }

    /// Copies an entry's image or files as they are at one moment, or fails.
    fn copy_contents(&self, source: &Entry, to: &Path, deadline: Instant) -> Result<()> {
        let copied = if source.kind == Kind::Directory {
            copy::tree(&source.path, to, deadline)
        } else {
            let device = LoopDevice::find(&source.path)?;
            let frozen = device.map(|it| self.freezer.freeze(it.path(), deadline)).transpose()?;
            let copied = copy::image(&source.path, to, deadline);
            frozen.map(|frozen| frozen.thaw()).transpose()?;
            copied
        };
        if copied.map_err(|error| Error::io("copy", &source.path, error))? == Copied::Torn {
            let message = format!(
                "{} was written to while it was being copied, so the copy was discarded. Pause its \
                 writers, and try again",
                source.id
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(())
    }
}
