//! Live questions about one path.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use linux_raw_sys::general as raw;
use rustix::fs::{AtFlags, CWD, Statx, StatxFlags};

use crate::flags::Attributes;
use crate::sys::Statmount;
use crate::table::DELETED;
use crate::target::{DirEntry, Resolve};
use crate::{
    Api, Atime, Device, Error, ErrorKind, Flags, Mount, MountId, MountTable, Options,
    PropagationState, Result, Target, bytes, failure, procfs, stat,
};

const UNIQUE_ID: StatxFlags = StatxFlags::from_bits_retain(raw::STATX_MNT_ID_UNIQUE);
/// A kernel that has statmount's list of supported fields also has subtypes, sources and options.
const FIELD_LIST: u32 = raw::STATMOUNT_SUPPORTED_MASK;

/// Whether something is mounted at `target`, a bind within one filesystem included.
///
/// A path that does not exist is not a mount point, and a mount whose server has died is one. It
/// needs no privilege. It does not wait for the FUSE server that is mounted there, but like any
/// lookup it waits for one that serves a directory on the way. From Linux 5.8 it is one `statx`.
pub fn is_mount_point(target: impl Into<Target>) -> Result<bool> {
    let target = target.into();
    if let Some(answer) = stat_in_one_call(&target).as_ref().and_then(stat::is_mount_root) {
        return Ok(answer);
    }
    let answer = target.enter(|| match DirEntry::find(&target, Resolve::FOLLOW) {
        Err(error) if error.is_absent() => Ok(false),
        entry => entry?.is_mount_point(),
    });
    answer.map_err(|error| error.doing("examine", &target.shown()))
}

/// The mount that holds one path now.
///
/// From Linux 6.8 this takes one `statx` and one `statmount`, however many mounts there are.
/// Before that it reads the table. It needs no privilege, and waits for a FUSE server only as
/// [`is_mount_point`] does.
///
/// ```
/// let proc = mountns::MountStatus::of("/proc/self")?;
/// assert_eq!((proc.fs_type(), proc.is_mount_point()), ("proc".as_ref(), false));
/// # Ok::<(), mountns::Error>(())
/// ```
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
    /// What statmount knows it by.
    unique_id: Option<u64>,
}

impl MountStatus {
    /// Asks about `target`, which must exist.
    pub fn of(target: impl Into<Target>) -> Result<Self> {
        Self::with_api(target, Api::Auto)
    }

