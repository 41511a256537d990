//! Parents and children: opening, making and removing cgroups.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use nodekit_types::Outcome;
use nodekit_types::text::printable;
use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::{Cgroup, DIRECTORY, each_entry};
use crate::error::quoted;
use crate::explain::{self, Attempt};
use crate::{Controllers, Error, ErrorKind, Result};

/// The longest name that this crate gives a cgroup. The kernel lets others give longer ones.
const NAME_MAX: usize = 255;

/// Checks that `name` is one name in a directory.
pub(crate) fn child_name(name: &OsStr) -> Result<&OsStr> {
    let why = match name.as_bytes() {
        b"" => "it is empty",
        b"." | b".." => "it would lead out of the cgroup",
        bytes if bytes.contains(&b'/') => "it holds a slash",
        bytes if bytes.contains(&b'\n') || bytes.contains(&0) => "it holds a newline or a NUL",
        bytes if bytes.len() > NAME_MAX => "it is longer than 255 bytes",
        _ => return Ok(name),
    };
    let name = quoted(&name.to_string_lossy());
    Err(Error::invalid(format!("{name} cannot be a name in a cgroup: {why}")))
}

/// The names in a path below a cgroup. A leading slash stands for that cgroup.
fn names(path: &Path) -> Result<Vec<&OsStr>> {
    let named = path.components().filter(|c| !matches!(c, Component::RootDir | Component::CurDir));
    named.map(|component| child_name(component.as_os_str())).collect()
}

impl Cgroup {
    pub(crate) fn open_one(&self, name: &OsStr) -> Result<Self> {
        match self.open_at(name, DIRECTORY) {
            Ok(fd) => Ok(Self::trusted(fd, self.path().join(name)).api(self.api)),
            Err(errno) => Err(self.failure(Attempt::Open(name), errno)),
        }
    }

