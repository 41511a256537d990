//! The description of a block device and of its contents.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use mountns::Options;
use nodekit_types::text::printable;

use crate::{Error, ErrorKind, FormatLimit, Result};

/// A block device, and the settings for formatting and mounting it.
///
/// A driver returns a `Disk` in a [`Source`](crate::Source), and the node formats, checks and grows
/// it. The same operations are methods here for use without a node. They require access to the
/// device, `blkid` from util-linux, and the tools of the [`FsType`]. The tools run without a shell
/// and are killed at the deadline.
///
/// Each operation takes a `flock` on the device, and the tools inherit it. If a tool outlives a
/// killed plugin, the next call therefore waits for it. udev does not probe a locked device.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use csinode::{Disk, FsType};
///
/// let disk = Disk::new("/dev/vdb").fs_type(FsType::Xfs).format_args(["-m", "reflink=1"]);
/// disk.ensure_formatted(Instant::now() + Duration::from_secs(600))?;
/// # Ok::<(), csinode::Error>(())
/// ```
#[doc(alias = "SafeFormatAndMount")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    path: PathBuf,
    pub(crate) fs_type: FsType,
    pub(crate) format_args: Vec<OsString>,
    pub(crate) format_limit: Option<FormatLimit>,
    pub(crate) options: Options,
    pub(crate) allow_nonzero_blank: bool,
}

impl Disk {
    /// Describes the device at `path`, which may be a symlink.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (fs_type, format_args, format_limit, options, allow_nonzero_blank) = Default::default();
        Self { path: path.into(), fs_type, format_args, format_limit, options, allow_nonzero_blank }
    }

    /// Sets the filesystem for a blank device when the request names none. The default is ext4.
    #[must_use]
    pub fn fs_type(self, fs_type: FsType) -> Self {
        Self { fs_type, ..self }
    }

    /// Sets extra arguments for mkfs. For ext4, `-E` replaces this crate's `-E nodiscard`, so
    /// repeat `nodiscard` in it.
    #[must_use]
    pub fn format_args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { format_args: args.into_iter().map(Into::into).collect(), ..self }
    }

    /// Makes a format of this device wait for a place under `limit`, which has an example.
    #[must_use]
    pub fn format_limit(self, limit: &FormatLimit) -> Self {
        Self { format_limit: Some(limit.clone()), ..self }
    }

    /// Sets the driver's own mount options. The request's mount flags are appended to them.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Declares that new volumes do not read as zeros, as is the case with encrypted storage.
    ///
    /// Any readable device without a signature is then considered blank, and may be formatted. That
    /// includes a filesystem whose superblock was destroyed.
    #[must_use]
    pub fn allow_nonzero_blank(self, allow_nonzero_blank: bool) -> Self {
        Self { allow_nonzero_blank, ..self }
    }

    /// The earlier name of [`allow_nonzero_blank`](Self::allow_nonzero_blank).
    #[must_use]
    pub fn blank_is_noise(self, allow: bool) -> Self {
        self.allow_nonzero_blank(allow)
    }

    /// Returns the path of the device.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// What is on a device. [`Disk::contents`] returns it, and has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contents {
    /// The device has no signature, and reading it showed no data.
    Blank,
    /// This crate began to format the device when it was blank, and was interrupted.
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

/// A filesystem that this crate can create, check and grow.
///
/// ```
/// assert_eq!("xfs".parse::<csinode::FsType>()?, csinode::FsType::Xfs);
/// # Ok::<(), csinode::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum FsType {
    /// ext3, with e2fsprogs.
    Ext3,
    /// ext4, with e2fsprogs.
    #[default]
    Ext4,
    /// XFS, with xfsprogs. It requires a device of at least 300 MiB.
    Xfs,
    /// Btrfs, with btrfs-progs. It requires a device of at least 109 MiB, or 256 MiB to be grown.
    Btrfs,
}

impl FsType {
    const ALL: [Self; 4] = [Self::Ext3, Self::Ext4, Self::Xfs, Self::Btrfs];

    /// Returns the kernel's name for the filesystem.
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
            let message = format!("{name:?} is not one of ext3, ext4, xfs and btrfs");
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

impl fmt::Display for FsType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
