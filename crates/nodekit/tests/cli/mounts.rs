//! `nodekit mounts`, `reach`, `bind`, `unmount` and `health`.

use std::process::{Command, Stdio};

use serde_json::json;
use testkit::{Bindfs, DeafFuse, Namespace, Need, scratch, sh, tmpfs, wait_until};

use crate::run::{NODEKIT, nodekit};

const MOVE_MOUNT: Need = Need::Syscall("mount_setattr", libc::SYS_mount_setattr as u32);

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![
        a_peer_bind_propagates_both_ways,
        mounts_prints_a_tree_and_json,
        mounts_keeps_odd_bytes_off_the_terminal,
        mounts_masks_passwords_in_sources,
        bad_tables_are_named,
        lists_show_what_mountinfo_shows_or_unknown: [Need::Program("mount")],
        an_excerpt_calls_no_mount_uncovered,
        fences_and_colours_are_ignored,
        reach_answers_for_processes_and_files,
        bind_and_unmount_converge,
        a_bind_on_the_root_advises_no_unmount,
        unmount_blames_the_working_directory,
        racing_processes_make_one_mount,
        bind_goes_into_a_container: [MOVE_MOUNT],
        dead_and_hung_mounts_are_told_and_removed: [Need::Fuse, Need::Program("bindfs")],
        the_command_exits_when_its_time_is_up: [Need::Fuse, Need::PidNamespace],
        the_work_ends_with_the_command: [Need::Fuse, Need::Program("bindfs"), Need::PidNamespace],
        sigchld_may_be_ignored_and_stderr_closed: [Need::Program("bash")],
        the_work_is_done_inline_if_no_process_can_start,
        the_commands_own_stderr_can_be_bound,
    ]
}

const TABLE: &str = "\
20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
21 20 8:1 /csi /local/csi rw shared:7 master:1 - ext4 /dev/sda1 rw
23 20 8:1 /task /local ro - ext4 /dev/sda1 rw
22 21 0:40 / /local/csi/v rw - tmpfs  rw
24 20 0:41 / /k/pods/6d1f0c52/volumes/kubernetes.io~csi/pvc-1/mount rw - cifs //h/s rw,password=hunter2
25 20 0:41 /a /k/pods/6d1f0c52/volume-subpaths/pvc-1/app/0 rw - cifs //h/s rw
26 20 8:1 /c /k/pods/6d1f0c52/volume-subpaths/settings/app/1 rw - ext4 /dev/sda1 rw
";

fn mounts_prints_a_tree_and_json() {
    std::fs::write("table", format!("\u{feff}{}", TABLE.replace('\n', "\r\n\r\n  "))).unwrap();
    let tree = nodekit(["mounts", "table"]).exits(0).stdout;
    let lines: Vec<_> = tree.lines().collect();
    let expected = [
        "/  shared:1  ext4 /dev/sda1",
        "├─/local/csi  shared:7 master:1  ext4 /dev/sda1[/csi]  covered by /local",
        "│ └─/local/csi/v  private  tmpfs   covered by /local",
        "├─/local  private  ext4 /dev/sda1[/task]  ro",
    ];
    assert_eq!(lines[..4], expected);
    assert!(
        lines[4].starts_with("├─/k/pods") && lines[4].ends_with("volume pvc-1, pod 6d1f0c52)"),
        "{tree}"
    );

    let run = nodekit(["mounts", "table", "--json"]).exits(0);
    let json = run.json();
    let fields = ["id", "parent", "root", "mount_point", "fs_type", "source", "shared", "master"];
    let row = |row: usize| json!(fields.map(|field| json[row].get(field).unwrap()));
    assert_eq!(row(1), json!([21, 20, "/csi", "/local/csi", "ext4", "/dev/sda1", 7, 1]));
    assert_eq!(row(3), json!([22, 21, "/", "/local/csi/v", "tmpfs", "", null, null]));
    assert_eq!(
        json!([4, 5, 6].map(|row| &json[row]["csi"]["volume"])),
        json!(["pvc-1", "pvc-1", null])
    );
    assert!(!run.stdout.contains("hunter2") && !tree.contains("hunter2"));
    assert_eq!(sh(&format!("{NODEKIT} mounts - <table")), tree);
}

