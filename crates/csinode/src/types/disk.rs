//! The description of a block device, and of what it holds.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use mountns::Options;
use nodekit_types::text::printable;

use crate::{Error, ErrorKind, Result};

/// A block device, and how to make a filesystem on it.
///
/// A driver returns one in a [`Source`], and the node calls the rest. The calls are here for those
/// who need them alone. They take the right to open the device, util-linux's `blkid`, and the tools
/// of the [`FsType`], which run without a shell and are killed at the deadline.
///
/// Each call holds a `flock` on the device and hands it to the tools, so one that outlives a killed
/// plugin makes the next call wait. udev leaves a device alone while it is so locked.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use csinode::{Disk, FsType};
///
/// let disk = Disk::new("/dev/vdb").fs_type(FsType::Xfs).format_args(["-m", "reflink=1"]);
/// disk.ensure_formatted(Instant::now() + Duration::from_secs(600))?;
/// # Ok::<(), csinode::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    path: PathBuf,
    pub(crate) fs_type: FsType,
    pub(crate) format_args: Vec<OsString>,
    pub(crate) options: Options,
    pub(crate) blank_is_noise: bool,
}

impl Disk {
    /// The device at `path`, which may be a symlink.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (fs_type, format_args, options) = Default::default();
        Self { path: path.into(), fs_type, format_args, options, blank_is_noise: false }
    }

    /// Sets what a blank device is given, unless a request names a type. The default is ext4.
    #[must_use]
    pub fn fs_type(self, fs_type: FsType) -> Self {
        Self { fs_type, ..self }
    }

    /// Sets further arguments for mkfs. An `-E` for ext4 replaces ours, so include `nodiscard`.
    #[must_use]
    pub fn format_args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { format_args: args.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the driver's own mount options. The request's mount flags come after them.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Says that a new volume of this storage does not read as zeros, as with encryption.
    ///
    /// A device that can be read and has no signature then counts as blank, and so does a filesystem
    /// whose superblock was destroyed.
    #[must_use]
    pub fn blank_is_noise(self, blank_is_noise: bool) -> Self {
        Self { blank_is_noise, ..self }
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// What a device holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contents {
    /// Nothing, as proved by reading it.
    Blank,
    /// What is left of a format that this crate began on a blank device.
    Unfinished,
    /// A filesystem of this type.
    Filesystem(String),
    /// A partition table of this type.
    PartitionTable(String),
    /// Something else with a signature, such as `crypto_LUKS`, `LVM2_member` or `swap`.
    Other(String),
    /// Data with no signature, or with several.
    Unknown,
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blank => f.write_str("nothing"),
            Self::Unfinished => f.write_str("an unfinished filesystem"),
            Self::Filesystem(name) | Self::Other(name) => printable(name).fmt(f),
            Self::PartitionTable(name) => write!(f, "a {} partition table", printable(name)),
            Self::Unknown => f.write_str("data that is not one known filesystem"),
        }
    }
}

/// A filesystem that can be made, checked and grown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum FsType {
    /// ext3, with e2fsprogs.
    Ext3,
    /// ext4, with e2fsprogs.
    #[default]
    Ext4,
    /// XFS, with xfsprogs. It needs a device of 300 MiB.
    Xfs,
    /// Btrfs, with btrfs-progs. It needs a device of 109 MiB, and grows to no less than 256.
    Btrfs,
}

impl FsType {
    const ALL: [Self; 4] = [Self::Ext3, Self::Ext4, Self::Xfs, Self::Btrfs];

    /// The kernel's name for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ext3 => "ext3",
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        }
    }

    pub(crate) fn is_ext(self) -> bool {
        matches!(self, Self::Ext3 | Self::Ext4)
    }
}

impl FromStr for FsType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |it: &Self| it.as_str().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            let message = format!(
                "only ext3, ext4, xfs and btrfs can be made, checked and grown, not {name:?}"
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

impl fmt::Display for FsType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
