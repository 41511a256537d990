//! The epoll loop that turns notifications of interface files into events.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::event::WatchId;
use super::occupancy::Occupancy;
use super::removals::{self, Removals};
use super::trigger::{Armed, Fired};
use crate::cgroup::failure::Attempt;
use crate::cgroup::state::Events;
use crate::sys::fs::read_all;
use crate::sys::timeout;
use crate::text::keyed_number;
use crate::{Cgroup, Error, ErrorKind, Event, PressureTrigger, Result};

/// Watches any number of cgroups from one thread. Each watch uses one descriptor.
///
/// Call [`wait`](Self::wait), or poll the watcher's own descriptor for input in an event loop and
/// then call [`events`](Self::events). The kernel keeps no history, so each call compares the
/// present state with the one that it last read; see [`watch`](Self::watch). Requires `/proc`.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use cgroupv2::{Event, Watcher};
///
/// # let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
/// let mut watcher = Watcher::new()?;
/// watcher.watch(&job)?;
/// watcher.watch_oom_kills(&job)?;
/// for (_, event) in watcher.wait(Instant::now() + Duration::from_secs(60))? {
///     if let Event::OomKills(count) = event {
///         eprintln!("{count} killed by the OOM killer");
///     }
/// }
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Debug)]
pub struct Watcher {
    epoll: OwnedFd,
    removals: Removals,
    watches: HashMap<WatchId, Watch>,
    last_id: u64,
    /// Whether the caller has borrowed `epoll`. Any poll of a trigger clears its "fired" flag, and
    /// so does the caller's poll of `epoll`. From then on, a wake-up without the flag may be a
    /// trigger.
    is_polled: AtomicBool,
}

#[derive(Debug)]
struct Watch {
    fd: OwnedFd,
    subject: Subject,
    removal: Option<removals::Key>,
}

/// The file that is watched, with the value that was last reported.
#[derive(Debug)]
enum Subject {
    Events(Occupancy),
    OomKills(u64),
    Pressure(Armed),
}

/// The inotify descriptor's id in the epoll set. Watches count from 1.
const REMOVALS: u64 = 0;

/// Interface files are always readable, so each notification is an edge, and so is adding a file.
const INTEREST: EventFlags = EventFlags::IN.union(EventFlags::PRI).union(EventFlags::ET);

fn failure(errno: Errno) -> Error {
    let error = Error::new(ErrorKind::Other, "cannot watch cgroups").with_errno(errno);
    match errno {
        Errno::MFILE | Errno::NOSPC => error
            .reason("RLIMIT_NOFILE, or a limit under fs.inotify or fs.epoll, is reached")
            .of_kind(ErrorKind::TooLarge),
        _ => error,
    }
}

fn oom_kills(fd: &OwnedFd) -> Result<u64, Errno> {
    // Not `oom`, which counts only in the cgroup whose limit was reached, and is not always a kill.
    keyed_number(&read_all(fd)?, "oom_kill").ok_or(Errno::OPNOTSUPP)
}

