//! Applying `volume_mount_group` to a volume's files.

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use mountns::MountStatus;
use nodekit_types::{Outcome, Severity};
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Statx, StatxAttributes, StatxFlags,
};
use rustix::io::Errno;

use crate::machine::interface::MountJob;
use crate::machine::stack;
use crate::types::error::finding_at;
use crate::types::paths::PathKind;
use crate::{Error, ErrorKind, GroupPolicy, Result, Success};

/// The maximum depth of directories. Each level keeps two descriptors open.
const MAX_DEPTH: usize = 256;

/// The filesystems that store no owners, and take the group as the `gid` mount option.
const WITHOUT_OWNERS: [&str; 6] = ["cifs", "smb3", "vfat", "exfat", "ntfs", "ntfs3"];

pub(super) fn is_mount_option(job: &MountJob<'_>, fs_type: &OsStr) -> bool {
    match job.group_policy {
        GroupPolicy::Auto => WITHOUT_OWNERS.iter().any(|name| fs_type == *name),
        policy => policy == GroupPolicy::MountOption,
    }
}

/// One walk over a volume's files.
struct Walk {
    group: u32,
    /// Whether to walk even if the root has the group.
    is_forced: bool,
    has_begun: bool,
    /// Whether a server may refuse or ignore the changes, and none is known to have worked.
    is_in_doubt: bool,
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

    fn set_group(&self, walk: &mut Walk) -> Result<(), Errno> {
        let group = walk.group;
        let is_device =
            matches!(self.file_type(), FileType::BlockDevice | FileType::CharacterDevice);
        if is_device || self.has_group(group) {
            return Ok(());
        }
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        rustix::fs::chownat(&self.fd, c"", None, Some(Gid::from_raw(group)), flags)?;
        walk.has_begun = true;
        if self.file_type() == FileType::Symlink {
            return Ok(());
        }
        // This also restores the set-user-ID and set-group-ID bits, which chown clears.
        let mode = Mode::from_raw_mode(u32::from(self.stat.stx_mode) | self.missing_bits());
        let link = format!("/proc/thread-self/fd/{}", self.fd.as_raw_fd());
        rustix::fs::chmodat(CWD, link, mode, AtFlags::empty())?;
        if walk.is_in_doubt {
            let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
            let now = rustix::fs::statx(&self.fd, c"", flags, StatxFlags::BASIC_STATS)?;
            if (now.stx_gid, now.stx_mode) == (self.stat.stx_gid, self.stat.stx_mode) {
                return Err(Errno::OPNOTSUPP);
            }
            walk.is_in_doubt = false;
        }
        Ok(())
    }
}

/// Sets the group of everything under `root`, without following symlinks or entering other mounts.
///
/// The root is changed last, so if it has the group, an earlier walk has finished. A repeated call
/// therefore examines only the root, and an interrupted walk starts again.
///
/// `mounted` says whether this call has mounted the target.
pub(super) fn apply(job: &MountJob<'_>, mounted: Outcome) -> Result<Success> {
    let (root, request) = (job.path, job.request);
    let is_wanted = match job.group_policy {
        _ if job.path_kind == PathKind::Staging || request.is_read_only() => false,
        GroupPolicy::Auto => !request.capability().access_mode().is_multi_node(),
        GroupPolicy::OnRootMismatch | GroupPolicy::Always => true,
        GroupPolicy::MountOption | GroupPolicy::Ignore => false,
    };
    let unchanged = Success::new(Outcome::Unchanged);
    let Some(group) = request.group()?.filter(|_| is_wanted) else { return Ok(unchanged) };
    let status = MountStatus::of(root)?;
    if is_mount_option(job, status.fs_type()) {
        return Ok(unchanged);
    }
    let is_forced = job.group_policy == GroupPolicy::Always && mounted.is_changed();
    let is_in_doubt = stack::is_remote(&status);
    let (mut path, mut state) =
        (root.to_owned(), Walk { group, is_forced, has_begun: false, is_in_doubt });
    let walked = walk(&mut path, &mut state, job.deadline);
    if let Err(errno @ (Errno::PERM | Errno::ACCESS | Errno::OPNOTSUPP | Errno::NOSYS)) = walked
        && state.is_in_doubt
    {
        let text =
            format!("was not given to group {group}: its server refuses or ignores that ({errno})");
        let finding = finding_at(Severity::Warning, "mount-group-ignored", root, &text);
        let fix = "set the group on the server, or with a mount option";
        return Ok(unchanged.with_findings([finding.with_fix(fix)]));
    }
    let walked = walked.map(Success::new).map_err(|errno| match errno {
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
        Err(error) if state.has_begun => {
            Err(error.leaving("Some files have the new group and mode"))
        }
        other => other,
    }
}

/// Walks the tree at `path`. After an error, `path` is the file that caused it.
fn walk(path: &mut PathBuf, state: &mut Walk, deadline: Instant) -> Result<Outcome, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let root = rustix::fs::open(&*path, flags, Mode::empty()).and_then(Entry::of)?;
    if root.has_group(state.group) && !state.is_forced {
        return Ok(Outcome::Unchanged);
    }
    let mut open = vec![(root.list()?, root)];
    while let Some((names, directory)) = open.last_mut() {
        if Instant::now() >= deadline {
            return Err(Errno::TIMEDOUT);
        }
        let Some(name) = names.next().transpose()? else {
            directory.set_group(state)?;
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
            Ok(entry) if entry.file_type() != FileType::Directory => entry.set_group(state)?,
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
