//! Asking the kernel about the mount at one path.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use linux_raw_sys::general as raw;
use rustix::fs::{AtFlags, CWD, Statx};

use crate::flags::Attributes;
use crate::stat::UNIQUE_ID;
use crate::sys::Statmount;
use crate::table::DELETED;
use crate::target::{DirEntry, Resolve};
use crate::{
    Api, Atime, Device, Error, ErrorKind, Flags, Mount, MountId, MountTable, Options,
    PropagationState, Result, Target, bytes, failure, procfs, stat, vocabulary,
};

/// A kernel that has statmount's list of supported fields also has subtypes, sources and options.
const FIELD_LIST: u32 = raw::STATMOUNT_SUPPORTED_MASK;

/// Selects the offset of a string in statmount's result.
type FromStatmount = fn(&raw::statmount) -> u32;
/// Selects the same string in a row of the table.
type FromTable = fn(Mount<'_>) -> &[u8];

/// Returns whether something is mounted at `target`. This also detects a bind mount within one
/// filesystem.
///
/// A path that does not exist is not a mount point. A mount whose server has died still is one.
///
/// It requires no privileges, and from Linux 5.8 it makes one `statx` call. It does not wait for a
/// FUSE server that is mounted at `target`. Like any path lookup, it does wait for one that serves
/// a parent directory.
///
/// ```
/// assert!(mountns::is_mount_point("/proc")?);
/// assert!(!mountns::is_mount_point("/no/such/path")?);
/// # Ok::<(), mountns::Error>(())
/// ```
///
/// # Errors
///
/// Fails if the lookup fails for any reason other than a missing path, such as a parent directory
/// that the caller may not search.
#[doc(alias("IsMountPoint", "IsLikelyNotMountPoint", "Mounted", "mountpoint"))]
pub fn is_mount_point(target: impl Into<Target>) -> Result<bool> {
    let target = target.into();
    if let Some(answer) = stat_plain_path(&target).as_ref().and_then(stat::is_mount_root) {
        return Ok(answer);
    }
    let answer = target.enter(|| match DirEntry::find(&target, Resolve::FOLLOW) {
        Err(error) if error.is_absent() => Ok(false),
        entry => entry?.is_mount_point(),
    });
    answer.map_err(|error| error.doing("examine", &target.display_path()))
}

/// The current state of the mount that contains a path.
///
/// From Linux 6.8 this makes one `statx` and one `statmount` call, however many mounts there are.
/// On older kernels it reads the mount table. It requires no privileges, and waits for a FUSE
/// server only where [`is_mount_point`] does.
///
/// ```
/// let proc = mountns::MountStatus::of("/proc/self")?;
/// assert_eq!((proc.fs_type(), proc.is_mount_point()), ("proc".as_ref(), false));
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("statmount", "findmnt"))]
#[derive(Clone, Debug)]
pub struct MountStatus {
    is_mount_point: bool,
    id: MountId,
    parent_id: MountId,
    device: Device,
    root: PathBuf,
    mount_point: PathBuf,
    fs_type: OsString,
    pub(crate) attributes: Attributes,
    fs_read_only: bool,
    propagation: PropagationState,
    /// The ID that statmount accepts.
    unique_id: Option<u64>,
}

impl MountStatus {
    /// Looks up the mount that contains `target`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`] if `target` does not exist.
    /// - [`ErrorKind::InvalidInput`] if its mount is in another namespace or is no longer attached.
    /// - Any other error from resolving the path or reading `/proc`.
    pub fn of(target: impl Into<Target>) -> Result<Self> {
        Self::with_api(target, Api::Auto)
    }

    /// Like [`of`](Self::of), with a chosen kernel interface.
    ///
    /// # Errors
    ///
    /// Fails as [`of`](Self::of) does, and with [`ErrorKind::Unsupported`] if the interface is not
    /// available.
    pub fn with_api(target: impl Into<Target>, api: Api) -> Result<Self> {
        let target = target.into();
        if api != Api::Classic
            && let Some(stat) = stat_plain_path(&target)
            && let Some(status) = Self::by_statmount(&stat)
        {
            return Ok(status);
        }
        let status = target.enter(|| {
            let entry = DirEntry::find(&target, Resolve::FOLLOW)?;
            match entry.open().map_err(Error::os) {
                // NFS refuses even to open a stale root.
                Err(error) if error.kind() == ErrorKind::Broken => {
                    let table = MountTable::current()?;
                    let mount = table.mounted_at(entry.listed_path(&table)?);
                    mount.map(|mount| Self::from_table_row(mount, true)).ok_or(error)
                }
                fd => Self::of_fd(fd?, api),
            }
        });
        status.map_err(|error| error.doing("examine", &target.display_path()))
    }

