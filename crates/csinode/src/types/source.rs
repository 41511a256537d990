//! Where a volume's data is.

use std::path::{Path, PathBuf};

use mountns::{Helper, Options};
use nodekit_types::Secret;
use nodekit_types::shared::Callback;

use crate::{Disk, Result};

type Fill = Callback<dyn Fn(&Path) -> Result<()> + Send + Sync>;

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

    /// Returns the source without the options that select one Btrfs subvolume of a device.
    pub(crate) fn whole(&self) -> Self {
        match self {
            Self::Device(disk) => Self::device(disk.path()),
            other => other.clone(),
        }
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
/// The node tells shares apart by the source in the mount table, so each volume needs a different
/// one. It knows how NFS, SMB, EFS, rclone and libfuse rewrite that source. For any other change the
/// first mount fails with `share-not-recognized`, and the driver must call
/// [`shown_as`](Self::shown_as).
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
    pub(crate) shown_as: Option<Secret>,
    pub(crate) fill: Option<Fill>,
}

impl Share {
    /// Describes what `mount -t fs_type source` would mount.
    pub fn new(fs_type: impl Into<String>, source: impl Into<String>) -> Self {
        let (fs_type, source) = (fs_type.into(), Secret::new(source.into()));
        let (options, helper, shown_as, fill) = Default::default();
        Self { fs_type, source, options, helper, shown_as, fill }
    }

    /// Describes a tmpfs that `fill` writes to, even if the volume is read-only. `name` is its
    /// source, so `locate` can return `Share::new("tmpfs", name)`.
    ///
    /// `fill` gets a directory that is valid only in this process and during the call. It is called
    /// again when the request is repeated, so it can rotate secrets. It should replace a file by
    /// renaming, because the workload may be reading it. Its error fails the request. A read-only
    /// volume requires Linux 5.12.
    ///
    /// ```
    /// use csinode::{Error, Share};
    ///
    /// let share = Share::tmpfs("secrets-of-web", |directory| {
    ///     let (new, path) = (directory.join(".token"), directory.join("token"));
    ///     let written = std::fs::write(&new, "hunter2").and_then(|()| std::fs::rename(new, &path));
    ///     written.map_err(|error| Error::io("write", path, error))
    /// });
    /// ```
    pub fn tmpfs(
        name: impl Into<String>,
        fill: impl Fn(&Path) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let fill: Fill = Callback::new(Box::new(fill));
        Self { fill: Some(fill), helper: Helper::Never, ..Self::new("tmpfs", name) }
    }

    /// Sets the source that the mount table lists for this share, as `findmnt` shows it. `attach`
    /// and `locate` must both set it.
    ///
    /// ```
    /// let share = csinode::Share::new("juicefs", "redis://meta/1").shown_as("JuiceFS:db");
    /// ```
    #[must_use]
    pub fn shown_as(self, source: impl Into<String>) -> Self {
        Self { shown_as: Some(Secret::new(source.into())), ..self }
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
