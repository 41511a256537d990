//! Each finding, and the configs that must not get it.

use std::fs;
use std::os::unix::fs::symlink;

use ocispec_helpers::mountns::MountTable;
use ocispec_helpers::oci_spec::runtime::Spec;
use ocispec_helpers::{CgroupDriver, Check, Features, Runtime, Severity, Verdict};
use rstest::rstest;
use serde_json::json;

use crate::common::*;

#[rstest]
#[case("", "/local=/s:rbind /localdata=/t:rbind /local/x=tmpfs", "")]
#[case("", "/a/./b//=tmpfs /x/../a=tmpfs", "mount-covered")]
#[case("", "/a=tmpfs /a=tmpfs", "mount-covered")]
#[case("", "/sys/fs/cgroup=cgroup:ro /sys=/sys:rbind", "mount-covered")]
#[case(
    "",
    "/dev=tmpfs /dev/pts=devpts /dev=/dev:rbind",
    "standard-mount-replaced standard-mount-replaced"
)]
#[case("", "/dev/pts=devpts /dev=tmpfs", "mount-covered")]
#[case("", "/a=/s:rbind,rshared", "root-defeats-propagation")]
#[case("rprivate", "/a=/s:rbind,rslave", "root-defeats-propagation")]
#[case("rslave", "/a=/s:rbind,rslave /b=/t:rbind", "")]
#[case("shared", "/a=/s:rbind,rshared /b=/t:rbind,rslave /b/c=tmpfs", "")]
#[case("shared", "/a=/s:rbind", "bind-leaks")]
#[case("shared", "/a=/s:rbind,slave", "bind-leaks")]
#[case("shared", "/a=/s:rbind /a/b=tmpfs", "mount-leaks bind-leaks")]
#[case("shared", "/a=/s:rbind,rshared /a/b=/t:rbind,rprivate", "mount-leaks")]
#[case(
    "shared",
    "/a=/s:rbind,rshared /b=/s:rbind,rslave /b/x/y=tmpfs /a/x=tmpfs",
    "mount-covered mount-leaks"
)]
#[case("", "/v=/n/csi/node/nfs:rbind,rprivate", "csi-bind-not-bidirectional")]
#[case("", "/local/csi=/n/csi/controller/nfs:rbind /pods=/var/lib/kubelet/pods:rbind", "")]
#[case("Shared", "", "unknown-root-mode")]
#[case("", "/a=/s:rbind,ro,rw", "contradictory-options")]
#[case("", "/a=tmpfs:noatime,relatime", "contradictory-options")]
#[case("", "/a=/s:rbind,ro,ro,private,rprivate", "")]
#[case("", "/a=/s:rbind,mode=777", "useless-option")]
#[case("", "/a=/s:rbind,sync", "useless-option")]
#[case("", "/a=/s:rbind,copy-symlink", "unsupported-option")]
#[case("", "/a=/s:ro", "bind-option-missing")]
#[case("", "/a=/s:rbind,idmap", "id-mapping-incomplete")]
#[case("", "a=tmpfs", "relative-destination")]
#[case("", "/=tmpfs", "destination-is-root")]
#[case("", "/a=tmpfs /b=rootfs/a/x:rbind", "source-missing")]
#[case("", "/sys/fs/cgroup=cgroup:nosuid", "cgroup-writable-without-namespace")]
fn a_config_alone(#[case] root: &str, #[case] mounts: &str, #[case] expected: &str) {
    let report = Check::new().run(&document(root, mounts)).unwrap();
    assert_eq!(codes(&report), expected, "{report}");
    assert!(report.findings().iter().all(|finding| finding.fix().is_some()));
    let spec: Spec = serde_json::from_value(value(root, mounts)).unwrap();
    assert_eq!(Check::new().run(&spec).unwrap(), report);
}

#[rstest]
#[case(json!({"namespaces": [{"type": "pid"}]}), "no-mount-namespace")]
#[case(json!({"namespaces": [{"type": "mount"}, {"type": "user"}]}), "user-namespace-defeats-propagation")]
#[case(json!({"maskedPaths": ["/sys/firmware", "/proc/keys"]}), "mask-leaks")]
#[case(json!({"CgroupsPath": "/a"}), "miscased-key")]
#[case(json!({"cgroupsPath": "/system.slice:docker:a"}), "cgroups-path-invalid")]
fn the_rest_of_linux(#[case] mut linux: serde_json::Value, #[case] expected: &str) {
    let mut config = value("", "/sys=/sys:rbind,rshared");
    linux["rootfsPropagation"] = "shared".into();
    config["linux"] = linux;
    assert_eq!(codes(&Check::new().run(&parse(&config)).unwrap()), expected);
}