impl Watcher {
    /// Creates a watcher with no watches.
    ///
    /// # Errors
    ///
    /// `TooLarge` if `RLIMIT_NOFILE` or a limit under `fs.inotify` or `fs.epoll` is reached.
    pub fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failure)?;
        let removals = Removals::new().map_err(failure)?;
        let data = EventData::new_u64(REMOVALS);
        epoll::add(&epoll, &removals.inotify, data, EventFlags::IN).map_err(failure)?;
        let (watches, is_polled) = Default::default();
        Ok(Self { epoll, removals, watches, last_id: REMOVALS, is_polled })
    }

    /// Watches for [`Event::Populated`] and [`Event::Frozen`]. It reports the current state once,
    /// and then each change that it sees. Requires no privilege.
    ///
    /// If processes have come and gone since this call or since the last report, it reports
    /// `Populated(true)` and then `Populated(false)`, once for all of them. It finds them by the CPU
    /// time that they used, which requires that the cgroup is still at its path. The last
    /// instructions of an exiting process can, rarely, look like one more such job.
    ///
    /// Any other state that has ended before the next read is not reported: a freeze that was thawed,
    /// or an empty moment between two jobs.
    ///
    /// # Errors
    ///
    /// `Unsupported` for the host's root cgroup, `NotFound` for a removed cgroup, and the errors of
    /// [`new`](Self::new).
    #[doc(alias = "cgroup.events")]
    pub fn watch(&mut self, cgroup: &Cgroup) -> Result<WatchId> {
        let fail = |errno| cgroup.failure(Attempt::Read(Events::FILE), errno);
        let fd = cgroup.open_at(Events::FILE, OFlags::RDONLY).map_err(fail)?;
        let occupancy = Occupancy::new(cgroup.path().to_owned(), cgroup.id()?, &fd);
        self.add(
            cgroup,
            fd,
            Subject::Events(occupancy.map_err(|errno| match errno {
                Errno::MFILE => failure(errno),
                _ => fail(errno),
            })?),
        )
    }

    /// Watches for [`Event::OomKills`] from now on. Requires no privilege.
    ///
    /// # Errors
    ///
    /// `Unsupported` if the cgroup does not have the memory controller, and the errors of
    /// [`watch`](Self::watch).
    #[doc(alias("memory.events", "OOMKillCount"))]
    pub fn watch_oom_kills(&mut self, cgroup: &Cgroup) -> Result<WatchId> {
        const FILE: &str = "memory.events";
        let fail = |errno| cgroup.failure(Attempt::Read(FILE), errno);
        let fd = cgroup.open_at(FILE, OFlags::RDONLY).map_err(fail)?;
        let so_far = oom_kills(&fd).map_err(fail)?;
        self.add(cgroup, fd, Subject::OomKills(so_far))
    }

    /// Watches for [`Event::Pressure`], which is reported when `trigger` fires. Requires write
    /// access to the pressure file. See [`PressureTrigger`] for an example.
    ///
    /// Each event is confirmed against the file's total. If the caller polls the watcher's
    /// descriptor, one trigger may also wake another on the same file, if that one's stall time has
    /// been reached too.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the trigger's times are out of range. `Unsupported` if PSI is disabled.
    /// `PermissionDenied` without write access. `TooLarge` as for [`new`](Self::new). It requires
    /// Linux 5.2.
    pub fn watch_pressure(&mut self, cgroup: &Cgroup, trigger: PressureTrigger) -> Result<WatchId> {
        let (fd, armed) = trigger.arm(cgroup)?;
        self.add(cgroup, fd, Subject::Pressure(armed))
    }

    fn add(&mut self, cgroup: &Cgroup, fd: OwnedFd, subject: Subject) -> Result<WatchId> {
        self.last_id += 1;
        let id = WatchId(self.last_id);
        let entry = cgroup.parent()?.zip(cgroup.path().file_name());
        let removal = entry.map(|(parent, name)| self.removals.add(&parent, name, id));
        let removal = removal.transpose().map_err(failure)?;
        let added = epoll::add(&self.epoll, &fd, EventData::new_u64(id.0), INTEREST);
        self.watches.insert(id, Watch { fd, subject, removal });
        if added.is_err() {
            self.unwatch(id);
        }
        added.map(|()| id).map_err(failure)
    }

    /// Ends a watch. Returns false if it had ended already.
    pub fn unwatch(&mut self, id: WatchId) -> bool {
        let Some(watch) = self.watches.remove(&id) else { return false };
        // Closing is not enough while a forked child holds a copy. It fails only if never added.
        let _ = epoll::delete(&self.epoll, &watch.fd);
        watch.removal.iter().for_each(|key| self.removals.remove(key, id));
        true
    }

    /// Returns the events that are ready, without waiting.
    ///
    /// # Errors
    ///
    /// The same as [`wait`](Self::wait).
    pub fn events(&mut self) -> Result<Vec<(WatchId, Event)>> {
        self.wait(Instant::now())
    }

    /// Waits for events, and returns all that are ready. At the deadline it returns an empty list.
    ///
    /// # Errors
    ///
    /// Fails if polling or reading a watched file fails, as with `ENOMEM`. No event is lost and no
    /// watch ends: the next call tries again.
    pub fn wait(&mut self, deadline: Instant) -> Result<Vec<(WatchId, Event)>> {
        let mut ready = Vec::with_capacity(self.watches.len() + 1);
        let mut events = Vec::new();
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match epoll::wait(&self.epoll, spare_capacity(&mut ready), Some(&timeout(left))) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(failure(errno)),
            }
            let no_flag = if *self.is_polled.get_mut() { Fired::Maybe } else { Fired::No };
            // Each edge is reported only once, so the rest are handled even after an error.
            let mut handled = Ok(());
            for epoll::Event { flags, data, .. } in ready.drain(..) {
                if data.u64() == REMOVALS {
                    let mut removed = Vec::new();
                    handled = handled.and(self.removals.read_removed(&mut removed));
                    for id in removed {
                        handled = handled.and(self.refresh(id, Fired::No, &mut events));
                    }
                } else {
                    let fired = if flags.contains(EventFlags::PRI) { Fired::Yes } else { no_flag };
                    handled = handled.and(self.refresh(WatchId(data.u64()), fired, &mut events));
                }
            }
            if !events.is_empty() {
                return Ok(events);
            }
            handled.map_err(failure)?;
            if Instant::now() >= deadline {
                return Ok(events);
            }
        }
    }

    /// Reads the watched file, and adds an event for each change.
    fn refresh(
        &mut self,
        id: WatchId,
        fired: Fired,
        events: &mut Vec<(WatchId, Event)>,
    ) -> Result<(), Errno> {
        let Some(Watch { fd, subject, .. }) = self.watches.get_mut(&id) else { return Ok(()) };
        let mut report = |event| events.push((id, event));
        let read = match subject {
            Subject::Events(occupancy) => occupancy.refresh(fd, &mut report),
            Subject::OomKills(last) => oom_kills(fd).map(|now| {
                if now > *last {
                    report(Event::OomKills(now - *last));
                }
                *last = now;
            }),
            Subject::Pressure(armed) => armed.confirm(fd, fired).map(|stalled| {
                if let Some(stalled) = stalled {
                    report(Event::Pressure(stalled));
                }
            }),
        };
        match read {
            Ok(()) => Ok(()),
            // The file is gone, or no longer has what was watched.
            Err(Errno::NODEV | Errno::NOENT | Errno::OPNOTSUPP) => {
                report(Event::Removed);
                self.unwatch(id);
                Ok(())
            }
            // Modifying the registration causes a new edge, so the next wait tries again.
            Err(errno) => {
                epoll::modify(&self.epoll, &*fd, EventData::new_u64(id.0), INTEREST)?;
                Err(errno)
            }
        }
    }
}

/// Borrows a descriptor that is readable when [`Watcher::wait`] may have something to report.
impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.is_polled.store(true, Ordering::Relaxed);
        self.epoll.as_fd()
    }
}

impl AsRawFd for Watcher {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_kills_are_reported() {
        let (directory, cgroup) = crate::cgroup::tests::fake(&[("memory.events", "")]);
        let fd = cgroup.open_at("memory.events", OFlags::RDONLY).unwrap();
        let (mut watcher, id) = (Watcher::new().unwrap(), WatchId(1));
        watcher.watches.insert(id, Watch { fd, subject: Subject::OomKills(1), removal: None });
        let mut events = Vec::new();
        for (oom, kills) in [(7, 1), (7, 3), (8, 3)] {
            let text = format!("oom {oom}\noom_kill {kills}\noom_group_kill 9\n");
            std::fs::write(directory.path().join("memory.events"), text).unwrap();
            watcher.refresh(id, Fired::Yes, &mut events).unwrap();
        }
        assert_eq!(events, [(id, Event::OomKills(2))]);
    }
}
