//! `nodekit oci wrap` and `oci fix --in-place`, with a script in place of the runtime.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use testkit::{Bindfs, DeafFuse, Need, Test, scratch, sh, tmpfs};

use crate::cures::{PLUGIN, WORKLOAD};
use crate::run::{NODEKIT, nodekit};

const CONFIG: &str = "b/config.json";
const ALLOC: &str = "nomad/alloc/ae59fc0c-4932-e7cf-c547-9fc00b40e69e";

pub fn tests() -> Vec<Test> {
    testkit::tests![
        only_create_and_run_are_fixed,
        other_containers_are_untouched,
        a_plugin_is_fixed_wholly_or_not_at_all,
        an_unreadable_config_goes_to_the_runtime,
        the_process_is_handed_over_as_it_was,
        the_search_never_loops,
        the_search_ends_at_the_runtime: [Need::Fuse],
        a_full_disk_loses_nothing,
        a_kill_leaves_no_file,
        a_filesystem_without_unnamed_files_works: [Need::Fuse, Need::Program("bindfs")],
        standard_input_avoids_a_hung_source: [Need::Fuse],
        the_log_never_holds_up_the_runtime,
        the_owner_and_mode_stay: [Need::Root],
        in_place_takes_files_only,
        csi_plugin_picks_the_bind,
    ]
}

/// Makes the recorded plugin's directories, and a bundle `b` with its config, which it returns.
fn plugin() -> Value {
    let nomad = tmpfs("nomad");
    sh("mount --make-shared nomad");
    tmpfs("b/rootfs");
    let text = PLUGIN.replace("/opt/nomad", nomad.to_str().unwrap());
    let mut config: Value = serde_json::from_str(&text).unwrap();
    for mount in config["mounts"].as_array_mut().unwrap() {
        match mount["source"].as_str().unwrap() {
            source if source.contains("/nomad/") => fs::create_dir_all(source).unwrap(),
            source if source.starts_with('/') => mount["source"] = "/dev/null".into(),
            _ => {}
        }
    }
    fs::write(CONFIG, config.to_string()).unwrap();
    config
}

fn mount<'a>(config: &'a mut Value, destination: &str) -> &'a mut Value {
    let mut mounts = config["mounts"].as_array_mut().unwrap().iter_mut();
    mounts.find(|mount| mount["destination"] == destination).unwrap()
}

fn contents() -> String {
    fs::read_to_string(CONFIG).unwrap()
}

/// Wraps the creation of a container. Returns whether the config changed, and the log's messages.
#[track_caller]
fn create(config: impl ToString) -> (bool, String) {
    fs::write(CONFIG, config.to_string()).unwrap();
    fs::write("log", "").unwrap();
    let arguments = "--log log --log-format json create --bundle b id";
    let run = nodekit(format!("oci wrap echo {arguments}").split(' ')).exits(0);
    assert_eq!((run.stdout.trim_end(), run.stderr.as_str()), (arguments, ""));
    let message = |line| {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert_ne!(entry["level"], "error");
        format!("{}\n", entry["msg"].as_str().unwrap())
    };
    let log = fs::read_to_string("log").unwrap();
    (contents() != config.to_string(), log.lines().map(message).collect())
}

#[track_caller]
fn assert_left(config: impl ToString, why: &str) {
    let (changed, log) = create(config);
    assert!(!changed && log.contains(why) && log.lines().count() == 1, "{log}");
}

fn script(path: &str, body: &str) {
    sh(&format!("mkdir -p $(dirname {path})"));
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    sh(&format!("chmod +x {path}"));
}

