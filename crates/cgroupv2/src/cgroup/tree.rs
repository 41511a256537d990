//! Opening a cgroup, its ancestors and its descendants.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use super::failure::Attempt;
use crate::sys::errno_of;
use crate::sys::fs::{DIRECTORY, list, magic_link, path_of, split_at_path_max};
use crate::text::quoted;
use crate::{Cgroup, Error, ErrorKind, Result, Rule};

/// The longest name that this crate gives a cgroup. The kernel allows longer ones.
const NAME_MAX: usize = 255;

/// Checks that `name` is a single name in a directory, and returns it.
pub(crate) fn check_name(name: &OsStr) -> Result<&OsStr> {
    let why = match name.as_bytes() {
        b"" => "it is empty",
        b"." | b".." => "it does not name a file or a child",
        bytes if bytes.contains(&b'/') => "it contains a slash",
        bytes if bytes.contains(&b'\n') || bytes.contains(&0) => "it contains a newline or a NUL",
        bytes if bytes.len() > NAME_MAX => "it is longer than 255 bytes",
        _ => return Ok(name),
    };
    let name = quoted(&name.to_string_lossy());
    Err(Error::invalid(format!("{name} cannot be a name in a cgroup: {why}")))
}

/// Splits a path below a cgroup into checked names. A leading slash stands for that cgroup.
pub(crate) fn check_names(path: &Path) -> Result<Vec<&OsStr>> {
    let named = path.components().filter(|c| !matches!(c, Component::RootDir | Component::CurDir));
    named.map(|component| check_name(component.as_os_str())).collect()
}

