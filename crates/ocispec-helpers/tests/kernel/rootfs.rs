//! The whole root filesystem. Each is built on a thread, which gets a mount namespace of its own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use ocispec_helpers::mountns::{self, FlagChange, Flags, MountStatus, MountTable, Remount};
use ocispec_helpers::oci_spec::runtime::Spec;
use ocispec_helpers::{ErrorKind, Result, Rootfs};
use rustix::fs::makedev;
use serde_json::{Value, json};
use testkit::{Need, Test, after, in_child, scratch, sh};

use crate::common::*;
use crate::races::{build_and_look, whole};

pub const SETATTR: Need = Need::Syscall("mount_setattr", libc::SYS_mount_setattr as u32);

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![
        each_phase_does_its_part,
        a_read_only_dev_is_populated_first,
        a_bound_dev_is_left_alone,
        devices_get_their_modes_and_owners: [Need::Root],
        files_are_copied_up: [Need::Root],
        runcs_defaults_are_a_choice,
        a_read_only_path_stays_writable_on_the_host,
        the_root_can_be_moved,
        the_label_reaches_the_kernel,
        a_spec_gives_the_same,
        bad_configs_are_refused_first,
        no_thread_is_needed,
        the_runtime_opens_sources_and_their_locks_hold: [Need::Root, Need::UserNamespace],
        a_missing_source_ends_both_sides: [Need::Root, Need::UserNamespace],
        a_fault_never_leaves_a_path_unprotected,
    ];
    tests.into_iter().map(|test| test.needs(Need::PidNamespace).needs(SETATTR)).collect()
}

/// A config with `/proc`, a tmpfs at `/dev`, and these mounts.
fn with(mounts: impl IntoIterator<Item = Value>) -> Value {
    fs::create_dir_all("rootfs").unwrap();
    config("", "", mounts)
}

fn read(config: &Value) -> Rootfs {
    Rootfs::new(&document(config), scratch()).unwrap()
}

fn on_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let joined = std::thread::scope(|scope| scope.spawn(work).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Builds the root filesystem, and runs `look` in it.
fn inside<T: Send>(rootfs: &Rootfs, look: impl FnOnce() -> T + Send) -> Result<T> {
    on_thread(|| whole(rootfs).map(|()| look()))
}

fn flags(path: &str) -> String {
    MountStatus::of(path).unwrap().flags().to_string()
}

fn names(directory: impl AsRef<Path>) -> String {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|it| it.unwrap().file_name()).collect();
    names.sort();
    names.join(" ".as_ref()).into_string().unwrap()
}

fn mode_and_owner(path: &str) -> String {
    let file = fs::symlink_metadata(path).unwrap();
    format!("{:o} {}:{}", file.mode() & 0o7777, file.uid(), file.gid())
}

fn each_phase_does_its_part() {
    shared_tmpfs("rootfs");
    sh("mkdir -p src rootfs/secrets rootfs/etc; echo key >rootfs/secrets/key; echo a >rootfs/file");
    let mut config = with([bind("src", "/data", "rbind")]);
    config["root"]["readonly"] = true.into();
    config["process"]["cwd"] = "/new/home".into();
    config["linux"]["rootfsPropagation"] = "shared".into();
    config["linux"]["maskedPaths"] = json!(["/secrets", "/file", "/absent", "/file/below"]);
    config["linux"]["readonlyPaths"] = json!(["/proc/sys", "/data", "/absent"]);
    let (rootfs, before) = (read(&config), mounts_below(Path::new("/")));
    on_thread(|| {
        let mounted = rootfs.mount(after(60.0)).unwrap();
        assert_eq!(std::env::current_dir().unwrap(), scratch().join("rootfs"));
        assert!(mountns::is_mount_point("data").unwrap() && Path::new("dev/null").exists());

        let entered = mounted.enter().unwrap();
        assert!(!scratch().exists() && Path::new("/new/home").is_dir());
        assert_eq!([flags("/"), flags("/data"), names("/secrets")], ["rw", "rw", "key"]);
        assert_eq!(File::from(entered.open_null().unwrap()).write(b"gone").unwrap(), 4);

        entered.finish().unwrap();
        assert_eq!(["/", "/data", "/proc/sys", "/proc"].map(flags), ["ro", "ro", "ro", "rw"]);
        assert_eq!([names("/secrets"), flags("/secrets")], ["", "ro"]);
        assert_eq!(fs::metadata("/file").unwrap().rdev(), makedev(1, 3));
        assert!(MountStatus::of("/").unwrap().propagation().is_shared());
    });
    assert_eq!(mounts_below(Path::new("/")), before);
}

