use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use mountns::shared::{Diagnosis, Fault, MountFacts};
use mountns::{Api, Bind, ErrorKind, Filesystem, Health, MountStatus, Outcome, Unmount};
use testkit::{
    Bindfs, DeafFuse, Namespace, Need, Test, after, open_descriptors, sh, tmpfs, wait_until,
};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        a_probe_does_not_copy_the_address_space: [Need::X86_64, SETATTR],
        a_thousand_probes_stay_bounded: [Need::Fuse, Need::PidNamespace],
        stuck_probes_are_capped: [Need::Fuse, Need::PidNamespace],
        a_blocked_call_is_still_running_and_is_not_repeated: [Need::Fuse, SETATTR],
        force_frees_a_mount_with_stuck_users: [Need::Fuse],
        a_dead_mount_is_replaced_with_no_gap: [Need::Fuse, BINDFS, STATMOUNT],
        replacing_is_unsupported_without_beneath,
        a_filesystem_without_statfs_is_alive,
    ];
    tests.extend(each_way![
        healthy_and_unmounted,
        a_deleted_source_is_broken,
        a_shut_down_ext4_is_broken: [Need::Loop, MKFS, Need::Program("xfs_io")],
        a_device_node_is_judged_by_its_device: [Need::Loop, MKFS],
        a_server_stops_goes_on_and_dies: [Need::Fuse, BINDFS],
    ]);
    tests
}

fn health(path: &str) -> Health {
    Health::probe(path, after(60.0)).unwrap()
}

fn is_hung(path: &str) -> bool {
    Health::probe(path, after(0.3)).unwrap() == Health::Hung
}

fn count(directory: &str) -> usize {
    let is_number =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
    fs::read_dir(directory).unwrap().flatten().filter(is_number).count()
}

fn healthy_and_unmounted(_: Api) {
    tmpfs("m");
    sh("mkdir m/dir; touch file");
    leaves_nothing(|| {
        assert_eq!(health("m"), Health::Healthy);
        assert_eq!(["m/dir", "file", "absent", "file/x"].map(health), [Health::Unmounted; 4]);
    });
}

#[track_caller]
fn assert_broken(path: &str, expected: i32) {
    let found = health(path);
    assert!(matches!(found, Health::Broken { errno, .. } if errno == expected), "{found}");
}

fn a_deleted_source_is_broken(_: Api) {
    sh("mkdir directory kept m other; touch file f");
    sh("mount --bind directory m; mount --bind file f; mount --bind kept other");
    let container = Namespace::copy();
    let in_container = format!("/proc/{}/root{}", container.pid(), at("m").display());
    assert_eq!(["m", "f", &in_container].map(health), [Health::Healthy; 3]);

    sh("rmdir directory; mkdir directory; rm file");
    for path in ["m", "f", &in_container] {
        assert_broken(path, libc::ENOENT);
    }
    assert_eq!(health("m").to_string(), "broken: its source has been deleted");
    assert_eq!(health("other"), Health::Healthy);

    // A character device outlives its node. Anyone may create the node 0:0, which is a whiteout.
    sh("mknod node c 0 0; touch device; mount --bind node device; rm node");
    assert_eq!(health("device"), Health::Healthy);

    // As before Linux 5.8, where the probe cannot learn the mount's ID.
    deny(&[linux_raw_sys::general::__NR_statx], libc::ENOSYS);
    assert_broken("m", libc::ENOENT);
    assert_eq!(health("other"), Health::Healthy);
}

fn a_shut_down_ext4_is_broken(_: Api) {
    let disk = Disk::new("image");
    sh(&format!("mkdir m; mount {} m", disk.0));
    assert_eq!(health("m"), Health::Healthy);
    let listed = MountFacts::from_status(&MountStatus::of("m").unwrap()).unwrap();
    let diagnose = || listed.diagnose("m".as_ref(), after(60.0)).unwrap();
    assert_eq!(diagnose(), Diagnosis::Healthy);
    sh("xfs_io -x -c shutdown m");
    assert_broken("m", libc::EIO);
    // These facts have no `shutdown` option, which no kernel before 6.15 lists.
    assert_eq!(diagnose(), Diagnosis::Broken(Fault::ShutDown));
    sh("umount m");
}

