//! Events of many cgroups through one descriptor.

mod removals;
mod trigger;

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use removals::Removals;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use trigger::Armed;
pub use trigger::Trigger;

use crate::cgroup::read_whole;
use crate::explain::Attempt;
use crate::life::{State, timeout};
use crate::stats::lines;
use crate::value::number;
use crate::{Cgroup, Error, ErrorKind, Result};

/// Names one watch of a [`Watcher`], which never gives the same id again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(u64);

/// Something that happened to a watched cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Event {
    /// The tree now has a live process, or has none.
    Populated(bool),
    /// The tree is now frozen, or is not.
    Frozen(bool),
    /// So many more processes of the tree were killed for lack of memory.
    OomKills(u64),
    /// The trigger fired. Tasks were stalled for this long since it was armed or last reported.
    Pressure(Duration),
    /// The cgroup was removed, or has lost the watched file with its controller. The watch ends.
    Removed,
}

/// Watches any number of cgroups from one thread. Each watch takes one descriptor.
///
/// Call [`wait`](Self::wait), or poll the watcher's own descriptor for input in an event loop and
/// then call [`events`](Self::events). Changes within about 10 ms of each other merge, so
/// a state that came and went may never be reported; the last state always is. Needs `/proc`.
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
///         eprintln!("{count} killed for lack of memory");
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
    /// Any poll of a trigger takes its "fired" flag away, and so does a poll of `epoll` by the
    /// caller. Once that is possible, a bare wake-up has to be believed.
    is_lent: AtomicBool,
}

#[derive(Debug)]
struct Watch {
    fd: OwnedFd,
    subject: Subject,
    removal: Option<removals::Key>,
}

/// What is watched, with what was last reported of it.
#[derive(Debug)]
enum Subject {
    State(Option<State>),
    OomKills(u64),
    Pressure(Armed),
}

/// The inotify descriptor's id in the epoll set. Watches count from 1.
const REMOVALS: u64 = 0;

/// Interface files are always readable, so each wake-up makes an edge, and so does adding one.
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
    let mut text = Vec::new();
    read_whole(fd, &mut text)?;
    // Not `oom`, which counts only in the cgroup whose limit was hit, and not always a kill.
    lines(&text).find_map(|line| number(line.strip_prefix(b"oom_kill ")?)).ok_or(Errno::OPNOTSUPP)
}

