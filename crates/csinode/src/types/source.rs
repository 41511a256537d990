//! Where a volume's data is.

use std::path::PathBuf;

use mountns::{Helper, Options};
use nodekit_types::Secret;

use crate::Disk;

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
