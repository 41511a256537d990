//! Applying `volume_mount_group` to a volume's files.

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::Outcome;
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Statx, StatxAttributes, StatxFlags,
};
use rustix::io::Errno;

use crate::{Error, ErrorKind, Result};

/// The maximum depth of directories. Each level keeps two descriptors open.
const MAX_DEPTH: usize = 256;

/// Whether the filesystem stores no owners, and takes the group as the `gid` mount option.
pub(super) fn is_mount_option_of(fs_type: &OsStr) -> bool {
    ["cifs", "smb3", "vfat", "exfat", "ntfs", "ntfs3"].iter().any(|name| fs_type == *name)
}

/// A file held by descriptor, so that a workload cannot swap it for a symlink.
struct Entry {
    fd: OwnedFd,
    stat: Statx,
}

impl Entry {
    fn of(fd: OwnedFd) -> Result<Self, Errno> {
        let stat = rustix::fs::statx(&fd, c"", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
        Ok(Self { fd, stat })
    }

    fn child(&self, name: &CStr) -> Result<Self, Errno> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::openat(&self.fd, name, flags, Mode::empty()).and_then(Self::of)
    }

    fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.stx_mode.into())
    }

    fn list(&self) -> Result<Dir, Errno> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::openat(&self.fd, c".", flags, Mode::empty()).and_then(Dir::new)
    }

    /// Returns the mode bits to add so that the group can read and write, and new files inherit it.
    fn missing_bits(&self) -> u32 {
        let wanted = match self.file_type() {
            FileType::Directory => 0o2770,
            FileType::RegularFile | FileType::Fifo | FileType::Socket => 0o660,
            _ => 0,
        };
        wanted & !u32::from(self.stat.stx_mode)
    }

    fn has_group(&self, group: u32) -> bool {
        self.stat.stx_gid == group && self.missing_bits() == 0
    }

    fn set_group(&self, group: u32, has_begun: &mut bool) -> Result<(), Errno> {
        let is_device =
            matches!(self.file_type(), FileType::BlockDevice | FileType::CharacterDevice);
        if is_device || self.has_group(group) {
            return Ok(());
        }
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        rustix::fs::chownat(&self.fd, c"", None, Some(Gid::from_raw(group)), flags)?;
        *has_begun = true;
        if self.file_type() == FileType::Symlink {
            return Ok(());
        }
        // This also restores the set-user-ID and set-group-ID bits, which chown clears.
        let mode = Mode::from_raw_mode(u32::from(self.stat.stx_mode) | self.missing_bits());
        let link = format!("/proc/thread-self/fd/{}", self.fd.as_raw_fd());
        rustix::fs::chmodat(CWD, link, mode, AtFlags::empty())
    }
}

/// Sets the group of everything under `root`, without following symlinks or entering other mounts.
///
/// The root is changed last, so if it has the group, an earlier walk has finished. A repeated call
/// therefore examines only the root, and an interrupted walk starts again.
pub(super) fn apply(root: &Path, group: u32, deadline: Instant) -> Result<Outcome> {
    let mut path = root.to_owned();
    let mut has_begun = false;
    let walked = walk(&mut path, group, &mut has_begun, deadline).map_err(|errno| match errno {
        Errno::TIMEDOUT => {
            let message = format!("the deadline passed while changing the files to group {group}");
            Error::new(ErrorKind::TimedOut, message)
        }
        Errno::LOOP => {
            let problem = format!("has directories nested more than {MAX_DEPTH} deep");
            let fix = "flatten them, or leave volume_mount_group unset";
            Error::precondition("tree-too-deep", root, &problem, fix)
        }
        _ => Error::io(&format!("set group {group} on"), path, errno),
    });
    match walked {
        Err(error) if has_begun => Err(error.leaving("Some files have the new group and mode")),
        other => other,
    }
}

/// Walks the tree at `path`. After an error, `path` is the file that caused it.
fn walk(
    path: &mut PathBuf,
    group: u32,
    has_begun: &mut bool,
    deadline: Instant,
) -> Result<Outcome, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let root = rustix::fs::open(&*path, flags, Mode::empty()).and_then(Entry::of)?;
    if root.has_group(group) {
        return Ok(Outcome::Unchanged);
    }
    let mut open = vec![(root.list()?, root)];
    while let Some((names, directory)) = open.last_mut() {
        if Instant::now() >= deadline {
            return Err(Errno::TIMEDOUT);
        }
        let Some(name) = names.next().transpose()? else {
            directory.set_group(group, has_begun)?;
            open.pop();
            path.pop();
            continue;
        };
        let name = name.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        path.push(OsStr::from_bytes(name.to_bytes()));
        match directory.child(name) {
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno),
            Ok(entry) if entry.stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => {}
            Ok(entry) if entry.file_type() != FileType::Directory => {
                entry.set_group(group, has_begun)?
            }
            Ok(_) if open.len() > MAX_DEPTH => return Err(Errno::LOOP),
            Ok(entry) => {
                open.push((entry.list()?, entry));
                continue;
            }
        }
        path.pop();
    }
    Ok(Outcome::Changed)
}
