//! The trait that a plugin's author implements.

use std::path::Path;
use std::time::Instant;

use csipath::AccessMode;

use crate::{ExpandRequest, Finding, GroupPolicy, Location, Request, Result, Source, Usage};

/// How to reach the storage. A [`Node`](crate::Node) does the rest.
///
/// The node calls these methods on its own threads, and never twice at once for one volume. Each
/// method must be idempotent, even if the plugin was killed in the middle of it, and should return
/// by the deadline. For an ID that names no volume, return
/// [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
///
/// A driver for network filesystems needs only [`attach`](Self::attach). A driver for block devices
/// also needs [`locate`](Self::locate), and usually [`detach`](Self::detach).
///
/// ```no_run
/// use std::time::Instant;
/// use csinode::{Driver, Location, LoopDevice, Request, Result, Source};
///
/// /// A driver with one volume, which is an image file.
/// struct Image;
///
/// impl Driver for Image {
///     fn attach(&self, _: &Request, deadline: Instant) -> Result<Source> {
///         Ok(Source::device(LoopDevice::attach("/srv/db.img", deadline)?.path()))
///     }
///
///     fn locate(&self, _: &str, _: Instant) -> Result<Location> {
///         Ok(match LoopDevice::find("/srv/db.img")? {
///             Some(device) => Location::Attached(Source::device(device.path())),
///             None => Location::Detached,
///         })
///     }
///
///     fn detach(&self, _: &str, deadline: Instant) -> Result<()> {
///         if let Some(device) = LoopDevice::find("/srv/db.img")? {
///             device.detach(deadline)?;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait Driver: Send + Sync + 'static {
    /// Makes the volume reachable from this node if it is not already, and returns where it is.
    ///
    /// # Errors
    ///
    /// The error fails the stage or publish. Unless it is `Busy` or `StillRunning`, the node first
    /// detaches the volume if `locate` reports it as attached and it has no mounts.
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source>;

    /// Returns where the volume is now, without attaching it.
    ///
    /// The node uses this to tell the volume's mounts from those of other volumes, and to find what
    /// a killed call left attached. Ask the kernel or the storage system, because state in memory
    /// does not survive a restart.
    ///
    /// # Errors
    ///
    /// Return an error if the lookup fails. Never guess `Detached` or `NotFound`: both allow the
    /// volume to be deleted.
    fn locate(&self, volume_id: &str, deadline: Instant) -> Result<Location> {
        let _ = (volume_id, deadline);
        Ok(Location::Unknown)
    }

    /// Undoes `attach`. The node calls it when `locate` returns [`Location::Attached`] and the
    /// volume has no mounts left. That includes the cleanup after a failed stage or publish, unless
    /// `attach` returned [`ErrorKind::Busy`](crate::ErrorKind::Busy).
    ///
    /// # Errors
    ///
    /// The error fails the call. During cleanup, it is added to the original error.
    fn detach(&self, volume_id: &str, deadline: Instant) -> Result<()> {
        let _ = (volume_id, deadline);
        Ok(())
    }

    /// Makes the kernel see the volume's new size, for example by a SCSI rescan. The node grows the
    /// filesystem afterwards.
    ///
    /// # Errors
    ///
    /// The error fails [`Node::expand`](crate::Node::expand) before the filesystem is changed.
    fn expand(&self, request: &ExpandRequest, deadline: Instant) -> Result<()> {
        let _ = (request, deadline);
        Ok(())
    }

    /// Returns the volume's usage in bytes, if its filesystem would give the wrong one. That is so
    /// for a directory, whose filesystem it shares. The node then reports no inodes.
    ///
    /// # Errors
    ///
    /// The error fails [`Node::stats`](crate::Node::stats).
    fn usage(&self, volume_id: &str, deadline: Instant) -> Result<Option<Usage>> {
        let _ = (volume_id, deadline);
        Ok(None)
    }

    /// Returns the request with which to stage a network or FUSE volume again, or `None` to refuse.
    ///
    /// An orchestrator stages a volume once, so after its daemon has died the node must do that
    /// during a publish. The stage's secrets are gone by then, and those of `publish` may be one
    /// workload's own, while the new mount serves every workload. So by default the node uses
    /// `publish` only if it has no secrets and no service account tokens. Return a clone of it if
    /// both calls get the same secrets, or a clone with other [`secrets`](Request::secrets).
    ///
    /// The new mount is read-only if the broken one was. Its other flags are the request's.
    ///
    /// # Errors
    ///
    /// The error fails the publish, and the broken mount stays for the next attempt.
    fn restage(&self, publish: &Request, deadline: Instant) -> Result<Option<Request>> {
        let _ = deadline;
        Ok((!publish.has_credentials()).then(|| publish.clone()))
    }

    /// Waits until what was written to the mount at `path` has reached the storage. A daemon with
    /// a write cache needs this, because it exits when it is unmounted.
    ///
    /// The node calls it before it unmounts what [`attach`](Self::attach) returned: a staging path,
    /// or the target of a volume that is not staged. The mount may be broken, or break meanwhile.
    /// The node does not wait for the daemon to exit after the unmount.
    ///
    /// # Errors
    ///
    /// The error fails the call, and the volume stays mounted. A broken mount is unmounted all the
    /// same, with the warning `not-flushed`.
    fn flush(&self, volume_id: &str, path: &Path, deadline: Instant) -> Result<()> {
        let _ = (volume_id, path, deadline);
        Ok(())
    }

    /// Returns why the volume at `path` is abnormal, if the driver knows more than the mount shows.
    /// [`Node::stats`](crate::Node::stats) calls it when the node itself finds no fault.
    ///
    /// # Errors
    ///
    /// The error fails the call.
    fn health(&self, volume_id: &str, path: &Path, deadline: Instant) -> Result<Option<Finding>> {
        let _ = (volume_id, path, deadline);
        Ok(None)
    }

    /// Returns how to apply `volume_mount_group`. An orchestrator sends one only to a plugin that
    /// advertises `VOLUME_MOUNT_GROUP`, which `NodeService::mount_group` turns on.
    fn group_policy(&self, request: &Request) -> GroupPolicy {
        let _ = request;
        GroupPolicy::Auto
    }

    /// Returns whether a volume with this access mode may be published at a second target.
    ///
    /// By default only `SINGLE_NODE_SINGLE_WRITER` is limited to one target, because kubelet sends
    /// `SINGLE_NODE_WRITER` for volumes that several pods share. To follow the specification
    /// strictly, return [`AccessMode::allows_several_targets`]. When this returns `false`, each new
    /// publish reads the mount table.
    fn allows_several_targets(&self, mode: AccessMode) -> bool {
        mode != AccessMode::SingleNodeSingleWriter
    }
}
