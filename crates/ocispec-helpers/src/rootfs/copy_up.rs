//! `tmpcopyup`: filling a new tmpfs with the files that it is about to cover.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;
use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Stat, Uid};

use crate::ErrorKind::TooLarge;
use crate::{Error, Result};

/// How deep the directories may nest. Each level keeps two descriptors open.
const MAX_DEPTH: usize = 256;

/// A directory that is being read, and its copy.
struct Level {
    entries: Dir,
    copy: OwnedFd,
    path: PathBuf,
}

/// The name may have become a symlink, a FIFO or a terminal since it was examined.
fn open(directory: BorrowedFd<'_>, name: &CStr, flags: OFlags) -> io::Result<OwnedFd> {
    let safely = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags | safely, Mode::RUSR | Mode::WUSR)?)
}

impl Level {
    fn open(
        from: BorrowedFd<'_>,
        to: BorrowedFd<'_>,
        name: &CStr,
        path: &Path,
    ) -> io::Result<Self> {
        Ok(Self {
            entries: Dir::new(open(from, name, OFlags::RDONLY | OFlags::DIRECTORY)?)?,
            copy: open(to, name, OFlags::PATH | OFlags::DIRECTORY)?,
            path: path.to_owned(),
        })
    }

    /// Copies one name. For a directory, it returns the level that is still to be filled.
    fn copy(&self, name: &CStr, path: &Path) -> io::Result<Option<Self>> {
        let (from, to) = (self.entries.fd()?, std::os::fd::AsFd::as_fd(&self.copy));
        let mut stat = fs::statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let (file_type, mut below) = (FileType::from_raw_mode(stat.st_mode), None);
        match file_type {
            FileType::Directory => {
                fs::mkdirat(to, name, Mode::RWXU)?;
                let level = below.insert(Self::open(from, to, name, path)?);
                stat = level.entries.stat()?;
            }
            FileType::RegularFile => stat = copy_file(from, to, name)?,
            FileType::Symlink => fs::symlinkat(fs::readlinkat(from, name, Vec::new())?, to, name)?,
            special => fs::mknodat(to, name, special, Mode::empty(), stat.st_rdev)?,
        }
        // No other process can reach the tmpfs yet, so its names are safe to use.
        let (user, group) = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
        fs::chownat(to, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
        if file_type != FileType::Symlink {
            fs::chmodat(to, name, Mode::from_raw_mode(stat.st_mode), AtFlags::empty())?;
        }
        Ok(below)
    }
}

/// Returns the status of the file that was really copied, so that it keeps its own owner and mode.
fn copy_file(from: BorrowedFd<'_>, to: BorrowedFd<'_>, name: &CStr) -> io::Result<Stat> {
    let original = open(from, name, OFlags::RDONLY)?;
    let stat = fs::fstat(&original)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("another process replaced it"));
    }
    let copy = open(to, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    io::copy(&mut File::from(original), &mut File::from(copy))?;
    Ok(stat)
}

/// Copies what is in `from` into the detached mount `to`, with owners and modes. No symlink is
/// followed. `path` names `from` in messages.
pub(super) fn copy_up(from: BorrowedFd<'_>, to: BorrowedFd<'_>, path: &Path) -> Result<()> {
    let failed = |path: &Path, error: io::Error| {
        Error::io(format_args!("copy {} into the tmpfs", printable(path)), error)
    };
    let mut levels = vec![Level::open(from, to, c".", path).map_err(|error| failed(path, error))?];
    while let Some(level) = levels.last_mut() {
        let Some(entry) = level.entries.read() else {
            levels.pop();
            continue;
        };
        let entry = entry.map_err(|errno| failed(&level.path, errno.into()))?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let inner = level.path.join(OsStr::from_bytes(name.to_bytes()));
        let below = level.copy(name, &inner).map_err(|error| failed(&inner, error))?;
        levels.extend(below);
        if levels.len() > MAX_DEPTH {
            let path = printable(path);
            return TooLarge.fail(format!("{path} has directories nested over {MAX_DEPTH} deep"));
        }
    }
    Ok(())
}
