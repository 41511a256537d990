//! A child process that asks a filesystem whether it answers.

use std::ffi::CStr;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::OpenTreeFlags;
use rustix::process::WaitOptions;

use super::child::{Child, SharedMemory};
use crate::errno;

/// What a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probed {
    /// The filesystem answered. Whether the path is a mount point, if statx could tell.
    Answered(Option<bool>),
    Absent,
    /// It is one of the filesystems that are known to hang.
    KnownToHang,
    Failed(Errno),
    Killed,
}

/// The answers that are not error numbers. Each is sent as its index plus [`FIRST_ANSWER`].
const ANSWERS: [Probed; 5] = [
    Probed::Answered(Some(true)),
    Probed::Answered(Some(false)),
    Probed::Answered(None),
    Probed::Absent,
    Probed::KnownToHang,
];
const FIRST_ANSWER: usize = 4096;

/// The places in the shared memory.
const DEVICE: usize = 0;
const ANSWER: usize = 1;

/// A server that does not implement a request, and says so, has answered.
fn answered<T>(result: Result<T, Errno>) -> Result<(), Errno> {
    match result {
        Ok(_) | Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::INVAL) => Ok(()),
        Err(errno) => Err(errno),
    }
}

fn examine(path: &CStr, hung: &[u64], device: &AtomicU64) -> Result<Probed, Errno> {
    let mut fd = match rustix::fs::open(path, OFlags::PATH, Mode::empty()) {
        Err(errno) if errno::is_absent(errno) => return Ok(Probed::Absent),
        opened => opened?,
    };
    let mut is_root = None;
    let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    if let Ok(stat) = rustix::fs::statx(&fd, c"", cached, StatxFlags::empty()) {
        let known = stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT);
        is_root = known.then(|| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
        let number = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        device.store(number, Ordering::Release);
        match is_root {
            Some(false) => return Ok(Probed::Answered(is_root)),
            _ if hung.contains(&number) => return Ok(Probed::KnownToHang),
            _ => {}
        }
    }
    // Stuck on a detached copy, the probe does not keep the mount itself busy.
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH;
    if let Ok(copy) = rustix::mount::open_tree(fd.as_fd(), c"", copy) {
        fd = copy;
    }
    // statfs always goes to the server; stat is what fails on a filesystem that has shut down.
    answered(rustix::fs::fstatfs(&fd))?;
    answered(rustix::fs::fstat(&fd))?;
    Ok(Probed::Answered(is_root))
}

/// A process that asks a filesystem a question. A thread would not do: one that waits for a FUSE
/// server cannot be killed, and keeps its whole process from exiting.
#[derive(Debug)]
pub(crate) struct Probe {
    child: Child,
    shared: SharedMemory,
}

impl Probe {
    /// `hung` lists the device numbers of filesystems that are not to be asked.
    pub(crate) fn start(path: &CStr, hung: &[u64]) -> Result<Self, Errno> {
        let shared = SharedMemory::new()?;
        let body = |is_alone: Result<(), Errno>| {
            let answer = match is_alone.and_then(|()| examine(path, hung, &shared[DEVICE])) {
                Ok(found) => FIRST_ANSWER + ANSWERS.iter().take_while(|it| **it != found).count(),
                Err(errno) => errno.raw_os_error() as usize,
            };
            shared[ANSWER].store(answer as u64, Ordering::Release);
        };
        // SAFETY: the body only makes system calls, on C strings that exist already.
        let child = unsafe { Child::start(0, &body) }?;
        Ok(Self { child, shared })
    }

    /// The device number of the filesystem, if the child got as far as learning it.
    pub(crate) fn device(&self) -> Option<u64> {
        Some(self.shared[DEVICE].load(Ordering::Acquire)).filter(|number| *number != 0)
    }

    /// The answer, once. It does not wait.
    pub(crate) fn answer(&self) -> Option<Probed> {
        if !self.child.reap(WaitOptions::NOHANG) {
            return None;
        }
        Some(match self.shared[ANSWER].load(Ordering::Acquire) as usize {
            0 => Probed::Killed,
            errno @ ..FIRST_ANSWER => Probed::Failed(Errno::from_raw_os_error(errno as i32)),
            answer => ANSWERS[answer - FIRST_ANSWER],
        })
    }

    /// It must not have given its answer.
    pub(crate) fn kill(&self) {
        self.child.kill();
    }
}
