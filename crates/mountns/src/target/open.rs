//! Opening a path beneath a root directory, for a caller that goes on to use the descriptor.

use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Dev, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use super::{CreatedPaths, Resolve, walk};
use crate::{Error, Result, failure, fd, stat};

/// What [`open_beneath`] does about a path that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    /// It fails.
    Fail,
    /// It creates a directory, and those above it.
    CreateDirectory,
    /// It creates an empty file, and the directories above it.
    CreateFile,
}

/// A file that has been opened with `O_PATH`. It is never a symlink.
#[derive(Debug)]
pub struct OpenPath {
    /// The file.
    pub fd: OwnedFd,
    /// The absolute path by which it was reached from the root, with no symlink and no `..`.
    pub path: PathBuf,
    /// `st_mode`
    pub mode: u32,
    /// `st_rdev`
    pub device: Dev,
    /// The ID of the mount that it is on. Zero before Linux 5.8.
    pub mount_id: u64,
    /// Whether it is the root of that mount. False before Linux 5.8.
    pub is_mount_point: bool,
}

impl OpenPath {
    /// Returns the type of the file.
    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    fn examine(fd: OwnedFd, path: PathBuf) -> Result<Self> {
        let wanted = StatxFlags::TYPE | StatxFlags::MODE | StatxFlags::MNT_ID;
        let open = match rustix::fs::statx(&fd, c"", stat::CACHED | AtFlags::EMPTY_PATH, wanted) {
            Ok(stat) => Self {
                mode: stat.stx_mode.into(),
                device: rustix::fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor),
                mount_id: stat.stx_mnt_id,
                is_mount_point: stat::is_mount_root(&stat) == Some(true),
                fd,
                path,
            },
            Err(Errno::NOSYS | Errno::PERM) => {
                let stat = rustix::fs::fstat(&fd).map_err(Error::os)?;
                let (mode, device) = (stat.st_mode, stat.st_rdev);
                Self { fd, path, mode, device, mount_id: 0, is_mount_point: false }
            }
            Err(errno) => return Err(Error::os(errno)),
        };
        // The link has appeared since the path was resolved.
        if open.file_type() == FileType::Symlink {
            Err(failure::target_changed())
        } else {
            Ok(open)
        }
    }
}

/// Opens a path that has no symlink and no `..` in one call. Such a path is its own resolved form.
fn open_plain(root: &OwnedFd, path: &Path) -> Result<(OwnedFd, PathBuf), Errno> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(Errno::LOOP);
    }
    let resolved: PathBuf = Path::new("/").join(path).components().collect();
    let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok((rustix::fs::openat2(root, &resolved, flags, Mode::empty(), how)?, resolved))
}

fn open_stepwise(root: &OwnedFd, path: &Path, if_missing: IfMissing) -> Result<OpenPath> {
    let create = if_missing != IfMissing::Fail;
    let mut created = CreatedPaths::default();
    let mut open = || {
        let how = Resolve { follow_last: true, create_parents: create };
        let end = walk::to_end(root.try_clone().map_err(Error::io)?, path, how, &mut created)?;
        if create && end.name != "." {
            created.create(&end.parent, &end.name, if_missing == IfMissing::CreateDirectory)?;
        }
        let fd = fd::open_at(&end.parent, &end.name, OFlags::PATH | OFlags::NOFOLLOW);
        OpenPath::examine(fd.map_err(Error::os)?, end.path())
    };
    let opened = open();
    created.keep_if_ok(opened)
}

/// Opens `path` as a process whose root directory is `root` would. No symlink and no `..` leads
/// outside `root`, even if it is swapped in during the call.
///
/// # Errors
///
/// Fails if the path cannot be resolved or created.
pub fn open_beneath(root: &OwnedFd, path: &Path, if_missing: IfMissing) -> Result<OpenPath> {
    match open_plain(root, path) {
        Ok((fd, resolved)) => OpenPath::examine(fd, resolved),
        Err(_) => open_stepwise(root, path, if_missing),
    }
    .map_err(|error| error.doing("open", path))
}

/// Like [`open_beneath`], but returns `None` if the path does not exist.
///
/// # Errors
///
/// Fails if the path cannot be resolved for another reason.
pub fn find_beneath(root: &OwnedFd, path: &Path) -> Result<Option<OpenPath>> {
    let opened = match open_plain(root, path) {
        Ok((fd, resolved)) => OpenPath::examine(fd, resolved),
        Err(Errno::NOENT) => return Ok(None),
        Err(_) => open_stepwise(root, path, IfMissing::Fail),
    };
    match opened {
        Err(error) if error.is_absent() => Ok(None),
        opened => opened.map(Some).map_err(|error| error.doing("open", path)),
    }
}
