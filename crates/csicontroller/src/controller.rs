//! The trait that a plugin's author implements.

use std::any::TypeId;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll};

use csinode::{AccessType, Capability, Error, ErrorKind, Result};

use crate::{
    CapacityRange, Context, CreateRequest, Expanded, Map, PublishRequest, Snapshot,
    SnapshotRequest, Volume,
};

/// How to create and delete volumes. A [`ControllerService`](crate::ControllerService) does the
/// rest. The [crate's documentation](crate) has an example.
///
/// Write each method as an `async fn`. The service advertises the optional ones that you write, and
/// answers `UNIMPLEMENTED` for the others.
///
/// A method gets only valid requests, and never runs beside another call on the same volume,
/// snapshot or name. It is not cancelled when its client leaves. It must be idempotent, even if the
/// plugin was killed in the middle of it, and must not block: give blocking work to
/// [`csinode::grpc::blocking`]. For an ID that names nothing, return [`ErrorKind::NotFound`].
#[doc(alias = "ControllerServer")]
#[allow(unused_variables, reason = "the names document the methods that have no body yet")]
pub trait Controller: Send + Sync + 'static {
    /// Whether [`publish_volume`](Self::publish_volume) can attach a volume read-only. If so, the
    /// service advertises `PUBLISH_READONLY`.
    const PUBLISHES_READ_ONLY: bool = false;

    /// Whether [`expand_volume`](Self::expand_volume) works on a volume that is in use. If not, the
    /// plugin advertises `OFFLINE` expansion.
    const EXPANDS_ONLINE: bool = true;

    /// Checks that volumes can be used in this way. The service calls it for every capability in
    /// every request. The default accepts only mount volumes in the single-node access modes.
    ///
    /// # Errors
    ///
    /// The error says why not. The service gives it the status that the call requires.
    fn check_capability(&self, capability: &Capability) -> Result<()> {
        let mode = capability.access_mode();
        let refused = match capability.access_type() {
            AccessType::Block => "block volumes".to_owned(),
            _ if mode.is_multi_node() => format!("the access mode {mode}"),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("this plugin does not support {refused}")))
    }

    /// `CreateVolume`: creates an empty volume, or returns the one that already has this name, as
    /// it is. If its capacity or its source does not fit the request, the service answers
    /// `ALREADY_EXISTS`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Conflict`]: the name exists with other parameters or capabilities.
    /// - [`ErrorKind::OutOfRange`]: no size fits. [`CapacityRange::round`] returns this.
    /// - [`ErrorKind::Exhausted`]: there is no room, or none in a requisite topology.
    fn create_volume(
        &self,
        request: &CreateRequest,
        context: &Context,
    ) -> impl Future<Output = Result<Volume>> + Send;

    /// `DeleteVolume`: deletes a volume. Its snapshots and clones must still work.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Busy`] if it is in use. The service counts `NotFound` as success.
    fn delete_volume(
        &self,
        volume_id: &str,
        context: &Context,
    ) -> impl Future<Output = Result<()>> + Send;

    /// `ControllerGetVolume`: describes a volume.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if there is no such volume.
    fn get_volume(
        &self,
        volume_id: &str,
        context: &Context,
    ) -> impl Future<Output = Result<Volume>> + Send {
        Missing(PhantomData)
    }

    /// `ListVolumes`: returns every volume, in any order. The service calls it for each page.
    ///
    /// # Errors
    ///
    /// The error fails the call. Never return part of the list.
    fn list_volumes(&self, context: &Context) -> impl Future<Output = Result<Vec<Volume>>> + Send {
        Missing(PhantomData)
    }

    /// `ValidateVolumeCapabilities`: checks capabilities against one volume, for a plugin whose
    /// volumes are not all alike.
    ///
    /// Without it, the service confirms what [`check_capability`](Self::check_capability) accepts.
    /// It checks that the volume exists with [`get_volume`](Self::get_volume) or
    /// [`list_volumes`](Self::list_volumes), and cannot check that without either.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the volume lacks a capability, which the service reports as
    /// not confirmed. Any other error fails the call.
    fn validate_volume(
        &self,
        volume_id: &str,
        capabilities: &[Capability],
        context: &Context,
    ) -> impl Future<Output = Result<()>> + Send {
        Missing(PhantomData)
    }

    /// `GetCapacity`: returns how many bytes are free for new volumes with these parameters that
    /// are accessible from `topology`. An empty topology stands for anywhere.
    ///
    /// # Errors
    ///
    /// The error fails the call.
    fn available_capacity(
        &self,
        parameters: &Map,
        topology: &Map,
        context: &Context,
    ) -> impl Future<Output = Result<u64>> + Send {
        Missing(PhantomData)
    }

    /// `ControllerPublishVolume`: makes a volume available to a node. Returns the publish context,
    /// which the node's driver reads with [`csinode::Request::publish_attribute`].
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`]: there is no such volume, or no such node.
    /// - [`ErrorKind::Conflict`]: it is published to that node in another way.
    /// - [`ErrorKind::Busy`]: it is published to another node, which the message should name.
    /// - [`ErrorKind::Exhausted`]: the node has as many volumes as it can take.
    fn publish_volume(
        &self,
        request: &PublishRequest,
        context: &Context,
    ) -> impl Future<Output = Result<Map>> + Send {
        Missing(PhantomData)
    }

    /// `ControllerUnpublishVolume`: undoes `publish_volume` for one node, or for all.
    ///
    /// # Errors
    ///
    /// Return `Ok` if the volume or the node is gone, unless the volume may still be attached.
    fn unpublish_volume(
        &self,
        volume_id: &str,
        node_id: Option<&str>,
        context: &Context,
    ) -> impl Future<Output = Result<()>> + Send {
        Missing(PhantomData)
    }

    /// `ControllerExpandVolume`: grows a volume, unless it is already large enough.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfRange`] if no size fits, and [`ErrorKind::Busy`] if the volume must not be
    /// in use.
    fn expand_volume(
        &self,
        volume_id: &str,
        range: CapacityRange,
        context: &Context,
    ) -> impl Future<Output = Result<Expanded>> + Send {
        Missing(PhantomData)
    }

    /// `ControllerModifyVolume`: sets these mutable parameters, and keeps the others. Without it,
    /// the service refuses to create a volume with mutable parameters.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] for an unknown key or a bad value. Nothing may have changed then.
    fn modify_volume(
        &self,
        volume_id: &str,
        parameters: &Map,
        context: &Context,
    ) -> impl Future<Output = Result<()>> + Send {
        Missing(PhantomData)
    }

    /// `CreateVolume` from another volume. Record the source with the new volume, and return it in
    /// [`Volume::with_source`], so that a repeated request can be told from a conflicting one.
    ///
    /// # Errors
    ///
    /// As for [`create_volume`](Self::create_volume), and [`ErrorKind::NotFound`] if the source does
    /// not exist.
    fn clone_volume(
        &self,
        request: &CreateRequest,
        source_volume_id: &str,
        context: &Context,
    ) -> impl Future<Output = Result<Volume>> + Send {
        Missing(PhantomData)
    }

    /// `CreateSnapshot`: takes a snapshot, or returns the one that already has this name. If that
    /// one is of another volume, the service answers `ALREADY_EXISTS`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if the volume does not exist, and [`ErrorKind::Exhausted`] if there
    /// is no room.
    fn create_snapshot(
        &self,
        request: &SnapshotRequest,
        context: &Context,
    ) -> impl Future<Output = Result<Snapshot>> + Send {
        Missing(PhantomData)
    }

    /// `DeleteSnapshot`: deletes a snapshot.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Busy`] if it is in use. The service counts `NotFound` as success.
    fn delete_snapshot(
        &self,
        snapshot_id: &str,
        context: &Context,
    ) -> impl Future<Output = Result<()>> + Send {
        Missing(PhantomData)
    }

    /// `CreateVolume` from a snapshot.
    ///
    /// # Errors
    ///
    /// As for [`clone_volume`](Self::clone_volume), which also says what to return.
    fn restore_snapshot(
        &self,
        request: &CreateRequest,
        snapshot_id: &str,
        context: &Context,
    ) -> impl Future<Output = Result<Volume>> + Send {
        Missing(PhantomData)
    }

    /// `GetSnapshot`: describes a snapshot. The service also uses it to list one by its ID.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if there is no such snapshot.
    fn get_snapshot(
        &self,
        snapshot_id: &str,
        context: &Context,
    ) -> impl Future<Output = Result<Snapshot>> + Send {
        Missing(PhantomData)
    }

    /// `ListSnapshots`: returns every snapshot, in any order. The service filters and pages them.
    ///
    /// # Errors
    ///
    /// The error fails the call. Never return part of the list.
    fn list_snapshots(
        &self,
        context: &Context,
    ) -> impl Future<Output = Result<Vec<Snapshot>>> + Send {
        Missing(PhantomData)
    }
}

/// The future of an optional method that the controller does not implement.
struct Missing<T>(PhantomData<fn() -> T>);

impl<T> Future for Missing<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Result<T>> {
        let message = "this plugin does not support that call";
        Poll::Ready(Err(Error::new(ErrorKind::Unimplemented, message)))
    }
}

/// Whether a controller has its own version of the method that `call` calls. Only the type that the
/// method returns is examined, and `call` never runs.
pub(crate) fn is_implemented<T: 'static, F>(_call: impl FnOnce() -> F) -> bool
where
    F: Future<Output = Result<T>> + 'static,
{
    TypeId::of::<F>() != TypeId::of::<Missing<T>>()
}
