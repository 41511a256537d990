//! A config's mounts, made by this crate.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use ocispec_helpers::mountns::{Atime, Flags, MountStatus, MountTable};
use ocispec_helpers::{ErrorKind, Mounts, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::{Value, json};
use testkit::runtime::{Bundle, Runtime};
use testkit::{Need, Test, after, scratch, sh};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        options_become_flags,
        options_become_propagation,
        a_tmpfs_has_the_mode_of_its_mount_point,
        symlinks_lead_nowhere_outside,
        a_swapped_symlink_leads_nowhere_outside,
        a_failure_unmounts_ours_and_nothing_else,
        what_cannot_be_done_is_refused_first,
        ids_are_mapped: [Need::Root],
        proc_is_not_redirected: [Need::PidNamespace],
        the_hosts_cgroup_options_are_spared: [Need::Probe("first-cgroupns", in_first_cgroup_namespace)],
    ];
    let stock = testkit::tests![the_stock_mounts_are_those_of_runc];
    tests.extend(
        stock.into_iter().map(|test| Runtime::Runc.needs().into_iter().fold(test, Test::needs)),
    );
    tests
}

fn read(config: Value) -> Result<Mounts> {
    Mounts::new(&document(&config), scratch())
}

fn apply(mounts: impl IntoIterator<Item = Value>) -> Result<()> {
    fs::create_dir_all("rootfs").unwrap();
    read(json!({"mounts": Vec::from_iter(mounts)}))?.apply("rootfs", after(60.0))
}

fn status(path: &str) -> MountStatus {
    MountStatus::of(Path::new("rootfs").join(path)).unwrap()
}

fn options_become_flags() {
    testkit::tmpfs("src");
    testkit::tmpfs("src/sub");
    sh("mount -o remount,bind,nosuid,noexec src; echo text >file");
    apply([
        bind("src", "/top", "rbind,rw,ro,exec,defaults"),
        bind("src", "/tree", "rbind,rro,rnodev,rnoatime,rw"),
        bind("src", "/flat", "bind,noatime,strictatime,nostrictatime"),
        bind("file", "/new/dir/file", "bind"),
        tmpfs("/t", "ro,mode=711,lazytime,silent,nosymfollow"),
        tmpfs("/t/inner", "strictatime"),
        json!({"destination": "/t/inner", "options": ["remount", "bind", "noexec"]}),
    ])
    .unwrap();
    let flags = |path| status(path).flags().to_string();
    assert_eq!([flags("top"), flags("top/sub")], ["ro,nosuid", "rw"]);
    assert_eq!([flags("tree"), flags("tree/sub")], ["ro,nosuid,nodev,noexec", "ro,nodev"]);
    assert_eq!([flags("t"), flags("t/inner")], ["ro,nosymfollow", "rw,noexec"]);
    let times = ["tree/sub", "flat", "t/inner"].map(|path| status(path).atime());
    assert_eq!(times, [Atime::Never, Atime::Relative, Atime::Strict]);
    assert!(!status("flat/sub").is_mount_point());
    assert_eq!(fs::read_to_string("rootfs/new/dir/file").unwrap(), "text\n");
    assert_eq!(fs::metadata("rootfs/t").unwrap().mode() & 0o777, 0o711);
}

fn options_become_propagation() {
    let group = MountStatus::of(shared_tmpfs("src")).unwrap().propagation().peer_group();
    let names = ["nosuid", "rprivate", "rslave", "rshared", "runbindable", "rprivate,rshared"];
    let binds = names.map(|name| bind("src", &format!("/{name}"), &format!("rbind,{name}")));
    apply(
        binds.into_iter().chain([tmpfs("/t", "shared"), bind("src", "/t/inner", "rbind,rprivate")]),
    )
    .unwrap();
    let [none, private, slave, shared, unbindable, anew] =
        names.map(|name| status(name).propagation());
    assert!(none.is_private() && private.is_private() && unbindable.is_unbindable());
    assert_eq!((slave.master(), shared.peer_group()), (group, group));
    assert!(anew.is_shared() && anew.peer_group() != group && !anew.is_slave());
    assert!(status("t").propagation().is_shared() && status("t/inner").propagation().is_private());
}