fn mounts_keeps_odd_bytes_off_the_terminal() {
    std::fs::write("table", b"1 0 0:1 / /\xff\x1b[2J\\012 rw - t s\x07 rw\n").unwrap();
    assert_eq!(nodekit(["mounts", "table"]).stdout, "/\\xff\\x1b[2J\\x0a  private  t s\\x07\n");
    let json = nodekit(["mounts", "table", "--json"]).json();
    assert_eq!(json[0]["mount_point"], "/\u{fffd}\x1b[2J\n");
    assert_eq!(json[0]["mount_point_bytes"], json!(b"/\xff\x1b[2J\n"));
}

fn mounts_masks_passwords_in_sources() {
    for masked in ["https://u:***@h/x", "//bob%***@srv/x", "me@host:/x"] {
        let source = masked.replace("***", "hunter2");
        std::fs::write("table", format!("1 0 0:1 / / rw - t {source} rw\n")).unwrap();
        assert_eq!(nodekit(["mounts", "table"]).stdout, format!("/  private  t {masked}\n"));
        assert_eq!(nodekit(["mounts", "table", "--json"]).json()[0]["source"], masked);
    }
    std::fs::write("table", b"1 0 0:1 / / rw - t //u:pw@\xff rw\n").unwrap();
    let json = nodekit(["mounts", "table", "--json"]).json();
    assert_eq!(json[0]["source_bytes"], json!(b"//u:***@\xff"));
}

fn lists_show_what_mountinfo_shows_or_unknown() {
    sh("mkdir 'a b' c; mount -t tmpfs 'x y' 'a b'; mount -t tmpfs -o ro //u:hunter2@h 'a b'");
    sh("mount -t tmpfs '' c; cat /proc/mounts >proc; mount >printed");
    let unknown = json!("unknown");
    let whole = nodekit(["mounts", "--json"]).exits(0).json();
    for file in ["proc", "printed"] {
        let text = std::fs::read_to_string(file).unwrap();
        std::fs::write(file, format!("\u{feff}{}...\r\n", text.replace('\n', "\r\n\r\n"))).unwrap();
        let listed = nodekit(["mounts", file, "--json"]).exits(0).json();
        assert_eq!(listed.as_array().unwrap().len(), whole.as_array().unwrap().len());
        let rows = listed.as_array().unwrap().iter().zip(whole.as_array().unwrap());
        for (listed, whole) in rows.rev().take(3) {
            for (field, value) in whole.as_object().unwrap() {
                let is_shown =
                    ["mount_point", "fs_type", "source", "flags", "csi"].contains(&&**field);
                assert_eq!(&listed[field], if is_shown { value } else { &unknown }, "{field}");
            }
        }
        let text = nodekit(["mounts", file]).exits(0).stdout;
        assert!(text.contains("/a b  unknown  tmpfs //u:***@h  ro  same mount point"), "{text}");
        assert!(!text.contains("private"), "{text}");
        nodekit(["reach", "/", "--from", file, "--to", file]).exits(2);
    }
    for line in ["a on /b type c", "a on /b on /c type d (rw)", "1 0 0:1 / / rw - t s rw"] {
        std::fs::write("table", format!("a on / type b (rw)\n{line}\n")).unwrap();
        assert!(nodekit(["mounts", "table"]).exits(2).stderr.contains("line 2 "), "{line}");
    }
}

