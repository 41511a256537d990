use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Barrier;

use mountns::{
    Api, Atime, Bind, ErrorKind, FlagChange, Flags, IdRange, MountStatus, MountTable, Outcome,
    Propagation, Remount, Unmount,
};
use testkit::{Namespace, Need, Test, sh, tmpfs};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        maps_ids: [Need::Root, STATMOUNT],
        a_plain_directory_is_made_shared,
        a_forced_interface_that_is_missing_is_unsupported,
        covered_submounts_are_read_only_or_unsupported: [SETATTR],
    ];
    tests.extend(each_way![
        binds_directories_files_and_devices,
        read_only_reaches_every_namespace,
        flags_are_set_cleared_or_inherited,
        read_only_covers_submounts_and_later_ones_stay_out,
        top_flags_leave_submounts_alone,
        teardown_takes_copies_and_spares_the_source,
        each_propagation_is_as_stated,
        a_repeat_changes_nothing_and_a_difference_conflicts,
        a_recursive_repeat_compares_submounts,
        racing_threads_make_one_mount,
        a_replaced_file_is_a_conflict_that_says_so,
        remounts_flags_and_propagation,
        a_failed_recursive_remount_changes_nothing,
    ]);
    tests
}

fn bind(source: &str, api: Api) -> Bind {
    Bind::new(at(source)).create_target(true).api(api)
}

fn status(path: &str) -> MountStatus {
    MountStatus::of(at(path)).unwrap()
}

fn binds_directories_files_and_devices(api: Api) {
    sh("mkdir dir; echo in-dir >dir/file; echo alone >file");
    for (source, target) in [("dir", "d"), ("file", "f"), ("/dev/null", "n")] {
        assert_eq!(bind(source, api).ensure(target).unwrap(), Outcome::Changed);
        assert_eq!(bind(source, api).ensure(target).unwrap(), Outcome::Unchanged);
    }
    assert_eq!(sh("cat d/file f"), "in-dir\nalone\n");
    assert!(fs::metadata("n").unwrap().file_type().is_char_device());
    assert_eq!(mounts(), ["d", "f", "n"]);
    let table = MountTable::current().unwrap();
    assert!(table.iter().all(|mount| mount.source() != "mountns"), "a stage was left: {table:?}");
}

fn read_only_reaches_every_namespace(api: Api) {
    sh("mkdir source; mount --make-shared .");
    let host = Namespace::copy();
    bind("source", api).read_only(true).ensure("target").unwrap();
    assert!(!is_writable("target"));
    assert!(host.run(|| status("target").is_mount_point() && !is_writable("target")));
    assert!(is_writable("source"));
    assert_eq!(host.run(mounts), ["target"]);
}

fn flags_are_set_cleared_or_inherited(api: Api) {
    sh(
        "mkdir source; mount -t tmpfs -o nosuid,nodev,noatime t source; mount -o remount,bind,ro source",
    );
    let inherited = Flags::READ_ONLY | Flags::NO_SUID | Flags::NO_DEV;
    bind("source", api).read_only(false).ensure("inherit").unwrap();
    assert_eq!((status("inherit").flags(), status("inherit").atime()), (inherited, Atime::Never));

    let change = FlagChange::new().set(Flags::NO_EXEC).clear(Flags::NO_DEV | Flags::READ_ONLY);
    bind("source", api).flags(change).ensure("changed").unwrap();
    assert_eq!(status("changed").flags(), Flags::NO_SUID | Flags::NO_EXEC);
    assert_eq!(status("changed").atime(), Atime::Never);

    for (flag, atime) in Flags::all().iter().zip([Atime::Strict, Atime::Relative].iter().cycle()) {
        let only = FlagChange::new().clear(Flags::all()).set(flag).atime(*atime);
        let target = format!("{}", flag.bits());
        bind("source", api).flags(only).ensure(&target).unwrap();
        assert_eq!((status(&target).flags(), status(&target).atime()), (flag, *atime));
    }
}

fn read_only_covers_submounts_and_later_ones_stay_out(api: Api) {
    tmpfs("source");
    tmpfs("source/sub");
    sh("mount --make-rshared source");
    bind("source", api).recursive(true).read_only(true).ensure("all").unwrap();
    bind("source", api).read_only(true).ensure("top").unwrap();
    tmpfs("source/later");
    assert_eq!(mounts(), ["all", "all/sub", "source", "source/later", "source/sub", "top"]);
    assert!(["all", "all/sub", "all/later", "top/sub"].iter().all(|path| !is_writable(path)));
    assert!(is_writable("source/sub"));
}

fn top_flags_leave_submounts_alone(api: Api) {
    tmpfs("source");
    tmpfs("source/sub");
    let (top, all) =
        (FlagChange::new().set(Flags::READ_ONLY), FlagChange::new().set(Flags::NO_DEV));
    bind("source", api).recursive(true).flags(top).recursive_flags(all).ensure("target").unwrap();
    assert_eq!(status("target").flags(), Flags::READ_ONLY | Flags::NO_DEV);
    assert_eq!(status("target/sub").flags(), Flags::NO_DEV);
}

