//! What a driver's author writes.

use std::time::Instant;

use csipath::AccessMode;

use crate::{Expansion, Location, Request, Result, Source};

/// How to reach the storage. A [`Node`](crate::Node) does the rest.
///
/// It is called on the node's threads. Calls for one volume never overlap. Each must be safe to repeat, also after the plugin was killed
/// half way through it, and should return by the deadline. An id that names no volume is an
/// [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
///
/// A driver of shares needs [`attach`](Self::attach) alone. One of devices needs
/// [`locate`](Self::locate) too, and most need [`detach`](Self::detach).
pub trait Driver: Send + Sync + 'static {
    /// Makes the volume reachable from this node, unless it is, and says where.
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source>;

    /// Says where the volume is now, without attaching it.
    ///
    /// This is how the node tells the volume's mounts from another's, and finds what a killed call
    /// left attached. Ask the kernel or the storage: what is in memory does not survive a restart.
    /// If that fails, return the error: `Detached` and `NotFound` let the volume be deleted.
    fn locate(&self, volume_id: &str, deadline: Instant) -> Result<Location> {
        let _ = (volume_id, deadline);
        Ok(Location::Unknown)
    }

    /// Undoes `attach`. It is called when `locate` says [`Location::Attached`] and the last mount
    /// has gone, and that includes a stage or a publish that failed, unless `attach` gave
    /// [`ErrorKind::Busy`](crate::ErrorKind::Busy).
    fn detach(&self, volume_id: &str, deadline: Instant) -> Result<()> {
        let _ = (volume_id, deadline);
        Ok(())
    }

    /// Makes the node see the volume's new size, as by a rescan. The filesystem is grown afterwards.
    fn expand(&self, request: &Expansion, deadline: Instant) -> Result<()> {
        let _ = (request, deadline);
        Ok(())
    }

    /// Whether a volume in this mode may be published at a second target.
    ///
    /// By default only `SINGLE_NODE_SINGLE_WRITER` may not, because kubelet sends
    /// `SINGLE_NODE_WRITER` for volumes that several pods share. For the letter of the
    /// specification, return [`AccessMode::allows_several_targets`]. A "no" costs each first
    /// publish a reading of the mount table.
    fn allows_several_targets(&self, mode: AccessMode) -> bool {
        mode != AccessMode::SingleNodeSingleWriter
    }
}