fn a_read_only_dev_is_populated_first() {
    let mut config = with([tmpfs("/dev/shm", "")]);
    config["mounts"][1] = tmpfs("/dev", "ro,mode=755");
    let look = || {
        assert_eq!(["/dev", "/dev/shm"].map(flags), ["ro", "rw"]);
        assert_eq!(fs::read_link("/dev/ptmx").unwrap(), Path::new("pts/ptmx"));
        fs::write("/dev/null", "gone").unwrap();
        names("/dev").replace("core ", "")
    };
    assert_eq!(
        inside(&read(&config), look).unwrap(),
        "fd full null ptmx random shm stderr stdin stdout tty urandom zero"
    );
}

fn a_bound_dev_is_left_alone() {
    sh("mkdir dev; touch dev/ptmx");
    let mut config = with([]);
    config["mounts"][1] = bind("dev", "/dev/", "rbind");
    inside(&read(&config), || ()).unwrap();
    assert_eq!(sh("stat -c '%n %F' dev/*"), "dev/ptmx regular empty file\n");
}

fn devices_get_their_modes_and_owners() {
    let mut config = with([]);
    config["linux"]["devices"] = json!([
        {"path": "/dev/a/disk", "type": "b", "major": 240, "minor": 300, "fileMode": 0o660, "gid": 6},
        {"path": "/dev/zero", "type": "c", "major": 1, "minor": 3, "fileMode": 0o20602, "uid": 7},
        {"path": "/pipe", "type": "p"},
    ]);
    let umask = rustix::process::umask(0o077.into());
    inside(&read(&config), || {
        let paths = ["/dev/a", "/dev/a/disk", "/dev/zero", "/dev/full", "/pipe"];
        assert_eq!(
            paths.map(mode_and_owner),
            ["755 0:0", "660 0:6", "602 7:0", "666 0:0", "666 0:0"]
        );
        let [_, disk, zero, _, pipe] = paths.map(|path| fs::metadata(path).unwrap());
        assert!(disk.file_type().is_block_device() && pipe.file_type().is_fifo());
        assert_eq!([disk.rdev(), zero.rdev()], [makedev(240, 300), makedev(1, 3)]);
        assert_eq!(rustix::process::umask(umask), 0o077.into());
    })
    .unwrap();
}

