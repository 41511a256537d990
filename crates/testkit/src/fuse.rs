//! FUSE filesystems that can be made to hang and to die. They need [`Need::Fuse`](crate::Need).

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// A running `bindfs`. Dropping it kills the server and leaves a dead mount.
#[derive(Debug)]
pub struct Bindfs(Child);

impl Bindfs {
    /// Shows the directory `source` at `target`, making both.
    pub fn mount(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        Self::with_args(source.as_ref(), target.as_ref(), &[])
    }

    /// As [`mount`](Self::mount), but the kernel caches nothing, so every lookup asks the server.
    pub fn uncached(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Self {
        let options = ["-o", "entry_timeout=0,attr_timeout=0,negative_timeout=0"];
        Self::with_args(source.as_ref(), target.as_ref(), &options)
    }

    fn with_args(source: &Path, target: &Path, args: &[&str]) -> Self {
        let (source, target) = (crate::scratch().join(source), crate::scratch().join(target));
        [&source, &target].into_iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
        let device = || fs::metadata(&target).unwrap().dev();
        let before = device();
        let server = Self(
            Command::new("bindfs").arg("-f").args(args).args([&source, &target]).spawn().unwrap(),
        );
        crate::wait_until("bindfs has mounted", || device() != before);
        server
    }

    /// Stops the server, so that requests wait unread.
    pub fn stop(&self) {
        self.stopper()();
    }

    /// What [`stop`](Self::stop) does, to be called later from another thread.
    pub fn stopper(&self) -> impl FnOnce() + Send + 'static {
        let pid = Pid::from_child(&self.0);
        move || {
            kill_process(pid, Signal::STOP).unwrap();
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
    }

    /// Lets a stopped server go on.
    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
    }
}

impl Drop for Bindfs {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A FUSE server that reads every request and answers none. That is the worst kind of hang: not
/// even SIGKILL ends a process that waits for it. Dropping it leaves a dead mount.
#[derive(Debug)]
pub struct DeafFuse {
    done: Arc<AtomicBool>,
    server: Option<JoinHandle<()>>,
}

impl DeafFuse {
    /// Mounts it at `target`, making that.
    pub fn mount(target: impl AsRef<Path>) -> Self {
        fs::create_dir_all(&target).unwrap();
        let mut device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let data = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
        let (data, flags) = (CString::new(data).unwrap(), rustix::mount::MountFlags::empty());
        rustix::mount::mount("deaf", target.as_ref(), "fuse.deaf", flags, data.as_c_str()).unwrap();

        // The answer to FUSE_INIT: a header with the request's id, then protocol 7.22.
        let mut request = vec![0; 1 << 20];
        assert!(device.read(&mut request).unwrap() >= 16);
        let words = |words: &[u32]| words.iter().flat_map(|w| w.to_ne_bytes()).collect::<Vec<_>>();
        let answer = [&words(&[40, 0]), &request[8..16], &words(&[7, 22, 0, 0, 0, 4096])].concat();
        device.write_all(&answer).unwrap();

        let done = Arc::new(AtomicBool::new(false));
        let is_done = Arc::clone(&done);
        let server = thread::spawn(move || {
            let tick = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
            rustix::io::ioctl_fionbio(&device, true).unwrap();
            while !is_done.load(Ordering::Relaxed) {
                let _ = poll(&mut [PollFd::new(&device, PollFlags::IN)], Some(&tick));
                if device.read(&mut request).is_err_and(|e| e.raw_os_error() == Some(libc::ENODEV))
                {
                    break;
                }
            }
        });
        Self { done, server: Some(server) }
    }
}

impl Drop for DeafFuse {
    fn drop(&mut self) {
        self.done.store(true, Ordering::Relaxed);
        let _ = self.server.take().map(JoinHandle::join);
    }
}
