use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use mountns::{Api, Bind, MountStatus, MountTable};
use rustix::mount::{MountFlags, mount};
use testkit::{Namespace, Need, Test, sh, tmpfs};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        a_thread_reads_its_own_table,
        one_path_needs_no_table: [STATMOUNT],
        the_live_table_reads_as_findmnt_reads_it: [Need::Program("findmnt")],
        saved_tables_read_as_findmnt_reads_them: [Need::Program("findmnt"), Need::Env("NODEKIT_TABLES")],
        twins_are_not_users,
    ];
    tests.extend(each_way![agrees_with_the_table, awkward_names_come_back_exactly]);
    tests
}

fn agrees_with_the_table(api: Api) {
    tmpfs_each(&["covered/inner", "covered", "stack", "stack"]);
    sh("mkdir -p covered/inner dir/sub same slave; mount --make-shared stack; mount --bind dir same
        mount --bind stack slave; mount --make-slave slave; mount --make-shared slave
        mount --options-mode ignore -o remount,ro,nosuid,strictatime,size=1m covered");
    let table = MountTable::current().unwrap();
    let cases = [
        ("covered/inner", false),
        ("covered", true),
        ("stack", true),
        ("slave", true),
        ("same", true),
        ("same/sub", false),
        ("dir", false),
    ];
    for (path, is_mount_point) in cases {
        let (live, listed) =
            (MountStatus::with_api(path, api).unwrap(), table.holding(at(path)).unwrap());
        assert_eq!(live.is_mount_point(), is_mount_point, "{path}");
        assert_eq!(mountns::is_mount_point(path).unwrap(), is_mount_point, "{path}");
        assert_eq!((live.id(), live.parent_id()), (listed.id(), listed.parent_id()), "{path}");
        assert_eq!((live.root(), live.mount_point()), (listed.root(), listed.mount_point()));
        assert_eq!((live.device(), live.fs_type()), (listed.device(), listed.fs_type()));
        assert_eq!((live.flags(), live.atime()), (listed.flags(), listed.atime()));
        assert_eq!(live.propagation(), listed.propagation());
        assert_eq!(live.source().unwrap(), listed.source());
        assert_eq!(live.fs_options().unwrap().get("size").is_some(), path.starts_with("covered"));
        assert_eq!(live.is_fs_read_only(), path.starts_with("covered"));
    }
    // The upper of two stacked mounts is the one that counts.
    assert!(MountStatus::with_api("stack", api).unwrap().propagation().is_shared());
    assert!(mountns::is_mount_point("/").unwrap());
    assert!(!mountns::is_mount_point("absent/too").unwrap());
}

fn awkward_names_come_back_exactly(api: Api) {
    let long = vec!["x".repeat(200); 15].join("/");
    let names: [&[u8]; 5] =
        [b"a b\tc\nd", br"back\040slash\", b"\xff\r\"#", b" - ", long.as_bytes()];
    for (name, source) in names.into_iter().zip(["", "a #b", "-", r"\134", "none"]) {
        let path = testkit::scratch().join(OsStr::from_bytes(name));
        std::fs::create_dir_all(&path).unwrap();
        mount(source, &path, "tmpfs", MountFlags::empty(), None).unwrap();
        let table = MountTable::current().unwrap();
        assert_eq!(table.mounted_at(&path).unwrap().source(), source);
        let status = MountStatus::with_api(&path, api).unwrap();
        assert_eq!(status.mount_point().as_os_str(), path.as_os_str());
        assert_eq!(status.source().unwrap(), source);
    }
}

fn a_thread_reads_its_own_table() {
    let other = Namespace::copy();
    other.run(|| tmpfs("theirs"));
    assert_eq!(other.run(mounts), ["theirs"]);
    assert!(mounts().is_empty());
    assert!(MountTable::of_process(other.pid()).unwrap().mounted_at(at("theirs")).is_some());
}

fn one_path_needs_no_table() {
    sh("mkdir source; mount -t tmpfs none /proc");
    assert!(MountTable::current().is_err());
    let bind = Bind::new("source").read_only(true).create_target(true);
    assert!(bind.ensure("target").unwrap().is_changed());
    assert!(!bind.ensure("target").unwrap().is_changed());
    assert!(MountStatus::of("target").unwrap().is_mount_point());
    assert!(mountns::Unmount::new().remove_target(true).ensure("target").unwrap().is_changed());
}

fn assert_reads_as_findmnt(file: &std::path::Path) {
    let columns = "ID,MAJ:MIN,FSROOT,TARGET,FSTYPE,SOURCE,OPT-FIELDS";
    let mut findmnt = std::process::Command::new("findmnt");
    findmnt.args(["--json", "--list", "--nofsroot", "--output", columns, "--tab-file"]).arg(file);
    let theirs: serde_json::Value =
        serde_json::from_slice(&findmnt.output().unwrap().stdout).unwrap();
    let (theirs, ours) =
        (theirs["filesystems"].as_array().unwrap(), MountTable::from_file(file).unwrap());
    assert_eq!(ours.len(), theirs.len(), "{file:?}");
    for (ours, theirs) in ours.iter().zip(theirs) {
        let text =
            |key: &str| OsStr::new(theirs[key].as_str().unwrap_or_default().trim_matches(' '));
        let tags = ours.tags().collect::<Vec<_>>().join(OsStr::new(" "));
        assert_eq!(theirs["id"], ours.id().get());
        assert_eq!(text("maj:min"), ours.device().to_string().as_str());
        assert_eq!(
            [text("fsroot"), text("target")],
            [ours.root(), ours.mount_point()].map(|p| p.as_os_str())
        );
        assert_eq!(
            [text("fstype"), text("source"), text("opt-fields")],
            [ours.fs_type(), ours.source(), &tags]
        );
    }
}

fn the_live_table_reads_as_findmnt_reads_it() {
    tmpfs_each(&["a b", "tab\there", "new\nline"]);
    sh("mount --make-rshared .; cat /proc/self/mountinfo >table");
    assert_reads_as_findmnt(&at("table"));
}

/// `NODEKIT_TABLES` is a directory of `*.txt` tables.
fn saved_tables_read_as_findmnt_reads_them() {
    let files = std::fs::read_dir(std::env::var_os("NODEKIT_TABLES").unwrap()).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let tables: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|e| e == "txt")).collect();
    assert!(!tables.is_empty());
    tables.iter().for_each(|table| assert_reads_as_findmnt(table));
}

fn twins_are_not_users() {
    tmpfs_each(&["kubelet", "share"]);
    sh(
        "mount --make-shared kubelet; mkdir -p alias share/one/sub share/two; mount --bind kubelet alias",
    );
    for (source, target) in [("share/one", "kubelet/staged1"), ("share/two", "kubelet/staged2")] {
        Bind::new(source).create_target(true).ensure(target).unwrap();
    }
    let users = || {
        let table = MountTable::current().unwrap();
        let staged = table.mounted_at(at("kubelet/staged1")).unwrap();
        staged.same_source().map(|mount| mount.mount_point().to_owned()).collect::<Vec<_>>()
    };
    // Neither its twin under `alias` nor the other volume on the same share is a user.
    assert!(mounts().contains(&"alias/staged1".to_owned()) && users().is_empty());
    Bind::new("kubelet/staged1/sub").create_target(true).ensure("pod").unwrap();
    assert_eq!(users(), [at("pod")]);
}
