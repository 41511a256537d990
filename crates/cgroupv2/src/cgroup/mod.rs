//! The handle of one cgroup.

mod controllers;
mod entries;
mod files;
mod members;
mod paths;
mod tree;

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub(crate) use entries::each_entry;
pub(crate) use files::{errno_of, mount_id, read_kernel_file, read_whole, write_line};
pub use members::CgroupType;
pub(crate) use paths::{PATH_MAX, link_to};
use paths::{path_of, split_at_path_max};
use rustix::fs::{CWD, Mode, OFlags};
pub(crate) use tree::child_name;

use crate::error::Cause;
use crate::{Error, Result, Rule};

/// Which of the kernel's interfaces a [`Cgroup`] uses. Each gives the same result, or
/// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// The newest, or else the classic one where the kernel lacks it or a seccomp filter refuses it.
    #[default]
    Auto,
    /// As on an old kernel: without `openat2`, `pidfd_open`, `cgroup.kill` and `BPF_F_REPLACE`.
    Classic,
}

/// An open cgroup: a directory descriptor that is known to be on cgroup2.
///
/// Every call acts through the descriptor, so it never reaches another cgroup that took the same
/// name, and no name or mount leads out of it. Clones share the descriptor. Dropping a handle
/// neither kills nor removes.
///
/// Unless its documentation says otherwise, a call needs Linux 4.15, and a call that changes a
/// cgroup needs write access to its files: root, or the user that it was
/// [delegated](Self::delegate) to.
#[derive(Clone, Debug)]
pub struct Cgroup {
    directory: Arc<Directory>,
    api: Api,
}

#[derive(Debug)]
struct Directory {
    fd: OwnedFd,
    path: PathBuf,
    id: OnceLock<u64>,
}

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

impl Cgroup {
    /// Opens the cgroup at a path of the filesystem, such as `/sys/fs/cgroup/system.slice`.
    ///
    /// The path may be longer than `PATH_MAX`, as that of a deep cgroup is.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        let fail = |errno| Error::os("open the cgroup", given, errno);
        let (head, rest) = split_at_path_max(given);
        let path = fs::canonicalize(head).map_err(|error| fail(errno_of(&error)))?;
        let fd = rustix::fs::openat(CWD, &path, DIRECTORY, Mode::empty()).map_err(fail)?;
        Self::checked(fd, path)?.open_below(&rest)
    }

    /// Opens the cgroup that `directory` refers to. An `O_PATH` descriptor will do. Needs `/proc`.
    pub fn from_fd(directory: impl AsFd) -> Result<Self> {
        let link = link_to(directory.as_fd());
        let fail = |errno| Error::os("open the cgroup", &link, errno);
        let fd = rustix::fs::openat(&directory, ".", DIRECTORY, Mode::empty()).map_err(fail)?;
        Self::checked(fd, path_of(directory.as_fd()).map_err(fail)?)
    }

    fn checked(fd: OwnedFd, path: PathBuf) -> Result<Self> {
        let statfs = rustix::fs::fstatfs(&fd);
        let statfs = statfs.map_err(|errno| Error::os("open the cgroup", &path, errno))?;
        let why = match i128::from(statfs.f_type) {
            magic if magic == libc::CGROUP2_SUPER_MAGIC.into() => {
                return Ok(Self::trusted(fd, path));
            }
            magic if magic == libc::CGROUP_SUPER_MAGIC.into() => "it is in a cgroup v1 hierarchy",
            _ => "it is not on a cgroup2 filesystem",
        };
        let fix = "use a directory below the mount that `findmnt -t cgroup2` shows";
        let cause = Cause::new(Rule::NoCgroup2, why, fix).at(&path);
        Err(Error::refused("open the cgroup", &path, cause))
    }

    pub(crate) fn trusted(fd: OwnedFd, path: PathBuf) -> Self {
        Self { directory: Arc::new(Directory { fd, path, id: OnceLock::new() }), api: Api::Auto }
    }

    /// Chooses the kernel interfaces of this handle, and of those that are opened from it.
    #[must_use]
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    pub(crate) fn is_classic(&self) -> bool {
        self.api == Api::Classic
    }

    /// Where it was in the filesystem when it was opened.
    pub fn path(&self) -> &Path {
        &self.directory.path
    }

    /// Its inode number, which from Linux 5.5 is the id that eBPF programs see, and never reused.
    pub fn id(&self) -> Result<u64> {
        if let Some(id) = self.directory.id.get() {
            return Ok(*id);
        }
        let stat = rustix::fs::fstat(self).map_err(|e| Error::os("inspect", self.path(), e))?;
        Ok(*self.directory.id.get_or_init(|| stat.st_ino))
    }

    /// False once the cgroup has been removed. If the kernel cannot be asked, it is true.
    pub fn exists(&self) -> bool {
        self.try_exists().unwrap_or(true)
    }

    pub(crate) fn try_exists(&self) -> Result<bool> {
        self.has("cgroup.procs")
    }

    /// Whether this is the root of the whole hierarchy. If the kernel cannot be asked, it is false.
    ///
    /// The root of a cgroup namespace looks like it, but is an ordinary cgroup: it has limits, and
    /// cannot both hold processes and enable controllers.
    pub fn is_true_root(&self) -> bool {
        self.try_is_true_root().unwrap_or(false)
    }

    pub(crate) fn try_is_true_root(&self) -> Result<bool> {
        Ok(!self.has("cgroup.events")? && self.try_exists()?)
    }
}

/// The directory, as `CLONE_INTO_CGROUP` and `bpf(2)` take it.
impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.fd.as_fd()
    }
}

/// A plain directory that stands in for a cgroup, to test what this machine's kernel cannot show.
#[cfg(test)]
pub(crate) fn fake(files: &[(&str, &str)]) -> (tempfile::TempDir, Cgroup) {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in
        [("cgroup.procs", ""), ("cgroup.events", "populated 0\n")].iter().chain(files)
    {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let fd = fs::File::open(directory.path()).unwrap().into();
    let cgroup = Cgroup::trusted(fd, directory.path().to_owned());
    (directory, cgroup)
}
