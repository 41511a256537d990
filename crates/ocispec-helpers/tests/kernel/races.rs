//! One test for each kind of mount race that runc has had.
//!
//! Another container that shares a volume or the rootfs can change it while the root filesystem is
//! being built. Each sweep makes one such change, just before each system call in turn. The build
//! may then fail, but it must not touch `outside` or leave anything unprotected.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;

use ocispec_helpers::mountns::MountTable;
use ocispec_helpers::{ErrorKind, Result, Rootfs};
use rustix::fs::{CWD, PROC_SUPER_MAGIC, RenameFlags, StatVfsMountFlags, renameat_with};
use serde_json::{Value, json};
use testkit::{Need, Test, Trial, after, scratch, sh};

use crate::common::*;
use crate::rootfs::SETATTR;

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![
        a_destination_becomes_a_symlink,
        a_missing_mount_point_is_created_inside,
        dev_becomes_a_symlink,
        a_new_device_is_replaced: [Need::Root],
        a_file_to_copy_up_becomes_a_symlink,
        dev_null_is_replaced,
        dev_null_is_removed,
        proc_is_swapped_with_a_decoy,
        a_mount_is_led_into_proc,
        a_false_proc_does_not_redirect_a_mask,
        proc_is_a_symlink_or_a_volume,
        the_console_is_redirected,
        no_descriptor_leads_to_the_host,
    ];
    tests.into_iter().map(|test| test.needs(Need::PidNamespace).needs(SETATTR)).collect()
}

pub fn whole(rootfs: &Rootfs) -> Result<()> {
    rootfs.mount(after(60.0))?.enter()?.finish()
}

/// Runs `build` as the call under test. If it succeeds, `look` is given that thread's directory in
/// `/proc`, and runs where the sweep does not disturb it.
pub fn build_and_look<T: Send>(
    trial: &Trial,
    action: impl FnOnce() + Send + 'static,
    build: impl FnOnce() -> Result<()> + Send,
    look: impl FnOnce(&Path) -> T + Send,
) -> Result<T> {
    let ((built, thread), (looking, has_looked)) = (channel::<i32>(), channel::<()>());
    std::thread::scope(|scope| {
        let looker = scope.spawn(move || {
            let _looking = looking;
            thread.recv().ok().map(|id| look(Path::new(&format!("/proc/{id}"))))
        });
        let result = trial.run_with(action, move || {
            build()?;
            built.send(rustix::thread::gettid().as_raw_pid()).unwrap();
            has_looked.recv().unwrap_err();
            Ok(())
        });
        result.map(|()| looker.join().unwrap().unwrap())
    })
}

/// A config with no mounts but these, and a bind at `/dev` unless the test is about devices.
fn rootfs(mounts: impl IntoIterator<Item = Value>, has_devices: bool, linux: Value) -> Rootfs {
    sh("mkdir -p empty source; echo payload >payload");
    let dev = (!has_devices).then(|| bind("empty", "/dev", "bind"));
    let mut config = json!({"root": {"path": "w/rootfs"}, "linux": linux});
    config["mounts"] = dev.into_iter().chain(mounts).collect();
    config["linux"]["namespaces"] = json!([{"type": "mount"}]);
    Rootfs::new(&document(&config), scratch()).unwrap()
}

fn proc() -> Value {
    json!({"destination": "/proc", "type": "proc", "source": "proc"})
}

/// Makes a new `w/rootfs` and `w/outside`, and runs `script` in the rootfs. `$OUTSIDE` is set.
fn set_up(script: &str) {
    sh(&format!(
        "rm -rf w; mkdir -p w/rootfs w/outside; OUTSIDE=$PWD/w/outside; cd w/rootfs; {script}"
    ));
}

fn in_rootfs(path: &str) -> PathBuf {
    scratch().join("w/rootfs").join(path)
}

/// Swaps two names in the rootfs, if both exist by then.
fn swap(one: &str, other: &str) -> impl FnOnce() + Send + 'static {
    let (one, other) = (in_rootfs(one), in_rootfs(other));
    move || _ = renameat_with(CWD, &one, CWD, &other, RenameFlags::EXCHANGE)
}

/// Sweeps `change` over a build, checks each success with `look`, and requires `outside` to stay as
/// it is. The undisturbed build must succeed.
fn sweep<A: FnOnce() + Send + 'static>(
    script: &str,
    change: impl Fn() -> A,
    build: impl Fn() -> Result<()> + Sync,
    look: impl Fn(&Path) + Sync,
) {
    let outside = || sh("cd w/outside; find . -printf '%p %y %m %U:%G %s\\n' | sort");
    let mut before = None;
    testkit::sweep_every_moment(|trial| {
        set_up(script);
        let before = before.get_or_insert_with(outside);
        if let Err(error) = build_and_look(trial, change(), &build, &look) {
            assert!(trial.was_disturbed(), "{error}");
        }
        assert_eq!(outside(), *before);
    });
}

