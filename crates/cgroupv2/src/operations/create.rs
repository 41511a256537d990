//! Creating cgroups.

use std::ffi::OsStr;
use std::path::Path;

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use crate::cgroup::failure::Attempt;
use crate::cgroup::tree::{check_name, check_names};
use crate::{Cgroup, Controllers, Error, Result};

impl Cgroup {
    /// Opens the child `name`, and creates it first if it does not exist.
    ///
    /// The child has the controllers that this cgroup [enables](Self::enable).
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the name is empty, `.` or `..`, has a slash, a newline or a NUL, or is
    /// longer than 255 bytes. `Conflict` if it is the name of an interface file. `TooLarge` if
    /// `cgroup.max.depth` or `cgroup.max.descendants` is reached.
    ///
    /// ```no_run
    /// let jobs = cgroupv2::Hierarchy::discover()?.root()?.child("jobs")?;
    /// let job = jobs.create_child("job-42")?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        Ok(self.mkdir(check_name(name.as_ref())?, true)?.0)
    }

    /// Creates the child `name`, which must not exist yet.
    ///
    /// # Errors
    ///
    /// `Conflict` if the child exists, and the errors of [`child`](Self::child).
    pub fn create_child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        Ok(self.mkdir(check_name(name.as_ref())?, false)?.0)
    }

    /// Creates and opens a child. Also returns whether it is new.
    pub(crate) fn mkdir(&self, name: &OsStr, may_exist: bool) -> Result<(Self, bool)> {
        match rustix::fs::mkdirat(self, name, Mode::from_raw_mode(0o755)) {
            Ok(()) => {}
            Err(Errno::EXIST) if may_exist => return Ok((self.open_child(name)?, false)),
            Err(errno) => return Err(self.failure(Attempt::Create(name), errno)),
        }
        let undo = |error: Error| match rustix::fs::unlinkat(self, name, AtFlags::REMOVEDIR) {
            Ok(()) | Err(Errno::NOENT) => error,
            Err(_) => error.leaving([was_created(&self.path().join(name))]),
        };
        Ok((self.open_child(name).map_err(undo)?, true))
    }

    /// Opens the cgroup at `path` below this one, and creates the missing cgroups like `mkdir -p`.
    /// It enables `controllers` in each cgroup on the way down, so that the last has their files.
    ///
    /// # Errors
    ///
    /// The errors of [`child`](Self::child) and [`enable`](Self::enable). The cgroups that the call
    /// created are then removed. Controllers that it enabled in existing cgroups stay enabled,
    /// because others may rely on them by then, and [`Error::not_undone`] lists them.
    ///
    /// ```no_run
    /// use cgroupv2::{Controller, Hierarchy};
    ///
    /// let root = Hierarchy::discover()?.root()?;
    /// let task = root.descendant("jobs/web/task-1", [Controller::Cpu, Controller::Memory])?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias("CreateCgroupPath", "create_cgroup_manager"))]
    pub fn descendant(
        &self,
        path: impl AsRef<Path>,
        controllers: impl Into<Controllers>,
    ) -> Result<Self> {
        NewCgroup::create(self, path.as_ref(), &controllers.into()).map(|new| new.cgroup)
    }

    /// Removes this cgroup and its ancestors, one for each `true` at the end of `created`. Returns
    /// the created cgroups that remain. It holds two descriptors however many levels there are.
    fn remove_upwards(self, mut created: Vec<bool>) -> Vec<String> {
        let (mut path, mut ancestors) = (self.path().to_owned(), self.ancestors());
        drop(self);
        while created.last() == Some(&true)
            && matches!(ancestors.next(), Some(Ok(cgroup)) if cgroup.rmdir().is_ok())
        {
            created.pop();
            path.pop();
        }
        let left = path.ancestors().zip(created.iter().rev()).filter(|(_, is_new)| **is_new);
        left.map(|(path, _)| was_created(path)).collect()
    }
}

/// The result of [`Cgroup::descendant`], with what is needed to undo it if a later step fails.
#[derive(Debug)]
pub struct NewCgroup {
    /// The lowest cgroup.
    pub cgroup: Cgroup,
    /// For each level down to `cgroup`, whether it was created.
    created: Vec<bool>,
    /// A clause for each existing cgroup in which controllers were enabled.
    enabled: Vec<String>,
}

impl NewCgroup {
    /// # Errors
    ///
    /// Those of [`Cgroup::descendant`].
    pub fn create(top: &Cgroup, path: &Path, controllers: &Controllers) -> Result<Self> {
        let mut new = Self { cgroup: top.clone(), created: Vec::new(), enabled: Vec::new() };
        match check_names(path)?.into_iter().try_for_each(|name| new.descend(name, controllers)) {
            Ok(()) => Ok(new),
            Err(error) => Err(error.leaving(new.undo())),
        }
    }

    fn descend(&mut self, name: &OsStr, controllers: &Controllers) -> Result<()> {
        if self.cgroup.enable(controllers)?.is_changed() && !self.is_new() {
            self.enabled.push(format!("{} enables {controllers}", self.cgroup.display()));
        }
        let is_new;
        (self.cgroup, is_new) = self.cgroup.mkdir(name, true)?;
        self.created.push(is_new);
        Ok(())
    }

    /// Returns whether the lowest cgroup did not exist before.
    pub fn is_new(&self) -> bool {
        self.created.last() == Some(&true)
    }

    /// Removes the cgroups that were created. Returns a clause for each change that remains.
    pub fn undo(self) -> Vec<String> {
        [self.cgroup.remove_upwards(self.created), self.enabled].concat()
    }
}

fn was_created(path: &Path) -> String {
    format!("{} was created", printable(path))
}
