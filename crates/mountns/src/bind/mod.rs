//! Bind mounts.

mod builder;
mod compare;
mod copy_limit;
mod prepare;
mod source;

use std::path::Path;
use std::time::Instant;

use nodekit_types::text::printable;

pub use self::builder::Bind;
use self::source::Opened;
use crate::attach::{self, Leftovers, LockedTarget, Mode, Mountable, PreparedMount, Request};
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{Api, Error, Outcome, Propagation, Result, Target, wait};

impl Bind {
    /// Makes the bind unless it is there.
    ///
    /// Another source, other flags, or a stated propagation that differs is an
    /// [`ErrorKind::Conflict`]. Threads and processes that race on one target make one mount: each
    /// takes a `flock` on the directory that it covers (for a file, on its parent), and waits up to
    /// ten seconds for it. Repeating a recursive bind reads the table, to compare the submounts.
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        self.run(&target.into(), Mode::Ensure, wait::in_millis(10_000))
    }

    /// As [`ensure`](Self::ensure), for paths on which a server may hang. It runs on a thread of its
    /// own, and past the deadline gives [`ErrorKind::StillRunning`].
    pub fn ensure_within(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        let (bind, target) = (self.clone(), target.into());
        let (key, shown) = (QueueKey::new(Queue::Change, &target), target.shown());
        worker::run(key, deadline, RunOptions::default(), move || {
            bind.run(&target, Mode::Ensure, deadline)
        })
        .map_err(|error| self.failed(error, &shown))
    }

    /// Makes the bind on top of whatever is there, as a runtime does for each mount of a config.
    pub fn mount(&self, target: impl Into<Target>) -> Result<()> {
        self.run(&target.into(), Mode::Stack, Instant::now()).map(drop)
    }

    /// Puts the bind in place of the top mount there, if any, with no moment at which the directory
    /// beneath shows. The old mount may be dead, and is unmounted lazily. Callers that race take
    /// turns through a `flock` on the target's parent. It requires Linux 6.5.
    pub fn replace(&self, target: impl Into<Target>) -> Result<()> {
        self.run(&target.into(), Mode::Replace, wait::in_millis(10_000)).map(drop)
    }

    fn run(&self, target: &Target, mode: Mode, deadline: Instant) -> Result<Outcome> {
        let attempt = || {
            let opened = Opened::new(self, target)?;
            let Self { create_target, create_parents, api, .. } = *self;
            let request = Request {
                mode,
                create_target,
                create_parents,
                is_dir: opened.stat.is_dir(),
                api,
                deadline,
            };
            attach::attach(&opened, target, &request)
        };
        attempt().map_err(|error| self.failed(error, &target.shown()))
    }

    fn failed(&self, error: Error, target: &Path) -> Error {
        let (from, to) = (printable(&self.source), printable(target));
        error.at(target).during(format_args!("bind {from} on {to}"))
    }
}

impl Mountable for Opened<'_> {
    type Found = compare::Found;

    fn prepare(
        &self,
        api: Api,
        _: Option<&LockedTarget>,
        leftovers: &Leftovers,
    ) -> Result<PreparedMount> {
        match api {
            Api::Classic => self.prepare_on_scratch(leftovers).map(PreparedMount::Scratch),
            _ => self.detached().map(PreparedMount::Detached),
        }
    }

    fn inspect(&self, locked: &LockedTarget) -> Result<Self::Found> {
        compare::Found::at(locked, self.bind.recursive)
    }

    fn compare(&self, found: Self::Found) -> Result<()> {
        match self.difference(&found)? {
            Some(difference) => Err(crate::failure::conflict(&self.target.shown(), difference)),
            None => Ok(()),
        }
    }

    fn before_attaching(&self, locked: &LockedTarget) -> Result<()> {
        self.check_copy_limit(locked)
    }

    fn last_propagation(&self) -> Option<Propagation> {
        self.bind.propagation.filter(|to| *to == Propagation::Unbindable)
    }
}
