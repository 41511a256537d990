//! A child process that asks a filesystem whether it answers.

use std::ffi::CStr;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::OpenTreeFlags;
use rustix::process::WaitOptions;

use super::child::{Child, SharedMemory};
use crate::{Device, errno};

/// What a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeResult {
    /// The filesystem answered. Whether the path is a mount point, if statx could tell.
    Answered(Option<bool>),
    Absent,
    /// The filesystem did not answer, this time or during an earlier probe.
    Hung,
    Failed(Errno),
    Killed,
}

/// The answers that are not error numbers. Each is sent as its index plus [`FIRST_ANSWER`].
const ANSWERS: [ProbeResult; 5] = [
    ProbeResult::Answered(Some(true)),
    ProbeResult::Answered(Some(false)),
    ProbeResult::Answered(None),
    ProbeResult::Absent,
    ProbeResult::Hung,
];
const FIRST_ANSWER: usize = 4096;

/// The places in the shared memory.
const DEVICE: usize = 0;
const ANSWER: usize = 1;
const MOUNT_ID: usize = 2;
const UNIQUE_MOUNT_ID: usize = 3;
const BLOCK_DEVICE: usize = 4;

/// The mount that answered a probe.
#[derive(Default)]
pub(crate) struct ProbedMount {
    /// Its ID in mountinfo, from Linux 5.8.
    pub(crate) id: u32,
    /// Its ID for statmount, from Linux 6.8.
    pub(crate) unique_id: Option<u64>,
    /// The device, if it is a bind mount of a block device's node.
    pub(crate) block_device: Option<Device>,
}

/// A server that does not implement a request, and says so, has answered.
fn answered<T>(result: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match result {
        Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::INVAL) => Ok(None),
        result => result.map(Some),
    }
}

fn examine(path: &CStr, hung: &[u64], shared: &[AtomicU64]) -> Result<ProbeResult, Errno> {
    let mut fd = match rustix::fs::open(path, OFlags::PATH, Mode::empty()) {
        Err(errno) if errno::is_absent(errno) => return Ok(ProbeResult::Absent),
        opened => opened?,
    };
    let mut is_root = None;
    let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    if let Ok(stat) = rustix::fs::statx(&fd, c"", cached, StatxFlags::empty()) {
        let known = stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT);
        is_root = known.then(|| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
        let number = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        shared[DEVICE].store(number, Ordering::Release);
        shared[MOUNT_ID].store(stat.stx_mnt_id, Ordering::Release);
        match is_root {
            Some(false) => return Ok(ProbeResult::Answered(is_root)),
            _ if hung.contains(&number) => return Ok(ProbeResult::Hung),
            _ => {}
        }
    }
    let unique_id = StatxFlags::from_bits_retain(linux_raw_sys::general::STATX_MNT_ID_UNIQUE);
    if let Ok(stat) = rustix::fs::statx(&fd, c"", cached, unique_id)
        && stat.stx_mask & unique_id.bits() != 0
    {
        shared[UNIQUE_MOUNT_ID].store(stat.stx_mnt_id, Ordering::Release);
    }
    // Stuck on a detached copy, the probe does not keep the mount itself busy.
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH;
    if let Ok(copy) = rustix::mount::open_tree(fd.as_fd(), c"", copy) {
        fd = copy;
    }
    // statfs always goes to the server; stat is what fails on a filesystem that has shut down.
    answered(rustix::fs::fstatfs(&fd))?;
    if let Some(stat) = answered(rustix::fs::fstat(&fd))?
        && FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice
    {
        shared[BLOCK_DEVICE].store(stat.st_rdev, Ordering::Release);
    }
    Ok(ProbeResult::Answered(is_root))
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
            let answer = match is_alone.and_then(|()| examine(path, hung, &shared[..])) {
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
        self.load(DEVICE)
    }

    /// The mount that answered. Call it after [`result`](Self::result).
    pub(crate) fn mount(&self) -> ProbedMount {
        ProbedMount {
            id: self.load(MOUNT_ID).unwrap_or_default() as u32,
            unique_id: self.load(UNIQUE_MOUNT_ID),
            block_device: self.load(BLOCK_DEVICE).map(Device::from_raw),
        }
    }

    fn load(&self, index: usize) -> Option<u64> {
        Some(self.shared[index].load(Ordering::Acquire)).filter(|number| *number != 0)
    }

    /// The answer, once. It does not wait.
    pub(crate) fn result(&self) -> Option<ProbeResult> {
        if !self.child.reap(WaitOptions::NOHANG) {
            return None;
        }
        Some(match self.shared[ANSWER].load(Ordering::Acquire) as usize {
            0 => ProbeResult::Killed,
            errno @ ..FIRST_ANSWER => ProbeResult::Failed(Errno::from_raw_os_error(errno as i32)),
            answer => ANSWERS[answer - FIRST_ANSWER],
        })
    }

    /// It must not have given its answer.
    pub(crate) fn kill(&self) {
        self.child.kill();
    }
}
