//! The tests' unsafe calls.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use cgroupv2::{Cgroup, Process};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::UnshareFlags;

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn allocations() -> usize {
    ALLOCATIONS.load(Ordering::Relaxed)
}

pub fn unshare(flags: UnshareFlags) {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate descriptors.
    unsafe { rustix::thread::unshare_unsafe(flags) }.unwrap();
}

/// Runs `work` in a forked child, and fails if it does.
pub fn in_child(work: impl FnOnce()) {
    assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 1);
    // SAFETY: there is no other thread that could hold a lock.
    let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err();
        std::process::exit(failed.into());
    };
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

/// Runs `work` in a child from [`Cgroup::fork`]. The child exits with 0 unless `work` panics.
pub fn fork_into(
    cgroup: &Cgroup,
    namespaces: i32,
    work: impl FnOnce(),
) -> cgroupv2::Result<Process> {
    // SAFETY: a test either has one thread, or gives `work` nothing to do.
    unsafe { cgroup.fork(namespaces) }.map(|process| {
        process.unwrap_or_else(|| {
            let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err();
            // SAFETY: it ends the child.
            unsafe { libc::_exit(failed.into()) }
        })
    })
}

/// Adds a hook that makes only system calls.
pub fn before_exec(command: &mut Command, hook: fn() -> rustix::io::Result<()>) {
    // SAFETY: the tests' hooks neither allocate nor lock.
    unsafe { command.pre_exec(move || Ok(hook()?)) };
}

/// Attaches a device program as another manager would, which gives one answer to everything.
pub fn attach_foreign_program(cgroup: &Cgroup, allow: bool, exclusive: bool) {
    let program = [[0xb7u32.to_le(), allow.into()], [0x95u32.to_le(), 0]];
    let kind_and_count: [u32; 2] = [15, 2];
    let load = (kind_and_count, [program.as_ptr() as u64, c"MIT".as_ptr() as u64]);
    let load =
        [load.0.map(u32::to_ne_bytes).concat(), load.1.map(u64::to_ne_bytes).concat()].concat();
    // SAFETY: BPF_PROG_LOAD reads the two instructions and the licence.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, 5, load.as_ptr(), load.len()) };
    let attach = [cgroup.as_fd().as_raw_fd(), fd as i32, 6, if exclusive { 0 } else { 2 }];
    // SAFETY: BPF_PROG_ATTACH reads four numbers.
    assert_eq!(unsafe { libc::syscall(libc::SYS_bpf, 8, attach.as_ptr(), 16) }, 0);
}

/// Replaces the whole environment.
#[cfg(feature = "systemd")]
pub fn set_environment(variables: &[(&str, &str)]) {
    assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 1);
    // SAFETY: there is no other thread that could read it.
    unsafe {
        std::env::vars_os().for_each(|(name, _)| std::env::remove_var(name));
        variables.iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
}
