//! Following the changes to a mount table.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Seek;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Instant;

use foldhash::HashSet;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::io::Errno;

use crate::{Error, Mount, MountTable, Result, procfs};

/// One difference between two tables of a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<'t> {
    /// A mount that is only in the later table.
    Came(Mount<'t>),
    /// A mount that is only in the earlier table.
    Went(Mount<'t>),
    /// A mount that moved, or whose flags, options or propagation differ.
    Changed {
        /// As it was.
        before: Mount<'t>,
        /// As it is.
        after: Mount<'t>,
    },
}

impl MountTable {
    /// What differs in `later`: first what went, then what came or changed.
    ///
    /// The kernel reuses ids, so one that now shows something else went and came. So did one whose
    /// old or new path has another mount in the other table. Applying the list in order therefore
    /// gives `later`, whether mounts are kept by id or by path.
    pub fn changes<'t>(&'t self, later: &'t Self) -> Vec<Change<'t>> {
        let points = OnceCell::new();
        // Whether both tables have a mount on this path.
        let is_in_both = |mount: Mount<'t>| {
            let of = |table: &'t Self| table.iter().map(Mount::point).collect::<HashSet<_>>();
            let points = points.get_or_init(|| [self, later].map(of));
            points.iter().all(|points| points.contains(mount.point()))
        };
        let same_in = |table: &'t Self, mount: Mount<'t>| {
            let what = |m: Mount<'t>| (m.device(), m.fs_type(), m.source());
            table.get(mount.id()).filter(|other| {
                // Renaming or unlinking a bind's source changes its root and nothing else.
                let has_moved =
                    || other.root() == mount.root() && !is_in_both(mount) && !is_in_both(*other);
                what(*other) == what(mount) && (other.point() == mount.point() || has_moved())
            })
        };
        let state = |m: Mount<'t>| {
            let place = (m.parent_id(), m.point(), m.root().as_os_str());
            (place, m.attributes(), m.propagation(), m.propagate_from(), m.raw_fs_options())
        };
        let went = self.iter().filter(|mount| same_in(later, *mount).is_none()).map(Change::Went);
        let rest = later.iter().filter_map(|after| match same_in(self, after) {
            None => Some(Change::Came(after)),
            Some(before) => {
                (state(before) != state(after)).then_some(Change::Changed { before, after })
            }
        });
        went.chain(rest).collect()
    }
}

/// Follows a mount table through a descriptor that becomes readable when it changes.
///
/// Each change wakes one poll, so call [`changes`](Self::changes) after every wake-up, and once
/// after adding the descriptor to an event loop. The kernel sends no wake-up for a change of
/// propagation alone; it is listed with the next call. A mount that comes and goes between two
/// calls is not seen. It needs no privilege, and keeps the namespace alive.
///
/// ```no_run
/// use std::time::{Duration, Instant};
///
/// let mut watcher = mountns::Watcher::current()?;
/// for change in watcher.wait(Instant::now() + Duration::from_secs(60))? {
///     println!("{change:?}");
/// }
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Debug)]
pub struct Watcher {
    file: File,
    /// mountinfo is always readable and signals with POLLPRI. This turns that into plain POLLIN.
    epoll: OwnedFd,
    before: MountTable,
    now: MountTable,
}

impl Watcher {
    /// Watches the table of the calling thread.
    pub fn current() -> Result<Self> {
        procfs::open("thread-self/mountinfo").and_then(Self::new).map_err(failed)
    }

    /// Watches the table of a process.
    pub fn of_process(pid: u32) -> Result<Self> {
        let file =
            procfs::open(&format!("{pid}/mountinfo")).map_err(|error| procfs::of(pid, error));
        file.and_then(Self::new).map_err(failed)
    }

    fn new(file: File) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(Error::os)?;
        epoll::add(&epoll, &file, epoll::EventData::new_u64(0), epoll::EventFlags::PRI)
            .map_err(Error::os)?;
        Ok(Self { before: MountTable::parse(b"")?, now: MountTable::read(&file)?, file, epoll })
    }

    /// The table as it was last read.
    pub fn table(&self) -> &MountTable {
        &self.now
    }

    /// Reads the table again, and lists what differs from the last time. It does not wait.
    pub fn changes(&mut self) -> Result<Vec<Change<'_>>> {
        self.poll(Instant::now()).and_then(|()| self.read()).map_err(failed)?;
        Ok(self.before.changes(&self.now))
    }

    /// Waits until something differs. The list is empty if the deadline comes first.
    pub fn wait(&mut self, deadline: Instant) -> Result<Vec<Change<'_>>> {
        while self.changes()?.is_empty() && Instant::now() < deadline {
            self.poll(deadline).map_err(failed)?;
        }
        Ok(self.before.changes(&self.now))
    }

    /// Waits for a wake-up, which clears it.
    fn poll(&self, deadline: Instant) -> Result<()> {
        let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        match rustix::event::poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref())
        {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(Error::os(errno)),
        }
    }

    fn read(&mut self) -> Result<()> {
        self.file.rewind().map_err(Error::io)?;
        self.before = std::mem::replace(&mut self.now, MountTable::read(&self.file)?);
        Ok(())
    }
}

fn failed(error: Error) -> Error {
    error.during("watch the mount table")
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl AsRawFd for Watcher {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}
