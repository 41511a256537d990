//! Comparing mount tables, and watching one for changes.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Seek;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Instant;

use foldhash::HashSet;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::io::Errno;

use crate::{Error, Mount, MountTable, Result, procfs};

/// One difference between two tables of a namespace. [`MountTable::changes`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<'t> {
    /// The mount was added: it is only in the later table.
    Came(Mount<'t>),
    /// The mount was removed: it is only in the earlier table.
    Went(Mount<'t>),
    /// The mount was moved, or its flags, options or propagation changed.
    Changed {
        /// The mount in the earlier table.
        before: Mount<'t>,
        /// The mount in the later table.
        after: Mount<'t>,
    },
}

impl MountTable {
    /// Lists the differences from a later table: first the removed mounts, then the added and
    /// changed ones.
    ///
    /// The kernel reuses mount IDs, so an ID that now belongs to a different filesystem is listed
    /// as removed and added. So is a moved mount whose old or new path has another mount in the
    /// other table. Applying the list in order therefore gives `later`, whether you store mounts by
    /// ID or by path.
    ///
    /// ```
    /// use mountns::{Change, MountTable};
    ///
    /// let root = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    /// let before = MountTable::parse(root.as_bytes())?;
    /// let both = format!("{root}21 20 0:9 / /tmp rw - tmpfs tmpfs rw");
    /// let after = MountTable::parse(both.as_bytes())?;
    /// assert_eq!(before.changes(&after), [Change::Came(after.mounted_at("/tmp").unwrap())]);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn changes<'t>(&'t self, later: &'t Self) -> Vec<Change<'t>> {
        let points = OnceCell::new();
        // Whether both tables have a mount on this path.
        let is_in_both = |mount: Mount<'t>| {
            let of = |table: &'t Self| table.iter().map(Mount::point).collect::<HashSet<_>>();
            let points = points.get_or_init(|| [self, later].map(of));
            points.iter().all(|points| points.contains(mount.point()))
        };
        let same_in = |table: &'t Self, mount: Mount<'t>| {
            let identity = |m: Mount<'t>| (m.device(), m.fs_type(), m.source());
            table.get(mount.id()).filter(|other| {
                // Renaming or unlinking a bind's source changes its root and nothing else.
                let has_moved =
                    || other.root() == mount.root() && !is_in_both(mount) && !is_in_both(*other);
                identity(*other) == identity(mount)
                    && (other.point() == mount.point() || has_moved())
            })
        };
        let state = |m: Mount<'t>| {
            let location = (m.parent_id(), m.point(), m.root().as_os_str());
            (location, m.attributes(), m.propagation(), m.propagate_from(), m.raw_fs_options())
        };
        let removed =
            self.iter().filter(|mount| same_in(later, *mount).is_none()).map(Change::Went);
        let rest = later.iter().filter_map(|after| match same_in(self, after) {
            None => Some(Change::Came(after)),
            Some(before) => {
                (state(before) != state(after)).then_some(Change::Changed { before, after })
            }
        });
        removed.chain(rest).collect()
    }
}

/// Watches a mount table through a file descriptor that becomes readable when the table changes.
///
/// Each change wakes only one poll. So call [`changes`](Self::changes) after every wake-up, and
/// once after adding the descriptor to an event loop.
///
/// The kernel sends no wake-up if only the propagation type changes, so that is listed by the next
/// call. A mount that is added and removed between two calls is not seen. A watcher requires no
/// privileges, and keeps the namespace alive.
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
    /// Watches the calling thread's mount table.
    ///
    /// # Errors
    ///
    /// Fails as [`MountTable::current`] does.
    pub fn current() -> Result<Self> {
        procfs::open("thread-self/mountinfo").and_then(Self::new).map_err(watch_error)
    }

    /// Watches a process's mount table.
    ///
    /// # Errors
    ///
    /// Fails if the process does not exist, or if its table cannot be read.
    pub fn of_process(pid: u32) -> Result<Self> {
        let file =
            procfs::open(&format!("{pid}/mountinfo")).map_err(|error| procfs::explain(pid, error));
        file.and_then(Self::new).map_err(watch_error)
    }

    fn new(file: File) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(Error::os)?;
        epoll::add(&epoll, &file, epoll::EventData::new_u64(0), epoll::EventFlags::PRI)
            .map_err(Error::os)?;
        Ok(Self { before: MountTable::parse(b"")?, now: MountTable::read(&file)?, file, epoll })
    }

    /// Returns the table as it was last read.
    pub fn table(&self) -> &MountTable {
        &self.now
    }

    /// Reads the table again, and lists the changes since the last read. It does not wait.
    ///
    /// # Errors
    ///
    /// Fails if the table cannot be read.
    pub fn changes(&mut self) -> Result<Vec<Change<'_>>> {
        self.poll(Instant::now()).and_then(|()| self.read()).map_err(watch_error)?;
        Ok(self.before.changes(&self.now))
    }

    /// Waits for a change. The list is empty if the deadline passes first.
    ///
    /// # Errors
    ///
    /// Fails if the table cannot be read.
    pub fn wait(&mut self, deadline: Instant) -> Result<Vec<Change<'_>>> {
        while self.changes()?.is_empty() && Instant::now() < deadline {
            self.poll(deadline).map_err(watch_error)?;
        }
        Ok(self.before.changes(&self.now))
    }

    /// Waits for a wake-up, and consumes it.
    fn poll(&self, deadline: Instant) -> Result<()> {
        let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        let mut fds = [PollFd::new(&self.epoll, PollFlags::IN)];
        match rustix::event::poll(&mut fds, timeout.as_ref()) {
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

fn watch_error(error: Error) -> Error {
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
