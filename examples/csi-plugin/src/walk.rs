//! Reading a directory tree that a workload may be changing.
//!
//! Each entry is opened once, relative to its directory, and then used only through that
//! descriptor. So no symlink is followed and no mount is entered, whatever is renamed meanwhile.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// Each level takes a stack frame and two descriptors.
const MAX_DEPTH: usize = 256;

/// A file of any type, held with `O_PATH`.
pub struct Handle {
    pub file: File,
    pub metadata: Metadata,
    depth: usize,
}

pub fn require_time(deadline: Instant) -> io::Result<()> {
    if Instant::now() < deadline { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
}

impl Handle {
    pub fn top(path: &Path) -> io::Result<Self> {
        Self::open(CWD, path.as_os_str(), ResolveFlags::empty(), 0)
    }

    fn open(parent: impl AsFd, name: &OsStr, how: ResolveFlags, depth: usize) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(openat2(parent, name, flags, Mode::empty(), how)?);
        Ok(Self { metadata: file.metadata()?, file, depth })
    }

    /// Returns a path that leads to this very file.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// Visits the entries of a directory, except for mount points and what has just been deleted.
    pub fn for_each_entry(
        &self,
        deadline: Instant,
        mut visit: impl FnMut(&OsStr, Self) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.depth > MAX_DEPTH {
            return Err(io::Error::other(format!("it has more than {MAX_DEPTH} levels")));
        }
        for entry in fs::read_dir(self.path())? {
            require_time(deadline)?;
            let name = entry?.file_name();
            match Self::open(&self.file, &name, ResolveFlags::NO_XDEV, self.depth + 1) {
                Err(e) if matches!(Errno::from_io_error(&e), Some(Errno::NOENT | Errno::XDEV)) => {}
                handle => visit(&name, handle?)?,
            }
        }
        Ok(())
    }
}

/// Returns the space that a tree takes on the disk, as `du -x` does.
pub fn used_bytes(top: &Path, deadline: Instant) -> io::Result<u64> {
    fn add(it: Handle, linked: &mut HashSet<(u64, u64)>, deadline: Instant) -> io::Result<u64> {
        let mut bytes = it.metadata.blocks() * 512;
        if it.metadata.is_dir() {
            it.for_each_entry(deadline, |_, it| add(it, linked, deadline).map(|it| bytes += it))?;
        } else if it.metadata.nlink() > 1 && !linked.insert((it.metadata.dev(), it.metadata.ino()))
        {
            bytes = 0;
        }
        Ok(bytes)
    }
    add(Handle::top(top)?, &mut HashSet::new(), deadline)
}

/// Returns a number that changes when a file does, or anything in a tree.
pub fn fingerprint(top: &Path, deadline: Instant) -> io::Result<u64> {
    fn add(it: Handle, hasher: &mut DefaultHasher, deadline: Instant) -> io::Result<()> {
        let Handle { metadata, .. } = &it;
        (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()).hash(hasher);
        match metadata.is_dir() {
            true => it.for_each_entry(deadline, |_, it| add(it, hasher, deadline)),
            false => Ok(()),
        }
    }
    let mut hasher = DefaultHasher::new();
    add(Handle::top(top)?, &mut hasher, deadline).map(|()| hasher.finish())
}