#[test]
fn a_difference_names_its_runtime() {
    let config = document("", "/a=/s:rbind,rslave");
    let report = Check::new().run(&config).unwrap();
    let finding = &report.findings()[0];
    assert_eq!((finding.severity(), finding.detail("runtime")), (Severity::Warning, Some("crun")));
    assert!(finding.message().contains("under crun but not runc"), "{finding}");
    assert!(Check::new().runtime(Runtime::Runc).run(&config).unwrap().is_clean());

    let table = MountTable::parse(b"1 0 8:1 / / rw shared:1 - ext4 a rw").unwrap();
    let receives = |check: Check| check.predict(&config).unwrap().mounts()[0].receives();
    assert_eq!(receives(Check::new().host(&table)), Verdict::Unknown);
    assert_eq!(receives(Check::new().host(&table).runtime(Runtime::Runc)), Verdict::Yes);
    assert_eq!(receives(Check::new().runtime(Runtime::Runc)), Verdict::Unknown);
    assert_eq!(receives(Check::new().runtime(Runtime::Crun)), Verdict::No);
}

#[rstest]
#[case("shared:2", "rshared", "")]
#[case("", "rslave", "host-defeats-propagation")]
#[case("master:9", "rslave", "bind-receives-from-master")]
#[case("shared:2 master:9", "rslave", "")]
#[case("shared:2 master:9", "rshared", "")]
#[case("master:9", "rprivate", "")]
#[case("master:9", "rshared", "host-defeats-propagation")]
#[case("", "nosuid", "")]
fn the_top_mount_of_the_source_is_judged(
    #[case] tags: &str,
    #[case] name: &str,
    #[case] expected: &str,
) {
    let text = format!(
        "1 0 8:1 / / rw - ext4 a rw\n2 1 0:2 / /run rw shared:7 - tmpfs a rw\n3 2 0:3 / /run rw {tags} - tmpfs a rw"
    );
    let table = MountTable::parse(text.replace("  ", " ").as_bytes()).unwrap();
    let config = document("shared", &format!("/a=/run/x:rbind,{name}"));
    assert_eq!(codes(&Check::new().host(&table).run(&config).unwrap()), expected);
}

#[rstest]
#[case::master_here("shared:9")]
#[case::master_elsewhere("shared:1")]
fn a_source_on_a_slave(#[case] root_tags: &str) {
    let text =
        format!("1 0 8:1 / / rw {root_tags} - ext4 a rw\n2 1 8:1 /x /s rw master:9 - ext4 a rw");
    let table = MountTable::parse(text.as_bytes()).unwrap();
    let run = |mounts| Check::new().host(&table).run(&document("shared", mounts)).unwrap();

    let report = run("/a=/s/dir:rbind,rslave");
    let [finding] = report.findings() else { panic!("{report}") };
    assert!(report.is_clean() && finding.severity() == Severity::Info);
    assert!(finding.message().contains("only mounts made on its master"), "{finding}");
    assert_eq!(finding.fix(), Some("if they must, first run `mount --make-shared /s`"));
    assert!(finding.paths().eq(["/a", "/s"].map(std::path::Path::new)));

    let report = run("/a=/s/dir:rbind,rshared");
    let [finding] = report.findings() else { panic!("{report}") };
    assert_eq!(finding.severity(), Severity::Error);
    let (always, elsewhere) = finding.fix().unwrap().split_once('\n').unwrap();
    assert!(always.contains("from its master") && always.contains("--make-shared /s`"), "{always}");
    assert!(elsewhere.starts_with("If the master is in another mount namespace"), "{elsewhere}");
    // PrivateMounts= leaves a slave that is shared, which does not get this finding.
    assert!(elsewhere.contains("MountFlags=slave") && !elsewhere.contains("PrivateMounts"));
}

#[test]
fn a_slave_is_found_behind_a_symlink() {
    let host = tempfile::tempdir().unwrap();
    fs::create_dir(host.path().join("s")).unwrap();
    symlink("/s", host.path().join("link")).unwrap();
    let text = b"1 0 8:1 / / rw shared:1 - ext4 a rw\n2 1 8:2 / /s rw master:9 - ext4 b rw";
    let table = MountTable::parse(text).unwrap();
    let check = Check::new().host(&table).host_root(host.path());
    let report = check.run(&document("rslave", "/a=/link:rbind,rslave")).unwrap();
    assert_eq!(codes(&report), "bind-receives-from-master");
}

