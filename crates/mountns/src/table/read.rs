//! Reading a table from /proc, from a file or from text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use rustix::io::Errno;

use super::index;
use super::parse::{self, too_large};
use super::rows::{Mount, MountTable};
use crate::{Error, Result, bytes, procfs};

impl MountTable {
    /// The size limit of a table: 256 MiB, which is 100,000 mounts of 2,600 bytes each.
    pub const MAX_BYTES: usize = 256 << 20;

    /// The limit on the mounts in a table: ten times the kernel's default for a namespace.
    pub const MAX_MOUNTS: usize = parse::MAX_MOUNTS;

    /// Parses the text of a `mountinfo` file.
    ///
    /// A byte order mark, CRLF line endings, blank lines and indentation are ignored.
    ///
    /// # Errors
    ///
    /// - [`Malformed`](crate::ErrorKind::Malformed) for an invalid line. The message gives its
    ///   number.
    /// - [`TooLarge`](crate::ErrorKind::TooLarge) beyond [`MAX_BYTES`](Self::MAX_BYTES) or
    ///   [`MAX_MOUNTS`](Self::MAX_MOUNTS).
    #[doc(alias = "GetMountsFromReader")]
    pub fn parse(text: &[u8]) -> Result<Self> {
        Self::check_size(text.len() as u64)?;
        Self::from_vec(text.to_vec())
    }

    /// Reads the calling thread's mount table, which may differ from that of its process.
    ///
    /// A mount that is added or removed during the read may or may not be in the result. No mount
    /// ID appears twice.
    ///
    /// ```
    /// for mount in mountns::MountTable::current()?.iter() {
    ///     println!("{} on {mount}", mount.source().display());
    /// }
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if `/proc` cannot be read, or as [`parse`](Self::parse) does.
    #[doc(alias("GetMounts", "getmntent"))]
    pub fn current() -> Result<Self> {
        let file = procfs::open("thread-self/mountinfo");
        file.and_then(|file| Self::read(&file))
            .map_err(|error| error.during("read the mount table"))
    }

    /// Reads the mount table of a process or a thread. This requires no privileges.
    ///
    /// The paths are relative to the process's root directory.
    ///
    /// # Errors
    ///
    /// Fails with [`NotFound`](crate::ErrorKind::NotFound) if the process does not exist or is a
    /// zombie, and otherwise as [`current`](Self::current) does.
    #[doc(alias = "PidMountInfo")]
    pub fn of_process(pid: u32) -> Result<Self> {
        let file = procfs::open(&format!("{pid}/mountinfo")).map_err(|error| {
            // A zombie's table gives EINVAL.
            if error.is(Errno::INVAL) {
                procfs::no_process(pid)
            } else {
                procfs::explain(pid, error)
            }
        });
        file.and_then(|file| Self::read(&file))
            .map_err(|error| error.during(format_args!("read the mount table of process {pid}")))
    }

    /// Reads a saved `mountinfo` file. Unlike [`parse`](Self::parse), it does not copy the text.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be read, or as [`parse`](Self::parse) does.
    #[doc(alias = "ParseMountInfo")]
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let file = File::open(&path).map_err(Error::io);
        file.and_then(|file| Self::read(&file)).map_err(|error| error.doing("read", path.as_ref()))
    }

    pub(crate) fn read(file: &File) -> Result<Self> {
        let size = file.metadata().map_err(Error::io)?.len();
        Self::check_size(size)?;
        let mut text = Vec::with_capacity(if size == 0 { 8192 } else { size as usize + 1 });
        file.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut text).map_err(Error::io)?;
        Self::check_size(text.len() as u64)?;
        let table = Self::from_vec(text)?;
        // Only pipes and the kernel's own files report a size of 0.
        if size == 0 && table.repeats_an_id() && is_in_proc(file)? {
            return Ok(table.without_unmounted());
        }
        Ok(table)
    }

    fn repeats_an_id(&self) -> bool {
        (0..)
            .zip(&self.entries)
            .any(|(row, it)| self.index.by_id(&self.entries, it.id) != Some(row))
    }

    /// The kernel writes a table one page at a time, and mounts can change between pages. If an ID
    /// is listed twice, the earlier mount has been unmounted, and so have its submounts.
    fn without_unmounted(self) -> Self {
        let last_row: HashMap<_, _> = self.iter().map(|it| (it.id(), it.index())).collect();
        let mut is_unmounted = vec![false; self.len()];
        // A child's `parent` is the first row with that ID, which may not be its true parent.
        let mut pending: Vec<_> =
            self.iter().filter(|it| last_row[&it.id()] != it.index()).collect();
        while let Some(mount) = pending.pop() {
            if !std::mem::replace(&mut is_unmounted[mount.index()], true) {
                let successor = Some(last_row[&mount.id()]).filter(|row| *row != mount.index());
                let is_older = |child: &Mount<'_>| successor.is_none_or(|row| child.index() < row);
                let is_below = |it: &Mount<'_>| bytes::below(it.point(), mount.point()).is_some();
                pending.extend(mount.children().filter(is_older).filter(is_below));
            }
        }
        let Self { text, mut entries, index, .. } = self;
        let mut is_unmounted = is_unmounted.into_iter();
        entries.retain(|_| is_unmounted.next() == Some(false));
        Self::indexed(text, entries, index.into_hasher())
    }

    fn check_size(size: u64) -> Result<()> {
        if size > Self::MAX_BYTES as u64 {
            return Err(too_large(format_args!("{} MiB", Self::MAX_BYTES >> 20)));
        }
        Ok(())
    }

    pub(super) fn from_vec(mut text: Vec<u8>) -> Result<Self> {
        let hasher = RandomState::default();
        let entries = parse::entries(&mut text, |point| index::hash_point(&hasher, point))?;
        Ok(Self::indexed(text, entries, hasher))
    }
}

fn is_in_proc(file: &File) -> Result<bool> {
    Ok(rustix::fs::fstatfs(file).map_err(Error::os)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}