fn only_create_and_run_are_fixed() {
    let config = plugin().to_string();
    for (directory, arguments, is_fixed) in [
        (".", "create --bundle b id", true),
        (".", "--root create --debug run -d --pid-file -b -b b id", true),
        (".", "-root=r --rootless true create id -bundle=b", true),
        (".", "--cgroup-manager disabled run -bb id", true),
        (".", "run --future --bundle other --bundle b id", true),
        ("b", "run --detach id", true),
        ("b", "run -- -b", true),
        ("b", "run --bundle= id", true),
        (".", "--cgroup-man disabled --log-f json run --bun b id", true),
        (".", "run -db b id", true),
        (".", "run -b b --conf other.json id", false),
        (".", "run -b b -df other.json id", false),
        ("b", "run --bund elsewhere id", false),
        ("b", "run --bundle elsewhere id", false),
        ("b", "run --bundle", false),
        ("b", "run --config other.json id", false),
        ("b", "run --help", false),
        ("b", "--version create", false),
        ("b", "--root run state id", false),
        ("b", "exec id run --bundle .", false),
        ("b", "spec --bundle .", false),
        ("b", "", false),
    ] {
        fs::write(CONFIG, &config).unwrap();
        sh(&format!("cd {directory}; {NODEKIT} oci wrap true {arguments}"));
        assert_eq!(contents() != config, is_fixed, "{arguments}");
    }
}

fn other_containers_are_untouched() {
    let plugin = plugin();
    let with = |edit: &dyn Fn(&mut Value)| {
        let mut config = plugin.clone();
        edit(&mut config);
        config
    };
    let from = |source: &str| {
        fs::create_dir_all(source).unwrap();
        with(&|config| mount(config, "/local/csi")["source"] = json!(scratch().join(source)))
    };
    let without_socket = |destination: &str, options: Value| {
        with(&|config| {
            mount(config, "/csi")["source"] = "/dev/null".into();
            mount(config, "/local/csi")["options"] = options.clone();
            mount(config, "/local/csi")["destination"] = destination.into();
        })
    };
    for config in [
        serde_json::from_str(WORKLOAD).unwrap(),
        from("nomad/data"),
        from("nomad/client/csi/controller/nfs"),
        from("nomad/kubelet/pods"),
        from(&format!("{ALLOC}/task/local/csi/node/nfs")),
        from("nomad/client/csi/node/nfs/per-alloc/a/volume/rw/csi/node/nfs"),
        with(&|config| mount(config, "/local/csi")["options"] = json!(["rbind", "ro"])),
        without_socket("/backup", json!(["rbind"])),
        without_socket("/local/csi", json!(["rbind", "rslave"])),
    ] {
        assert_eq!(create(&config), (false, String::new()), "{}", config["mounts"]);
    }
    assert!(create(without_socket("/local/csi", json!(["rbind"]))).0);
    assert!(create(with(&|config| mount(config, "/local/csi")["destination"] = "/v".into())).0);

    for set in ["bounding", "effective"] {
        let config = with(&|it| it["process"]["capabilities"][set] = json!(["CAP_CHOWN"]));
        assert_left(config, "lacks CAP_SYS_ADMIN");
    }
    assert_left(with(&|config| config["process"] = json!({})), "lacks CAP_SYS_ADMIN");
    assert_left(with(&|it| it["linux"]["namespaces"][0]["type"] = "user".into()), "user namespace");
    let linked = from("nomad/client/csi/node/link");
    sh("rmdir nomad/client/csi/node/link; ln -s $PWD/nomad/data nomad/client/csi/node/link");
    assert_left(linked, "which is not Nomad's directory for a plugin");
}

fn a_plugin_is_fixed_wholly_or_not_at_all() {
    let plugin = plugin();
    let (changed, log) = create(&plugin);
    assert!(changed && log.contains("added \"rshared\" to /local/csi"), "{log}");
    assert_eq!(create(contents()), (false, String::new()));
    assert!(create(format!("\u{feff}{plugin:#}").replace('\n', "\r\n")).0);

    let mut leaking = plugin.clone();
    let below = json!({"destination": "/local/csi/x", "type": "tmpfs", "source": "tmpfs"});
    leaking["mounts"].as_array_mut().unwrap().push(below);
    assert_left(leaking, "also mounted at the host's");
    sh("mkdir nomad/client/csi/monolith/nodekit-csi/per-alloc");
    let mut masking = plugin.clone();
    masking["linux"]["maskedPaths"] = json!(["/local/csi/per-alloc"]);
    assert_left(masking, "masked or read-only path");
    let mut joining = plugin.clone();
    joining["linux"]["namespaces"] = json!([{"type": "mount", "path": "/proc/1/ns/mnt"}]);
    assert_left(joining, "may not reach the host");
    let mut failing = plugin.clone();
    mount(&mut failing, "/local")["options"] = json!(["rbind", "ro"]);
    assert_left(failing, "read-only");
    sh(&format!("touch {ALLOC}/plugin/local/csi"));
    assert_left(&plugin, "/local/csi is not a directory (it is the host's");
    sh(&format!("rm {ALLOC}/plugin/local/csi; mkdir {ALLOC}/plugin/local/file"));
    let mut uncovering = plugin.clone();
    let file = json!({"destination": "/local/file", "source": "/dev/null", "options": ["bind"]});
    uncovering["mounts"].as_array_mut().unwrap().insert(0, file);
    assert_left(uncovering, "/local/file is a directory (it is the host's");
    sh("mount --make-private nomad");
    assert_left(&plugin, "mount --make-shared");
}

