//! Live mounts.

use std::fs;
use std::os::fd::AsRawFd;
use std::process::Command;

use nodekit_benches::live;
use nodekit_benches::results::Measure;
use nodekit_benches::work::{self, Volume};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags};
use testkit::{Namespace, Need};

use crate::clock::{rounds, time};
use crate::driver::Driver;

pub const MOUNT_SETATTR: Need = Need::Syscall("mount_setattr", libc::SYS_mount_setattr as u32);

/// The three commands that k8s.io/mount-utils runs, without its own checks around them.
fn publish_by_commands(Volume { staging, target }: &Volume) {
    let run = |command: &mut Command| assert!(command.arg(target).status().unwrap().success());
    run(Command::new("mount").args(["-o", "bind"]).arg(staging));
    run(Command::new("mount").args(["-o", "bind,remount,ro"]).arg(staging));
    run(&mut Command::new("umount"));
}

/// The fewest calls that never show a writable mount.
fn publish_by_bare_calls(Volume { staging, target }: &Volume) {
    let clone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = rustix::mount::open_tree(CWD, staging, clone).unwrap();
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (fd, here, size) = (tree.as_raw_fd(), libc::AT_EMPTY_PATH, size_of_val(&change));
    // SAFETY: the call reads an empty string and `size` bytes of `change`.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), here, &change, size) };
    assert_eq!(result, 0);
    rustix::mount::move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .unwrap();
    rustix::mount::unmount(target, UnmountFlags::empty()).unwrap();
}

pub fn one_volume() {
    let volume = Volume::stage();
    let (quiet, crowded) = (Namespace::copy(), Namespace::copy());
    quiet.run(|| live::fill(100));
    let (mount_point, path, mut libmount) = crowded.run(|| {
        let mount_point = live::fill(10_000);
        let path = mount_point.join("file");
        fs::write(&path, "").unwrap();
        let arguments = ["/proc/self/mountinfo".as_ref(), path.as_path()];
        let libmount =
            Driver::start(Measure::HolderLibmount, "libmount", &arguments, mount_point.display());
        (mount_point, path, libmount)
    });
    for _ in rounds() {
        crowded.run(|| time(Measure::Holder, || work::find_holder(&path, &mount_point)));
        libmount.iter_mut().for_each(Driver::time);
        quiet.run(|| time(Measure::PublishCommands, || publish_by_commands(&volume)));
        quiet.run(|| time(Measure::PublishBare, || publish_by_bare_calls(&volume)));
        quiet.run(|| time(Measure::Publish, || volume.publish_and_unpublish()));
        crowded.run(|| time(Measure::PublishCrowded, || volume.publish_and_unpublish()));
    }
}