fn files_are_copied_up() {
    sh("mkdir -p rootfs/etc/a/b; cd rootfs/etc; echo text >a/b/file; ln -s /far link; mkfifo pipe
        chown -h 5:6 a a/b/file link; chmod 4710 a/b/file; chmod 500 a; chmod 751 .");
    let rootfs = read(&with([tmpfs("/etc", "tmpcopyup"), tmpfs("/new", "tmpcopyup,ro")]));
    inside(&rootfs, || {
        let paths = ["/etc", "/etc/a", "/etc/a/b/file", "/etc/link"];
        assert_eq!(paths.map(mode_and_owner), ["751 0:0", "500 5:6", "4710 5:6", "777 5:6"]);
        assert_eq!(fs::read_to_string("/etc/a/b/file").unwrap(), "text\n");
        assert_eq!(fs::read_link("/etc/link").unwrap(), Path::new("/far"));
        assert!(fs::metadata("/etc/pipe").unwrap().file_type().is_fifo());
        fs::write("/etc/a/b/file", "changed").unwrap();
    })
    .unwrap();
    assert_eq!(fs::read_to_string("rootfs/etc/a/b/file").unwrap(), "text\n");

    fs::write("rootfs/etc/large", vec![1; 1 << 20]).unwrap();
    let error = inside(&read(&with([tmpfs("/etc", "tmpcopyup,size=64k")])), || ()).unwrap_err();
    assert!(error.to_string().contains("cannot copy /etc/large into the tmpfs"), "{error}");
    fs::create_dir_all(format!("rootfs/deep{}", "/d".repeat(300))).unwrap();
    let error = inside(&read(&with([tmpfs("/deep", "tmpcopyup")])), || ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}");
}

fn runcs_defaults_are_a_choice() {
    shared_tmpfs("src");
    shared_tmpfs("src/sub");
    shared_tmpfs("rootfs");
    sh("mount -o remount,bind,nosuid src; mount -o remount,bind,noexec rootfs");
    let mut config =
        with([bind("src", "/plain", "rbind"), bind("src", "/top", "rbind,ro,private")]);
    config["root"]["readonly"] = true.into();
    config["linux"]["rootfsPropagation"] = "rslave".into();
    let look = || {
        let is_slave = |path| MountStatus::of(path).unwrap().propagation().is_slave();
        (
            ["/", "/plain", "/top"].map(flags).join(" "),
            ["/", "/plain", "/top", "/top/sub"].map(is_slave),
        )
    };
    let ours = ("ro,noexec rw,nosuid ro,nosuid".to_owned(), [true, false, false, false]);
    assert_eq!(inside(&read(&config), look).unwrap(), ours);
    let like_runc = Rootfs::like_runc(&document(&config), scratch()).unwrap();
    assert_eq!(
        inside(&like_runc, look).unwrap(),
        ("ro rw,nosuid ro".to_owned(), [false, true, false, true])
    );
}

fn a_read_only_path_stays_writable_on_the_host() {
    shared_tmpfs("src");
    sh("mkdir src/inner");
    let mut config = with([bind("src", "/data", "rbind,rshared")]);
    config["linux"]["rootfsPropagation"] = "shared".into();
    config["linux"]["readonlyPaths"] = json!(["/data/inner"]);
    assert_eq!(inside(&read(&config), || flags("/data/inner")).unwrap(), "ro");
    assert!(mountns::is_mount_point("src/inner").unwrap());
    fs::write("src/inner/file", "written").unwrap();
}

fn the_root_can_be_moved() {
    sh("mount --make-rshared /; mkdir rootfs; touch rootfs/marker");
    let before = mounts_below(Path::new("/"));
    let mut config = with([]);
    config["linux"]["rootfsPropagation"] = "rshared".into();
    let rootfs = read(&config).no_pivot(true);
    on_thread(|| {
        let host = File::open("/").unwrap();
        let mounted = rootfs.mount(after(60.0)).unwrap();
        let old_root = File::open("/").unwrap();
        mounted.enter().unwrap().finish().unwrap();
        assert_eq!(names("/"), "dev marker proc");
        let has_proc =
            |root| rustix::fs::statat(root, "proc/version", rustix::fs::AtFlags::empty());
        assert!(has_proc(&host).is_ok() && has_proc(&old_root).is_err());
    });
    assert_eq!(mounts_below(Path::new("/")), before);
}

fn the_label_reaches_the_kernel() {
    const LABEL: &str = "system_u:object_r:container_file_t:s0:c1,c2";
    let has_selinux = Path::new("/sys/fs/selinux/enforce").exists();
    let mut config = with([]);
    config["linux"]["mountLabel"] = LABEL.into();
    let look = || MountTable::current().unwrap().mounted_at("/dev").unwrap().fs_options();
    match inside(&read(&config), look) {
        Ok(options) => assert_eq!(options.get("context").unwrap(), LABEL),
        // The label is never dropped, and proc, which comes first, is not given one.
        Err(error) => {
            let text = error.to_string();
            assert!(!has_selinux && text.starts_with("mounts[1] at /dev"), "{text}");
            assert!(text.contains(&format!("rejects the option context=\"{LABEL}\"")), "{text}");
        }
    }
}

fn a_spec_gives_the_same() {
    let mut config = with([]);
    config["root"]["readonly"] = true.into();
    config["process"]["cwd"] = "/home".into();
    config["linux"]["maskedPaths"] = json!(["/proc/version"]);
    config["linux"]["readonlyPaths"] = json!(["/proc/sys"]);
    config["linux"]["devices"] = json!([{"path": "/dev/pipe", "type": "p", "fileMode": 0o600}]);
    let spec: Spec = serde_json::from_value(config.clone()).unwrap();
    let from_spec = format!("{:?}", Rootfs::new(&spec, scratch()).unwrap());
    assert_eq!(from_spec, format!("{:?}", read(&config)));
    assert!(["/home", "/proc/version", "/dev/pipe"].iter().all(|path| from_spec.contains(path)));
}

fn bad_configs_are_refused_first() {
    use ErrorKind::{InvalidInput, Malformed, TooLarge, Unsupported};
    let device = |field: &str, value: Value| {
        let mut device = json!({"path": "/dev/x", "type": "c"});
        device[field] = value;
        json!([device])
    };
    for (section, key, value, kind, said) in [
        ("root", "path", json!(""), InvalidInput, "root.path"),
        ("root", "readonly", json!("yes"), Malformed, "root.readonly"),
        ("linux", "namespaces", json!([]), Unsupported, "new mount namespace"),
        ("linux", "namespaces", json!([{"type": "mount", "path": "/a"}]), Unsupported, "no path"),
        ("linux", "rootfsPropagation", json!("sharde"), InvalidInput, "sharde"),
        ("linux", "devices", device("type", json!("a")), InvalidInput, "linux.devices[0]"),
        ("linux", "devices", device("path", json!("x")), InvalidInput, "absolute"),
        ("linux", "devices", device("major", json!(4096)), InvalidInput, "major"),
        ("linux", "devices", device("uid", json!(u32::MAX)), InvalidInput, "uid"),
        ("linux", "maskedPaths", json!(vec!["/a"; 10_001]), TooLarge, "10000"),
    ] {
        let mut config = with([]);
        config[section][key] = value;
        let error = Rootfs::new(&document(&config), scratch()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(said), "{error:?}");
    }
}

fn no_thread_is_needed() {
    sh("mkdir src");
    let rootfs = read(&with([bind("src", "/data", "rbind,ro"), tmpfs("/run", "tmpcopyup,shared")]));
    on_thread(|| {
        let calls = [libc::SYS_clone, libc::SYS_clone3];
        testkit::deny_syscalls(&calls, libc::EAGAIN);
        whole(&rootfs).unwrap();
        assert_eq!(["/data", "/run"].map(flags), ["ro", "rw"]);
    });
}

/// Runs `child` as root of a user namespace that maps 100000 and up, and `runtime` outside it.
fn in_user_namespace(child: impl FnOnce(&UnixStream), runtime: impl FnOnce(u32, &UnixStream)) {
    let (mut outer, mut inner) = UnixStream::pair().unwrap();
    let body = move || {
        inner.read_exact(&mut [0]).unwrap();
        rustix::thread::set_thread_gid(rustix::fs::Gid::ROOT).unwrap();
        rustix::thread::set_thread_uid(rustix::fs::Uid::ROOT).unwrap();
        child(&inner);
    };
    in_child(libc::CLONE_NEWUSER | libc::CLONE_NEWPID, body, |pid| {
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{pid}/{map}"), "0 100000 1000").unwrap();
        }
        outer.write_all(b"!").unwrap();
        runtime(pid, &outer);
    });
}

