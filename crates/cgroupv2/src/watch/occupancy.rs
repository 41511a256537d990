//! Turning successive readings of `cgroup.events` into events.
//!
//! The file shows only the present state. If a cgroup is empty at two readings, its CPU time tells
//! whether a process has come and gone between them.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use mountns::shared::is_transient;
use rustix::io::Errno;

use crate::cgroup::state::Events;
use crate::text::keyed_number;
use crate::{Cgroup, Event};

/// What is known of one watched cgroup.
#[derive(Debug)]
pub(super) struct Occupancy {
    /// The path and the id, by which the cgroup is opened again. A handle would cost a descriptor.
    cgroup: (PathBuf, u64),
    /// The state that was last reported.
    reported: Option<Events>,
    last: Reading,
}

#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    state: Events,
    /// `usage_usec`, if the cgroup was empty and it could be read.
    idle_usage: Option<u64>,
}

impl Occupancy {
    pub(super) fn new(path: PathBuf, id: u64, file: &OwnedFd) -> Result<Self, Errno> {
        let new = Self { cgroup: (path, id), reported: None, last: Reading::default() };
        Ok(Self { last: new.read(file)?, ..new })
    }

    /// Returns `None` if the path no longer leads to this cgroup.
    fn usage(&self) -> Result<Option<u64>, Errno> {
        let (path, id) = &self.cgroup;
        let stat = Cgroup::open(path).and_then(|cgroup| match cgroup.id()? == *id {
            true => cgroup.read_if_present("cpu.stat"),
            false => Ok(None),
        });
        match stat.map_err(|error| error.errno().map(Errno::from_raw_os_error)) {
            Ok(stat) => Ok(stat.and_then(|stat| keyed_number(stat.as_bytes(), "usage_usec"))),
            Err(Some(errno)) if is_transient(errno) || errno == Errno::IO => Err(errno),
            Err(_) => Ok(None),
        }
    }

    fn read(&self, file: &OwnedFd) -> Result<Reading, Errno> {
        let state = Events::read(file)?;
        if state.populated {
            return Ok(Reading { state, idle_usage: None });
        }
        // The end of a job is reported even with no descriptor to spare. The time then counts as
        // zero, so that the next notification errs towards reporting a job.
        let has_emptied = self.last.state.populated;
        let usage =
            self.usage().or_else(|errno| if has_emptied { Ok(Some(0)) } else { Err(errno) })?;
        // A process that has arrived meanwhile is part of that time.
        let state = Events::read(file)?;
        Ok(Reading { state, idle_usage: usage.filter(|_| !state.populated) })
    }

    /// Reads the file, and reports what has happened since the last reading.
    pub(super) fn refresh(
        &mut self,
        file: &OwnedFd,
        mut report: impl FnMut(Event),
    ) -> Result<(), Errno> {
        let read = self.read(file);
        let now = match read {
            // A cgroup that was removed is empty, even if that was never seen.
            Err(Errno::NODEV) => {
                let state = Events { populated: false, ..self.reported.unwrap_or_default() };
                Reading { state, idle_usage: None }
            }
            read => read?,
        };
        let has_run = match (self.last.idle_usage, now.idle_usage) {
            (Some(before), Some(after)) => after > before,
            _ => self.reported.is_none() && self.last.state.populated && !now.state.populated,
        };
        if has_run {
            report(Event::Populated(true));
        }
        if has_run || self.reported.is_none_or(|last| last.populated != now.state.populated) {
            report(Event::Populated(now.state.populated));
        }
        if self.reported.is_none_or(|last| last.frozen != now.state.frozen) {
            report(Event::Frozen(now.state.frozen));
        }
        (self.reported, self.last) = (Some(now.state), now);
        read.map(drop)
    }
}
