//! Pressure triggers.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::cgroup::read_whole;
use crate::error::Cause;
use crate::explain::Attempt;
use crate::{Cgroup, Error, Pressure, Resource, Result, Rule};

/// How much stalling is worth an event.
///
/// The window is from 500 ms to 10 s, and without `CAP_SYS_RESOURCE` a multiple of 2 s (Linux 6.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trigger {
    resource: Resource,
    full: bool,
    stall: Duration,
    window: Duration,
}

impl Trigger {
    /// Fires when at least one task was stalled for `stall` within `window`, once a window at most.
    pub fn some(resource: Resource, stall: Duration, window: Duration) -> Self {
        Self { resource, full: false, stall, window }
    }

    /// Fires when all tasks were stalled for `stall` within `window`, once a window at most.
    pub fn full(resource: Resource, stall: Duration, window: Duration) -> Self {
        Self { resource, full: true, stall, window }
    }

    fn total(&self, fd: &OwnedFd) -> Result<Duration, Errno> {
        let mut text = Vec::new();
        read_whole(fd, &mut text)?;
        let pressure = Pressure::parse(&text, &mut |_| ()).unwrap_or_default();
        let stall = if self.full { pressure.full() } else { pressure.some() };
        stall.and_then(|stall| stall.total()).ok_or(Errno::OPNOTSUPP)
    }

    pub(super) fn arm(&self, cgroup: &Cgroup) -> Result<(OwnedFd, Armed)> {
        let (file, stall, window) =
            (self.resource.file(), self.stall.as_micros(), self.window.as_micros());
        let command = format!("{} {stall} {window}", if self.full { "full" } else { "some" });
        let attempt = Attempt::Write(file, &command);
        if !(500_000..=10_000_000).contains(&window) || !(1..=window).contains(&stall) {
            let why =
                "the window is from 500 ms to 10 s, and the stall from 1 microsecond to the window";
            let cause = Cause::new(Rule::BadValue, why, "choose such times");
            return Err(Error::refused(attempt, cgroup.path(), cause));
        }
        let arm = || {
            let fd = cgroup.open_at(file, OFlags::RDWR)?;
            let total = self.total(&fd)?;
            // Some kernels overwrite the last byte that they are given.
            rustix::io::write(&fd, format!("{command}\0").as_bytes())?;
            Ok((fd, Armed { trigger: *self, total, since: Some(Instant::now()), has_fired: false }))
        };
        // With PSI off, some kernels have the files and refuse to use them.
        let or_missing = |errno| if errno == Errno::OPNOTSUPP { Errno::NOENT } else { errno };
        arm().map_err(|errno| cgroup.failure(attempt, or_missing(errno)))
    }
}

#[derive(Debug)]
pub(super) struct Armed {
    trigger: Trigger,
    /// The total when it was armed or last reported.
    total: Duration,
    /// When it was armed, until the wake-up that every new watch gets.
    since: Option<Instant>,
    /// The kernel says only once that it fired, so this is kept until the total has been read.
    has_fired: bool,
}

impl Armed {
    /// The time stalled since the last report, if the trigger `may_have_fired` and the total bears
    /// that out. The kernel fires some new triggers once for stalls from before they were armed.
    pub(super) fn confirm(
        &mut self,
        fd: &OwnedFd,
        fired: bool,
        may_have_fired: bool,
    ) -> Result<Option<Duration>, Errno> {
        self.has_fired |= fired;
        let total = self.trigger.total(fd)?;
        let fired = std::mem::take(&mut self.has_fired);
        let stalled = total.saturating_sub(self.total);
        let is_news = self.since.take().is_none_or(|armed| armed.elapsed() <= self.trigger.window);
        if stalled < self.trigger.stall || !(fired || may_have_fired && is_news) {
            return Ok(None);
        }
        self.total = total;
        Ok(Some(stalled))
    }
}
