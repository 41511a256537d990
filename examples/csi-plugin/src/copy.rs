//! Copying an image or a directory tree, by reflink where the filesystem can.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, XattrFlags};
use rustix::io::Errno;

use crate::walk::{Handle, require_time};

/// How much is copied between two looks at the deadline.
const CHUNK: u64 = 64 << 20;

/// The kernel's limit on an extended attribute's value, and on a file's list of names.
const XATTR_MAX: usize = 64 << 10;

/// Copies a file's contents to a new file. Holes stay holes.
pub fn file(from: &Path, to: &Path, deadline: Instant) -> io::Result<()> {
    let (from, mut to) = (File::open(from)?, File::create_new(to)?);
    match sys::ioctl_ficlone(&to, &from) {
        Err(Errno::OPNOTSUPP | Errno::XDEV | Errno::INVAL | Errno::NOTTY) => {}
        cloned => return Ok(cloned?),
    }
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
pub fn tree(from: &Path, to: &Path, deadline: Instant) -> io::Result<()> {
    entry(Handle::top(from)?, to, &mut HashMap::new(), deadline)?;
    Ok(sys::syncfs(File::open(to)?)?)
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
        FileType::RegularFile => file(&from.path(), to, deadline)?,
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