impl Cgroup {
    /// Opens the cgroup at a path in the filesystem, such as `/sys/fs/cgroup/system.slice`.
    ///
    /// The path may be longer than `PATH_MAX`, as the path of a deeply nested cgroup is.
    ///
    /// # Errors
    ///
    /// `NotFound` if the path does not exist, `InvalidInput` if it is not a directory, and
    /// `Unsupported` if it is not on a cgroup2 filesystem.
    ///
    /// ```
    /// let error = cgroupv2::Cgroup::open("/proc").unwrap_err();
    /// assert_eq!(error.rule(), Some(cgroupv2::Rule::NoCgroup2));
    /// ```
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let fail = |errno| Error::os("open the cgroup", path.as_ref(), errno);
        let (head, rest) = split_at_path_max(path.as_ref());
        let head = fs::canonicalize(head).map_err(|error| fail(errno_of(&error)))?;
        let fd = rustix::fs::open(&head, DIRECTORY, Mode::empty()).map_err(fail)?;
        Self::new_checked(fd, head)?.open_below(&rest)
    }

    /// Opens the cgroup that `directory` refers to, which may be an `O_PATH` descriptor.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is not a directory, `Unsupported` if it is not on a cgroup2 filesystem,
    /// and `NotFound` if `/proc` is not mounted.
    ///
    /// ```no_run
    /// let job = cgroupv2::Cgroup::from_fd(std::fs::File::open("/sys/fs/cgroup/job")?)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn from_fd(directory: impl AsFd) -> Result<Self> {
        let fail = |errno| Error::os("open the cgroup", &magic_link(directory.as_fd()), errno);
        let fd = rustix::fs::openat(&directory, ".", DIRECTORY, Mode::empty()).map_err(fail)?;
        Self::new_checked(fd, path_of(directory.as_fd()).map_err(fail)?)
    }

    fn new_checked(fd: OwnedFd, path: PathBuf) -> Result<Self> {
        let cgroup = Self::new_unchecked(fd, path);
        let fail = |errno| cgroup.os_error("open the cgroup", errno);
        let why = match i128::from(rustix::fs::fstatfs(&cgroup).map_err(fail)?.f_type) {
            magic if magic == libc::CGROUP2_SUPER_MAGIC.into() => return Ok(cgroup),
            magic if magic == libc::CGROUP_SUPER_MAGIC.into() => "it is in a cgroup v1 hierarchy",
            _ => "it is not on a cgroup2 filesystem",
        };
        let fix = "use a directory below the mount that `findmnt -t cgroup2` shows";
        Err(cgroup.refusal("open the cgroup", cgroup.cause(Rule::NoCgroup2, why, fix)))
    }

    /// Opens a child without checking its name.
    pub(crate) fn open_child(&self, name: &OsStr) -> Result<Self> {
        match self.open_at(name, DIRECTORY) {
            Ok(fd) => Ok(Self::new_unchecked(fd, self.path().join(name)).api(self.api)),
            Err(errno) => Err(self.lookup_failure(Attempt::Open(name), errno)),
        }
    }

    /// Opens an existing cgroup below this one, such as `a/b`.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such cgroup, and `Conflict` if a component is an interface file.
    /// `InvalidInput` if a component is `..`, has a newline or a NUL, or is longer than 255 bytes.
    ///
    /// ```no_run
    /// let root = cgroupv2::Hierarchy::discover()?.root()?;
    /// let sshd = root.open_descendant("system.slice/sshd.service")?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn open_descendant(&self, path: impl AsRef<Path>) -> Result<Self> {
        let names = check_names(path.as_ref())?;
        names.into_iter().try_fold(self.clone(), |here, name| here.open_child(name))
    }

    /// Like [`open_descendant`](Self::open_descendant), but a name may be longer than `NAME_MAX`.
    pub(crate) fn open_below(&self, path: &Path) -> Result<Self> {
        path.iter().try_fold(self.clone(), |here, name| match name.len() {
            ..=NAME_MAX => here.open_descendant(name),
            _ => here.open_child(name),
        })
    }

    /// Opens the parent cgroup. Returns `None` if this cgroup is the root of its cgroup2 mount.
    ///
    /// # Errors
    ///
    /// `PermissionDenied` if the caller may not read the parent's directory.
    pub fn parent(&self) -> Result<Option<Self>> {
        let Some(path) = self.path().parent() else { return Ok(None) };
        match self.open_at("..", DIRECTORY) {
            Ok(fd) => Ok(Some(Self::new_unchecked(fd, path.to_owned()).api(self.api))),
            Err(Errno::XDEV) => Ok(None),
            Err(errno) => Err(Error::os("open the cgroup", path, errno)),
        }
    }

    /// Yields this cgroup, and then each ancestor up to the root of the mount. An error ends it.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = Result<Self>> + use<> {
        std::iter::successors(Some(Ok(self.clone())), |here: &Result<Self>| {
            here.as_ref().ok()?.parent().transpose()
        })
    }

    /// Like [`ancestors`](Self::ancestors), but ends before one that the caller may not open.
    pub(crate) fn visible_ancestors(&self) -> impl Iterator<Item = Result<Self>> + use<> {
        self.ancestors().filter(|above| !matches!(above, Err(error) if error.is(Errno::ACCESS)))
    }

    /// Returns the nearest of the [visible ancestors](Self::visible_ancestors) that passes `test`.
    pub(crate) fn find_ancestor(
        &self,
        test: impl Fn(&Self) -> Result<bool>,
    ) -> Result<Option<Self>> {
        for above in self.visible_ancestors() {
            let above = above?;
            if test(&above)? {
                return Ok(Some(above));
            }
        }
        Ok(None)
    }

    /// Returns the names of the child cgroups, sorted.
    ///
    /// # Errors
    ///
    /// Only the [common errors](Self#common-errors), such as `NotFound` for a removed cgroup.
    pub fn child_names(&self) -> Result<Vec<OsString>> {
        let fail = |errno| self.lookup_failure(Attempt::List, errno);
        let mut names =
            list(self, |entry| entry.file_type() == FileType::Directory).map_err(fail)?;
        if names.is_empty() && !self.try_exists()? {
            return Err(fail(Errno::NOENT));
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Returns `result`, or the default value if the call failed and the cgroup has been removed.
    pub(crate) fn unless_removed<T: Default, E>(&self, result: Result<T, E>) -> Result<T, E> {
        if result.is_err() && !self.exists() { Ok(T::default()) } else { result }
    }

    /// Calls `visit` on each cgroup of the subtree, children before their parent. It holds two
    /// descriptors however deep the subtree is, and skips cgroups that are removed meanwhile.
    pub(crate) fn walk(&self, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let children = |cgroup: &Self| {
            let is_leaf = rustix::fs::fstat(cgroup).is_ok_and(|stat| stat.st_nlink == 2);
            if is_leaf { Ok(Vec::new()) } else { cgroup.unless_removed(cgroup.child_names()) }
        };
        let mut here = self.clone();
        // For each level from `self` down to `here`, the children that have not been entered yet.
        let mut pending = vec![children(self)?];
        while let Some(names) = pending.last_mut() {
            if let Some(name) = names.pop() {
                match here.open_child(&name) {
                    Ok(child) => {
                        pending.push(children(&child)?);
                        here = child;
                    }
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
                continue;
            }
            here.unless_removed(visit(&here))?;
            pending.pop();
            let covered = || here.lookup_failure(Attempt::List, Errno::XDEV);
            here =
                if pending.len() > 1 { here.parent()?.ok_or_else(covered)? } else { self.clone() };
        }
        Ok(())
    }
}
