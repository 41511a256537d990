//! A child process that asks a filesystem whether it answers.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use linux_raw_sys::general::EXT4_SUPER_MAGIC;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::OpenTreeFlags;

use super::child::SharedMemory;
use super::sharing::SharingChild;
use crate::errno;
use crate::stat::{UNIQUE_ID, is_mount_root, unique_mount_id};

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

/// Indexes into the shared memory.
const DEVICE: usize = 0;
const ANSWER: usize = 1;
const MOUNT_ID: usize = 2;
const UNIQUE_MOUNT_ID: usize = 3;
const ROOT_MODE: usize = 4;
const ROOT_RDEV: usize = 5;
const EXT4_STOPPED: usize = 6;

/// The mount that answered a probe.
#[derive(Default)]
pub(crate) struct ProbedMount {
    /// Its ID in mountinfo, from Linux 5.8.
    pub(crate) id: u32,
    /// Its ID for statmount, from Linux 6.8.
    pub(crate) unique_id: Option<u64>,
    /// `st_mode` and `st_rdev` of its root, or zeros if the server does not implement `stat`.
    pub(crate) root: (u32, u64),
    pub(crate) has_ext4_stopped: bool,
}

/// Returns whether the ext4 filesystem of the file at `path`, which has this `st_mode`, has been
/// shut down. Linux 6.12 to 6.14, and 6.6 from 6.6.57, also do that after an error, and show it in
/// no mount option. Such a filesystem still answers `stat`, but fails every `getxattr` with EIO.
pub(crate) fn has_ext4_stopped(path: impl rustix::path::Arg, mode: u32) -> bool {
    // A bind mount of a device node does not depend on the filesystem that has the node.
    matches!(FileType::from_raw_mode(mode), FileType::Directory | FileType::RegularFile)
        && rustix::fs::getxattr(path, c"user.mountns", &mut [0_u8; 0]) == Err(Errno::IO)
}

/// A server that does not implement a request, and says so, has answered.
fn answered<T>(result: Result<T, Errno>) -> Result<Option<T>, Errno> {
    match result {
        Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::INVAL) => Ok(None),
        result => result.map(Some),
    }
}

/// It runs in a [`SharingChild`], so it drops no descriptor. The child's exit closes them.
fn examine(path: &CStr, hung: &[u64], shared: &[AtomicU64]) -> Result<ProbeResult, Errno> {
    let mut fd = match rustix::fs::open(path, OFlags::PATH, Mode::empty()) {
        Err(errno) if errno::is_absent(errno) => return Ok(ProbeResult::Absent),
        opened => ManuallyDrop::new(opened?),
    };
    let mut is_root = None;
    let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    if let Ok(stat) = rustix::fs::statx(&*fd, c"", cached, StatxFlags::empty()) {
        is_root = is_mount_root(&stat);
        let number = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        shared[DEVICE].store(number, Ordering::Release);
        shared[MOUNT_ID].store(stat.stx_mnt_id, Ordering::Release);
        match is_root {
            Some(false) => return Ok(ProbeResult::Answered(is_root)),
            _ if hung.contains(&number) => return Ok(ProbeResult::Hung),
            _ => {}
        }
    }
    if let Ok(stat) = rustix::fs::statx(&*fd, c"", cached, UNIQUE_ID) {
        shared[UNIQUE_MOUNT_ID].store(unique_mount_id(&stat).unwrap_or(0), Ordering::Release);
    }
    // A probe that is stuck on a detached copy does not keep the mount itself busy.
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH;
    if let Ok(copy) = rustix::mount::open_tree(fd.as_fd(), c"", copy) {
        let original = std::mem::replace(&mut fd, ManuallyDrop::new(copy));
        // SAFETY: `original` owns the descriptor, and is neither used again nor dropped.
        unsafe { rustix::io::close(original.as_raw_fd()) };
    }
    // statfs always goes to the server; stat is what fails on a filesystem that has shut down.
    let filesystem = answered(rustix::fs::fstatfs(&*fd))?;
    let is_ext = filesystem.is_some_and(|it| it.f_type as u32 == EXT4_SUPER_MAGIC);
    if let Some(stat) = answered(rustix::fs::fstat(&*fd))? {
        shared[ROOT_MODE].store(stat.st_mode.into(), Ordering::Release);
        shared[ROOT_RDEV].store(stat.st_rdev, Ordering::Release);
        let has_stopped = is_ext && has_ext4_stopped(path, stat.st_mode);
        shared[EXT4_STOPPED].store(has_stopped.into(), Ordering::Release);
    }
    Ok(ProbeResult::Answered(is_root))
}

/// A process that calls statfs and stat on a filesystem. It cannot be a thread, because a thread
/// that waits for a FUSE server cannot be killed, and keeps its whole process from exiting.
#[derive(Debug)]
pub(crate) struct Probe {
    child: SharingChild,
    shared: Arc<SharedMemory>,
}

impl Probe {
    /// `hung` lists the device numbers of filesystems that must not be queried.
    pub(crate) fn start(path: &CStr, hung: &[u64]) -> Result<Self, Errno> {
        let shared = Arc::new(SharedMemory::new()?);
        let (path, hung, results) = (path.to_owned(), hung.to_vec(), Arc::clone(&shared));
        let body = move |closed_fds: Result<(), Errno>| {
            let answer = match closed_fds.and_then(|()| examine(&path, &hung, &results[..])) {
                Ok(found) => FIRST_ANSWER + ANSWERS.iter().take_while(|it| **it != found).count(),
                Err(errno) => errno.raw_os_error() as usize,
            };
            results[ANSWER].store(answer as u64, Ordering::Release);
        };
        // SAFETY: the body only makes system calls through rustix, on C strings that exist already.
        let child = unsafe { SharingChild::start(body) }?;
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
            root: (self.load(ROOT_MODE).unwrap_or(0) as u32, self.load(ROOT_RDEV).unwrap_or(0)),
            has_ext4_stopped: self.load(EXT4_STOPPED).is_some(),
        }
    }

    fn load(&self, index: usize) -> Option<u64> {
        Some(self.shared[index].load(Ordering::Acquire)).filter(|number| *number != 0)
    }

    /// Returns the result if the child has exited.
    pub(crate) fn result(&self) -> Option<ProbeResult> {
        if !self.child.try_reap() {
            return None;
        }
        Some(match self.shared[ANSWER].load(Ordering::Acquire) as usize {
            0 => ProbeResult::Killed,
            errno @ ..FIRST_ANSWER => ProbeResult::Failed(Errno::from_raw_os_error(errno as i32)),
            answer => ANSWERS[answer - FIRST_ANSWER],
        })
    }

    /// Kills the child, unless it has been reaped.
    pub(crate) fn kill(&self) {
        self.child.kill();
    }
}
