//! Mount tables.

mod chains;
mod index;
mod mount;
mod parse;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::OnceLock;
use std::{fmt, iter};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use rustix::io::Errno;

use self::index::Index;
pub(crate) use self::mount::DELETED;
pub use self::mount::Mount;
use self::parse::Entry;
use crate::{Device, Error, ErrorKind, MountId, PeerGroup, Result, bytes, procfs};

/// In place of a row number: there is no such mount.
const NONE: u32 = u32::MAX;

/// A snapshot of the mounts that one process sees, indexed by id, by parent and by path.
///
/// Its questions make no system calls, so they work as well on a table from a bug report. For the
/// same reason they know nothing of symlinks: give them resolved, absolute paths. To ask about one
/// live path without reading every mount, use [`MountStatus`](crate::MountStatus).
///
/// ```
/// let table = mountns::MountTable::parse(
///     b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
///       21 20 8:1 /srv/csi /local/csi rw shared:1 - ext4 /dev/sda1 rw
///       22 20 8:1 /srv/task /local rw - ext4 /dev/sda1 rw",
/// )?;
/// // The longest prefix is /local/csi, but /local was mounted over it.
/// let holder = table.holding("/local/csi/volume").unwrap();
/// assert_eq!(holder.mount_point().as_os_str(), "/local");
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone)]
pub struct MountTable {
    text: Vec<u8>,
    entries: Vec<Entry>,
    index: Index,
    /// For each row that has been asked about as a parent, the row that cuts the way to it.
    cuts: OnceLock<Vec<OnceLock<u32>>>,
    by_group: OnceLock<Vec<(PeerGroup, u32)>>,
    by_device: OnceLock<Vec<(Device, u32)>>,
}

impl MountTable {
    /// The longest table that is read: 256 MiB, or 100,000 mounts of 2,600 bytes each.
    pub const MAX_BYTES: usize = 256 << 20;
    /// The most mounts that are read: ten times what the kernel allows a namespace by default.
    pub const MAX_MOUNTS: usize = 1_000_000;

    /// Parses the text of a `mountinfo` file.
    ///
    /// A byte order mark, CRLF, blank lines and indentation are ignored. A malformed line is an
    /// error that gives its number.
    pub fn parse(text: &[u8]) -> Result<Self> {
        Self::check_size(text.len() as u64)?;
        Self::from_vec(text.to_vec())
    }

    /// The table of the calling thread, which may differ from its process's.
    ///
    /// A mount that comes or goes while a live table is read may or may not be in it. No id is in it
    /// twice.
    pub fn current() -> Result<Self> {
        let file = procfs::open("thread-self/mountinfo");
        file.and_then(|file| Self::read(&file)).map_err(|e| e.during("read the mount table"))
    }

    /// The table of a process or a thread, with paths from its root. It needs no privilege.
    pub fn of_process(pid: u32) -> Result<Self> {
        let file = procfs::open(&format!("{pid}/mountinfo")).map_err(|error| {
            // A zombie's table gives EINVAL.
            if error.is(Errno::INVAL) { procfs::no_process(pid) } else { procfs::of(pid, error) }
        });
        file.and_then(|file| Self::read(&file))
            .map_err(|error| error.during(format_args!("read the mount table of process {pid}")))
    }

