//! Further mount namespaces inside a test.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::sys;

/// A copy of the calling thread's mount namespace, held by an idle process until it is dropped.
///
/// Shared mounts stay peers of their originals, as with `unshare(2)`.
#[derive(Debug)]
pub struct Namespace {
    holder: Child,
}

impl Namespace {
    /// Makes the copy.
    pub fn copy() -> Self {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).current_dir("/");
        sys::unshare_before_exec(&mut command, UnshareFlags::NEWNS);
        let mut holder = command.spawn().expect("start a namespace's holder");
        // Once it echoes it has loaded, and the test may take its files away.
        let (input, output) = holder.stdin.as_mut().zip(holder.stdout.take()).unwrap();
        input.write_all(b".").and_then(|()| { output }.read_exact(&mut [0])).unwrap();
        Self { holder }
    }

    /// The process that holds it.
    pub fn pid(&self) -> u32 {
        self.holder.id()
    }

    /// Runs `work` on a thread inside it, with `/` as the working directory.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        enter(self.pid(), work)
    }
}

pub(crate) fn enter<T: Send>(pid: u32, work: impl FnOnce() -> T + Send) -> T {
    let namespace = File::open(format!("/proc/{pid}/ns/mnt")).unwrap();
    let inside = || {
        sys::unshare(UnshareFlags::FS).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount)).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(inside).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}
