//! The container's tree of files, in which every path is opened once and then used by descriptor.
//!
//! Another process may be changing the rootfs or a volume meanwhile, so nothing here trusts a name
//! to lead to the same file twice.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use mountns::Filesystem;
use mountns::shared::{self, IfMissing, OpenPath};
use nodekit_types::text::printable;
use rustix::fs::{AtFlags, FileType, FsWord, PROC_SUPER_MAGIC, StatxFlags};

use crate::ErrorKind::Conflict;
use crate::layout::clean;
use crate::proc_mounts::proc_refusal;
use crate::{Error, Result};

const SYSFS_MAGIC: FsWord = 0x6265_6572;

/// The proc filesystem at `/proc`, or the sysfs at `/sys`.
///
/// A process in another mount namespace can rename its mount point. The descriptor still leads to
/// it, so masks cannot be made to miss it.
#[derive(Debug)]
struct KernelMount {
    path: PathBuf,
    fd: OwnedFd,
    id: u64,
}

#[derive(Debug)]
pub(super) struct Tree {
    pub(super) root: OwnedFd,
    kernel_mounts: Vec<KernelMount>,
}

pub(super) fn filesystem_magic(file: impl AsFd) -> Result<FsWord> {
    let status = rustix::fs::fstatfs(file);
    Ok(status.map_err(|errno| Error::os("examine a filesystem", errno))?.f_type)
}

/// Whether mounting at this resolved path needs a call of [`Tree::note_mount`].
fn is_kernel_path(path: &Path) -> bool {
    path == Path::new("/proc") || path == Path::new("/sys")
}

impl Tree {
    pub(super) fn new(root: OwnedFd) -> Self {
        Self { root, kernel_mounts: Vec::new() }
    }

    pub(super) fn open(&self, path: &Path, if_missing: IfMissing) -> Result<OpenPath> {
        Ok(shared::open_beneath(&self.root, path, if_missing)?)
    }

    /// Opens `path`, or returns `None` if it does not exist.
    pub(super) fn find(&self, path: &Path) -> Result<Option<OpenPath>> {
        Ok(shared::find_beneath(&self.root, path)?)
    }

    /// Returns the directory that holds `path`, which it creates, and the last name of the path.
    pub(super) fn parent_of(&self, path: &Path) -> Result<(OpenPath, OsString)> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return Conflict.fail(format!("{} does not end in a name", printable(path)));
        };
        Ok((self.open(parent, IfMissing::CreateDirectory)?, name.to_owned()))
    }

    /// Like [`find`](Self::find), but looks for a path in `/proc` or `/sys` on that very mount.
    pub(super) fn find_to_protect(&self, path: &Path) -> Result<Option<OpenPath>> {
        if !path.components().any(|part| part == Component::ParentDir) {
            let path = clean(path);
            for mount in &self.kernel_mounts {
                if let Ok(rest) = path.strip_prefix(&mount.path)
                    && let Some(found) = shared::find_beneath(&mount.fd, &clean(rest))?
                {
                    let path = mount.path.iter().chain(found.path.iter().skip(1)).collect();
                    return Ok(Some(OpenPath { path, ..found }));
                }
            }
        }
        self.find(path)
    }

    /// Makes the root the working directory.
    pub(super) fn enter_root(&self) -> Result<()> {
        rustix::process::fchdir(&self.root).map_err(|errno| Error::os("enter the rootfs", errno))
    }

    /// Mounts a filesystem that is only in memory with one mount(2), which gives no descriptor.
    /// Returns `false` if it is to be mounted the long way.
    pub(super) fn try_mount(&self, filesystem: &Filesystem, point: &OpenPath) -> Result<bool> {
        if is_kernel_path(&point.path) {
            return Ok(false);
        }
        let is_mounted = shared::try_enter_and_mount(filesystem, &point.fd);
        self.enter_root().map(|()| is_mounted)
    }

    /// Records that `mount` is now on top at the resolved `path`.
    pub(super) fn note_mount(&mut self, path: &Path, mount: &OwnedFd) -> Result<()> {
        if !is_kernel_path(path) {
            return Ok(());
        }
        self.kernel_mounts.retain(|old| old.path != path);
        if [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&filesystem_magic(mount)?) {
            let failed = |errno| Error::os(format_args!("examine {}", path.display()), errno);
            let stat = rustix::fs::statx(mount, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID);
            let id = stat.map_err(failed)?.stx_mnt_id;
            let fd = rustix::io::fcntl_dupfd_cloexec(mount, 0).map_err(failed)?;
            self.kernel_mounts.push(KernelMount { path: path.to_owned(), fd, id });
        }
        Ok(())
    }

    /// Refuses to mount on the root, or in `/proc` against runc's rule. `is_proc` says whether the
    /// new mount is of a proc filesystem.
    pub(super) fn check_mount_point(&self, point: &OpenPath, is_proc: bool) -> Result<()> {
        if point.path == Path::new("/") {
            return Conflict.fail("it leads to the root directory, which cannot be mounted on");
        }
        if let Some(refusal) = proc_refusal(&point.path, is_proc) {
            return Conflict.fail(format!("it leads to {}: {refusal}", printable(&point.path)));
        }
        let is_on_proc =
            |it: &KernelMount| it.path == Path::new("/proc") && it.id == point.mount_id;
        if !point.path.starts_with("/proc") && self.kernel_mounts.iter().any(is_on_proc) {
            return Conflict.fail("it leads into /proc, which another process has renamed");
        }
        Ok(())
    }

    /// Opens `/dev/null` with `O_PATH`, and checks that it is the null device.
    pub(super) fn null_device(&self) -> Result<OwnedFd> {
        let null = self.open(Path::new("/dev/null"), IfMissing::Fail)?;
        if null.file_type() != FileType::CharacterDevice || null.device != rustix::fs::makedev(1, 3)
        {
            return Conflict.fail(
                "the container's /dev/null is not the null device: remove it from the rootfs or \
                 the volume, or mount a tmpfs at /dev",
            );
        }
        Ok(null.fd)
    }
}