fn a_device_node_is_judged_by_its_device(_: Api) {
    let disk = Disk::new("image");
    // No driver has the major number 60, which is reserved for local use.
    sh(&format!("cp -a {} node; mknod absent b 60 0; touch m gone", disk.0));
    sh("mount --bind node m; mount --bind absent gone; rm node");
    assert_eq!(health("m"), Health::Healthy);
    assert_broken("gone", libc::ENODEV);

    // Podman masks this directory, which says nothing about the devices.
    tmpfs("/sys/dev/block");
    assert_eq!(health("m"), Health::Healthy);
}

fn a_server_stops_goes_on_and_dies(_: Api) {
    let server = Bindfs::mount("share", "m");
    assert_eq!(health("m"), Health::Healthy);
    server.stop();
    assert!(is_hung("m") && is_hung("m/inside"));
    assert!(
        mountns::is_mount_point("m").unwrap() && MountStatus::of("m").unwrap().is_mount_point()
    );
    server.resume();
    wait_until("it answers again", || health("m") == Health::Healthy);

    drop(server);
    assert!(matches!(health("m"), Health::Broken { errno: libc::ENOTCONN, .. }));
    assert!(
        mountns::is_mount_point("m").unwrap() && MountStatus::of("m").unwrap().is_mount_point()
    );
    // A path inside it is not "absent" either.
    assert_eq!(Unmount::new().ensure("m/a/b").unwrap_err().kind(), ErrorKind::Broken);
    assert_eq!(Unmount::new().remove_target(true).ensure("m").unwrap(), Outcome::Changed);

    let server = Bindfs::mount("share", "m");
    server.stop();
    assert_eq!(Unmount::new().ensure_within("m", after(60.0)).unwrap(), Outcome::Changed);
    assert_eq!(health("m"), Health::Unmounted);
}

fn a_thousand_probes_stay_bounded() {
    let server = DeafFuse::mount("m");
    assert_eq!(Health::probe("m", after(2.0)).unwrap(), Health::Hung);
    let usage = || (count("/proc/self/task"), open_descriptors(), count("/proc"));
    let before = usage();
    assert_eq!(before.2, 2, "this test and the stuck probe");
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..250).for_each(|_| assert_eq!(health("m"), Health::Hung)));
        }
    });
    wait_until("only the first probe is left", || usage() == before);

    // The stuck probe neither holds the mount nor taints the next one there.
    assert_eq!(Unmount::new().ensure("m").unwrap(), Outcome::Changed);
    tmpfs("m");
    assert_eq!(health("m"), Health::Healthy);
    drop(server);
    wait_until("the stuck probe is reaped", || {
        health("m") == Health::Healthy && count("/proc") == 1
    });
}

fn stuck_probes_are_capped() {
    let servers: Vec<_> = (0..80).map(|number| DeafFuse::mount(number.to_string())).collect();
    let probe = |number: usize| {
        Health::probe(number.to_string(), after(0.05)).map_err(|error| error.kind())
    };
    // On a slow machine a probe may be killed before it sticks, so go round until the cap is met.
    let refused = (0..80).cycle().map(probe).find(|answer| *answer != Ok(Health::Hung));
    assert_eq!(refused, Some(Err(ErrorKind::Busy)));
    assert_eq!(count("/proc"), 1 + 64);
    drop(servers);
    wait_until("probes run again", || matches!(probe(0), Ok(Health::Broken { .. })));
}

