//! The controller service: what each call does to this node's volumes and snapshots.

use std::sync::{Mutex, PoisonError};

use csicontroller::{
    CapacityRange, Context, Controller, CreateRequest, Expanded, Map, PublishRequest, Snapshot,
    SnapshotRequest, Volume,
};
use csinode::{Capability, Error, ErrorKind, Result};

use crate::id;
use crate::local::Local;
use crate::parameters::{self, MIB, invalid};
use crate::store::{Entry, Kind, Mark};

impl Local {
    fn publish(&self, id: &str, read_only: bool) -> Result<()> {
        /// Keeps two volumes from taking the node's last place.
        static COUNTING: Mutex<()> = Mutex::new(());
        let (store, wanted) = (self.store(), Mark::Published { read_only });
        if store.has(&store.volume(id)?.id, Mark::Published { read_only: !read_only })? {
            let message = format!("the volume is published with readonly={}", !read_only);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let _counting = COUNTING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(most) = self.max_volumes
            && !store.has(id, wanted)?
            && store.count_published()? >= most
        {
            let message = format!("{} already has {most} volumes", self.node_id);
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        store.set(id, wanted, true)
    }
}

fn describe_snapshot(entry: Entry) -> Result<Snapshot> {
    let damaged = || Error::new(ErrorKind::Other, format!("{} has no `source` file", entry.id));
    let source = entry.source.as_ref().ok_or_else(damaged)?;
    Ok(Snapshot::new(&entry.id, &source.id, entry.capacity, source.copied))
}

impl Controller for Local {
    const PUBLISHES_READ_ONLY: bool = true;

    fn check_capability(&self, capability: &Capability) -> Result<()> {
        match capability.access_mode() {
            mode if !mode.is_multi_node() => Ok(()),
            mode => Err(invalid(format!("a volume lives on one node, so it cannot be {mode}"))),
        }
    }

    async fn create_volume(&self, request: &CreateRequest, context: &Context) -> Result<Volume> {
        self.create(request, context).await
    }

    async fn clone_volume(&self, request: &CreateRequest, _: &str, cx: &Context) -> Result<Volume> {
        self.create(request, cx).await
    }

    async fn restore_snapshot(&self, it: &CreateRequest, _: &str, cx: &Context) -> Result<Volume> {
        self.create(it, cx).await
    }

    async fn delete_volume(&self, volume_id: &str, context: &Context) -> Result<()> {
        let (inner, id) = (self.clone(), volume_id.to_owned());
        self.run(context, move |this, deadline| {
            this.node.delete(&id.clone(), deadline, move || {
                let store = inner.store();
                let refusal = if !id::is_volume(&id) {
                    return Ok(());
                } else if store.has(&id, Mark::Protected)? {
                    "it is protected. Set its mutable parameter `protected` to false first"
                } else if inner.publishes && store.is_published(&id)? {
                    "it is published to its node. Call ControllerUnpublishVolume first"
                } else {
                    return store.delete(&id);
                };
                Err(Error::new(ErrorKind::Busy, refusal))
            })
        })
        .await
    }

    async fn get_volume(&self, volume_id: &str, context: &Context) -> Result<Volume> {
        let id = volume_id.to_owned();
        self.run(context, move |this, _| Ok(this.describe(this.store().volume(&id)?))).await
    }

    async fn list_volumes(&self, context: &Context) -> Result<Vec<Volume>> {
        let entries = self.run(context, |this, _| this.store().list(id::is_volume)).await?;
        Ok(entries.into_iter().map(|entry| self.describe(entry)).collect())
    }

    async fn validate_volume(&self, id: &str, wanted: &[Capability], cx: &Context) -> Result<()> {
        let id = id.to_owned();
        let volume = self.run(cx, move |this, _| this.store().volume(&id)).await?;
        match parameters::min_size(volume.kind, wanted, self.store().fs_type)? {
            least if least <= volume.capacity => Ok(()),
            least => Err(invalid(format!("these capabilities require a volume of {least} bytes"))),
        }
    }

    async fn available_capacity(&self, _: &Map, topology: &Map, context: &Context) -> Result<u64> {
        match self.is_here(topology) {
            true => self.run(context, |this, _| this.store().available_bytes()).await,
            false => Ok(0),
        }
    }

    async fn publish_volume(&self, request: &PublishRequest, context: &Context) -> Result<Map> {
        if request.node_id() != self.node_id {
            let message = format!("this controller knows only the node {}", self.node_id);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let (id, read_only) = (request.volume_id(), request.is_read_only());
        self.locked(id, context, move |this, id, _| this.publish(id, read_only)).await?;
        Ok(Map::new())
    }

    async fn unpublish_volume(&self, id: &str, node_id: Option<&str>, cx: &Context) -> Result<()> {
        if node_id.is_some_and(|node| node != self.node_id) || !id::is_volume(id) {
            return Ok(());
        }
        self.locked(id, cx, |this, id, _| {
            Mark::PUBLISHED.into_iter().try_for_each(|mark| this.store().set(id, mark, false))
        })
        .await
    }

    async fn expand_volume(
        &self,
        id: &str,
        range: CapacityRange,
        cx: &Context,
    ) -> Result<Expanded> {
        if self.store().expands_on_node {
            return Ok(Expanded::new(range.round(MIB, .., 0)?));
        }
        self.locked(id, cx, move |this, id, _| {
            let volume = this.store().volume(id)?;
            let size = range.round(MIB, volume.capacity.., 0)?;
            this.store().grow(&volume, size)?;
            Ok(Expanded::new(size).with_node_expansion(volume.kind == Kind::Image))
        })
        .await
    }

    async fn modify_volume(&self, id: &str, parameters: &Map, context: &Context) -> Result<()> {
        let protected = parameters::protected(parameters);
        self.locked(id, context, move |this, id, _| {
            this.store().volume(id)?;
            protected?.map_or(Ok(()), |is_set| this.store().set(id, Mark::Protected, is_set))
        })
        .await
    }

    async fn create_snapshot(&self, request: &SnapshotRequest, cx: &Context) -> Result<Snapshot> {
        describe_snapshot(self.snapshot(request, cx).await?)
    }

    async fn delete_snapshot(&self, snapshot_id: &str, context: &Context) -> Result<()> {
        match id::is_snapshot(snapshot_id) {
            true => self.locked(snapshot_id, context, |this, id, _| this.store().delete(id)).await,
            false => Ok(()),
        }
    }

    async fn get_snapshot(&self, snapshot_id: &str, context: &Context) -> Result<Snapshot> {
        let id = snapshot_id.to_owned();
        describe_snapshot(self.run(context, move |this, _| this.store().snapshot(&id)).await?)
    }

    async fn list_snapshots(&self, context: &Context) -> Result<Vec<Snapshot>> {
        let entries = self.run(context, |this, _| this.store().list(id::is_snapshot)).await?;
        entries.into_iter().map(describe_snapshot).collect()
    }
}
