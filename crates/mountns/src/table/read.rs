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
    /// The longest table that is read: 256 MiB, or 100,000 mounts of 2,600 bytes each.
    pub const MAX_BYTES: usize = 256 << 20;

    /// The most mounts that are read: ten times what the kernel allows a namespace by default.
    pub const MAX_MOUNTS: usize = parse::MAX_MOUNTS;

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
}

fn is_in_proc(file: &File) -> Result<bool> {
    Ok(rustix::fs::fstatfs(file).map_err(Error::os)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}