/// Stops before the change of root, while `outside` is still in the table.
fn sweep_mounts(script: &str, rootfs: &Rootfs) {
    let look = |thread: &Path| {
        let table = MountTable::from_file(thread.join("mountinfo")).unwrap();
        let outside = scratch().join("w/outside");
        assert!(!table.iter().any(|mount| mount.mount_point().starts_with(&outside)));
    };
    sweep(script, || swap("dir", "link"), || rootfs.mount(after(60.0)).map(drop), look);
}

/// CVE-2021-30465: the destination was checked by its path, and then mounted on by its path.
fn a_destination_becomes_a_symlink() {
    let mounts = [bind("source", "/dir/a", "rbind"), tmpfs("/dir/b", ""), tmpfs("/dir/c", "slave")];
    let script =
        "mkdir dir; for d in a b c; do mkdir dir/$d $OUTSIDE/$d; done; ln -s $OUTSIDE link";
    sweep_mounts(script, &rootfs(mounts, false, json!({})));
}

/// CVE-2024-45310: a missing mount point was created by its path.
fn a_missing_mount_point_is_created_inside() {
    let mounts = [bind("payload", "/dir/new/file", "bind"), tmpfs("/dir/other", "")];
    sweep_mounts("mkdir dir; ln -s ../outside link", &rootfs(mounts, false, json!({})));
}

/// `/dev/ptmx` was removed, and the symlinks were created, by paths that led through `/dev`.
fn dev_becomes_a_symlink() {
    let rootfs = rootfs([], true, json!({}));
    let script = "mkdir dev; touch $OUTSIDE/ptmx; ln -s $OUTSIDE link";
    sweep(script, || swap("dev", "link"), || whole(&rootfs), |_| ());
}

/// Part of CVE-2025-52881: a new device was given its mode and owner by its path.
fn a_new_device_is_replaced() {
    let device =
        json!({"path": "/dev/own", "type": "c", "major": 1, "minor": 5, "uid": 9, "gid": 9});
    let rootfs = rootfs([], true, json!({"devices": [device]}));
    for link in ["ln -s", "ln"] {
        let script = format!("touch $OUTSIDE/file; {link} $OUTSIDE/file link");
        sweep(&script, || swap("dev/own", "link"), || whole(&rootfs), |_| ());
    }
}

/// `tmpcopyup` reads the rootfs while the host's files are still in view.
fn a_file_to_copy_up_becomes_a_symlink() {
    let rootfs = rootfs([tmpfs("/etc", "tmpcopyup")], false, json!({}));
    let look = |thread: &Path| {
        let copies = sh(&format!("find {}/root/etc/ -type f -exec cat {{}} +", thread.display()));
        assert!(!copies.contains("secret"));
    };
    for (name, target) in [("etc/dir", "$OUTSIDE"), ("etc/dir/file", "$OUTSIDE/file")] {
        let script = format!(
            "mkdir -p etc/dir; echo own >etc/dir/file; echo secret >$OUTSIDE/file
            ln -s {target} link"
        );
        sweep(&script, || swap(name, "link"), || whole(&rootfs), look);
    }
}

fn sweep_mask<A: FnOnce() + Send + 'static>(change: impl Fn() -> A) {
    let rootfs = rootfs([], true, json!({"maskedPaths": ["/masked"]}));
    let look = |thread: &Path| {
        assert_eq!(fs::metadata(thread.join("root/masked")).unwrap().rdev(), 0x103);
    };
    let script = "echo secret >masked; touch protected; ln -s /protected link";
    sweep(script, change, || whole(&rootfs), look);
}

/// CVE-2025-31133: a symlink at `/dev/null` made the mask a writable bind of any file.
fn dev_null_is_replaced() {
    sweep_mask(|| swap("dev/null", "link"));
}

/// CVE-2025-31133 too: with `/dev/null` gone, ENOENT was read as "nothing to mask".
fn dev_null_is_removed() {
    sweep_mask(|| || drop(fs::remove_file(in_rootfs("dev/null"))));
}

/// The directories at the top of the container that are a proc filesystem.
fn real_proc(thread: &Path) -> PathBuf {
    let is_proc = |path: &PathBuf| rustix::fs::statfs(path).unwrap().f_type == PROC_SUPER_MAGIC;
    ["root/proc", "root/decoy"].map(|name| thread.join(name)).into_iter().find(is_proc).unwrap()
}

/// CVE-2019-19921: the masks went to a directory in place of `/proc`, and the real one had none.
fn proc_is_swapped_with_a_decoy() {
    let linux =
        json!({"maskedPaths": ["/proc/tty", "/proc/absent"], "readonlyPaths": ["/proc/sys"]});
    let rootfs = rootfs([proc()], false, linux);
    let look = |thread: &Path| {
        let proc = real_proc(thread);
        assert_eq!(fs::read_dir(proc.join("tty")).unwrap().count(), 0);
        let flags = rustix::fs::statvfs(proc.join("sys")).unwrap().f_flag;
        assert!(flags.contains(StatVfsMountFlags::RDONLY));
    };
    sweep("mkdir -p proc decoy/tty", || swap("proc", "decoy"), || whole(&rootfs), look);
}

