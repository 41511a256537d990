//! Mounting new filesystems.

mod builder;
mod compare;
mod helper;
mod kernel;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nodekit_types::text::printable;

pub use self::builder::{Filesystem, Helper};
use crate::attach::{self, Leftovers, LockedTarget, Mode, Mountable, PreparedMount, Request};
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{
    Api, Error, ErrorKind, Outcome, Propagation, Remount, Result, Target, failure, threads,
    vocabulary,
};

impl Filesystem {
    /// Mounts it unless it is there.
    ///
    /// Another type, source or flags is an [`ErrorKind::Conflict`], and so are other layers of an
    /// overlay and another `size` or `mode` of a tmpfs. Other options are not compared, since each
    /// filesystem prints them in its own way. The right mount with a dead server is
    /// [`ErrorKind::Broken`]: [`replace`](Self::replace) it.
    pub fn ensure(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        self.run(target.into(), Mode::Ensure, deadline)
    }

    /// As [`Bind::mount`](crate::Bind::mount): on top of whatever is there.
    pub fn mount(&self, target: impl Into<Target>, deadline: Instant) -> Result<()> {
        self.run(target.into(), Mode::Stack, deadline).map(drop)
    }

    /// As [`Bind::replace`](crate::Bind::replace): in place of the top mount, with no gap.
    pub fn replace(&self, target: impl Into<Target>, deadline: Instant) -> Result<()> {
        self.run(target.into(), Mode::Replace, deadline).map(drop)
    }

    fn run(&self, target: Target, mode: Mode, deadline: Instant) -> Result<Outcome> {
        let shown = target.shown();
        let attempt = || {
            self.check()?;
            let (filesystem, program) = (self.clone(), self.helper.find(&self.fs_type)?);
            // Time to kill the program and undo what it did.
            let grace = Duration::from_secs(if program.is_some() { 5 } else { 0 });
            let needs_thread = self.needs_server(program.is_some());
            let Self { create_target, create_parents, api, .. } = *self;
            let request =
                Request { mode, create_target, create_parents, is_dir: true, api, deadline };
            worker::run(
                QueueKey::new(Queue::Change, &target),
                deadline,
                RunOptions { grace, needs_thread },
                move || {
                    let job = Job { filesystem: &filesystem, target: &target, program, deadline };
                    match attach::attach(&job, &target, &request)? {
                        Outcome::Unchanged => job.finish_earlier_call(),
                        changed => Ok(changed),
                    }
                },
            )
        };
        attempt().map_err(|error| {
            error.at(&shown).during(format_args!("mount {} on {}", self.name(), printable(&shown)))
        })
    }

    fn needs_server(&self, has_program: bool) -> bool {
        has_program || threads::has_server(self.fs_type.as_bytes())
    }

    fn check(&self) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
        const OPERATIONS: [&str; 4] = ["bind", "rbind", "move", "remount"];
        let message = if self.fs_type.is_empty() || !self.fs_type.chars().all(is_plain) {
            "that is not the name of a filesystem type".to_owned()
        } else if self.source.as_bytes().contains(&0) {
            "the source holds a NUL byte".to_owned()
        } else if let Some(word) = OPERATIONS.iter().find(|word| self.options.contains(word)) {
            format!("the option `{word}` asks for another operation than mounting a filesystem")
        } else if let Some((name, _)) =
            self.options.iter().find(|(name, _)| vocabulary::changes_what_is_shown(name.as_bytes()))
        {
            format!("only mount(8) can apply the option {}", printable(name))
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, "invalid-input", message))
    }
}

/// One call.
struct Job<'a> {
    filesystem: &'a Filesystem,
    target: &'a Target,
    program: Option<helper::MountProgram>,
    deadline: Instant,
}

impl Job<'_> {
    /// A call that was cut short may have attached the mount without setting its propagation.
    fn finish_earlier_call(&self) -> Result<Outcome> {
        match self.last_propagation() {
            Some(to) => Remount::new().propagation(to).api(self.filesystem.api).ensure(self.target),
            None => Ok(Outcome::Unchanged),
        }
    }
}

impl Mountable for Job<'_> {
    type Found = compare::Found;

    fn prepare(
        &self,
        api: Api,
        locked: Option<&LockedTarget>,
        leftovers: &Leftovers,
    ) -> Result<PreparedMount> {
        match (&self.program, api) {
            (Some(program), _) => {
                program.prepare(self.filesystem, locked, leftovers, self.deadline)
            }
            (None, _) => self.filesystem.prepare(api, leftovers),
        }
    }

    fn needs_server(&self) -> bool {
        self.filesystem.needs_server(self.program.is_some())
    }

    fn last_propagation(&self) -> Option<Propagation> {
        self.filesystem.options.propagation()
    }

    fn inspect(&self, locked: &LockedTarget) -> Result<Self::Found> {
        compare::Found::at(locked)
    }

    fn compare(&self, found: Self::Found) -> Result<()> {
        let target: &Path = &self.target.shown();
        match self.filesystem.difference(&found, self.program.is_some())? {
            Some(difference) => Err(failure::conflict(target, difference)),
            None => found.check_alive(),
        }
    }
}