    /// Reads a saved table, as [`parse`](Self::parse) does but without copying its text.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let file = File::open(&path).map_err(Error::io);
        file.and_then(|file| Self::read(&file)).map_err(|e| e.doing("read", path.as_ref()))
    }

    pub(crate) fn read(file: &File) -> Result<Self> {
        let size = file.metadata().map_err(Error::io)?.len();
        Self::check_size(size)?;
        let mut text = Vec::with_capacity(if size == 0 { 8192 } else { size as usize + 1 });
        file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut text).map_err(Error::io)?;
        Self::check_size(text.len() as u64)?;
        let table = Self::from_vec(text)?;
        // Only the kernel's own files have no size, apart from pipes.
        if size == 0 && table.repeats_an_id() && is_in_proc(file)? {
            return Ok(table.without_departed());
        }
        Ok(table)
    }

    fn repeats_an_id(&self) -> bool {
        (0..)
            .zip(&self.entries)
            .any(|(row, it)| self.index.by_id(&self.entries, it.id) != Some(row))
    }

    /// The kernel writes a table a page at a time, and mounts come and go in between. If an id is
    /// listed again, the earlier mount has gone, and so have the mounts that were attached to it.
    fn without_departed(self) -> Self {
        let last_row: HashMap<_, _> = self.iter().map(|it| (it.id(), it.index())).collect();
        let mut has_gone = vec![false; self.len()];
        // A child's `parent` is the first row with that id, which may not be its true parent.
        let mut pending: Vec<_> =
            self.iter().filter(|it| last_row[&it.id()] != it.index()).collect();
        while let Some(mount) = pending.pop() {
            if !std::mem::replace(&mut has_gone[mount.index()], true) {
                let successor = Some(last_row[&mount.id()]).filter(|row| *row != mount.index());
                let is_older = |child: &Mount<'_>| successor.is_none_or(|row| child.index() < row);
                pending.extend(
                    mount
                        .children()
                        .filter(is_older)
                        .filter(|child| bytes::below(child.point(), mount.point()).is_some()),
                );
            }
        }
        let Self { text, mut entries, index, .. } = self;
        let mut has_gone = has_gone.into_iter();
        entries.retain(|_| has_gone.next() == Some(false));
        Self::indexed(text, entries, index.into_hasher())
    }

    fn check_size(size: u64) -> Result<()> {
        if size > Self::MAX_BYTES as u64 {
            return Err(too_large(format_args!("{} MiB", Self::MAX_BYTES >> 20)));
        }
        Ok(())
    }

    fn from_vec(mut text: Vec<u8>) -> Result<Self> {
        let hasher = RandomState::default();
        let entries = parse::entries(&mut text, |point| index::hash_point(&hasher, point))?;
        Ok(Self::indexed(text, entries, hasher))
    }

    fn indexed(text: Vec<u8>, entries: Vec<Entry>, hasher: RandomState) -> Self {
        let index = Index::new(&entries, hasher);
        let (cuts, by_group, by_device) = Default::default();
        Self { text, entries, index, cuts, by_group, by_device }
    }

    /// The table as mountinfo text that is fit for a bug report: secrets in options and passwords
    /// in sources are masked, as [`Options`](crate::Options) masks them.
    pub fn to_masked_bytes(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.text.len());
        self.iter().for_each(|mount| mount.write_masked(&mut text));
        text
    }

    /// How many mounts it lists.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it lists none, as in a chroot with nothing mounted inside.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The mounts in table order, covered ones included.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Mount<'_>> + DoubleEndedIterator + Clone {
        (0..self.len() as u32).map(|row| Mount { table: self, row })
    }

    /// The mount with this id.
    pub fn get(&self, id: MountId) -> Option<Mount<'_>> {
        self.row(self.index.by_id(&self.entries, id)?)
    }

    /// The mounts whose parent is not in the table: usually just `/`.
    pub fn roots(&self) -> impl Iterator<Item = Mount<'_>> {
        self.siblings_from(self.index.first_root)
    }

    /// The mount that a lookup of `path` ends in: the top of a stack, and never a covered one.
    ///
    /// `None` for a relative path, or where the table has no mount above it, as in a chroot.
    pub fn holding(&self, path: impl AsRef<Path>) -> Option<Mount<'_>> {
        let path = bytes::clean(path.as_ref())?;
        let mut holder =
            self.index.candidates(&path, 0).rev().find_map(|at| self.attached(NONE, at))?;
        while let Some(child) = holder.child_toward(&path) {
            holder = child;
        }
        Some(holder)
    }

    /// The mount that holds `path`, if `path` is its mount point.
    pub fn mounted_at(&self, path: impl AsRef<Path>) -> Option<Mount<'_>> {
        let path = bytes::clean(path.as_ref())?;
        self.holding(bytes::to_path(&path)).filter(|mount| mount.point() == &*path)
    }

    /// The members of a peer group that are in this table.
    pub fn in_group(&self, group: PeerGroup) -> impl Iterator<Item = Mount<'_>> {
        self.with_key(&self.by_group, group, |entry| entry.propagation.peer_group())
    }

    /// The mounts of the filesystem with this device number.
    pub fn on_device(&self, device: Device) -> impl Iterator<Item = Mount<'_>> {
        self.with_key(&self.by_device, device, |entry| Some(entry.device))
    }

    fn with_key<'t, K: Copy + Ord>(
        &'t self,
        sorted: &'t OnceLock<Vec<(K, u32)>>,
        key: K,
        key_of: fn(&Entry) -> Option<K>,
    ) -> impl Iterator<Item = Mount<'t>> {
        let sorted = sorted.get_or_init(|| {
            let rows = (0..).zip(&self.entries);
            let mut keys: Vec<_> = rows.filter_map(|(row, e)| Some((key_of(e)?, row))).collect();
            keys.sort_unstable();
            keys
        });
        let first = sorted.partition_point(|(other, _)| *other < key);
        let rows = sorted[first..].iter().take_while(move |(other, _)| *other == key);
        rows.map(|(_, row)| Mount { table: self, row: *row })
    }

    #[inline]
    fn row(&self, row: u32) -> Option<Mount<'_>> {
        (row != NONE).then_some(Mount { table: self, row })
    }

    fn siblings_from(&self, first: u32) -> impl Iterator<Item = Mount<'_>> {
        iter::successors(self.row(first), |mount| self.row(mount.links().next_sibling))
    }

    fn attached(&self, parent: u32, mount_point: &[u8]) -> Option<Mount<'_>> {
        self.row(self.index.by_place((&self.text, &self.entries), parent, mount_point)?)
    }
}

fn is_in_proc(file: &File) -> Result<bool> {
    Ok(rustix::fs::fstatfs(file).map_err(Error::os)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

#[cold]
fn too_large(limit: impl fmt::Display) -> Error {
    let message = format!("a mount table may have {limit} at most");
    Error::new(ErrorKind::TooLarge, "table-too-large", message)
}

impl fmt::Debug for MountTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