    /// Opens the child `name`, and makes it first if it is not there.
    ///
    /// It has the controllers that this cgroup [enables](Self::enable).
    pub fn child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        Ok(self.ensure_child(child_name(name.as_ref())?)?.0)
    }

    /// Makes the child `name`. It is a `Conflict` if it is there already.
    pub fn create_child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        let name = child_name(name.as_ref())?;
        self.mkdir(name).map_err(|errno| self.failure(Attempt::Create(name), errno))?;
        self.open_made(name)
    }

    fn mkdir(&self, name: &OsStr) -> Result<(), Errno> {
        rustix::fs::mkdirat(self, name, Mode::from_raw_mode(0o755))
    }

    fn open_made(&self, name: &OsStr) -> Result<Self> {
        self.open_one(name).map_err(|error| {
            match rustix::fs::unlinkat(self, name, AtFlags::REMOVEDIR) {
                Ok(()) | Err(Errno::NOENT) => error,
                Err(_) => {
                    error.leaving([format!("{} was made", printable(&self.path().join(name)))])
                }
            }
        })
    }

    pub(crate) fn ensure_child(&self, name: &OsStr) -> Result<(Self, Outcome)> {
        match self.mkdir(name) {
            Ok(()) => Ok((self.open_made(name)?, Outcome::Changed)),
            Err(Errno::EXIST) => Ok((self.open_one(name)?, Outcome::Unchanged)),
            Err(errno) => Err(self.failure(Attempt::Create(name), errno)),
        }
    }

    /// Opens a cgroup that exists below this one, such as `a/b`. A `..` is refused.
    pub fn open_descendant(&self, path: impl AsRef<Path>) -> Result<Self> {
        names(path.as_ref())?.into_iter().try_fold(self.clone(), |here, name| here.open_one(name))
    }

    /// As [`open_descendant`](Self::open_descendant), but a name may be longer than `NAME_MAX`.
    pub(crate) fn open_below(&self, path: &Path) -> Result<Self> {
        path.iter().try_fold(self.clone(), |here, name| match name.len() {
            ..=NAME_MAX => here.open_descendant(name),
            _ => here.open_one(name),
        })
    }

    /// Opens the cgroup at `path` below this one, making what is missing, and enables
    /// `controllers` in each cgroup on the way down, so that the last one has their files.
    ///
    /// On failure the cgroups that it made are removed. Controllers that it enabled in other
    /// cgroups stay on, because others may by then rely on them, and the error lists those.
    ///
    /// ```no_run
    /// # use cgroupv2::{Controller, Hierarchy};
    /// let root = Hierarchy::discover()?.root()?;
    /// let task = root.descendant("jobs/web/task-1", [Controller::Cpu, Controller::Memory])?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn descendant(
        &self,
        path: impl AsRef<Path>,
        controllers: impl Into<Controllers>,
    ) -> Result<Self> {
        let (names, controllers) = (names(path.as_ref())?, controllers.into());
        let mut here = self.clone();
        // For each level from the first that was made down to `here`, whether it was made.
        let (mut made, mut enabled) = (Vec::new(), Vec::new());
        let result = names.into_iter().try_for_each(|name| {
            if here.enable(&controllers)?.is_changed() && made.last() != Some(&true) {
                enabled.push(format!("{} enables {controllers}", printable(here.path())));
            }
            let (child, outcome) = here.ensure_child(name)?;
            if outcome.is_changed() || !made.is_empty() {
                made.push(outcome.is_changed());
            }
            here = child;
            Ok::<_, Error>(())
        });
        match result {
            Ok(()) => Ok(here),
            Err(error) => Err(error.leaving(here.remove_upwards(made)).leaving(enabled)),
        }
    }

    /// Removes this cgroup and its ancestors, one for each `true` at the end of `made`, and says
    /// which of those that were made stay. It holds two descriptors however many there are.
    fn remove_upwards(self, mut made: Vec<bool>) -> Vec<String> {
        let mut path = self.path().to_owned();
        let mut lineage = self.lineage();
        drop(self);
        while made.last() == Some(&true)
            && matches!(lineage.next(), Some(Ok(cgroup)) if cgroup.rmdir().is_ok())
        {
            made.pop();
            path.pop();
        }
        let stuck = path.ancestors().zip(made.iter().rev()).filter(|(_, is_made)| **is_made);
        stuck.map(|(path, _)| format!("{} was made", printable(path))).collect()
    }

    /// The parent, or `None` at the top of the cgroup2 mount.
    pub fn parent(&self) -> Result<Option<Self>> {
        let Some(path) = self.path().parent() else { return Ok(None) };
        match self.open_at("..", DIRECTORY) {
            Ok(fd) => Ok(Some(Self::trusted(fd, path.to_owned()).api(self.api))),
            Err(Errno::XDEV) => Ok(None),
            Err(errno) => Err(Error::os("open the cgroup", path, errno)),
        }
    }

    /// This cgroup, and then each ancestor up to the top of the mount. An error is the last item.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Result<Self>> + use<> {
        std::iter::successors(Some(Ok(self.clone())), |here: &Result<Self>| {
            here.as_ref().ok()?.parent().transpose()
        })
    }

    /// As [`lineage`](Self::lineage), but it ends before an ancestor that the caller may not open.
    pub(crate) fn visible_lineage(&self) -> impl Iterator<Item = Result<Self>> + use<> {
        self.lineage().filter(|above| !matches!(above, Err(error) if error.is(Errno::ACCESS)))
    }

    /// The names of the children, sorted.
    pub fn child_names(&self) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        each_entry(self, |name, file_type, _| {
            names.extend((file_type == FileType::Directory).then(|| name.to_owned()));
        })
        .map_err(|errno| self.failure(Attempt::List, errno))?;
        if names.is_empty() && !self.try_exists()? {
            return Err(self.failure(Attempt::List, Errno::NOENT));
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Each child that can be listed and opened. One that is left out may exist all the same.
    pub(crate) fn open_children(&self) -> impl Iterator<Item = Self> {
        let names = self.child_names().unwrap_or_default();
        names.into_iter().filter_map(|name| self.open_one(&name).ok())
    }

    /// Calls `visit` on each cgroup of the tree, children before their parent. It holds two
    /// descriptors however deep the tree is, and passes over cgroups that vanish.
    pub(crate) fn walk(&self, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let unless_gone =
            |error: Error, cgroup: &Self| if cgroup.exists() { Err(error) } else { Ok(()) };
        let children = |cgroup: &Self| {
            if rustix::fs::fstat(cgroup).is_ok_and(|stat| stat.st_nlink == 2) {
                return Ok(Vec::new());
            }
            cgroup.child_names().or_else(|error| unless_gone(error, cgroup).map(|()| Vec::new()))
        };
        let mut here = self.clone();
        let mut pending = vec![children(self)?];
        while let Some(names) = pending.last_mut() {
            if let Some(name) = names.pop() {
                match here.open_one(&name) {
                    Ok(child) => {
                        pending.push(children(&child)?);
                        here = child;
                    }
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
                continue;
            }
            visit(&here).or_else(|error| unless_gone(error, &here))?;
            pending.pop();
            here = match pending.len() {
                0 | 1 => self.clone(),
                _ => here.parent()?.ok_or_else(|| here.failure(Attempt::List, Errno::XDEV))?,
            };
        }
        Ok(())
    }

    fn rmdir(&self) -> Result<Outcome, Errno> {
        let name = Path::new(self.path().file_name().ok_or(Errno::BUSY)?);
        // The name may by now be that of a new cgroup.
        let unlink_at = |directory: BorrowedFd<'_>, name: &Path| {
            let named = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
            if named.st_ino != rustix::fs::fstat(self)?.st_ino {
                return Err(Errno::BUSY);
            }
            rustix::fs::unlinkat(directory, name, AtFlags::REMOVEDIR)
        };
        let unlink = || match unlink_at(self.as_fd(), &Path::new("..").join(name)) {
            // A workload can choose a name that fills a whole path.
            Err(Errno::NAMETOOLONG) => unlink_at(self.open_at("..", DIRECTORY)?.as_fd(), name),
            result => result,
        };
        match unlink() {
            Ok(()) => Ok(Outcome::Changed),
            Err(_) if !self.exists() => Ok(Outcome::Unchanged),
            Err(errno) => Err(errno),
        }
    }

    /// Removes the cgroup, which must have no process and no child. Unchanged if it is gone.
    pub fn remove(&self) -> Result<Outcome> {
        self.rmdir().map_err(|errno| self.failure(Attempt::Remove, errno))
    }

    /// Removes the cgroup and all below it. Unchanged if it is gone.
    ///
    /// If there is a process anywhere in the tree, nothing is removed: [`kill`](Self::kill) first.
    pub fn remove_tree(&self) -> Result<Outcome> {
        let refused = |cause| Error::refused("remove", self.path(), cause);
        match self.rmdir() {
            Ok(outcome) => return Ok(outcome),
            Err(_) if self.is_true_root() => return Err(refused(explain::true_root(self))),
            Err(Errno::BUSY) if self.parent()?.is_some() && !self.is_populated()? => {}
            Err(errno) => return Err(self.failure(Attempt::Remove, errno)),
        }
        let mut removed = 0;
        let result = self.walk(|cgroup| cgroup.remove().map(|_| removed += 1));
        let left = (removed > 0).then(|| format!("{removed} cgroups of the tree were removed"));
        result.map(|()| Outcome::Changed).map_err(|error| error.leaving(left))
    }
}
