//! The directory descriptor of a cgroup, and the system calls that are made relative to it.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{Access, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, retry_on_intr};

use crate::sys::fs::{mount_id, read_all, write_line};
use crate::{Error, Result};

/// Which of the kernel's interfaces a [`Cgroup`] uses.
///
/// Each choice gives the same result, or fails with
/// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
///
/// ```no_run
/// use cgroupv2::{Api, Cgroup};
///
/// // Test the code paths that an old kernel would use.
/// let job = Cgroup::open("/sys/fs/cgroup/job")?.api(Api::Classic);
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// Uses the newest interface, and falls back to the classic one if the kernel lacks it or a
    /// seccomp filter blocks it.
    #[default]
    Auto,
    /// Avoids `openat2`, `pidfd_open`, `cgroup.kill` and `BPF_F_REPLACE`, as on an old kernel.
    Classic,
}

/// An open cgroup: a directory descriptor that is known to be on a cgroup2 filesystem.
///
/// Every call acts through the descriptor. It never reaches a new cgroup that has the same name,
/// and it follows no symbolic link and crosses no mount. Clones share the descriptor. Dropping a
/// handle neither kills the processes nor removes the cgroup.
///
/// Unless its documentation says otherwise, a call requires Linux 4.15. A call that changes a
/// cgroup also requires write access to its files, which root has, and so does the user that the
/// cgroup was [delegated](Self::delegate) to.
///
/// ```no_run
/// let slice = cgroupv2::Cgroup::open("/sys/fs/cgroup/system.slice")?;
/// for name in slice.child_names()? {
///     let unit = slice.open_descendant(&name)?;
///     println!("{name:?} holds {}", unit.processes_in_tree()?);
/// }
/// # Ok::<(), cgroupv2::Error>(())
/// ```
///
/// # Common errors
///
/// Besides the errors that it lists, a call on a cgroup can fail with these kinds:
///
/// - `NotFound` if the cgroup has been removed.
/// - `PermissionDenied` if the caller may not open a file, or a change meets a read-only mount.
/// - `Conflict` if something is mounted over a file or a child cgroup.
/// - `Unsupported` if `openat2(2)` is not in use and `/proc` is not mounted.
/// - `Other` if a system call fails for another reason, such as `EMFILE` or `ENOMEM`.
#[doc(alias = "CgroupManager", alias = "Manager")]
#[derive(Clone, Debug)]
pub struct Cgroup {
    directory: Arc<Directory>,
    pub(super) api: Api,
}

#[derive(Debug)]
struct Directory {
    fd: OwnedFd,
    path: PathBuf,
    id: OnceLock<u64>,
}

impl Cgroup {
    /// Wraps a directory that the caller knows to be a cgroup.
    pub(crate) fn new_unchecked(fd: OwnedFd, path: PathBuf) -> Self {
        Self { directory: Arc::new(Directory { fd, path, id: OnceLock::new() }), api: Api::Auto }
    }

    /// Chooses the kernel interfaces for this handle, and for the handles that are opened from it.
    #[must_use]
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    pub(crate) fn is_classic(&self) -> bool {
        self.api == Api::Classic
    }

    /// Returns the path that the cgroup had in the filesystem when it was opened.
    pub fn path(&self) -> &Path {
        &self.directory.path
    }

    /// Returns the cgroup's inode number. From Linux 5.5 this is the cgroup id that eBPF programs
    /// see, and it is never reused.
    ///
    /// # Errors
    ///
    /// Fails only if `fstat(2)` fails, as with `ENOMEM`.
    pub fn id(&self) -> Result<u64> {
        if let Some(id) = self.directory.id.get() {
            return Ok(*id);
        }
        let stat = rustix::fs::fstat(self).map_err(|errno| self.os_error("inspect", errno))?;
        Ok(*self.directory.id.get_or_init(|| stat.st_ino))
    }

    /// Returns false once the cgroup has been removed. If the lookup fails, it returns true.
    pub fn exists(&self) -> bool {
        self.try_exists().unwrap_or(true)
    }

    pub(crate) fn try_exists(&self) -> Result<bool> {
        self.has("cgroup.procs")
    }

    /// Returns whether this is the host's root cgroup. If the lookup fails, it returns false.
    ///
    /// The root of a cgroup namespace looks like the root cgroup, but it is an ordinary cgroup: it
    /// has limits, and it cannot both hold processes and enable controllers.
    pub fn is_true_root(&self) -> bool {
        self.try_is_true_root().unwrap_or(false)
    }

    pub(crate) fn try_is_true_root(&self) -> Result<bool> {
        Ok(!self.has("cgroup.events")? && self.try_exists()?)
    }

    /// Returns the error "cannot ACTION PATH: ERRNO", without looking for a broken rule.
    pub(crate) fn os_error(&self, action: impl Display, errno: Errno) -> Error {
        Error::os(action, self.path(), errno)
    }

    /// Opens one name in the directory. It never creates a file, follows a link or crosses a mount.
    pub(crate) fn open_at(&self, name: impl AsRef<OsStr>, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (name, flags) = (name.as_ref(), flags | OFlags::CLOEXEC | OFlags::NOFOLLOW);
        if !self.is_classic() {
            let resolve = ResolveFlags::NO_XDEV;
            match retry_on_intr(|| rustix::fs::openat2(self, name, flags, Mode::empty(), resolve)) {
                Err(Errno::NOSYS | Errno::PERM) => {}
                result => return result,
            }
        }
        let fd = retry_on_intr(|| rustix::fs::openat(self, name, flags, Mode::empty()))?;
        if mount_id(self.as_fd())? == mount_id(fd.as_fd())? { Ok(fd) } else { Err(Errno::XDEV) }
    }

    /// Returns whether the directory has an entry `name`. Only `ENOENT` means that it has none.
    pub(crate) fn has(&self, name: &str) -> Result<bool> {
        match rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) => Ok(true),
            Err(Errno::NOENT) => Ok(false),
            Err(errno) => Err(self.os_error(format!("look for {name} in"), errno)),
        }
    }

    pub(crate) fn may_write(&self, name: &str) -> Result<(), Errno> {
        let access = |flags| rustix::fs::accessat(self, name, Access::WRITE_OK, flags);
        match access(AtFlags::EACCESS) {
            // Without `faccessat2`, only the real user's access can be tested.
            Err(Errno::NOSYS | Errno::PERM) => access(AtFlags::empty()),
            result => result,
        }
    }

    pub(crate) fn try_read(&self, file: &str) -> Result<String, Errno> {
        let text = read_all(self.open_at(file, OFlags::RDONLY)?)?;
        Ok(String::from_utf8_lossy(text.trim_ascii_end()).into_owned())
    }

    pub(crate) fn try_write(&self, file: &str, value: &str) -> Result<(), Errno> {
        write_line(self.open_at(file, OFlags::WRONLY)?, value)
    }
}

/// Borrows the directory's descriptor, as `CLONE_INTO_CGROUP` and `bpf(2)` require it.
impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.fd.as_fd()
    }
}