fn an_excerpt_calls_no_mount_uncovered() {
    for dots in ["...", "  [...]", "…", ". . ."] {
        let cut = |line: &str| if line.starts_with("24") { dots } else { line }.to_owned() + "\n";
        std::fs::write("table", TABLE.lines().map(cut).collect::<String>()).unwrap();
        let json = nodekit(["mounts", "table", "--json"]).exits(0).json();
        let fields =
            [&json[0]["covered_by"], &json[1]["covered_by"], &json[1]["shared"], &json[4]["csi"]];
        assert_eq!(json!(fields), json!(["unknown", 23, 7, "unknown"]));
        assert!(
            nodekit(["mounts", "table"]).stdout.contains("\nunknown: the mounts that were cut")
        );
    }
    for (text, cause) in [("...\n", "lists no mounts"), ("...\n\noops\n", "line 3 ")] {
        std::fs::write("table", text).unwrap();
        assert!(nodekit(["mounts", "table"]).exits(2).stderr.contains(cause), "{text}");
    }
}

fn fences_and_colours_are_ignored() {
    for table in [TABLE, "/dev/vda1 on / type ext4 (rw)\n", "/dev/vda1 / ext4 rw 0 0\n"] {
        std::fs::write("table", table).unwrap();
        let plain = nodekit(["mounts", "table"]).exits(0).stdout;
        let matched = table.replace("rw", "\x1b[01;31m\x1b[Krw\x1b[m\x1b[K");
        std::fs::write("table", format!("```text\n{matched}```")).unwrap();
        assert_eq!(nodekit(["mounts", "table"]).exits(0).stdout, plain);
        for prompt in ["$", "root@node:~#", "[root@node ~]#"] {
            std::fs::write("table", format!("{prompt} show\n{table}{prompt} ")).unwrap();
            assert_eq!(nodekit(["mounts", "table"]).exits(0).stdout, plain);
            std::fs::write("table", format!("{table}{prompt} show\n{table}")).unwrap();
            nodekit(["mounts", "table"]).exits(2);
        }
    }
    std::fs::write("table", "//me@server/c$ on /mnt type cifs (rw)\n").unwrap();
    assert!(nodekit(["mounts", "table"]).exits(0).stdout.contains("//me@server/c$"));
}

fn bad_tables_are_named() {
    std::fs::write("table", format!("{TABLE}oops\n")).unwrap();
    let cases = [
        ("table", "table: line 8 "),
        ("absent", "No such file"),
        ("/dev/null", "lists no mounts"),
        ("4194999", "no process 4194999"),
        ("/dev/zero", "256 MiB"),
    ];
    for (source, cause) in cases {
        let run = nodekit(["mounts", source, "--json"]).exits(2);
        assert!(run.stdout.is_empty() && run.stderr.contains(cause), "{run:?}");
    }
}

fn reach_answers_for_processes_and_files() {
    let volume = tmpfs("csi").join("volume").display().to_string();
    sh("mount --make-shared csi");
    // The chain of masters from here to `last` goes through `middle`.
    let further = || {
        let next = Namespace::copy();
        next.run(|| {
            sh(&format!(
                "cd {}; mount --make-slave csi; mount --make-shared csi",
                scratch().display()
            ))
        });
        next
    };
    let middle = further();
    let last = middle.run(further);
    let [host, middle, last] =
        [std::process::id(), middle.pid(), last.pid()].map(|pid| pid.to_string());
    let reach =
        |from: &str, to: &str| nodekit(["reach", &volume, "--from", from, "--to", to, "--json"]);

    let yes = reach(&host, &last).exits(0).json();
    assert_eq!(
        json!([yes["verdict"], yes["appears_at"], yes["cause"], yes["fix"]]),
        json!(["yes", [volume], null, null])
    );
    let no = reach(&middle, &host).exits(1).json();
    assert_eq!(
        json!([no["verdict"], no["appears_at"], no["code"]]),
        json!(["no", [], "mount-slave"])
    );
    assert!(no["cause"].as_str().unwrap().contains("slave") && no["fix"].is_string());

    sh(&format!("cat /proc/{host}/mountinfo >host; cat /proc/{last}/mountinfo >last"));
    assert_eq!(reach("host", "last").exits(1).json()["verdict"], "unknown");
    let told =
        nodekit(["reach", &volume, "--from", "host", "--to", "last", "--via", &middle]).exits(0);
    assert_eq!(told.stdout, format!("yes: it appears at {volume}\n"));
    nodekit(["reach", "relative", "--from", "host", "--to", "last"]).exits(2);
}