fn covered_submounts_are_read_only_or_unsupported() {
    tmpfs_each(&["source", "source/sub", "source/sub"]);
    let read_only = |api| bind("source", api).recursive(true).read_only(true).ensure("target");
    leaves_nothing(|| refused(read_only(Api::Classic), ErrorKind::Unsupported, "unsupported"));
    read_only(Api::Descriptor).unwrap();
    Unmount::new().top_only(true).ensure("target/sub").unwrap();
    assert!(status("target/sub").is_mount_point() && !is_writable("target/sub"));
}

fn teardown_takes_copies_and_spares_the_source(api: Api) {
    tmpfs_each(&["dev", "dev/pts"]);
    sh("mount --make-rshared .");
    let host = Namespace::copy();
    for unmount in [Unmount::new().recursive(true), Unmount::new().lazy(true)] {
        bind("dev", api).recursive(true).ensure("copy").unwrap();
        assert_eq!(host.run(mounts), ["copy", "copy/pts", "dev", "dev/pts"]);
        unmount.ensure("copy").unwrap();
        assert_eq!(mounts(), ["dev", "dev/pts"]);
        assert_eq!(host.run(mounts), ["dev", "dev/pts"]);
    }
}

fn each_propagation_is_as_stated(api: Api) {
    tmpfs("source");
    sh("mount --make-shared source");
    use Propagation::*;
    let all = [Private, Slave, Shared, Unbindable];
    for to in all {
        bind("source", api).propagation(to).ensure(to.to_string()).unwrap();
        for other in all {
            let repeat = bind("source", api).propagation(other).ensure(to.to_string());
            let expected =
                if other == to { Ok(Outcome::Unchanged) } else { Err(ErrorKind::Conflict) };
            assert_eq!(repeat.map_err(|error| error.kind()), expected, "{other} on {to}");
        }
    }
    tmpfs_each(&["source/down", "shared/up", "slave/own"]);
    let inside: Vec<_> = mounts().into_iter().filter(|point| point.contains('/')).collect();
    let expected = [
        "shared/down",
        "shared/up",
        "slave/down",
        "slave/own",
        "slave/up",
        "source/down",
        "source/up",
    ];
    assert_eq!(inside, expected);
    assert!(status("unbindable").propagation().is_unbindable());
}

fn a_repeat_changes_nothing_and_a_difference_conflicts(api: Api) {
    // One filesystem, so that device numbers tell nothing.
    sh("mkdir a b; mount --make-shared .");
    let publish = bind("a", api).read_only(true);
    publish.ensure("target").unwrap();
    leaves_nothing(|| {
        for _ in 0..20 {
            assert_eq!(publish.ensure("target").unwrap(), Outcome::Unchanged);
        }
        let conflict =
            |bind: Bind| refused(bind.ensure("target"), ErrorKind::Conflict, "target-conflict");
        assert!(
            conflict(bind("b", api).read_only(true))
                .to_string()
                .contains("a mount of /a from tmpfs")
        );
        assert!(conflict(bind("a", api)).to_string().contains("as ro,relatime, not rw,relatime"));
        conflict(publish.clone().flags(FlagChange::new().set(Flags::NO_EXEC)));
    });
}

fn a_recursive_repeat_compares_submounts(api: Api) {
    tmpfs_each(&["source", "source/sub"]);
    let recursive = bind("source", api).recursive(true).read_only(true);
    bind("source", api).read_only(true).ensure("plain").unwrap();
    let error = refused(recursive.ensure("plain"), ErrorKind::Conflict, "target-conflict");
    assert!(error.to_string().contains("without its submount"), "{error}");

    let top_only = FlagChange::new().set(Flags::READ_ONLY);
    bind("source", api).recursive(true).flags(top_only).ensure("half").unwrap();
    refused(recursive.ensure("half"), ErrorKind::Conflict, "target-conflict");

    for target in ["whole", "source/inside"] {
        assert_eq!(recursive.ensure(target).unwrap(), Outcome::Changed);
        assert_eq!(recursive.ensure(target).unwrap(), Outcome::Unchanged);
    }
}