    /// As [`of`](Self::of), with a chosen interface.
    pub fn with_api(target: impl Into<Target>, api: Api) -> Result<Self> {
        let target = target.into();
        if api != Api::Classic
            && let Some(stat) = stat_in_one_call(&target)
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
                    mount.map(|mount| Self::listed(mount, true)).ok_or(error)
                }
                fd => Self::of_fd(fd?.as_fd(), api),
            }
        });
        status.map_err(|error| error.doing("examine", &target.shown()))
    }

    pub(crate) fn of_fd(fd: BorrowedFd<'_>, api: Api) -> Result<Self> {
        api.choose(|api| {
            if api == Api::Descriptor {
                let status = stat_for_id(fd).as_ref().and_then(Self::by_statmount);
                return status
                    .ok_or_else(|| failure::unsupported("statmount gives no answer here"));
            }
            let (table, path) = (MountTable::current()?, procfs::path_of(fd)?);
            let mount = listed_mount(&table, fd)?;
            let rest = bytes::of(&path).strip_prefix(mount.point());
            let is_root = rest == Some(b"") || (mount.is_deleted() && rest == Some(b" (deleted)"));
            Ok(Self::listed(mount, is_root))
        })
    }

    fn listed(mount: Mount<'_>, is_mount_point: bool) -> Self {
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
        let id = (stat.stx_mask & UNIQUE_ID.bits() != 0).then_some(stat.stx_mnt_id)?;
        Self::by_unique_id(id, stat::is_mount_root(stat)?)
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
            // An older kernel leaves out a subtype that there is, and only the table can tell.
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

    /// Whether the path is the mount's own root, and not something inside it.
    pub fn is_mount_point(&self) -> bool {
        self.is_mount_point
    }

    /// As [`Mount::id`].
    pub fn id(&self) -> MountId {
        self.id
    }

    /// As [`Mount::parent_id`].
    pub fn parent_id(&self) -> MountId {
        self.parent_id
    }

    /// As [`Mount::device`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// As [`Mount::root`].
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// As [`Mount::is_deleted`].
    pub fn is_deleted(&self) -> bool {
        bytes::of(&self.root).ends_with(DELETED)
    }

    /// As [`Mount::mount_point`]. It is empty if that lies outside the caller's root.
    pub fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// As [`Mount::fs_type`].
    pub fn fs_type(&self) -> &OsStr {
        &self.fs_type
    }

    /// As [`Mount::flags`].
    pub fn flags(&self) -> Flags {
        self.attributes.flags
    }

    /// As [`Mount::atime`].
    pub fn atime(&self) -> Atime {
        self.attributes.atime
    }

    /// As [`Mount::is_id_mapped`].
    pub fn is_id_mapped(&self) -> bool {
        self.attributes.id_mapped
    }

    /// Whether the filesystem itself is read-only, whatever the mount's flags say. Most become so
    /// after errors; from Linux 6.15, ext4 shows `emergency_ro` in its options instead.
    pub fn is_fs_read_only(&self) -> bool {
        self.fs_read_only
    }

    /// As [`Mount::source`]. This asks the kernel again, and before Linux 6.15 reads the table, so
    /// call it in the mount's own namespace.
    pub fn source(&self) -> Result<OsString> {
        self.text(
            raw::STATMOUNT_SB_SOURCE,
            |fixed| fixed.sb_source,
            |mount| bytes::of(mount.source()),
        )
        .map(OsString::from_vec)
    }

    /// The options of its filesystem, without those that every filesystem has, such as `rw` and
    /// `sync`. It costs what [`source`](Self::source) does.
    pub fn fs_options(&self) -> Result<Options> {
        let text = self.text(
            raw::STATMOUNT_MNT_OPTS,
            |fixed| fixed.mnt_opts,
            |mount| mount.raw_fs_options(),
        )?;
        let common = ["ro", "rw", "sync", "dirsync", "mand", "lazytime"].map(str::as_bytes);
        Ok(Options::from_kernel(&text).without(|word| common.contains(&word)))
    }

    fn text(
        &self,
        field: u32,
        offset: fn(&raw::statmount) -> u32,
        listed: fn(Mount<'_>) -> &[u8],
    ) -> Result<Vec<u8>> {
        // An empty string is left out, just as one that the kernel does not know.
        let answer = self.unique_id.and_then(|id| Statmount::of(id, field | FIELD_LIST).ok());
        if let Some(answer) = answer.filter(|answer| answer.has(FIELD_LIST)) {
            return Ok(answer.string(field, offset(&answer.fixed)).unwrap_or_default().to_vec());
        }
        let table = MountTable::current()?;
        // The id may have passed to another mount since.
        let is_same = |mount: &Mount<'_>| {
            (mount.device(), mount.mount_point(), mount.fs_type())
                == (self.device, &*self.mount_point, &*self.fs_type)
        };
        let mount = table.get(self.id).filter(is_same);
        Ok(listed(mount.ok_or_else(|| failure::foreign(&self.mount_point))?).to_vec())
    }

    /// As [`Mount::propagation`].
    pub fn propagation(&self) -> PropagationState {
        self.propagation
    }
}

/// The quick way for a plain path. If it fails, the slow way finds the answer or the true error.
fn stat_in_one_call(target: &Target) -> Option<Statx> {
    let mut flags = stat::CACHED;
    flags.set(AtFlags::SYMLINK_NOFOLLOW, !target.follows_symlink());
    rustix::fs::statx(CWD, target.plain()?, flags, UNIQUE_ID).ok()
}

fn stat_for_id(fd: BorrowedFd<'_>) -> Option<Statx> {
    rustix::fs::statx(fd, c"", stat::CACHED | AtFlags::EMPTY_PATH, UNIQUE_ID).ok()
}

fn knows_subtypes(id: u64) -> bool {
    Statmount::of(id, FIELD_LIST).is_ok_and(|answer| answer.has(FIELD_LIST))
}

/// The row of `table` for the mount of an open file.
pub(crate) fn listed_mount<'t>(table: &'t MountTable, fd: BorrowedFd<'_>) -> Result<Mount<'t>> {
    let foreign = || failure::foreign(&procfs::path_of(fd).unwrap_or_default());
    table.get(procfs::mount_of(fd)?).ok_or_else(foreign)
}