fn a_tmpfs_has_the_mode_of_its_mount_point() {
    sh("mkdir -p rootfs; cd rootfs; mkdir -m 755 etc own; mkdir -m 3770 real; ln -s /real link");
    apply([tmpfs("/etc", ""), tmpfs("/own", "mode=700"), tmpfs("/link", ""), tmpfs("/new", "")])
        .unwrap();
    assert!(["etc", "own", "real", "new"].iter().all(|path| status(path).is_mount_point()));
    assert_eq!(sh("cd rootfs; stat -c %a etc own real new"), "755\n700\n3770\n1777\n");
}

fn symlinks_lead_nowhere_outside() {
    let outside = scratch().join("outside");
    sh("mkdir outside rootfs src; touch file; ln -s $PWD/outside src/link; cd rootfs
        ln -s ../outside up; ln -s $OLDPWD/outside absolute; ln -s ../outside/made dangling");
    apply([
        tmpfs("/up/a", ""),
        tmpfs("/absolute/b", ""),
        tmpfs("/../../outside/c", ""),
        bind("file", "/dangling", "bind"),
        bind("src", "/s", "bind"),
        tmpfs("/s/link/d", ""),
    ])
    .unwrap();
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
    let absolute = outside.strip_prefix("/").unwrap();
    let relative = ["outside/a", "outside/c", "outside/made", "s"].map(PathBuf::from);
    let inside = relative.into_iter().chain([absolute.join("b"), absolute.join("d")]);
    let mut expected: Vec<_> = inside.map(|path| scratch().join("rootfs").join(path)).collect();
    expected.push(scratch());
    expected.sort();
    assert_eq!(mounts_below(&scratch()), expected);
}

fn a_swapped_symlink_leads_nowhere_outside() {
    sh("mkdir -p outside rootfs/dir; ln -s $PWD/outside rootfs/link");
    let done = AtomicBool::new(false);
    let made = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                renameat_with(CWD, "rootfs/dir", CWD, "rootfs/link", RenameFlags::EXCHANGE)
                    .unwrap();
            }
        });
        let made =
            (0..300).filter(|round| apply([tmpfs(&format!("/dir/{round}/m"), "")]).is_ok()).count();
        done.store(true, Ordering::Relaxed);
        made
    });
    assert!(made > 0);
    assert_eq!(fs::read_dir("outside").unwrap().count(), 0);
}

fn a_failure_unmounts_ours_and_nothing_else() {
    shared_tmpfs("src");
    shared_tmpfs("src/sub");
    testkit::tmpfs("rootfs/a");
    let before = mounts_below(&scratch());
    testkit::Namespace::copy().run(|| {
        std::env::set_current_dir(scratch()).unwrap();
        let made = [bind("src", "/a", "rbind,rshared"), tmpfs("/a/leak", ""), tmpfs("/b", "")];
        let last = [tmpfs("/b/inner", ""), bind("absent", "/b/c", "bind")];
        let error = apply(made.into_iter().chain(last)).unwrap_err();
        assert_eq!((error.kind(), error.errno()), (ErrorKind::NotFound, Some(2)));
        assert!(error.to_string().starts_with("mounts[4] at /b/c: "), "{error}");
        let left =
            |path| format!("The new mount point {} still exists", scratch().join(path).display());
        assert_eq!(error.not_undone(), ["rootfs/a/leak", "rootfs/b"].map(left));
        assert_eq!(mounts_below(&scratch()), before);
    });
    assert_eq!(mounts_below(&scratch()), before);
}