impl Watcher {
    /// A watcher of nothing.
    pub fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failure)?;
        let removals = Removals::new().map_err(failure)?;
        epoll::add(&epoll, &removals, EventData::new_u64(REMOVALS), EventFlags::IN)
            .map_err(failure)?;
        Ok(Self {
            epoll,
            removals,
            watches: HashMap::new(),
            last_id: REMOVALS,
            is_lent: false.into(),
        })
    }

    /// Reports [`Event::Populated`] and [`Event::Frozen`]: once for the present state, so that
    /// nothing before the call is missed, and then for each change. Needs no privilege.
    pub fn watch(&mut self, cgroup: &Cgroup) -> Result<WatchId> {
        const FILE: &str = "cgroup.events";
        let fd = cgroup.open_at(FILE, OFlags::RDONLY);
        let fd = fd.map_err(|errno| cgroup.failure(Attempt::Read(FILE), errno))?;
        self.add(cgroup, fd, Subject::State(None))
    }

    /// Reports [`Event::OomKills`] from now on. Needs the memory controller, and no privilege.
    pub fn watch_oom_kills(&mut self, cgroup: &Cgroup) -> Result<WatchId> {
        const FILE: &str = "memory.events";
        let fail = |errno| cgroup.failure(Attempt::Read(FILE), errno);
        let fd = cgroup.open_at(FILE, OFlags::RDONLY).map_err(fail)?;
        let so_far = oom_kills(&fd).map_err(fail)?;
        self.add(cgroup, fd, Subject::OomKills(so_far))
    }

    /// Reports [`Event::Pressure`] when `trigger` fires. Needs Linux 5.2 with PSI on, and write
    /// access to the pressure file.
    ///
    /// Each event is confirmed against the file's total. If the caller polls the watcher's
    /// descriptor, two triggers on one file may also wake each other, once each has that much.
    pub fn watch_pressure(&mut self, cgroup: &Cgroup, trigger: Trigger) -> Result<WatchId> {
        let (fd, armed) = trigger.arm(cgroup)?;
        self.add(cgroup, fd, Subject::Pressure(armed))
    }

    fn add(&mut self, cgroup: &Cgroup, fd: OwnedFd, subject: Subject) -> Result<WatchId> {
        self.last_id += 1;
        let id = WatchId(self.last_id);
        let place = cgroup.parent()?.zip(cgroup.path().file_name());
        let removal = place.map(|(parent, name)| self.removals.add(&parent, name, id));
        let removal = removal.transpose().map_err(failure)?;
        let added = epoll::add(&self.epoll, &fd, EventData::new_u64(id.0), INTEREST);
        self.watches.insert(id, Watch { fd, subject, removal });
        added.map(|()| id).map_err(|errno| {
            self.unwatch(id);
            failure(errno)
        })
    }

    /// Ends a watch. False if it had ended already.
    pub fn unwatch(&mut self, id: WatchId) -> bool {
        let Some(watch) = self.watches.remove(&id) else { return false };
        // Closing is not enough while a forked child holds a copy. It fails only if never added.
        let _ = epoll::delete(&self.epoll, &watch.fd);
        watch.removal.iter().for_each(|key| self.removals.remove(key, id));
        true
    }

    /// Gives the events that are ready. It does not wait.
    pub fn events(&mut self) -> Result<Vec<(WatchId, Event)>> {
        self.wait(Instant::now())
    }

    /// Waits for events, and gives all that are ready. At the deadline it gives none.
    ///
    /// An error loses no event and ends no watch: the next call tries again.
    pub fn wait(&mut self, deadline: Instant) -> Result<Vec<(WatchId, Event)>> {
        let mut ready = Vec::with_capacity(self.watches.len() + 1);
        let mut events = Vec::new();
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match epoll::wait(&self.epoll, spare_capacity(&mut ready), Some(&timeout(left))) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(failure(errno)),
            }
            let is_lent = self.is_lent.load(Ordering::Relaxed);
            // Each edge is told once, so an error does not keep the others from being handled.
            let mut handled = Ok(());
            for epoll::Event { flags, data, .. } in ready.drain(..) {
                if data.u64() == REMOVALS {
                    let mut suspects = Vec::new();
                    handled = handled.and(self.removals.read_suspects(&mut suspects));
                    for id in suspects {
                        handled = handled.and(self.refresh(id, false, false, &mut events));
                    }
                } else {
                    let (id, fired) = (WatchId(data.u64()), flags.contains(EventFlags::PRI));
                    handled = handled.and(self.refresh(id, fired, is_lent, &mut events));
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

    fn refresh(
        &mut self,
        id: WatchId,
        fired: bool,
        may_have_fired: bool,
        events: &mut Vec<(WatchId, Event)>,
    ) -> Result<(), Errno> {
        let Some(Watch { fd, subject, .. }) = self.watches.get_mut(&id) else { return Ok(()) };
        let mut report = |event| events.push((id, event));
        let read = match subject {
            Subject::State(last) => {
                // A cgroup that was removed is empty, even if that was never seen.
                let read = State::read(&*fd);
                let gone = State { populated: false, ..last.unwrap_or_default() };
                let now = if read == Err(Errno::NODEV) { Some(gone) } else { read.ok() };
                if let Some(now) = now {
                    if last.is_none_or(|last| last.populated != now.populated) {
                        report(Event::Populated(now.populated));
                    }
                    if last.is_none_or(|last| last.frozen != now.frozen) {
                        report(Event::Frozen(now.frozen));
                    }
                    *last = Some(now);
                }
                read.map(drop)
            }
            Subject::OomKills(last) => oom_kills(fd).map(|now| {
                if now > *last {
                    report(Event::OomKills(now - *last));
                }
                *last = now;
            }),
            Subject::Pressure(armed) => armed
                .confirm(fd, fired, may_have_fired)
                .map(|stalled| stalled.map(Event::Pressure).into_iter().for_each(&mut report)),
        };
        match read {
            Ok(()) => Ok(()),
            // The file is gone, or no longer has what was watched.
            Err(Errno::NODEV | Errno::NOENT | Errno::OPNOTSUPP) => {
                report(Event::Removed);
                self.unwatch(id);
                Ok(())
            }
            // Arming it again makes a new edge, and so a new try.
            Err(errno) => {
                epoll::modify(&self.epoll, &*fd, EventData::new_u64(id.0), INTEREST)?;
                Err(errno)
            }
        }
    }
}

/// Readable when [`Watcher::wait`] may have something to report.
impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.is_lent.store(true, Ordering::Relaxed);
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
        let (directory, cgroup) = crate::cgroup::fake(&[("memory.events", "")]);
        let fd = cgroup.open_at("memory.events", OFlags::RDONLY).unwrap();
        let (mut watcher, id) = (Watcher::new().unwrap(), WatchId(1));
        watcher.watches.insert(id, Watch { fd, subject: Subject::OomKills(1), removal: None });
        let mut events = Vec::new();
        for (oom, kills) in [(7, 1), (7, 3), (8, 3)] {
            let text = format!("oom {oom}\noom_kill {kills}\noom_group_kill 9\n");
            std::fs::write(directory.path().join("memory.events"), text).unwrap();
            watcher.refresh(id, true, false, &mut events).unwrap();
        }
        assert_eq!(events, [(id, Event::OomKills(2))]);
    }
}
