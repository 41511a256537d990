//! Locking a volume against other processes, such as the plugin's next version during an upgrade.
//!
//! The lock is an open file description lock on one byte of a directory, at an offset that is a
//! hash of the volume ID. It needs no lock file, and ends with its process. Every release must
//! choose the same directory and the same byte.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use mountns::MountStatus;
use mountns::shared::{has_server, is_broken};
use rustix::io::Errno;

use crate::types::error::unless_absent;
use crate::{Error, Result, sys};

pub(crate) struct VolumeLock {
    directories: Vec<(PathBuf, File)>,
    offset: u64,
}

/// The 64-bit FNV-1a hash.
fn offset_of(volume_id: &str) -> u64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    volume_id.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}

fn open(directory: &Path) -> Result<Option<File>> {
    let opened = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(directory);
    unless_absent("lock the volume in", directory, opened)
}

/// Opens the configured lock directory. Returns `None` if it has been deleted or has lost its
/// server, because its volumes must still be unmounted.
fn open_named(directory: &Path) -> Result<Option<File>> {
    let is_broken = |error| Errno::from_io_error(&error).is_some_and(is_broken);
    match open(directory).or_else(|_| open(directory)) {
        Err(error) if error.is_broken() => Ok(None),
        Ok(Some(file)) if file.metadata().or_else(|_| file.metadata()).is_err_and(is_broken) => {
            Ok(None)
        }
        other => other,
    }
}

/// Returns the mount point of the mount that contains the parent of `path`. The orchestrator gives
/// that directory to every instance of the plugin.
fn mount_above(path: &Path) -> Result<PathBuf> {
    for above in path.ancestors().skip(1) {
        match MountStatus::of(above) {
            Ok(status) => return Ok(Path::new("/").join(status.mount_point())),
            Err(error) if error.kind() == mountns::ErrorKind::NotFound => {}
            Err(error) if error.errno() == Some(libc::ENOTDIR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok("/".into())
}

impl VolumeLock {
    pub(super) fn open(
        volume_id: &str,
        lock_directory: Option<&Path>,
        paths: &[PathBuf],
    ) -> Result<Self> {
        let mut lock = Self { directories: Vec::new(), offset: offset_of(volume_id) };
        let mut inodes = Vec::new();
        let mut add = |directory: PathBuf, file: File| {
            let stat = file.metadata().map_err(|error| Error::io("examine", &directory, error))?;
            // Two of our own locks on one directory would conflict with each other.
            if !inodes.contains(&(stat.dev(), stat.ino())) {
                inodes.push((stat.dev(), stat.ino()));
                lock.directories.push((directory, file));
            }
            Ok::<_, Error>(())
        };
        if let Some(directory) = lock_directory
            && let Some(file) = open_named(directory)?
        {
            add(directory.to_owned(), file)?;
            // With a FUSE or network filesystem, another process may have its own mount, and not
            // see a lock on this one.
            if !has_server(MountStatus::of(directory)?.fs_type().as_encoded_bytes()) {
                return Ok(lock);
            }
        }
        for path in paths {
            let directory = mount_above(path)?;
            if let Some(file) = open(&directory)? {
                add(directory, file)?;
            }
        }
        Ok(lock)
    }

    /// Takes the lock in every directory, or in none.
    pub(crate) fn try_take(&self) -> Result<bool> {
        for (path, file) in &self.directories {
            let is_taken = sys::lock_byte_alone(file.as_fd(), self.offset);
            if is_taken != Ok(true) {
                self.release();
                return is_taken.map_err(|errno| Error::io("lock the volume in", path, errno));
            }
        }
        Ok(true)
    }

    /// Unlocks explicitly, because a child process may share the descriptors until its exec. If
    /// unlocking fails, closing the descriptors still ends the lock.
    fn release(&self) {
        for (_, file) in &self.directories {
            let _ = sys::unlock_byte(file.as_fd(), self.offset);
        }
    }
}

impl Drop for VolumeLock {
    fn drop(&mut self) {
        self.release();
    }
}