fn changed(arguments: &[&str]) -> bool {
    nodekit(arguments.iter().chain(&["--json"])).exits(0).json()["changed"].as_bool().unwrap()
}

fn bind_and_unmount_converge() {
    tmpfs("source/sub");
    let bind = ["bind", "source", "target", "--read-only", "--recursive"];
    assert!(changed(&bind) && !changed(&bind));
    assert!(std::fs::write("target/sub/file", "").is_err());
    assert!(
        nodekit(["bind", "source", "target"]).exits(2).stderr.contains("as ro,relatime, not rw")
    );
    assert!(nodekit(["bind", "source", "no/parent"]).exits(2).stderr.contains("does not exist"));
    assert!(nodekit(["unmount", "target"]).exits(2).stderr.contains("--recursive"));
    let unmount = ["unmount", "target", "--recursive"];
    assert!(changed(&unmount) && !changed(&unmount) && !changed(&["unmount", "absent"]));
    assert_eq!(nodekit(["health", "source/sub"]).exits(0).stdout, "healthy\n");
    assert_eq!(
        nodekit(["health", "target", "--json"]).exits(1).json(),
        json!({"state": "unmounted"})
    );
    for timeout in ["0", "nan", "1e99", "soon"] {
        nodekit(["health", "target", "--timeout", timeout]).exits(2);
    }
}

fn a_bind_on_the_root_advises_no_unmount() {
    sh("mkdir source; ln -s / link");
    for root in ["/", "/..", "link"] {
        let said = nodekit(["bind", "source", root]).exits(2).stderr;
        assert!(said.contains("root directory") && !said.contains("nodekit unmount"), "{said}");
    }
    tmpfs("m");
    assert!(nodekit(["bind", "source", "m"]).exits(2).stderr.contains("`nodekit unmount m`"));
}

fn unmount_blames_the_working_directory() {
    let mount = tmpfs("m");
    let output = Command::new(NODEKIT).args(["unmount", "."]).current_dir(&mount).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(said.contains("your working directory") && said.contains("`cd /`"), "{said}");
    assert_eq!(said.matches("nodekit (pid").count(), 2, "{said}");
    assert!(changed(&["unmount", mount.to_str().unwrap()]));
}