fn what_cannot_be_done_is_refused_first() {
    for (mount, kind) in [
        (tmpfs("/b", "tmpcopyup"), ErrorKind::Unsupported),
        (bind("src", "/b", "bind,password=hunter2"), ErrorKind::InvalidInput),
        (bind("src", "/b", "ro"), ErrorKind::InvalidInput),
        (bind("src", "/b", "bind,idmap"), ErrorKind::InvalidInput),
        (json!({"destination": "/b"}), ErrorKind::InvalidInput),
    ] {
        let error = apply([tmpfs("/a", ""), mount]).unwrap_err();
        assert_eq!((error.kind(), error.path()), (kind, Some(Path::new("/b"))), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    assert_eq!(fs::read_dir("rootfs").unwrap().count(), 0);
}

fn ids_are_mapped() {
    testkit::tmpfs("src");
    testkit::tmpfs("src/sub");
    let map = |host| json!([{"containerID": 0, "hostID": host, "size": 10}]);
    let mut own = bind("src", "/own", "rbind,idmap");
    (own["uidMappings"], own["gidMappings"]) = (map(1000), map(2000));
    let linux = json!({"uidMappings": map(3000), "gidMappings": map(4000)});
    let mounts =
        read(json!({"mounts": [own, bind("src", "/all", "rbind,ridmap")], "linux": linux}));
    mounts.unwrap().apply(testkit::tmpfs("rootfs"), after(60.0)).unwrap();
    assert_eq!(
        sh("cd rootfs; stat -c %u:%g own own/sub all all/sub"),
        "1000:2000\n0:0\n3000:4000\n3000:4000\n"
    );
}

fn proc_is_not_redirected() {
    sh("mkdir -p rootfs/elsewhere; ln -s elsewhere rootfs/proc");
    let error = apply([json!({"destination": "/proc", "type": "proc"})]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
    assert_eq!(mounts_below(&scratch()), [scratch()]);
}

fn in_first_cgroup_namespace() -> Result<(), String> {
    let link = fs::read_link("/proc/self/ns/cgroup").map_err(|error| error.to_string())?;
    (link == Path::new("cgroup:[4026531835]")).then_some(()).ok_or("in another".to_owned())
}

fn the_hosts_cgroup_options_are_spared() {
    let mounts = json!([{"destination": "/sys/fs/cgroup", "type": "cgroup"}]);
    let mounts =
        read(json!({"mounts": mounts, "linux": {"namespaces": [{"type": "cgroup"}]}})).unwrap();
    assert_eq!(mounts.operations()[0].action().unwrap_err().kind(), ErrorKind::Conflict);
}

fn the_stock_mounts_are_those_of_runc() {
    let bundle = Bundle::new("bundle");
    assert!(Runtime::Runc.command().arg("spec").status().unwrap().success());
    let stock: Value = fs::read_to_string("config.json").unwrap().parse().unwrap();
    let describe = |table: &MountTable, root: &Path| -> Vec<(String, Flags, Atime)> {
        let mounts = stock["mounts"].as_array().unwrap().iter();
        let points = mounts.map(|mount| root.join(&mount["destination"].as_str().unwrap()[1..]));
        let mounts = points.map(|point| table.mounted_at(point).unwrap());
        mounts.map(|it| (it.fs_type().display().to_string(), it.flags(), it.atime())).collect()
    };
    for (name, namespace) in [("outer", "ipc"), ("own", "cgroup")] {
        let mut config = config("cat /proc/self/mountinfo", "", []);
        config["mounts"] = stock["mounts"].clone();
        config["linux"]["namespaces"].as_array_mut().unwrap().push(json!({"type": namespace}));
        bundle.configure(&config);
        let theirs = MountTable::parse(bundle.run(Runtime::Runc).unwrap().as_bytes()).unwrap();
        let rootfs = testkit::tmpfs(name);
        read(config).unwrap().apply(&rootfs, after(60.0)).unwrap();
        assert_eq!(
            describe(&MountTable::current().unwrap(), &rootfs),
            describe(&theirs, Path::new("/"))
        );
    }
}
