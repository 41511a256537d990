//! Asking about all the mounts of a namespace without reading its table each time.
//!
//! What is cached of a mount is keyed by its unique ID, which the kernel never reuses. Before each
//! query the namespace's IDs are listed again, so no mount is missed. In a large namespace even
//! that is slow, and fanotify says which mounts have come and gone.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use linux_raw_sys::general as raw;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::mutex::lock;
use crate::sys::{self, MountEvents, NamespaceInfo, Statmount};
use crate::threads::has_server;
use crate::{Device, Error, Result, bytes, procfs};

/// The number of mounts from which a namespace counts as large.
const LARGE: u32 = 500;
/// A user may have only 128 fanotify groups, which other programs need too.
const MAX_WATCHED: usize = 4;
const MAX_INDEXES: usize = 64;
/// An index that is unused for this long is dropped, since its namespace may have gone.
const MAX_IDLE: Duration = Duration::from_secs(3600);

/// The indexes of this process, with the one that was last used at the end.
static INDEXES: Mutex<Vec<MountIndex>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// A file or directory of a tmpfs or devtmpfs, other than its root.
    PartOfTmpfs,
    Btrfs,
    HasServer,
    Other,
}

#[derive(Debug)]
struct IndexedMount {
    id: u64,
    device: Device,
    kind: Kind,
    /// Its root when it was first seen.
    root: Box<Path>,
}

/// Which namespace an index is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    UniqueId(u64),
    /// The only name before Linux 6.12. It can be reused, which is harmless without events.
    Inode(u64),
}

/// Every mount of a namespace, even those outside a process's root directory.
///
/// It requires Linux 6.8 and `CAP_SYS_ADMIN`. After any error, the caller reads the table instead.
#[derive(Debug)]
pub struct MountIndex {
    key: Key,
    /// The namespace's ID for statmount(2), where 0 stands for the calling thread's.
    namespace: u64,
    /// The process that made the index. A child of fork(2) must not take its parent's events.
    owner: u32,
    last_used: Instant,
    events: Option<MountEvents>,
    /// Sorted by ID.
    mounts: Vec<IndexedMount>,
}

fn open_namespace(process: impl std::fmt::Display) -> Result<(OwnedFd, Option<NamespaceInfo>)> {
    let file = procfs::open_with(&format!("{process}/ns/mnt"), OFlags::RDONLY)?;
    let info = NamespaceInfo::of(file.as_fd()).ok();
    Ok((file, info))
}

fn string(reply: &Statmount, field: u32, offset: u32) -> Result<&[u8]> {
    reply.string(field, offset).ok_or_else(|| Error::os(Errno::NOSYS))
}

impl MountIndex {
    /// Calls `query` with the index of the calling thread's namespace. Other threads wait meanwhile.
    ///
    /// # Errors
    ///
    /// Fails if listmount(2) or statmount(2) is missing or fails, and with the error of `query`.
    pub fn of_current<T>(query: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let (file, info) = open_namespace("thread-self")?;
        Self::with(&file, info, 0, query)
    }

    /// Calls `query` with the index of a process's namespace, and looks up no path in it. Returns
    /// `None` if the namespace is so small that its table is as quick to read, or before Linux 6.12.
    ///
    /// # Errors
    ///
    /// Fails as [`of_current`](Self::of_current) does, and if the process cannot be inspected.
    pub fn of_large<T>(pid: u32, query: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        let (file, info) = open_namespace(pid)?;
        let large = info.filter(|info| info.mounts >= LARGE);
        large.map(|large| Self::with(&file, info, large.id, query)).transpose()
    }

    fn with<T>(
        file: &OwnedFd,
        info: Option<NamespaceInfo>,
        namespace: u64,
        query: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let key = match info {
            Some(info) => Key::UniqueId(info.id),
            None => Key::Inode(rustix::fs::fstat(file).map_err(Error::os)?.st_ino),
        };
        // This fails without the privilege for the namespace, where statmount would say ENOENT.
        let some_mount = sys::first_mount(namespace).map_err(Error::os)?;
        let (mut all, owner) = (lock(&INDEXES), std::process::id());
        all.retain(|it| it.owner == owner && (it.key == key || it.last_used.elapsed() < MAX_IDLE));
        let known = all.iter().position(|it| it.key == key).map(|at| all.remove(at));
        let (events, mounts) = known.map(|it| (it.events, it.mounts)).unwrap_or_default();
        let mut index = Self { key, namespace, owner, last_used: Instant::now(), events, mounts };
        let changed = index.events.as_ref().and_then(MountEvents::take);
        if index.events.is_none()
            && info.is_some_and(|info| info.mounts >= LARGE)
            && all.iter().filter(|it| it.events.is_some()).count() < MAX_WATCHED
        {
            // The events begin before the listing, so nothing falls between the two.
            index.events = MountEvents::of(file.as_fd()).ok();
        }
        // An index that could not be brought up to date is dropped.
        match changed {
            Some(ids) => index.update(ids)?,
            None => index.list_again(some_mount)?,
        }
        let answer = query(&index);
        if all.len() == MAX_INDEXES {
            all.remove(0);
        }
        all.push(index);
        answer
    }

    /// Returns `None` if the mount is not in the namespace.
    fn statmount(&self, id: u64, fields: u32) -> Result<Option<Statmount>> {
        match Statmount::in_namespace(self.namespace, id, fields) {
            Err(Errno::NOENT) => Ok(None),
            reply => reply.map(Some).map_err(Error::os),
        }
    }

