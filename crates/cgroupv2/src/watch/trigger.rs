//! Pressure triggers.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::cgroup::failure::Attempt;
use crate::error::Cause;
use crate::sys::fs::read_all;
use crate::{Cgroup, Pressure, PressureResource, Result, Rule};

/// A PSI trigger: the stall time within a window that causes an event.
///
/// The window must be from 500 ms to 10 s. Recent kernels (Linux 6.5) also require a multiple of
/// 2 s, unless the caller has `CAP_SYS_RESOURCE`.
///
/// ```no_run
/// use std::time::Duration;
/// use cgroupv2::{Cgroup, PressureResource, PressureTrigger, Watcher};
///
/// let (stall, window) = (Duration::from_millis(150), Duration::from_secs(2));
/// let trigger = PressureTrigger::some(PressureResource::Memory, stall, window);
/// let mut watcher = Watcher::new()?;
/// watcher.watch_pressure(&Cgroup::open("/sys/fs/cgroup/job")?, trigger)?;
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PressureTrigger {
    resource: PressureResource,
    full: bool,
    stall: Duration,
    window: Duration,
}

impl PressureTrigger {
    /// Creates a trigger that fires when at least one task was stalled for `stall` within `window`.
    /// It fires at most once in each window.
    pub fn some(resource: PressureResource, stall: Duration, window: Duration) -> Self {
        Self { resource, full: false, stall, window }
    }

    /// Creates a trigger that fires when all non-idle tasks were stalled for `stall` within
    /// `window`. It fires at most once in each window.
    pub fn full(resource: PressureResource, stall: Duration, window: Duration) -> Self {
        Self { resource, full: true, stall, window }
    }

    fn total(&self, fd: &OwnedFd) -> Result<Duration, Errno> {
        let pressure = Pressure::parse(&read_all(fd)?, &mut |_| ()).unwrap_or_default();
        let stall = if self.full { pressure.full() } else { pressure.some() };
        stall.and_then(|stall| stall.total()).ok_or(Errno::OPNOTSUPP)
    }

    pub(super) fn arm(&self, cgroup: &Cgroup) -> Result<(OwnedFd, Armed)> {
        let file = self.resource.file();
        let (stall, window) = (self.stall.as_micros(), self.window.as_micros());
        let command = format!("{} {stall} {window}", if self.full { "full" } else { "some" });
        let attempt = Attempt::Write(file, &command);
        if !(500_000..=10_000_000).contains(&window) || !(1..=window).contains(&stall) {
            let why = "the window must be from 500 ms to 10 s, and the stall above 0 and within it";
            let cause = Cause::new(Rule::BadValue, why, "choose times in those ranges");
            return Err(cgroup.refusal(attempt, cause));
        }
        let arm = || {
            let fd = cgroup.open_at(file, OFlags::RDWR)?;
            let total = self.total(&fd)?;
            // Some kernels overwrite the last byte that they are given.
            rustix::io::write(&fd, format!("{command}\0").as_bytes())?;
            Ok((fd, Armed { trigger: *self, total, since: Some(Instant::now()), has_fired: false }))
        };
        // With PSI disabled, some kernels have the files and refuse to use them.
        let or_missing = |errno| if errno == Errno::OPNOTSUPP { Errno::NOENT } else { errno };
        arm().map_err(|errno| cgroup.failure(attempt, or_missing(errno)))
    }
}

/// Whether a wake-up means that the trigger fired.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fired {
    Yes,
    /// The caller polls the watcher's descriptor, which clears the flag that would say so.
    Maybe,
    No,
}

/// A trigger that has been written to a pressure file.
#[derive(Debug)]
pub(super) struct Armed {
    trigger: PressureTrigger,
    /// The total when it was armed or last reported.
    total: Duration,
    /// When it was armed. This is `None` after the first wake-up, which every new watch gets.
    since: Option<Instant>,
    /// The kernel reports only once that it fired, so this is kept until the total has been read.
    has_fired: bool,
}

impl Armed {
    /// Returns the stall time since the last report, if the trigger fired and the file's total
    /// confirms it. The kernel fires some new triggers once for stalls from before they were armed.
    pub(super) fn confirm(
        &mut self,
        fd: &OwnedFd,
        fired: Fired,
    ) -> Result<Option<Duration>, Errno> {
        self.has_fired |= fired == Fired::Yes;
        let total = self.trigger.total(fd)?;
        let has_fired = std::mem::take(&mut self.has_fired);
        let stalled = total.saturating_sub(self.total);
        let is_recent =
            self.since.take().is_none_or(|armed| armed.elapsed() <= self.trigger.window);
        if stalled < self.trigger.stall || !(has_fired || fired == Fired::Maybe && is_recent) {
            return Ok(None);
        }
        self.total = total;
        Ok(Some(stalled))
    }
}
