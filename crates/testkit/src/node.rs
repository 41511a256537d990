//! The node of a test with [`Need::Node`](crate::Need::Node).
//!
//! kubelet and dockerd write sysctls when they start, and keep their state under `/var`. On this
//! node they can change nothing of the machine's.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_change, mount_remount,
};
use rustix::process::{Pid, WaitOptions, wait};
use rustix::thread::UnshareFlags;

use crate::{child, sandbox, scratch, sys};

/// These are empty on the node, and are kept in the test's scratch filesystem.
const OWN_DIRECTORIES: [&str; 4] = ["/var/lib", "/var/log", "/var/tmp", "/usr/local/sbin"];

/// Leaves the root cgroup without a process, so that a runtime can enable controllers in it.
pub(crate) fn leave_root_cgroup() -> io::Result<()> {
    fs::create_dir("/sys/fs/cgroup/init")?;
    fs::write("/sys/fs/cgroup/init/cgroup.procs", "0")
}

/// Makes the rest of the node. The caller is process 1, and has mounted `/proc`.
pub(crate) fn set_up() -> io::Result<()> {
    sys::unshare(UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)?;
    sys::set_hostname("node")?;
    mount_bind("/proc/sys", "/proc/sys")?;
    mount_bind("/proc/sys/net", "/proc/sys/net")?;
    mount_remount("/proc/sys", MountFlags::BIND | MountFlags::RDONLY, "")?;
    mount("sysfs", "/sys", "sysfs", MountFlags::RDONLY, None)?;
    sandbox::mount_fresh("cgroup2", "/sys/fs/cgroup")?;
    for directory in OWN_DIRECTORIES.map(Path::new) {
        let own = scratch().join(".node").join(directory.strip_prefix("/").unwrap());
        fs::create_dir_all(&own)?;
        mount_bind(&own, directory)?;
    }
    // Every mount is private until now, so each gets a new peer group.
    Ok(mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?)
}

/// Runs the test's `body`, and reaps orphans until it ends or its time is up.
pub(crate) fn reap_while(body: &mut Command) -> io::Result<i32> {
    let body = Pid::from_child(&body.spawn()?);
    let deadline = Instant::now() + child::time_limit();
    while Instant::now() < deadline {
        match wait(WaitOptions::NOHANG)? {
            Some((pid, status)) if pid == body => return Ok(status.exit_status().unwrap_or(1)),
            Some(_) => {}
            None => thread::sleep(Duration::from_millis(20)),
        }
    }
    eprintln!("killed after {:?} (NODEKIT_TEST_SECONDS)", child::time_limit());
    Ok(1)
}