#[test]
fn what_was_not_checked_says_how_to_check_it() {
    let mut config = value("rslave", "/a=/s:rbind,ro,rslave /a/b=tmpfs");
    config["linux"]["cgroupsPath"] = "/a".into();
    let report = Check::new().run(&parse(&config)).unwrap();
    assert_eq!(report.unchecked().len(), 6, "{report}");
    assert!(report.unchecked().iter().all(|what| what.contains(". To check, ")), "{report}");
}

#[rstest]
#[case("system.slice:runc:a", CgroupDriver::Cgroupfs, "cgroups-path-wrong-driver")]
#[case("/runc/a", CgroupDriver::Systemd, "cgroups-path-wrong-driver")]
#[case("/runc/a", CgroupDriver::Cgroupfs, "")]
fn the_cgroup_path_suits_the_driver(
    #[case] path: &str,
    #[case] driver: CgroupDriver,
    #[case] expected: &str,
) {
    let config = parse(&json!({"linux": {"cgroupsPath": path}}));
    assert_eq!(codes(&Check::new().cgroup_driver(driver).run(&config).unwrap()), expected);
    let unaided = Check::new().run(&config).unwrap();
    assert!(unaided.is_clean() && unaided.unchecked()[0].contains("cgroup driver"));
}

#[test]
fn features_show_what_the_runtime_lacks() {
    let stated = br#"{"ociVersionMin": "1", "ociVersionMax": "1", "mountOptions": ["rbind"]}"#;
    let features = Features::parse(stated).unwrap();
    let run = |mounts| codes(&Check::new().features(&features).run(&document("", mounts)).unwrap());
    assert_eq!(run("/a=/s:rbind,rro"), "runtime-lacks-feature");
    assert_eq!(run("/a=/s:rbind /b=tmpfs:size=1m,inode64"), "");
}

#[test]
fn a_failed_lookup_is_listed_and_is_no_missing_file() {
    let top = tempfile::tempdir().unwrap();
    symlink("loop", top.path().join("loop")).unwrap();
    let check = Check::new().host_root(top.path().join("loop")).rootfs(top.path());
    let report = check.run(&document("", "/a=/s:rbind")).unwrap();
    assert_eq!(codes(&report), "");
    assert!(report.unchecked().iter().any(|what| what.contains("loop/s: Too many")), "{report}");
}

#[test]
fn files_are_looked_at_only_inside_their_roots() {
    let top = tempfile::tempdir().unwrap();
    let (host, rootfs) = (top.path().join("host"), top.path().join("rootfs"));
    [&host.join("s/there"), &rootfs].map(fs::create_dir_all).into_iter().for_each(Result::unwrap);
    symlink("../../../b", rootfs.join("up")).unwrap();
    symlink("loop", rootfs.join("loop")).unwrap();
    symlink("/s", host.join("link")).unwrap();
    let run = |mounts| {
        codes(&Check::new().host_root(&host).rootfs(&rootfs).run(&document("", mounts)).unwrap())
    };
    assert_eq!(run("/up/x=tmpfs /b=tmpfs"), "mount-covered");
    assert_eq!(run("/loop/x=tmpfs"), "symlink-loop");
    assert_eq!(run("/a=/link:rbind,ro /a/there=tmpfs"), "");
    assert_eq!(run("/a=/link:rbind,ro /a/not=tmpfs"), "mount-point-missing");
    assert_eq!(run("/a=/etc:rbind"), "source-missing");

    let blind = Check::new().run(&document("", "/a=/s:rbind,ro /a/not=tmpfs")).unwrap();
    assert!(blind.is_clean() && blind.unchecked()[0].contains("mount point of /a/not"), "{blind}");
}

#[test]
fn secrets_and_control_characters_stay_out() {
    let config = document("", "/a\u{1b}=/s:rbind,password=hunter2");
    let text = format!("{} {config:?}", Check::new().run(&config).unwrap());
    assert!(
        text.contains("password") && !text.contains("hunter2") && !text.contains('\u{1b}'),
        "{text}"
    );
}

#[test]
fn binds_that_double_at_each_step_are_given_up_on() {
    let mounts: String = (0..40).map(|at| format!(" /a/{at}=/s:rbind,rshared")).collect();
    let report =
        Check::new().run(&document("shared", &format!("/a=/s:rbind,rshared {mounts}"))).unwrap();
    assert_eq!(codes(&report), "too-complex");
}

#[test]
fn the_largest_config_is_followed_to_its_end() {
    let pair = |at| format!(" /m/{at}=/s/{at}:rbind,rshared /m/{at}/x=tmpfs");
    let report =
        Check::new().run(&document("shared", &(0..5000).map(pair).collect::<String>())).unwrap();
    assert_eq!(codes(&report), ["mount-leaks"; 5000].join(" "));
}
