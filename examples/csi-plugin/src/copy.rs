//! Copying an image or a directory tree, by reflink where the filesystem can.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, XattrFlags};
use rustix::io::Errno;

use crate::walk::{Handle, fingerprint, require_time};

/// How much is copied between two looks at the deadline.
const CHUNK: u64 = 64 << 20;

/// The kernel's limit on an extended attribute's value, and on a file's list of names.
const XATTR_MAX: usize = 64 << 10;

/// The longest tick of the kernel's clock for file times.
const TICK: Duration = Duration::from_millis(10);

/// Whether a copy shows its source as it was at one moment.
#[derive(PartialEq, Eq)]
#[must_use]
pub enum Copied {
    Whole,
    /// The source changed meanwhile, so the copy can have a later write and lack an earlier one.
    Torn,
}

/// Copies an image to a new file. A reflink is atomic, so it is never torn.
pub fn image(path: &Path, to: &Path, deadline: Instant) -> io::Result<Copied> {
    let (from, to) = (File::open(path)?, File::create_new(to)?);
    match reflink(&from, &to)? {
        true => Ok(Copied::Whole),
        false => watching(path, deadline, || sparse(from, to, deadline)),
    }
}

fn watching(
    source: &Path,
    deadline: Instant,
    copy: impl FnOnce() -> io::Result<()>,
) -> io::Result<Copied> {
    let before = fingerprint(source, deadline)?;
    // Before Linux 6.13, a second change in the same tick leaves a file's ctime as it was.
    thread::sleep(TICK);
    copy()?;
    Ok(if fingerprint(source, deadline)? == before { Copied::Whole } else { Copied::Torn })
}

/// Returns `false` if the filesystem has no reflinks.
fn reflink(from: &File, to: &File) -> io::Result<bool> {
    match sys::ioctl_ficlone(to, from) {
        Err(Errno::OPNOTSUPP | Errno::XDEV | Errno::INVAL | Errno::NOTTY) => Ok(false),
        cloned => Ok(cloned.map(|()| true)?),
    }
}

/// Copies a file's contents to an empty file. Holes stay holes.
fn sparse(from: File, mut to: File, deadline: Instant) -> io::Result<()> {
    let (length, mut at) = (from.metadata()?.len(), 0);
    while at < length {
        require_time(deadline)?;
        let data = sys::seek(&from, SeekFrom::Data(at));
        let (start, end) = match data.and_then(|it| Ok((it, sys::seek(&from, SeekFrom::Hole(it))?)))
        {
            Err(Errno::NXIO) => break,
            extent => extent?,
        };
        at = end.min(start + CHUNK);
        (&from).seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut (&from).take(at - start), &mut to)?;
    }
    to.set_len(length)
}

/// Copies a tree with its owners, modes, times, extended attributes and hard links, and writes the
/// copy out. Nobody else may have access to `to`.
pub fn tree(from: &Path, to: &Path, deadline: Instant) -> io::Result<Copied> {
    let copy = || entry(Handle::top(from)?, to, &mut HashMap::new(), deadline);
    let copied = watching(from, deadline, copy)?;
    sys::syncfs(File::open(to)?)?;
    Ok(copied)
}

/// `linked` has the first copy of each file with several names.
fn entry(
    from: Handle,
    to: &Path,
    linked: &mut HashMap<(u64, u64), PathBuf>,
    deadline: Instant,
) -> io::Result<()> {
    let (metadata, kind) = (&from.metadata, FileType::from_raw_mode(from.metadata.mode()));
    if kind != FileType::Directory && metadata.nlink() > 1 {
        match linked.entry((metadata.dev(), metadata.ino())) {
            Entry::Occupied(first) => return fs::hard_link(first.get(), to),
            Entry::Vacant(first) => first.insert(to.to_owned()),
        };
    }
    match kind {
        FileType::Directory => {
            fs::create_dir(to)?;
            from.for_each_entry(deadline, |name, it| entry(it, &to.join(name), linked, deadline))?;
        }
        FileType::RegularFile => {
            let (from, to) = (File::open(from.path())?, File::create_new(to)?);
            if !reflink(&from, &to)? {
                sparse(from, to, deadline)?;
            }
        }
        FileType::Symlink => sys::symlink(sys::readlinkat(&from.file, "", Vec::new())?, to)?,
        _ => sys::mknodat(CWD, to, kind, Mode::empty(), metadata.rdev())?,
    }
    // Changing the owner clears the set-ID bits and the file's capabilities, so it comes first.
    lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    if kind != FileType::Symlink {
        fs::set_permissions(to, Permissions::from_mode(metadata.mode()))?;
        extended_attributes(&from.path(), to)?;
    }
    let last_access = Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() as _ };
    let last_modification =
        Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() as _ };
    let times = sys::Timestamps { last_access, last_modification };
    Ok(sys::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn extended_attributes(from: &Path, to: &Path) -> io::Result<()> {
    let (mut names, mut value) = (vec![0; XATTR_MAX], vec![0; XATTR_MAX]);
    let length = match sys::listxattr(from, &mut names[..]) {
        Err(Errno::OPNOTSUPP) => 0,
        length => length?,
    };
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        match sys::getxattr(from, name, &mut value[..]) {
            Err(Errno::NODATA) => {}
            length => sys::lsetxattr(to, name, &value[..length?], XattrFlags::empty())?,
        }
    }
    Ok(())
}