fn racing_threads_make_one_mount(api: Api) {
    sh("mkdir a b; touch f g");
    for (round, sources) in [["a", "b"], ["f", "g"]].iter().cycle().take(20).enumerate() {
        let (target, start) = (format!("t{round}"), Barrier::new(8));
        let race = |source| {
            start.wait();
            bind(source, api).ensure(&target).map_err(|error| error.kind())
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..8).map(|n| scope.spawn(move || race(sources[n % 2]))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let count = |wanted| results.iter().filter(|result| **result == wanted).count();
        let counts =
            [Ok(Outcome::Changed), Ok(Outcome::Unchanged), Err(ErrorKind::Conflict)].map(count);
        assert_eq!(counts, [1, 3, 4], "{results:?}");
        assert_eq!(mounts().len(), round + 1);
    }
}

fn a_replaced_file_is_a_conflict_that_says_so(api: Api) {
    sh("echo old >resolv.conf");
    bind("resolv.conf", api).ensure("target").unwrap();
    sh("echo new >next; mv next resolv.conf");
    assert!(status("target").is_deleted() && status("target").is_mount_point());
    let error =
        refused(bind("resolv.conf", api).ensure("target"), ErrorKind::Conflict, "target-conflict");
    assert!(error.to_string().contains("since been replaced"), "{error}");
    Unmount::new().ensure("target").unwrap();
    bind("resolv.conf", api).ensure("target").unwrap();
    assert_eq!(sh("cat target"), "new\n");
}

fn remounts_flags_and_propagation(api: Api) {
    sh(
        "mkdir m; mount -t tmpfs -o nosuid t m; mkdir m/sub plain; mount -t tmpfs -o noexec t m/sub",
    );
    let read_only = Remount::new().flags(FlagChange::new().set(Flags::READ_ONLY)).api(api);
    assert_eq!(read_only.ensure("m").unwrap(), Outcome::Changed);
    assert_eq!(read_only.ensure("m").unwrap(), Outcome::Unchanged);
    assert_eq!(status("m").flags(), Flags::READ_ONLY | Flags::NO_SUID);
    assert!(!status("m").is_fs_read_only() && is_writable("m/sub"));
    assert_eq!(read_only.clone().recursive(true).ensure("m").unwrap(), Outcome::Changed);
    assert_eq!(status("m/sub").flags(), Flags::READ_ONLY | Flags::NO_EXEC);

    let shared = Remount::new().propagation(Propagation::Shared).api(api);
    assert_eq!(shared.ensure("m").unwrap(), Outcome::Changed);
    assert!(status("m").propagation().is_shared() && status("m/sub").propagation().is_private());
    assert_eq!(shared.clone().recursive(true).ensure("m").unwrap(), Outcome::Changed);
    assert_eq!(shared.clone().recursive(true).ensure("m").unwrap(), Outcome::Unchanged);
    refused(shared.ensure("plain"), ErrorKind::NotMounted, "not-mounted");
}

fn a_failed_recursive_remount_changes_nothing(api: Api) {
    tmpfs_each(&["m", "m/sub"]);
    let _writer = fs::File::create("m/sub/log").unwrap();
    let read_only = Remount::new().flags(FlagChange::new().set(Flags::READ_ONLY)).recursive(true);
    leaves_nothing(|| refused(read_only.api(api).ensure("m"), ErrorKind::Busy, "open-for-writing"));
}

fn a_plain_directory_is_made_shared() {
    tmpfs("plain/sub");
    assert_eq!(mountns::ensure_shared("plain").unwrap(), Outcome::Changed);
    assert_eq!(mountns::ensure_shared("plain").unwrap(), Outcome::Unchanged);
    assert_eq!(mountns::ensure_shared("plain/sub").unwrap(), Outcome::Unchanged);
    let container = Namespace::copy();
    container.run(|| ["plain/volume", "elsewhere"].map(tmpfs));
    assert!(status("plain/volume").is_mount_point() && status("plain/sub").is_mount_point());
    assert!(!status("elsewhere").is_mount_point());
}

fn a_forced_interface_that_is_missing_is_unsupported() {
    sh("mkdir source");
    deny_new_calls(libc::EPERM);
    let forced = bind("source", Api::Descriptor).ensure("target");
    assert!(
        refused(forced, ErrorKind::Unsupported, "unsupported").to_string().contains("open_tree")
    );
    refused(
        MountStatus::with_api("source", Api::Descriptor),
        ErrorKind::Unsupported,
        "unsupported",
    );
    assert!(!at("target").exists());
}

fn maps_ids() {
    tmpfs_each(&["source", "source/sub"]);
    let namespace = |first| {
        let ranges = [IdRange::new(0, first, 1000)];
        mountns::user_namespace(&ranges, &ranges).unwrap()
    };
    let owner = |path| fs::metadata(path).map(|found| (found.uid(), found.gid())).unwrap();
    let recursive = bind("source", Api::Auto).recursive(true);
    let top = recursive.clone().id_map(namespace(5000));
    assert_eq!(top.ensure("top").unwrap(), Outcome::Changed);
    assert_eq!(top.ensure("top").unwrap(), Outcome::Unchanged);
    assert_eq!([owner("top"), owner("top/sub")], [(5000, 5000), (0, 0)]);
    assert!(status("top").is_id_mapped());
    recursive.clone().recursive_id_map(namespace(7000)).ensure("all").unwrap();
    assert_eq!([owner("all"), owner("all/sub")], [(7000, 7000); 2]);

    leaves_nothing(|| {
        refused(top.ensure("all"), ErrorKind::Conflict, "target-conflict");
        refused(recursive.ensure("top"), ErrorKind::Conflict, "target-conflict");
        refused(top.clone().api(Api::Classic).ensure("new"), ErrorKind::Unsupported, "unsupported");
        let of_proc = bind("/proc", Api::Descriptor).id_map(namespace(1));
        refused(of_proc.ensure("new"), ErrorKind::Unsupported, "unsupported");
        let overlapping = [IdRange::new(0, 10, 5), IdRange::new(1, 20, 5)];
        let made = mountns::user_namespace(&overlapping, &overlapping);
        refused(made, ErrorKind::InvalidInput, "invalid-id-map");
    });
}
