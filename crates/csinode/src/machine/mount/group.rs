//! Giving a volume's files to `volume_mount_group`.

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

/// Each level holds two descriptors.
const DEEPEST: usize = 256;

/// Filesystems that store no owners, and take the group as a mount option.
pub(super) fn is_an_option_of(fs_type: &OsStr) -> bool {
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

    /// The bits that it lacks: the group may read and write, and new files inherit the group.
    fn missing_bits(&self) -> u32 {
        let wanted = match self.file_type() {
            FileType::Directory => 0o2770,
            FileType::RegularFile | FileType::Fifo | FileType::Socket => 0o660,
            _ => 0,
        };
        wanted & !u32::from(self.stat.stx_mode)
    }

    fn is_given_to(&self, group: u32) -> bool {
        self.stat.stx_gid == group && self.missing_bits() == 0
    }

    fn give_to(&self, group: u32, has_begun: &mut bool) -> Result<(), Errno> {
        let is_device =
            matches!(self.file_type(), FileType::BlockDevice | FileType::CharacterDevice);
        if is_device || self.is_given_to(group) {
            return Ok(());
        }
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        rustix::fs::chownat(&self.fd, c"", None, Some(Gid::from_raw(group)), flags)?;
        *has_begun = true;
        if self.file_type() == FileType::Symlink {
            return Ok(());
        }
        // This also puts back the set-id bits that a change of owner clears.
        let mode = Mode::from_raw_mode(u32::from(self.stat.stx_mode) | self.missing_bits());
        let link = format!("/proc/thread-self/fd/{}", self.fd.as_raw_fd());
        rustix::fs::chmodat(CWD, link, mode, AtFlags::empty())
    }
}

/// Gives everything in `root` to `group`, without following symlinks or entering other mounts.
///
/// The root is changed last, so if it has the group the walk has finished. A repeat therefore costs
/// one look, and a walk that was killed is made again.
pub(super) fn apply(root: &Path, group: u32, deadline: Instant) -> Result<Outcome> {
    let mut path = root.to_owned();
    let mut has_begun = false;
    let walked = walk(&mut path, group, &mut has_begun, deadline).map_err(|errno| match errno {
        Errno::TIMEDOUT => {
            let message = format!("the deadline passed while giving the files to group {group}");
            Error::new(ErrorKind::TimedOut, message)
        }
        Errno::LOOP => {
            let fault = format!("has directories nested more than {DEEPEST} deep");
            let fix = "flatten them, or leave volume_mount_group unset";
            Error::refusal(ErrorKind::Precondition, "tree-too-deep", root, fault, fix)
        }
        _ => Error::io(&format!("give group {group} the file"), path, errno),
    });
    match walked {
        Err(error) if has_begun => Err(error.keeping("the new group and mode of some files")),
        other => other,
    }
}

/// On failure, `path` is the file at fault.
fn walk(
    path: &mut PathBuf,
    group: u32,
    has_begun: &mut bool,
    deadline: Instant,
) -> Result<Outcome, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let root = rustix::fs::open(&*path, flags, Mode::empty()).and_then(Entry::of)?;
    if root.is_given_to(group) {
        return Ok(Outcome::Unchanged);
    }
    let mut open = vec![(root.list()?, root)];
    while let Some((names, directory)) = open.last_mut() {
        if Instant::now() >= deadline {
            return Err(Errno::TIMEDOUT);
        }
        let Some(name) = names.next().transpose()? else {
            directory.give_to(group, has_begun)?;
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
                entry.give_to(group, has_begun)?
            }
            Ok(_) if open.len() > DEEPEST => return Err(Errno::LOOP),
            Ok(entry) => {
                open.push((entry.list()?, entry));
                continue;
            }
        }
        path.pop();
    }
    Ok(Outcome::Changed)
}
