//! What a driver's author writes.

use std::path::PathBuf;
use std::time::Instant;

use csipath::AccessMode;
use mountns::{Helper, Options};
use nodekit_types::Secret;

use crate::{Disk, Expansion, Request, Result};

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

/// Where a volume's data is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// A block device. It is given raw or as a filesystem, as the request asks.
    Device(Disk),
    /// A directory, which is bound without the mounts below it.
    Directory(PathBuf),
    /// A filesystem with no device of its own: NFS, SMB, FUSE.
    Share(Share),
}

impl Source {
    /// A [`Disk`] with the defaults.
    pub fn device(path: impl Into<PathBuf>) -> Self {
        Self::Device(Disk::new(path))
    }

    /// Where it is staged or published in this mount namespace. It reads the mount table.
    ///
    /// To delete a volume only if it has none, use [`Node::delete`](crate::Node::delete).
    pub fn mount_points(&self) -> Result<Vec<PathBuf>> {
        crate::users::mount_points(self, None)
    }
}

/// What [`Driver::locate`] knows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// The id does not tell. Whatever is mounted at a request's path is taken to be the volume.
    Unknown,
    /// It exists, and is not attached to this node.
    Detached,
    /// It is attached, and is to be detached with its last mount.
    Attached(Source),
    /// It is always there, so there is nothing to detach.
    Fixed(Source),
}

impl Location {
    pub(crate) fn source(&self) -> Option<&Source> {
        match self {
            Self::Attached(source) | Self::Fixed(source) => Some(source),
            Self::Unknown | Self::Detached => None,
        }
    }
}

/// A filesystem that a server provides.
///
/// Shares are told apart by their source, so each volume needs one of its own.
///
/// ```
/// use csinode::{Options, Share};
///
/// let share = Share::new("nfs", "filer:/export/db").options(Options::new().with("vers", "4.2")?);
/// # Ok::<(), csinode::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub(crate) fs_type: String,
    /// A URL can hold a password.
    pub(crate) source: Secret,
    pub(crate) options: Options,
    pub(crate) helper: Helper,
}

impl Share {
    /// What `mount -t fs_type source` would mount.
    pub fn new(fs_type: impl Into<String>, source: impl Into<String>) -> Self {
        let (fs_type, source) = (fs_type.into(), Secret::new(source.into()));
        Self { fs_type, source, options: Options::new(), helper: Helper::Auto }
    }

    /// Sets the driver's own mount options. The request's mount flags come after them.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Chooses the program that mounts it.
    #[must_use]
    pub fn helper(self, helper: Helper) -> Self {
        Self { helper, ..self }
    }
}
