//! The child's side: the namespaces that a test runs in.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change};
use rustix::thread::UnshareFlags;

use crate::sys;

pub(crate) const SCRATCH: &str = "NODEKIT_TEST_SCRATCH";
pub(crate) const CGROUP: &str = "NODEKIT_TEST_CGROUP";

/// The test's own directory: a private tmpfs, empty at first, and the working directory.
pub fn scratch() -> PathBuf {
    env::var_os(SCRATCH).expect("not inside a testkit test").into()
}

pub(crate) fn mount_fresh(fs_type: &str, target: impl AsRef<Path>) -> io::Result<()> {
    Ok(mount(fs_type, target.as_ref(), fs_type, MountFlags::empty(), None)?)
}

fn enter_user_namespace() -> io::Result<()> {
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    sys::unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {} 1", uid.as_raw()))?;
    fs::write("/proc/self/gid_map", format!("0 {} 1", gid.as_raw()))
}

/// Leaves the machine's namespaces. The process must have one thread.
pub(crate) fn enter() -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        enter_user_namespace()?;
    }
    sys::unshare(UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    if let Some(cgroup) = env::var_os(CGROUP) {
        fs::write(Path::new(&cgroup).join("cgroup.procs"), "0")?;
        sys::unshare(UnshareFlags::NEWCGROUP | UnshareFlags::NEWNET)?;
        sys::bring_loopback_up()?;
        rustix::mount::unmount("/sys/fs/cgroup", UnmountFlags::DETACH)?;
        mount_fresh("cgroup2", "/sys/fs/cgroup")?;
        mount_fresh("tmpfs", "/run")?;
    }
    mount_fresh("tmpfs", scratch())?;
    env::set_current_dir(scratch())
}

pub(crate) fn mount_proc() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    Ok(mount("proc", "/proc", "proc", flags, None)?)
}
