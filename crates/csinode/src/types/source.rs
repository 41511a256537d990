//! Where a volume's data is.

use std::path::PathBuf;

use mountns::{Helper, Options};
use nodekit_types::Secret;

use crate::Disk;

/// Where a volume's data is, as [`Driver::attach`](crate::Driver::attach) returns it.
///
/// ```
/// use csinode::{Share, Source};
///
/// let device = Source::device("/dev/disk/by-id/virtio-db");
/// let directory = Source::Directory("/srv/volumes/db".into());
/// let share = Source::Share(Share::new("nfs", "filer:/export/db"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// A block device. The request's access type decides between a block and a mount volume.
    Device(Disk),
    /// A directory. It is bind-mounted without the mounts below it.
    Directory(PathBuf),
    /// A filesystem without a block device, such as NFS, SMB or FUSE.
    Share(Share),
}

impl Source {
    /// Returns a device source with the default settings of [`Disk::new`].
    pub fn device(path: impl Into<PathBuf>) -> Self {
        Self::Device(Disk::new(path))
    }
}

/// Whether and where a volume is attached. See [`Driver`](crate::Driver) for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// The driver cannot tell from the ID. The node assumes that whatever is mounted at a request's
    /// path is the volume.
    Unknown,
    /// The volume exists, and is not attached to this node.
    Detached,
    /// The volume is attached, and must be detached after its last unmount.
    Attached(Source),
    /// The volume is always reachable, so there is nothing to detach.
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

/// A network or FUSE filesystem.
///
/// The node tells shares apart by their mount source, so each volume needs a different one.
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
    /// A source that is a URL can contain a password.
    pub(crate) source: Secret,
    pub(crate) options: Options,
    pub(crate) helper: Helper,
}

impl Share {
    /// Describes what `mount -t fs_type source` would mount.
    pub fn new(fs_type: impl Into<String>, source: impl Into<String>) -> Self {
        let (fs_type, source) = (fs_type.into(), Secret::new(source.into()));
        Self { fs_type, source, options: Options::new(), helper: Helper::Auto }
    }

    /// Sets the driver's own mount options. The request's mount flags are appended to them.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Chooses the mount helper. The default is `mount.TYPE`, if it is installed.
    #[must_use]
    pub fn helper(self, helper: Helper) -> Self {
        Self { helper, ..self }
    }
}