fn an_unreadable_config_goes_to_the_runtime() {
    let text = plugin().to_string().replace("NOMAD_DC=dc1", "KEY=hunter2");
    for broken in [&text[..text.len() / 2], "", "[]", r#"{"mounts": "hunter2"}"#] {
        assert_left(broken, "the config was not checked");
        let log = sh("cat log");
        assert!(!log.contains("hunter2") && log.matches(" column ").count() <= 1, "{log}");
        assert_eq!(nodekit("oci wrap true run -b b id".split(' ')).exits(0).stderr, "");
    }
    script("reader", "cat b/config.json");
    let wrap = format!("{NODEKIT} oci wrap ./reader run -b b id");
    assert_eq!(
        sh(&format!("rm {CONFIG}; mkfifo {CONFIG}; echo text >{CONFIG} & {wrap}")),
        "text\n"
    );
    fs::remove_file(CONFIG).unwrap();
    nodekit("oci wrap true run -b b id".split(' ')).exits(0);
}

fn the_process_is_handed_over_as_it_was() {
    let config = plugin().to_string();
    // Each command reads its own /proc/self, so no shell comes between.
    let observers = [
        "cat /proc/self/environ",
        "cat /proc/self/cmdline",
        "cat /proc/self/limits",
        "grep -E '^(Sig[BI]|Umask)' /proc/self/status",
        "find /proc/self/fd/ -lname /dev/* -printf %f:%l,",
    ];
    for start in ["", "trap '' PIPE HUP; umask 27; exec <&- 2>&- 7</dev/zero", "trap '' XFSZ"] {
        for observer in observers {
            let run = |wrapper: &str| {
                let call =
                    format!("set -f\n{start}\nexec env --block-signal=USR1 {wrapper} {observer}");
                Command::new("sh").args(["-c", &call]).output().unwrap()
            };
            let direct = run("");
            assert!(!direct.stdout.is_empty(), "{direct:?}");
            assert_eq!(run(&format!("{NODEKIT} oci wrap")), direct, "{start}");
        }
    }

    script("runtime", r#"printf '[%s]' $$ "$@"; cat; exit 42"#);
    let words = "run -b b '' -- --json --help \"$(printf '\\377')\" 'a b'";
    let call = format!("echo $$; exec {NODEKIT} oci wrap ./runtime {words} <{CONFIG}");
    let output = Command::new("sh").args(["-c", &call]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let (pid, rest) = text.split_once('\n').unwrap();
    assert_eq!(rest, format!("[{pid}][run][-b][b][][--][--json][--help][\u{fffd}][a b]{config}"));
    assert_eq!((output.status.code(), contents() != config), (Some(42), true));
    assert_eq!(nodekit("oci wrap -- echo a --json".split(' ')).exits(0).stdout, "a --json\n");
}

fn the_search_never_loops() {
    script("real/runc", "echo real \"$@\"");
    script("script/runc", &format!("exec {NODEKIT} oci wrap runc \"$@\""));
    script("other/runc", "echo other; exec \"${0%/*}\"/../link/runc \"$@\"");
    script("runc", "echo relative");
    sh(&format!(
        "mkdir -p link copy copy2 data directory/runc; ln -s {NODEKIT} link/runc; touch data/runc
         cp {NODEKIT} copy/runc; cp {NODEKIT} copy2/runc"
    ));
    let run = |path: &str, command: &str| {
        let path = path.replace('@', &format!("{}/", scratch().display()));
        sh(&format!("PATH={path}; {command} --version 2>&1 || echo $?"))
    };
    let wrap = format!("{NODEKIT} oci wrap runc");
    for path in [
        "@link:@real",
        "@link:@link:@data:@directory:@absent::.:@real",
        "@copy:@link:@copy2:@copy:@real",
        "@script:@link:@script:@real",
        "@real:@link",
        "@real",
    ] {
        for command in ["runc", "link/runc", "copy/runc", &wrap] {
            assert_eq!(run(path, command), "real --version\n", "{path}: {command}");
        }
    }
    assert_eq!(run("@other:@link:@real", "runc"), "other\nreal --version\n");
    let none = "nodekit: there is no runc on the PATH, other than nodekit itself\n2\n";
    assert_eq!(run("@link:@copy:@script", "runc"), none);
    assert_eq!(run("@link", "runc --log log --log-format=json"), none);
    assert_eq!(serde_json::from_str::<Value>(&sh("cat log")).unwrap()["level"], "error");
    assert!(nodekit(["oci", "wrap", "data/runc"]).exits(2).stderr.contains("Permission denied"));
    assert_eq!(sh(&format!("env -i {NODEKIT} oci wrap echo found")), "found\n");
}

fn the_search_ends_at_the_runtime() {
    script("real/runc", "echo real");
    sh(&format!("mkdir link hung; ln -s {NODEKIT} link/runc"));
    let _server = DeafFuse::mount("hung");
    let start = "timeout -s KILL 20 env PATH=$PWD/link:$PWD/real:$PWD/hung";
    for command in ["runc", &format!("{NODEKIT} oci wrap runc")] {
        assert_eq!(sh(&format!("{start} {command} state id")), "real\n");
    }
}

fn a_full_disk_loses_nothing() {
    let config = plugin().to_string();
    // The last page of the log has room for the start of a line.
    let log = format!("{}\n", " ".repeat(rustix::param::page_size() - 20));
    sh("mount -t tmpfs -o size=512k,huge=never full b; mkdir b/rootfs");
    fs::write(CONFIG, &config).unwrap();
    fs::write("b/log", &log).unwrap();
    sh("! cat /dev/zero >b/filler");
    let assert_intact = || {
        assert_eq!((contents(), sh("cat b/log")), (config.clone(), log.clone()));
        assert_eq!(sh("ls -A b"), "config.json\nfiller\nlog\nrootfs\n");
    };
    let wrap = |log| format!("{NODEKIT} oci wrap echo {log} create -b b id 2>&1");
    assert!(sh(&wrap("")).contains("No space left on device"));
    assert_eq!(sh(&wrap("--log b/log")), "--log b/log create -b b id\n");
    let fix = nodekit(["oci", "fix", "b", "--csi-plugin", "--in-place"]).exits(2);
    assert!(fix.stderr.contains("No space left") && !fix.stderr.contains("changed:"), "{fix:?}");
    assert_intact();

    sh(": >b/filler");
    assert!(sh(&format!("ulimit -f 1; {}", wrap(""))).ends_with("\ncreate -b b id\n"));
    assert_intact();
}

fn a_kill_leaves_no_file() {
    let config = plugin().to_string();
    let fix = format!("{NODEKIT} oci fix b --csi-plugin --in-place");
    let signal = sh(&format!("ulimit -c 0; ulimit -f 1; {fix} || kill -l $?"));
    assert_eq!((signal.as_str(), contents()), ("XFSZ\n", config.clone()));
    assert_eq!(sh("ls -A b"), "config.json\nrootfs\n");

    // A kill between the link and the rename leaves this.
    fs::write("b/.nodekit-config.json", "").unwrap();
    assert!(create(&config).0);
    assert_eq!(sh("ls -A b"), "config.json\nrootfs\n");
}

fn a_filesystem_without_unnamed_files_works() {
    let _server = Bindfs::mount("files", "fuse");
    fs::write("fuse/config.json", PLUGIN).unwrap();
    nodekit(["oci", "fix", "fuse", "--csi-plugin", "--in-place"]);
    assert_eq!(sh("ls -A files; grep -c rshared files/config.json"), "config.json\n1\n");
}

fn standard_input_avoids_a_hung_source() {
    plugin();
    let _server = DeafFuse::mount("nomad/client/csi");
    let fix = format!("{NODEKIT} oci fix - --csi-plugin <{CONFIG} || test $? = 1");
    assert!(sh(&fix).contains("rshared"));
}

fn the_log_never_holds_up_the_runtime() {
    let config = plugin().to_string();
    let (reader, full) = std::io::pipe().unwrap();
    let size = rustix::pipe::fcntl_getpipe_size(&full).unwrap();
    std::io::Write::write_all(&mut &full, &vec![0; size]).unwrap();
    sh("mkfifo fifo");
    for (stderr, log) in [
        (full.try_clone().unwrap(), "/dev/stderr"),
        (std::io::pipe().unwrap().1, ""),
        (full.try_clone().unwrap(), "fifo"),
        (full.try_clone().unwrap(), "absent/log"),
        (full.try_clone().unwrap(), "journald:id"),
        (full, "file:text"),
    ] {
        fs::write(CONFIG, &config).unwrap();
        let mut command = Command::new(NODEKIT);
        command.args(["oci", "wrap", "true", "--log", log, "run", "-b", "b", "id"]);
        assert!(
            command.stderr(stderr).status().unwrap().success() && contents() != config,
            "{log}"
        );
    }
    drop(reader);
    assert_eq!(sh("ls"), "b\nfifo\nnomad\ntext\n");
    assert!(sh("cat text").starts_with("nodekit: changed: "));
}

fn the_owner_and_mode_stay() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    const ACL: &str = "system.posix_acl_access";
    let config = plugin().to_string();
    // Version 2, then user::rw-, user:7:r--, group::---, mask::r-- and other::---.
    let entries = [[0x6_0001, !0], [0x4_0002, 7], [0x4, !0], [0x4_0010, !0], [0x20, !0]];
    let words = [2u32].into_iter().chain(entries.into_iter().flatten());
    let acl: Vec<u8> = words.flat_map(u32::to_le_bytes).collect();
    let state = || {
        let (file, mut acl) = (fs::metadata(CONFIG).unwrap(), [0; 64]);
        let length = getxattr(CONFIG, ACL, &mut acl);
        (file.uid(), file.gid(), file.mode(), length, acl)
    };
    sh(&format!("mv {CONFIG} b/real; ln -s real {CONFIG}; chown 12:34 b/real; chmod 440 b/real"));
    for (path, attribute) in [("b", "system.posix_acl_default"), (CONFIG, ACL)] {
        setxattr(path, attribute, &acl, XattrFlags::empty()).unwrap();
        let before = state();
        assert!(create(&config).0);
        assert_eq!(state(), before);
        assert!(fs::symlink_metadata(CONFIG).unwrap().is_symlink());
    }
}

fn in_place_takes_files_only() {
    plugin();
    let printed = nodekit(["oci", "fix", "b", "--csi-plugin"]).stdout;
    let fix = || nodekit(["oci", "fix", "b", "--csi-plugin", "--in-place"]);
    assert_eq!((fix().stdout, contents()), (String::new(), printed));
    let inode = fs::metadata(CONFIG).unwrap().ino();
    fix();
    assert_eq!(fs::metadata(CONFIG).unwrap().ino(), inode);
    for path in ["-", "/dev/null"] {
        assert!(
            nodekit(["oci", "fix", path, "--in-place"]).exits(2).stderr.contains("regular file")
        );
    }
}

fn csi_plugin_picks_the_bind() {
    fs::write("plugin", PLUGIN).unwrap();
    fs::write("workload", WORKLOAD).unwrap();
    let fix = |arguments: &str| nodekit(format!("oci fix {arguments}").split(' '));
    let picked = fix("plugin --csi-plugin").stdout;
    assert!(picked != PLUGIN && picked == fix("plugin --bidirectional /local/csi").stdout);
    assert!(!fix("plugin --csi-plugin --private /local/csi").exits(1).stdout.contains("shared"));
    assert!(fix("workload --csi-plugin --in-place").exits(2).stderr.contains("--bidirectional"));
    assert_eq!(sh("cat workload"), WORKLOAD);
}