    pub(crate) fn of_fd(fd: impl AsFd, api: Api) -> Result<Self> {
        let fd = fd.as_fd();
        api.choose(|api| {
            if api == Api::Descriptor {
                let stat =
                    rustix::fs::statx(fd, c"", stat::CACHED | AtFlags::EMPTY_PATH, UNIQUE_ID);
                let status = stat.ok().as_ref().and_then(Self::by_statmount);
                return status.ok_or_else(|| {
                    failure::unsupported("statmount is not available for this mount")
                });
            }
            let (table, path) = (MountTable::current()?, procfs::path_of(fd)?);
            let mount = table_row_of(&table, fd)?;
            let rest = bytes::of(&path).strip_prefix(mount.point());
            let is_root = rest == Some(b"") || (mount.is_deleted() && rest == Some(b" (deleted)"));
            Ok(Self::from_table_row(mount, is_root))
        })
    }

    fn from_table_row(mount: Mount<'_>, is_mount_point: bool) -> Self {
        Self {
            is_mount_point,
            id: mount.id(),
            parent_id: mount.parent_id(),
            device: mount.device(),
            root: mount.root().to_owned(),
            mount_point: mount.mount_point().to_owned(),
            fs_type: mount.fs_type().to_owned(),
            attributes: mount.attributes(),
            fs_read_only: mount.raw_fs_options().split(|b| *b == b',').next() == Some(b"ro"),
            propagation: mount.propagation(),
            unique_id: None,
        }
    }

    fn by_statmount(stat: &Statx) -> Option<Self> {
        Self::by_unique_id(stat::unique_mount_id(stat)?, stat::is_mount_root(stat)?)
    }

    pub(crate) fn by_unique_id(id: u64, is_mount_point: bool) -> Option<Self> {
        const BASIC: u32 = raw::STATMOUNT_SB_BASIC | raw::STATMOUNT_MNT_BASIC;
        const NAMES: u32 = raw::STATMOUNT_MNT_ROOT
            | raw::STATMOUNT_MNT_POINT
            | raw::STATMOUNT_FS_TYPE
            | raw::STATMOUNT_FS_SUBTYPE;
        let answer = Statmount::of(id, BASIC | NAMES).ok().filter(|answer| answer.has(BASIC))?;
        let fixed = &answer.fixed;
        let path = |field, offset| answer.string(field, offset).map(|p| bytes::to_path(p).into());
        let mut fs_type = answer.string(raw::STATMOUNT_FS_TYPE, fixed.fs_type)?.to_vec();
        match answer.string(raw::STATMOUNT_FS_SUBTYPE, fixed.fs_subtype) {
            Some(subtype) => fs_type.extend([b".", subtype].concat()),
            // An older kernel never reports the subtype, so only the table has it.
            None if fs_type.starts_with(b"fuse") && !knows_subtypes(id) => return None,
            None => {}
        }
        Some(Self {
            is_mount_point,
            id: MountId(fixed.mnt_id_old),
            parent_id: MountId(fixed.mnt_parent_id_old),
            device: Device::new(fixed.sb_dev_major, fixed.sb_dev_minor),
            root: path(raw::STATMOUNT_MNT_ROOT, fixed.mnt_root)?,
            mount_point: path(raw::STATMOUNT_MNT_POINT, fixed.mnt_point).unwrap_or_default(),
            fs_type: OsString::from_vec(fs_type),
            attributes: Attributes::from_statmount(fixed.mnt_attr),
            fs_read_only: fixed.sb_flags & raw::MS_RDONLY != 0,
            unique_id: Some(id),
            propagation: PropagationState {
                shared: fixed.mnt_peer_group as u32,
                master: fixed.mnt_master as u32,
                unbindable: fixed.mnt_propagation & u64::from(raw::MS_UNBINDABLE) != 0,
            },
        })
    }

    /// Returns whether the path is the mount point itself, and not a file or directory below it.
    pub fn is_mount_point(&self) -> bool {
        self.is_mount_point
    }

    /// Returns the mount ID, like [`Mount::id`].
    pub fn id(&self) -> MountId {
        self.id
    }

    /// Returns the ID of the parent mount, like [`Mount::parent_id`].
    pub fn parent_id(&self) -> MountId {
        self.parent_id
    }