fn mapped(mounts: impl IntoIterator<Item = Value>) -> Rootfs {
    let mut config = with(mounts);
    sh("chown 100000:100000 rootfs; mkdir -p private; chown 5:5 private; chmod 700 private");
    let map = json!([{"containerID": 0, "hostID": 100_000, "size": 1000}]);
    (config["linux"]["uidMappings"], config["linux"]["gidMappings"]) = (map.clone(), map);
    config["linux"]["namespaces"].as_array_mut().unwrap().push(json!({"type": "user"}));
    read(&config)
}

fn the_runtime_opens_sources_and_their_locks_hold() {
    testkit::tmpfs("private/src");
    testkit::tmpfs("private/src/cover");
    testkit::tmpfs("owned");
    sh("touch private/src/file; chown 7:8 owned; mount -o remount,bind,ro private/src");
    let rootfs = mapped([bind("private/src", "/data", "rbind"), bind("owned", "/o", "bind,idmap")]);
    let child = |socket: &UnixStream| {
        let mounted = rootfs.mount_with_sources(socket, after(60.0)).unwrap();
        mounted.enter().unwrap().finish().unwrap();
        assert_eq!([names("/data"), mode_and_owner("/o")], ["cover file", "1777 7:8"]);
        let lifted =
            Remount::new().flags(FlagChange::new().clear(Flags::READ_ONLY)).ensure("/data");
        assert_eq!(lifted.unwrap_err().kind(), mountns::ErrorKind::Locked);
        assert!(
            rustix::mount::unmount("/data/cover", rustix::mount::UnmountFlags::DETACH).is_err()
        );
        assert!(mountns::is_mount_point("/dev/null").unwrap());
    };
    in_user_namespace(child, |pid, socket| rootfs.serve_sources(pid, socket, after(60.0)).unwrap());
    let alone = |_: &UnixStream| {
        assert_eq!(rootfs.mount(after(60.0)).unwrap_err().kind(), ErrorKind::PermissionDenied);
    };
    in_user_namespace(alone, |_, _| ());
}