/// CVE-2025-52881: a mount in `/proc` redirected what the runtime wrote there.
fn a_mount_is_led_into_proc() {
    let rootfs = rootfs([proc(), bind("payload", "/decoy/version", "bind")], false, json!({}));
    let look = |thread: &Path| {
        let table = MountTable::from_file(thread.join("mountinfo")).unwrap();
        let proc = table.iter().find(|mount| mount.fs_type() == "proc").unwrap();
        assert_eq!(proc.children().count(), 0);
    };
    for other in ["link", "proc"] {
        let script = "mkdir proc decoy; touch proc/version decoy/version; ln -s /proc link";
        sweep(script, || swap("decoy", other), || whole(&rootfs), look);
    }
}

/// The kind of CVE-2025-52881: after the change of root, `/proc/self/fd` may be the image's own.
fn a_false_proc_does_not_redirect_a_mask() {
    let linux = json!({"maskedPaths": ["/secrets", "/file"], "readonlyPaths": ["/sealed"]});
    let rootfs = rootfs([], true, linux);
    set_up(
        "mkdir -p secrets sealed decoy proc/self/fd; touch secrets/key decoy/seen; echo key >file
        ln -s self proc/thread-self; for n in $(seq 64); do ln -s /decoy proc/self/fd/$n; done",
    );
    let build = move || {
        whole(&rootfs).unwrap();
        assert!(!Path::new("/secrets/key").exists() && Path::new("/decoy/seen").exists());
        assert!(fs::read("/file").unwrap().is_empty() && File::create("/sealed/new").is_err());
        assert_eq!(std::env::current_dir().unwrap(), Path::new("/"));
    };
    std::thread::spawn(build).join().unwrap();
}

/// CVE-2019-16884, CVE-2023-27561 and CVE-2023-28642, which need no race.
fn proc_is_a_symlink_or_a_volume() {
    let build = |script: &str, mounts: Vec<Value>| {
        set_up(script);
        let rootfs = rootfs(mounts, false, json!({}));
        std::thread::spawn(move || whole(&rootfs)).join().unwrap()
    };
    for (script, mounts) in [
        ("mkdir volume; ln -s volume proc", vec![proc()]),
        ("true", vec![bind("source", "/proc", "rbind")]),
        ("true", vec![proc(), tmpfs("/proc", "")]),
        ("ln -s /proc/sys link", vec![proc(), tmpfs("/link", "")]),
        ("ln -s / link", vec![bind("source", "/link", "rbind")]),
    ] {
        assert_eq!(build(script, mounts).unwrap_err().kind(), ErrorKind::Conflict, "{script}");
    }
    build("true", vec![proc(), bind("payload", "/proc/meminfo", "bind")]).unwrap();
    build("true", vec![bind("/proc", "/proc", "rbind")]).unwrap();
}

/// CVE-2025-52565: the console was bound by the name in `/dev/pts`, which had become a symlink.
fn the_console_is_redirected() {
    let devpts = json!({"destination": "/pts", "type": "devpts", "options": ["newinstance"]});
    let rootfs = rootfs([proc(), devpts], true, json!({}));
    set_up("mkdir dev; ln -s /proc/sys/kernel/hostname dev/console");
    let build = move || {
        let entered = rootfs.mount(after(60.0)).unwrap().enter().unwrap();
        let open = |path| rustix::fs::open(path, rustix::fs::OFlags::PATH, 0.into()).unwrap();
        let _master = File::open("/pts/ptmx").unwrap();
        let kind = |path| entered.bind_console(open(path)).unwrap_err().kind();
        assert_eq!(kind("/proc/sys/kernel/hostname"), ErrorKind::InvalidInput);
        assert_eq!(kind("/pts/0"), ErrorKind::Conflict);
        fs::remove_file("/dev/console").unwrap();
        entered.bind_console(open("/pts/0")).unwrap();
        let [console, terminal] = ["/dev/console", "/pts/0"].map(|it| fs::metadata(it).unwrap());
        assert_eq!(console.rdev(), terminal.rdev());
    };
    std::thread::spawn(build).join().unwrap();
}

/// CVE-2024-21626: `process.cwd` named a leaked descriptor of a directory of the host.
fn no_descriptor_leads_to_the_host() {
    let mounts = [proc(), bind("source", "/data", "rbind"), tmpfs("/sealed", "ro")];
    let rootfs = rootfs(mounts, true, json!({"maskedPaths": ["/proc/version"]}));
    set_up("touch marker");
    let before = testkit::open_descriptors();
    let build = move || {
        let entered = rootfs.mount(after(60.0)).unwrap().enter().unwrap();
        let open = fs::read_dir("/proc/thread-self/fd").unwrap().map(|it| it.unwrap().path());
        let directories: Vec<_> =
            open.collect::<Vec<_>>().into_iter().filter(|it| it.is_dir()).collect();
        assert!(!directories.is_empty());
        for directory in directories {
            assert!(directory.join("../../../../../../../../marker").exists(), "{directory:?}");
        }
        entered.finish().unwrap();
        assert_eq!(testkit::open_descriptors(), before);
    };
    std::thread::spawn(build).join().unwrap();
}