    /// Returns the filesystem's device number, like [`Mount::device`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// Returns the path within the filesystem that is mounted, like [`Mount::root`].
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns whether the source of a bind mount was deleted, like [`Mount::is_deleted`].
    pub fn is_deleted(&self) -> bool {
        bytes::of(&self.root).ends_with(DELETED)
    }

    /// Returns the mount point. It is empty if it is outside the caller's root directory.
    pub fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// Returns the filesystem type, like [`Mount::fs_type`].
    pub fn fs_type(&self) -> &OsStr {
        &self.fs_type
    }

    /// Returns the per-mount flags, like [`Mount::flags`].
    pub fn flags(&self) -> Flags {
        self.attributes.flags
    }

    /// Returns the access time mode, like [`Mount::atime`].
    pub fn atime(&self) -> Atime {
        self.attributes.atime
    }

    /// Returns whether the mount is ID-mapped, like [`Mount::is_id_mapped`].
    pub fn is_id_mapped(&self) -> bool {
        self.attributes.id_mapped
    }

    /// Returns whether the filesystem itself is read-only, whatever the mount's flags say.
    ///
    /// Most filesystems become read-only after errors. From Linux 6.15, ext4 shows `emergency_ro`
    /// in its options instead.
    pub fn is_fs_read_only(&self) -> bool {
        self.fs_read_only
    }

    /// Returns the mount source, like [`Mount::source`].
    ///
    /// This asks the kernel again, and before Linux 6.15 it reads the mount table. So call it in
    /// the mount's own namespace.
    ///
    /// # Errors
    ///
    /// Fails if the mount is no longer in the caller's namespace, or if the table cannot be read.
    #[doc(alias = "GetDeviceNameFromMount")]
    pub fn source(&self) -> Result<OsString> {
        let in_table: FromTable = |mount| bytes::of(mount.source());
        let source = self.read_field(raw::STATMOUNT_SB_SOURCE, |it| it.sb_source, in_table)?;
        Ok(OsString::from_vec(source))
    }

    /// Returns the filesystem's options, without those that every filesystem has, such as `rw` and
    /// `sync`.
    ///
    /// It asks the kernel again, as [`source`](Self::source) does.
    ///
    /// # Errors
    ///
    /// Fails as [`source`](Self::source) does.
    pub fn fs_options(&self) -> Result<Options> {
        let in_table: FromTable = |mount| mount.raw_fs_options();
        let text = self.read_field(raw::STATMOUNT_MNT_OPTS, |it| it.mnt_opts, in_table)?;
        Ok(Options::from_kernel(&text).without(vocabulary::is_listed_for_every_filesystem))
    }

    fn read_field(
        &self,
        field: u32,
        offset: FromStatmount,
        in_table: FromTable,
    ) -> Result<Vec<u8>> {
        // The kernel omits both an empty string and a field that it does not support.
        let answer = self.unique_id.and_then(|id| Statmount::of(id, field | FIELD_LIST).ok());
        if let Some(answer) = answer.filter(|answer| answer.has(FIELD_LIST)) {
            return Ok(answer.string(field, offset(&answer.fixed)).unwrap_or_default().to_vec());
        }
        let table = MountTable::current()?;
        // The kernel may have reused the ID since then.
        let is_same = |mount: &Mount<'_>| {
            (mount.device(), mount.mount_point(), mount.fs_type())
                == (self.device, &*self.mount_point, &*self.fs_type)
        };
        let mount = table.get(self.id).filter(is_same);
        Ok(in_table(mount.ok_or_else(|| failure::foreign(&self.mount_point))?).to_vec())
    }

    /// Returns the peer group and the master, like [`Mount::propagation`].
    pub fn propagation(&self) -> PropagationState {
        self.propagation
    }
}

/// The fast path, for a target that is not confined. If it fails, the slow path finds the answer or
/// the real error.
fn stat_plain_path(target: &Target) -> Option<Statx> {
    let mut flags = stat::CACHED;
    flags.set(AtFlags::SYMLINK_NOFOLLOW, !target.follow_symlink);
    rustix::fs::statx(CWD, target.plain()?, flags, UNIQUE_ID).ok()
}

fn knows_subtypes(id: u64) -> bool {
    Statmount::of(id, FIELD_LIST).is_ok_and(|answer| answer.has(FIELD_LIST))
}

/// Finds the mount that an open file is on in `table`.
pub(crate) fn table_row_of<'t>(table: &'t MountTable, fd: BorrowedFd<'_>) -> Result<Mount<'t>> {
    let foreign = || failure::foreign(&procfs::path_of(fd).unwrap_or_default());
    table.get(procfs::mount_id_of(fd)?).ok_or_else(foreign)
}