fn a_missing_source_ends_both_sides() {
    let rootfs = mapped([bind("private/absent", "/data", "rbind")]);
    let child = |socket: &UnixStream| {
        let error = rootfs.mount_with_sources(socket, after(60.0)).unwrap_err();
        assert!(error.to_string().ends_with("the runtime did not send its source"), "{error}");
    };
    in_user_namespace(child, |pid, socket| {
        let error = rootfs.serve_sources(pid, socket, after(60.0)).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::NotFound, Some("/data".as_ref())));
    });
}

/// Whichever system call fails, the result is an error or the whole root filesystem.
fn a_fault_never_leaves_a_path_unprotected() {
    shared_tmpfs("src");
    let mounts = [bind("src", "/a/data", "rbind,ro,rslave"), tmpfs("/etc", "ro,tmpcopyup")];
    let mut config = with(mounts.into_iter().chain([tmpfs("/link", "nosuid")]));
    config["root"]["readonly"] = true.into();
    config["linux"]["maskedPaths"] = json!(["/proc/version", "/secrets", "/link/../secrets"]);
    config["linux"]["readonlyPaths"] = json!(["/proc/sys"]);
    let (rootfs, host, mut wanted) = (read(&config), mounts_below(Path::new("/")), None);
    testkit::sweep_faults(|trial| {
        sh("rm -rf rootfs; mkdir -p rootfs/etc/a rootfs/secrets; ln -s run rootfs/link");
        let look = |thread: &Path| {
            let table = MountTable::from_file(thread.join("mountinfo")).unwrap();
            let row = |it: mountns::Mount<'_>| {
                let (point, options) = (it.mount_point().display(), it.fs_options());
                format!("{point} {} {} {options}", it.flags(), it.propagation().is_slave())
            };
            let files = ["root/dev", "root/etc"].map(|path| names(thread.join(path)));
            (table.iter().map(row).collect::<Vec<_>>(), files)
        };
        match build_and_look(trial, || (), || whole(&rootfs), look) {
            Ok(found) => assert_eq!(&found, wanted.get_or_insert_with(|| found.clone())),
            Err(error) => assert!(trial.was_disturbed(), "{error}"),
        }
        assert_eq!(mounts_below(Path::new("/")), host);
    });
}