    fn read_mount(&self, id: u64) -> Result<Option<IndexedMount>> {
        let fields = raw::STATMOUNT_SB_BASIC | raw::STATMOUNT_MNT_ROOT | raw::STATMOUNT_FS_TYPE;
        let Some(reply) = self.statmount(id, fields)? else { return Ok(None) };
        let root = string(&reply, raw::STATMOUNT_MNT_ROOT, reply.fixed.mnt_root)?;
        let kind = match string(&reply, raw::STATMOUNT_FS_TYPE, reply.fixed.fs_type)? {
            b"tmpfs" | b"devtmpfs" if root != b"/" => Kind::PartOfTmpfs,
            b"btrfs" => Kind::Btrfs,
            name if has_server(name) => Kind::HasServer,
            _ => Kind::Other,
        };
        let device = Device::new(reply.fixed.sb_dev_major, reply.fixed.sb_dev_minor);
        Ok(Some(IndexedMount { id, device, kind, root: bytes::to_path(root).into() }))
    }

    /// Returns the mount that all others are below. It is its own parent.
    fn top_from(&self, mut id: u64) -> Result<u64> {
        loop {
            let reply = Statmount::in_namespace(self.namespace, id, raw::STATMOUNT_MNT_BASIC);
            match reply.map_err(Error::os)?.fixed.mnt_parent_id {
                parent if parent == id => return Ok(id),
                parent => id = parent,
            }
        }
    }

    fn list_again(&mut self, some_mount: u64) -> Result<()> {
        let top = self.top_from(some_mount)?;
        let mut ids = sys::list_mounts(self.namespace, top).map_err(Error::os)?;
        ids.insert(ids.partition_point(|id| *id < top), top);
        let mut before = std::mem::take(&mut self.mounts).into_iter().peekable();
        self.mounts.reserve(ids.len());
        for id in ids {
            while before.next_if(|mount| mount.id < id).is_some() {}
            match before.next_if(|mount| mount.id == id) {
                Some(mount) => self.mounts.push(mount),
                None => self.mounts.extend(self.read_mount(id)?),
            }
        }
        Ok(())
    }

    /// Asks the kernel again about these mounts. They are mostly the newest, so the rest stay put.
    fn update(&mut self, mut changed: Vec<u64>) -> Result<()> {
        changed.sort_unstable();
        changed.dedup();
        let Some(first) = changed.first() else { return Ok(()) };
        let mut newer = self.mounts.split_off(self.mounts.partition_point(|it| it.id < *first));
        newer.retain(|mount| changed.binary_search(&mount.id).is_err());
        for id in changed {
            newer.extend(self.read_mount(id)?);
        }
        newer.sort_by_key(|mount| mount.id);
        self.mounts.append(&mut newer);
        Ok(())
    }

    /// Reads a field that can change, for each of `mounts` that is still there.
    fn read_field<'a>(
        &self,
        mounts: impl Iterator<Item = &'a IndexedMount>,
        field: u32,
        offset: fn(&raw::statmount) -> u32,
    ) -> Result<Vec<PathBuf>> {
        let mut values = Vec::new();
        for mount in mounts {
            if let Some(reply) = self.statmount(mount.id, field)? {
                values.push(bytes::to_path(string(&reply, field, offset(&reply.fixed))?).into());
            }
        }
        Ok(values)
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &IndexedMount> {
        self.mounts.iter().filter(move |mount| mount.kind == kind)
    }

    /// Returns whether a filesystem with this device number is mounted.
    pub fn has_device(&self, device: Device) -> bool {
        self.mounts.iter().any(|mount| mount.device == device)
    }

    /// Returns whether a FUSE or network filesystem is mounted.
    pub fn has_server(&self) -> bool {
        self.of_kind(Kind::HasServer).next().is_some()
    }

    /// Returns the source of each Btrfs filesystem, whose device number is not its disk's.
    ///
    /// # Errors
    ///
    /// Fails if statmount(2) fails, or if there is one and Linux is older than 6.13.
    pub fn btrfs_sources(&self) -> Result<Vec<PathBuf>> {
        let (mut sources, mut seen) = (Vec::new(), foldhash::HashSet::default());
        for mount in self.of_kind(Kind::Btrfs) {
            if !seen.contains(&mount.device) {
                let one = std::iter::once(mount);
                let source = self.read_field(one, raw::STATMOUNT_SB_SOURCE, |it| it.sb_source)?;
                seen.extend(source.first().map(|_| mount.device));
                sources.extend(source);
            }
        }
        Ok(sources)
    }

    /// Returns the root of each mount that could be a bind mount of a device node.
    ///
    /// # Errors
    ///
    /// Fails if statmount(2) fails.
    pub fn possible_nodes(&self) -> Result<Vec<PathBuf>> {
        self.read_field(self.of_kind(Kind::PartOfTmpfs), raw::STATMOUNT_MNT_ROOT, |it| it.mnt_root)
    }

    /// Returns every path at which the directory `path` of the filesystem `device` is mounted, even
    /// if another mount covers it.
    ///
    /// # Errors
    ///
    /// Fails if statmount(2) fails.
    pub fn paths_to(&self, device: Device, path: &Path) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for mount in self.mounts.iter().filter(|mount| mount.device == device) {
            let Some(rest) = bytes::below(bytes::of(path), bytes::of(&*mount.root)) else {
                continue;
            };
            // A mount can be moved, so its mount point is not cached.
            if let Some(reply) = self.statmount(mount.id, raw::STATMOUNT_MNT_POINT)?
                && let Some(point) = reply.string(raw::STATMOUNT_MNT_POINT, reply.fixed.mnt_point)
                && !point.is_empty()
            {
                paths.push(bytes::join(point, rest));
            }
        }
        Ok(paths)
    }
}