fn a_blocked_call_is_still_running_and_is_not_repeated() {
    sh("mkdir source");
    let server = DeafFuse::mount("m");
    let threads = count("/proc/self/task");
    for _ in 0..5 {
        let blocked = Unmount::new().ensure_within("m/inside", after(0.2));
        refused(blocked, ErrorKind::StillRunning, "still-running");
        refused(
            Bind::new("source").ensure_within("m/inside", after(0.01)),
            ErrorKind::StillRunning,
            "still-running",
        );
        refused(
            Filesystem::tmpfs().ensure("m/inside", after(0.01)),
            ErrorKind::StillRunning,
            "still-running",
        );
    }
    assert_eq!(count("/proc/self/task"), threads + 1);
    assert!(Filesystem::tmpfs().ensure("source", after(60.0)).unwrap().is_changed());
    drop(server);
    let freed = Unmount::new().ensure_within("m/inside", after(60.0));
    assert_eq!(freed.unwrap_err().kind(), ErrorKind::Broken);
}

fn force_frees_a_mount_with_stuck_users() {
    let _server = DeafFuse::mount("m");
    let root = rustix::fs::open("m", rustix::fs::OFlags::PATH, rustix::fs::Mode::empty()).unwrap();
    let user = thread::spawn(move || rustix::fs::fstatfs(root).map(drop));
    let error = refused(Unmount::new().ensure("m"), ErrorKind::Busy, "mount-busy");
    assert!(error.to_string().contains(&format!("(pid {}) has", std::process::id())), "{error}");
    assert_eq!(
        Unmount::new().force(true).ensure_within("m", after(60.0)).unwrap(),
        Outcome::Changed
    );
    assert!(user.join().unwrap().is_err() && mounts().is_empty());
}

fn a_dead_mount_is_replaced_with_no_gap() {
    sh("mount --make-shared .; mkdir m fresh; touch fresh/fresh");
    let beneath = fs::File::open("m").unwrap();
    let host = Namespace::copy();
    drop(Bindfs::mount("share", "m"));
    rustix::fs::mkdirat(beneath, "beneath", rustix::fs::Mode::RWXU).unwrap();
    let done = AtomicBool::new(false);
    let saw_beneath = || {
        let looks = std::iter::from_fn(|| {
            (!done.load(Ordering::Relaxed)).then(|| at("m/beneath").exists())
        });
        looks.filter(|saw| *saw).count()
    };
    thread::scope(|scope| {
        let watcher = scope.spawn(|| host.run(saw_beneath));
        let replaced = (0..200).try_for_each(|_| Bind::new("fresh").replace("m"));
        done.store(true, Ordering::Relaxed);
        replaced.unwrap();
        assert_eq!(watcher.join().unwrap(), 0);
    });
    assert_eq!((mounts(), host.run(mounts)), (vec!["m".into()], vec!["m".into()]));
    assert!(host.run(|| at("m/fresh").exists()));
}

fn replacing_is_unsupported_without_beneath() {
    sh("mkdir source bare");
    tmpfs("m");
    let replace = |api, target| Bind::new("source").api(api).replace(target);
    leaves_nothing(|| refused(replace(Api::Classic, "m"), ErrorKind::Unsupported, "unsupported"));
    deny_new_calls(libc::ENOSYS);
    leaves_nothing(|| refused(replace(Api::Auto, "m"), ErrorKind::Unsupported, "unsupported"));
    replace(Api::Auto, "bare").unwrap();
    assert_eq!(mounts(), ["bare", "m"]);
}

fn a_filesystem_without_statfs_is_alive() {
    tmpfs("m");
    deny(&[linux_raw_sys::general::__NR_fstatfs], libc::ENOSYS);
    assert_eq!(health("m"), Health::Healthy);
    assert_eq!(Filesystem::tmpfs().ensure("m", after(60.0)).unwrap(), Outcome::Unchanged);
}

fn a_probe_does_not_copy_the_address_space() {
    let volume = testkit::tmpfs("volume");
    let probe = || assert_eq!(Health::probe(&volume, after(60.0)).unwrap(), Health::Healthy);
    assert!(!testkit::copies_address_space(probe));
    // Without close_range(2) the child needs the C library, and so a copy.
    deny_new_calls(libc::ENOSYS);
    assert!(testkit::copies_address_space(probe));
}