fn racing_processes_make_one_mount() {
    sh("mkdir source");
    let start = |_| {
        Command::new(NODEKIT)
            .args(["bind", "source", "target"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for _ in 0..10 {
        let racers: Vec<_> = (0..8).map(start).collect();
        let mut said: Vec<_> =
            racers.into_iter().map(|racer| racer.wait_with_output().unwrap().stdout).collect();
        said.sort();
        assert_eq!(said[6..], [&b"target: already bound\n"[..], b"target: bound\n"]);
        assert!(changed(&["unmount", "--top", "target"]) && !changed(&["unmount", "target"]));
    }
}

fn bind_goes_into_a_container() {
    let container = Namespace::copy();
    tmpfs("source");
    sh("echo hello >source/file");
    let (pid, target) =
        (container.pid().to_string(), scratch().join("target").display().to_string());
    let bind = ["bind", "source", &target, "--into", &pid];
    assert!(changed(&bind) && !changed(&bind));
    assert_eq!(sh(&format!("cat /proc/{pid}/root{target}/file; find target -type f")), "hello\n");
    let conflict = nodekit(bind.into_iter().chain(["--read-only"])).exits(2);
    assert!(conflict.stderr.contains("inside that namespace"), "{conflict:?}");
    assert!(changed(&["unmount", &target, "--into", &pid]));
    nodekit(["bind", "source", "/x", "--into", "4194999"]).exits(2);
}

/// Were the probe a thread, the command could not exit, and this test would run into its limit.
fn dead_and_hung_mounts_are_told_and_removed() {
    drop(Bindfs::mount("share", "dead"));
    let stopped = Bindfs::mount("share", "stopped");
    stopped.stop();
    let _deaf = DeafFuse::mount("deaf");
    for (path, state) in [("dead", "broken"), ("stopped", "hung"), ("deaf", "hung")] {
        assert_eq!(
            nodekit(["health", path, "--timeout", "1", "--json"]).exits(1).json()["state"],
            state
        );
        assert!(changed(&["unmount", path]));
        assert_eq!(nodekit(["health", path]).exits(1).stdout, "unmounted\n");
    }
}

/// The output is read to its end, so nothing that is left stuck may hold the pipes either.
fn the_command_exits_when_its_time_is_up() {
    sh("mkdir source");
    let _deaf = DeafFuse::mount("deaf");
    for arguments in ["bind source deaf/a", "bind deaf/b source", "unmount deaf/c/d --json"] {
        let run = nodekit(arguments.split(' ').chain(["--timeout", "1"])).exits(2);
        assert!(run.stdout.is_empty() && run.stderr.contains("may yet take effect"), "{run:?}");
    }
    assert!(changed(&["unmount", "--force", "deaf"]));
}

fn the_work_ends_with_the_command() {
    sh("mkdir source");
    let server = Bindfs::uncached("share", "m");
    server.stop();
    let mut command = Command::new(NODEKIT).args(["bind", "source", "m/a"]).spawn().unwrap();
    let workers = || sh("grep -ls '^Name:.mountns' /proc/[0-9]*/task/*/status || true");
    wait_until("the work has begun", || !workers().is_empty());
    command.kill().unwrap();
    command.wait().unwrap();
    wait_until("the work has ended", || workers().is_empty());
    server.resume();
    assert!(!scratch().join("share/a").exists());
}

fn sigchld_may_be_ignored_and_stderr_closed() {
    sh("mkdir source");
    for set_up in ["trap '' CHLD", "exec 2>&-", "exec <&- 2>&-"] {
        let run = |arguments: &str| {
            let script = format!("{set_up}; exec \"$0\" {arguments}");
            let output = Command::new("bash").args(["-c", &script, NODEKIT]).output().unwrap();
            (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
        };
        assert_eq!(run("bind source target"), (0, "target: bound\n".into()));
        assert_eq!(run("bind absent target"), (2, String::new()));
        assert_eq!(run("unmount target"), (0, "target: unmounted\n".into()));
    }
}

fn the_work_is_done_inline_if_no_process_can_start() {
    // Without /proc the command cannot find its own program.
    sh("mkdir source");
    tmpfs("m");
    rustix::mount::mount_bind("source", "/proc").unwrap();
    assert!(changed(&["unmount", "m"]) && !changed(&["unmount", "m"]));
}

fn the_commands_own_stderr_can_be_bound() {
    assert_eq!(sh(&format!("{NODEKIT} bind /dev/stderr console 2>log")), "console: bound\n");
    assert_eq!(sh("echo line >console; cat log"), "line\n");
}

fn a_peer_bind_propagates_both_ways() {
    testkit::tmpfs("source");
    let target = testkit::tmpfs("parent").join("target");
    let refusal = nodekit(["bind", "source", "parent/target", "--peer"]).exits(2).stderr;
    assert!(refusal.contains("mount --make-shared") && !target.exists(), "{refusal}");
    sh("mount --make-shared source; mount --make-shared parent");
    // The target's namespace is this one, so the bind is not a copy that leaks back.
    let pid = std::process::id().to_string();
    nodekit(["bind", "source", target.to_str().unwrap(), "--peer", "--into", &pid]).exits(0);
    testkit::tmpfs("source/a");
    testkit::tmpfs("parent/target/b");
    sh("mountpoint parent/target/a; mountpoint source/b");

    // Sharing a slave would let the bind succeed, and its mounts would still not reach the master.
    sh("mkdir slave; mount --bind source slave; mount --make-slave slave");
    let refusal = nodekit(["bind", "slave", "parent/other", "--peer"]).exits(2).stderr;
    assert!(refusal.contains("the mount namespace of its master"), "{refusal}");
}
