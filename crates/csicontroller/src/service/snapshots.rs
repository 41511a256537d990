//! The rules of the calls on snapshots.

use csinode::text::printable;
use csinode::{Error, ErrorKind, Result};

use super::check;
use super::driver::Driver;
use crate::proto::*;
use crate::types::page::PageRequest;
use crate::{Context, Controller, ControllerCapability, Snapshot, SnapshotRequest};

impl<C: Controller> Driver<C> {
    pub(super) async fn create_snapshot(
        self,
        message: CreateSnapshotRequest,
        context: Context,
    ) -> Result<OneSnapshot> {
        let name = check::name(&message.name)?;
        let source = check::id("source_volume_id", &message.source_volume_id)?;
        let request = SnapshotRequest::new(name, source).with_parameters(message.parameters);
        let snapshot = self.controller.create_snapshot(&request, &context).await?;
        check::returned_id(snapshot.id())?;
        if snapshot.source_volume_id() != source {
            let (name, other) = (printable(name), printable(snapshot.source_volume_id()));
            let message = format!("the snapshot {name} exists, and is of the volume {other}");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok((&snapshot).into())
    }

    pub(super) async fn delete_snapshot(self, message: ById, context: Context) -> Result<Empty> {
        let id = check::id("snapshot_id", &message.id)?;
        check::unless_not_found(self.controller.delete_snapshot(id, &context).await)?;
        Ok(Empty::default())
    }

    pub(super) async fn get_snapshot(self, message: ById, context: Context) -> Result<OneSnapshot> {
        let id = check::id("snapshot_id", &message.id)?;
        Ok((&self.controller.get_snapshot(id, &context).await?).into())
    }

    pub(super) async fn list_snapshots(
        self,
        message: ListSnapshotsRequest,
        context: Context,
    ) -> Result<ListSnapshotsResponse> {
        let wanted = PageRequest::new(message.max_entries, &message.starting_token)?;
        let (id, source) = (message.snapshot_id.as_str(), message.source_volume_id.as_str());
        let mut snapshots = if !id.is_empty() && self.can(ControllerCapability::GetSnapshot) {
            let found = self.controller.get_snapshot(check::id("snapshot_id", id)?, &context).await;
            Vec::from_iter(check::unless_not_found(found)?)
        } else {
            self.controller.list_snapshots(&context).await?
        };
        let passes = |filter: &str, value: &str| filter.is_empty() || filter == value;
        snapshots.retain(|it| passes(id, it.id()) && passes(source, it.source_volume_id()));
        let page = wanted.of(snapshots, Snapshot::id);
        let entries = page.entries.iter().map(Into::into).collect();
        Ok(ListSnapshotsResponse { entries, next_token: page.next_token })
    }
}
