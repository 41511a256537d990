//! The floor of running a container: the kernel's work for the config of `runc spec`, by the fewest
//! calls. It follows symlinks, checks nothing and keeps no state, so it is not safe as a runtime.
//!
//! It takes the arguments `run --bundle DIR ID`. The bundle's mount points must exist.

use std::ffi::CString;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use cgroupv2::{Cgroup, DeviceRules, Limits};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{self, Pid, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde_json::Value;

const NAMESPACES: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().map(|it| it.as_str().unwrap())
}

fn mount_one(item: &Value) {
    let (mut flags, mut data) = (MountFlags::empty(), Vec::new());
    for option in strings(&item["options"]) {
        match option {
            "ro" => flags |= MountFlags::RDONLY,
            "nosuid" => flags |= MountFlags::NOSUID,
            "nodev" => flags |= MountFlags::NODEV,
            "noexec" => flags |= MountFlags::NOEXEC,
            "relatime" => flags |= MountFlags::RELATIME,
            "strictatime" => flags |= MountFlags::STRICTATIME,
            _ => data.push(option),
        }
    }
    let path = &item["destination"].as_str().unwrap()[1..];
    let fs_type = item["type"].as_str().unwrap().replace("cgroup", "cgroup2");
    if path.starts_with("dev/") {
        fs::create_dir(path).unwrap();
    }
    let data = CString::new(data.join(",")).unwrap();
    mount::mount(&fs_type, path, &fs_type, flags, &*data).unwrap();
}

fn populate_dev() {
    for (path, major, minor) in [
        ("dev/null", 1, 3),
        ("dev/zero", 1, 5),
        ("dev/full", 1, 7),
        ("dev/random", 1, 8),
        ("dev/urandom", 1, 9),
        ("dev/tty", 5, 0),
    ] {
        let mode = Mode::from_raw_mode(0o666);
        mknodat(CWD, path, FileType::CharacterDevice, mode, makedev(major, minor)).unwrap();
    }
    for (path, text) in [
        ("dev/ptmx", "pts/ptmx"),
        ("dev/fd", "/proc/self/fd"),
        ("dev/stdin", "/proc/self/fd/0"),
        ("dev/stdout", "/proc/self/fd/1"),
        ("dev/stderr", "/proc/self/fd/2"),
    ] {
        symlink(text, path).unwrap();
    }
}

fn build_root(config: &Value) {
    mount::mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE).unwrap();
    mount::mount_bind_recursive("rootfs", "rootfs").unwrap();
    env::set_current_dir("rootfs").unwrap();
    config["mounts"].as_array().unwrap().iter().for_each(mount_one);
    populate_dev();
    process::pivot_root(".", ".").unwrap();
    mount::unmount(".", UnmountFlags::DETACH).unwrap();

    let read_only = |path| mount::mount_remount(path, MountFlags::BIND | MountFlags::RDONLY, "");
    let unless_missing = |result| assert!(matches!(result, Ok(()) | Err(Errno::NOENT)));
    read_only("/").unwrap();
    for path in strings(&config["linux"]["readonlyPaths"]) {
        unless_missing(mount::mount_bind_recursive(path, path).and_then(|()| read_only(path)));
    }
    for path in strings(&config["linux"]["maskedPaths"]) {
        unless_missing(match mount::mount_bind("/dev/null", path) {
            Err(Errno::NOTDIR) => mount::mount("tmpfs", path, "tmpfs", MountFlags::RDONLY, None),
            result => result,
        });
    }
}

fn drop_capabilities(config: &Value) {
    let kept: CapabilitySet = strings(&config["process"]["capabilities"]["bounding"])
        .map(|name| CapabilitySet::from_name(&name["CAP_".len()..]).unwrap())
        .collect();
    for (_, capability) in (!kept).iter_names() {
        let dropped = thread::remove_capability_from_bounding_set(capability);
        assert!(matches!(dropped, Ok(()) | Err(Errno::INVAL)));
    }
    let inheritable = CapabilitySet::empty();
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
    thread::set_capabilities(None, sets).unwrap();
    thread::set_no_new_privs(true).unwrap();
}

fn main() {
    let [_, _, _, bundle, id] = &Vec::from_iter(env::args())[..] else {
        panic!("usage: bare-runtime run --bundle DIR ID");
    };
    env::set_current_dir(bundle).unwrap();
    let config: Value = serde_json::from_slice(&fs::read("config.json").unwrap()).unwrap();
    let cgroup = Cgroup::open("/sys/fs/cgroup").unwrap().child(id).unwrap();
    cgroup.apply(&Limits::new().devices(DeviceRules::standard())).unwrap();
    // SAFETY: the program has one thread.
    let Some(child) = unsafe { cgroup.fork(NAMESPACES) }.unwrap() else {
        build_root(&config);
        drop_capabilities(&config);
        let mut words = strings(&config["process"]["args"]);
        let program = format!("/bin/{}", words.next().unwrap());
        panic!("{}", Command::new(program).args(words).exec());
    };
    let ended = process::waitpid(Pid::from_raw(child.id() as i32), WaitOptions::empty());
    cgroup.remove().unwrap();
    assert_eq!(ended.unwrap().unwrap().1.exit_status(), Some(0));
}
