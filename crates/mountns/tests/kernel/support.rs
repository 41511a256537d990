//! What the kernel tests share.

use std::fmt::Debug;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use linux_raw_sys::general as nr;
use mountns::{Api, Error, ErrorKind, Helper, MountTable};
use testkit::{Need, Test, scratch, sh};

/// Every call that is newer than Linux 4.10.
const NEW_CALLS: [u32; 9] = [
    nr::__NR_open_tree,
    nr::__NR_move_mount,
    nr::__NR_mount_setattr,
    nr::__NR_fsopen,
    nr::__NR_fsconfig,
    nr::__NR_fsmount,
    nr::__NR_statx,
    nr::__NR_statmount,
    nr::__NR_close_range,
];

pub fn deny(calls: &[u32], errno: i32) {
    testkit::deny_syscalls(&calls.iter().map(|call| i64::from(*call)).collect::<Vec<_>>(), errno);
}

pub fn deny_new_calls(errno: i32) {
    deny(&NEW_CALLS, errno);
}

/// As before Linux 6.15, where a relay child passes a program's status on.
pub fn deny_pidfd_get_info() {
    const PIDFD_GET_INFO: u32 = rustix::ioctl::opcode::read_write::<[u64; 8]>(0xff, 11) as _;
    testkit::deny_ioctl(PIDFD_GET_INFO, libc::ENOTTY);
}

/// The descriptor API, from Linux 5.12.
pub const SETATTR: Need = Need::Syscall("mount_setattr", nr::__NR_mount_setattr);
/// From Linux 6.8, which also has `MOVE_MOUNT_BENEATH`, `lowerdir+` and id-mapped tmpfs.
pub const STATMOUNT: Need = Need::Syscall("statmount", nr::__NR_statmount);
pub const BINDFS: Need = Need::Program("bindfs");
pub const MKFS: Need = Need::Program("mkfs.ext4");

/// One test for each interface, for an old kernel, and for seccomp filters that answer EPERM.
pub fn every_way(name: &str, body: fn(Api), needs: &[Need]) -> Vec<Test> {
    let filtered = |calls: &'static [u32], errno| {
        move || {
            deny(calls, errno);
            body(Api::Auto);
        }
    };
    let named = |way| format!("{name}::{way}");
    let tests = [
        Test::new(named("descriptor"), move || body(Api::Descriptor)).needs(STATMOUNT),
        Test::new(named("classic"), move || body(Api::Classic)),
        Test::new(named("enosys"), filtered(&NEW_CALLS, libc::ENOSYS)),
        Test::new(named("eperm"), filtered(&NEW_CALLS, libc::EPERM)),
        Test::new(named("no_setattr"), filtered(&[nr::__NR_mount_setattr], libc::EPERM)),
        Test::new(named("no_move_mount"), filtered(&[nr::__NR_move_mount], libc::EPERM)),
    ];
    tests.into_iter().map(|test| needs.iter().copied().fold(test, Test::needs)).collect()
}

macro_rules! each_way {
    ($($function:ident $(: [$($need:expr),*])?),* $(,)?) => {
        [$($crate::support::every_way(
            &testkit::Test::name_in(module_path!(), stringify!($function)),
            $function,
            &[$($($need),*)?],
        )),*].into_iter().flatten()
    };
}

pub(crate) use each_way;

/// Mounts a tmpfs on each path in turn.
pub fn tmpfs_each(paths: &[&str]) {
    paths.iter().for_each(|path| drop(testkit::tmpfs(path)));
}

pub fn at(path: &str) -> PathBuf {
    scratch().join(path)
}

/// The mount points under the scratch directory, relative to it and sorted.
pub fn mounts() -> Vec<String> {
    let table = MountTable::current().unwrap();
    let relative = |path: &Path| Some(path.strip_prefix(scratch()).ok()?.to_str()?.to_owned());
    let points = table.iter().filter_map(|mount| relative(mount.mount_point()));
    let mut points: Vec<_> = points.filter(|point| !point.is_empty()).collect();
    points.sort();
    points
}

pub fn is_writable(directory: impl AsRef<Path>) -> bool {
    match fs::write(scratch().join(directory).join("probe"), "") {
        Ok(()) => true,
        Err(error) if error.raw_os_error() == Some(libc::EROFS) => false,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
pub fn refused<T: Debug>(result: Result<T, Error>, kind: ErrorKind, code: &str) -> Error {
    let error = result.unwrap_err();
    let found = (error.kind(), error.finding().map_or("", |finding| finding.code()));
    assert_eq!(found, (kind, code), "{error}");
    error
}

/// Runs `work`, and checks that no mount, file or descriptor is left of it.
#[track_caller]
pub fn leaves_nothing<T>(work: impl FnOnce() -> T) -> T {
    let state = || {
        let table = MountTable::current().unwrap().to_masked_bytes();
        let files = sh(&format!("find {} | sort", scratch().display()));
        (String::from_utf8_lossy(&table).into_owned(), files, testkit::open_descriptors())
    };
    let before = state();
    let result = work();
    assert_eq!(state(), before);
    result
}

/// Runs the rest of a test in a less privileged pair of namespaces, where the mounts that `set_up`
/// made are locked.
pub fn in_nested_user_namespace(set_up: impl FnOnce(), body: impl FnOnce()) {
    if std::env::var_os("NESTED").is_some() {
        return body();
    }
    set_up();
    assert!(this_test_in_a_user_namespace().status().unwrap().success());
}

/// The command that runs this test again, with `NESTED` set.
pub fn this_test_in_a_user_namespace() -> std::process::Command {
    // The harness's child mounts a fresh tmpfs on its scratch directory, so it gets one below ours.
    fs::create_dir(at("inner")).unwrap();
    let mut command = std::process::Command::new("unshare");
    command
        .args(["--user", "--map-root-user", "--mount"])
        .arg(std::env::current_exe().unwrap())
        .args(std::env::args_os().skip(1))
        .env("NESTED", "1")
        .env("NODEKIT_TEST_SCRATCH", at("inner"));
    command
}

/// A mount program that runs this shell script.
pub fn script(body: &str) -> Helper {
    fs::write(at("mount.test"), format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(at("mount.test"), fs::Permissions::from_mode(0o755)).unwrap();
    Helper::Program(at("mount.test"))
}

/// A loop device over a fresh ext4 image. It is detached on drop.
pub struct Disk(pub String);

impl Disk {
    pub fn new(image: &str) -> Self {
        Self(
            sh(&format!(
                "truncate -s 16M {image}; mkfs.ext4 -q {image}; losetup -f --show {image}"
            ))
            .trim()
            .into(),
        )
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        sh(&format!("losetup -d {}", self.0));
    }
}
