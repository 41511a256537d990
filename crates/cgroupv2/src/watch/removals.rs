//! Detecting that a watched cgroup was removed.
//!
//! Its own files do not report that, and the kernel drops their last notification if it was being
//! delayed. An inotify watch on the parent directory does report it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::sys::fs::magic_link;
use crate::{Cgroup, WatchId};

/// The inotify watch of a cgroup's parent, and the cgroup's name.
pub(super) type Key = (i32, OsString);

#[derive(Debug)]
pub(super) struct Removals {
    pub(super) inotify: OwnedFd,
    parents: HashMap<i32, HashMap<OsString, Vec<WatchId>>>,
}

impl Removals {
    pub(super) fn new() -> Result<Self, Errno> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, parents: HashMap::new() })
    }

    pub(super) fn add(&mut self, parent: &Cgroup, name: &OsStr, id: WatchId) -> Result<Key, Errno> {
        let path = magic_link(parent.as_fd());
        let watch = inotify::add_watch(&self.inotify, path, WatchFlags::DELETE)?;
        self.parents.entry(watch).or_default().entry(name.to_owned()).or_default().push(id);
        Ok((watch, name.to_owned()))
    }

    pub(super) fn remove(&mut self, (watch, name): &Key, id: WatchId) {
        let Some(names) = self.parents.get_mut(watch) else { return };
        if let Some(ids) = names.get_mut(name) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                names.remove(name);
            }
        }
        if names.is_empty() {
            self.parents.remove(watch);
            // This fails only if the parent is gone, and its watch with it.
            let _ = inotify::remove_watch(&self.inotify, *watch);
        }
    }

    /// Adds the watches whose cgroups may have been removed to `ids`, even if a later read fails.
    pub(super) fn read_removed(&self, ids: &mut Vec<WatchId>) -> Result<(), Errno> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            match reader.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    ids.extend(self.parents.values().flat_map(HashMap::values).flatten());
                }
                Ok(event) => {
                    let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
                    let named = self.parents.get(&event.wd()).and_then(|names| names.get(name));
                    ids.extend(named.into_iter().flatten());
                }
                Err(Errno::AGAIN) => return Ok(()),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno),
            }
        }
    }
}
