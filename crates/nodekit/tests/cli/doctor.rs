//! `nodekit doctor`, with each fault built on the real kernel and then repaired as its fix says.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use csinode::doctor::Tables;
use serde_json::Value;
use testkit::{Bindfs, DeafFuse, Namespace, Need, Test, scratch, sh, tmpfs};

use crate::run::{NODEKIT, nodekit};

const ID: &str = "aa738bdf-87ba-efd0-cb76-ac653799285e";

/// An orchestrator's directories, under the scratch directory.
#[derive(Clone, Copy)]
struct Layout {
    name: &'static str,
    /// The directory for volumes, on the host and in the plugin.
    volumes: (&'static str, &'static str),
    /// Another bind that the plugin is given, above the first.
    above: (&'static str, &'static str),
    socket: &'static str,
    /// From the directory for volumes to a target.
    target: &'static str,
    /// How bad a leak under the source of `above` is.
    leak: &'static str,
}

const NOMAD: Layout = Layout {
    name: "nomad",
    volumes: ("nomad/client/csi/node/nfs", "local/csi"),
    above: ("nomad/alloc/0b0b0b0b-87ba-efd0-cb76-ac653799285e/plugin/local", "local"),
    socket: "nomad/client/csi/plugins/0b0b0b0b-87ba-efd0-cb76-ac653799285e",
    target: "per-alloc/aa738bdf-87ba-efd0-cb76-ac653799285e/web/rw-file-system-single-node-writer",
    leak: "error",
};

const KUBELET: Layout = Layout {
    name: "kubelet",
    volumes: ("var/lib/kubelet/pods", "var/lib/kubelet/pods"),
    above: ("srv/state", "var/lib"),
    socket: "var/lib/kubelet/plugins/nfs",
    target: "aa738bdf-87ba-efd0-cb76-ac653799285e/volumes/kubernetes.io~csi/web/mount",
    leak: "warning",
};

pub fn tests() -> Vec<Test> {
    const FUSE: &[Need] = &[Need::Fuse, Need::Program("bindfs")];
    const EXT4: &[Need] =
        &[Need::Loop, Need::Program("mkfs.ext4"), Need::Program("xfs_io"), Need::EXT4_SHUTDOWN];
    type Case = (&'static str, fn(Layout), &'static [Need]);
    let cases: [Case; 14] = [
        ("a_healthy_node_gets_one_line", a_healthy_node_gets_one_line, &[]),
        ("each_way_not_to_reach_the_host", each_way_not_to_reach_the_host, &[]),
        ("a_private_host_is_named", a_private_host_is_named, &[]),
        ("a_leak_is_removed_and_the_volume_stays", a_leak_is_removed_and_the_volume_stays, &[]),
        ("files_in_a_bare_target", files_in_a_bare_target, &[]),
        ("stacked_and_multiplying_mounts", stacked_and_multiplying_mounts, &[]),
        ("dead_and_hung_volumes", dead_and_hung_volumes, FUSE),
        ("a_local_volume_below_a_hung_server", a_local_volume_below_a_hung_server, FUSE),
        ("a_deleted_source_is_broken", a_deleted_source_is_broken, &[]),
        ("a_shut_down_ext4_is_broken", a_shut_down_ext4_is_broken, EXT4),
        ("saved_tables_give_the_same_findings", saved_tables_give_the_same_findings, &[]),
        ("a_failed_lookup_is_never_no_fault", a_failed_lookup_is_never_no_fault, &[Need::Root]),
        ("a_strict_host_gets_a_true_report", a_strict_host_gets_a_true_report, &[]),
        ("what_cannot_be_seen_is_listed", what_cannot_be_seen_is_listed, &[Need::Root]),
    ];
    let test = |layout: Layout, (name, body, needs): Case| {
        let test = Test::new(format!("doctor::{name}::{}", layout.name), move || {
            layout.make_host();
            body(layout);
        });
        needs.iter().copied().chain([Need::PidNamespace]).fold(test, Test::needs)
    };
    let mounts =
        [NOMAD, KUBELET].into_iter().flat_map(|layout| cases.map(|case| test(layout, case)));
    let cgroups = testkit::tests![
        a_busy_cgroup: [Need::Controller("hugetlb")],
        cgroups_that_cannot_be_opened_are_listed: [Need::Container],
    ];
    mounts.chain(cgroups).collect()
}

impl Layout {
    fn make_host(self) {
        [self.volumes.0, self.above.0, self.socket]
            .iter()
            .for_each(|path| fs::create_dir_all(path).unwrap());
        // So that the cgroup checks stay out of it, wherever the tests run.
        tmpfs("/sys/fs/cgroup");
        // Nor may the doctor take the test for a container, if it runs in one.
        sh("! mountpoint -q /etc/hosts || umount -l /etc/hosts");
        tmpfs("rootfs");
        sh("mount --make-shared .");
    }

    fn on_host(self) -> String {
        scratch().join(self.volumes.0).join(self.target).display().to_string()
    }

    /// Starts a plugin as a runtime would: rootfsPropagation, then each bind with its options.
    fn plugin(self, root: &str, binds: [((&str, &str), &str); 2]) -> Namespace {
        let mut script = format!("cd {}; mount --make-{root} .", scratch().display());
        for ((source, destination), options) in
            binds.into_iter().chain([((self.socket, "csi"), "private")])
        {
            script += &format!(
                "; mkdir -p rootfs/{destination}; mount --bind {source} rootfs/{destination}"
            );
            script.extend(
                options
                    .split_whitespace()
                    .map(|option| format!("; mount --make-{option} rootfs/{destination}")),
            );
        }
        let plugin = Namespace::copy();
        plugin.run(|| sh(&script));
        plugin
    }

    /// The plugin as every fix for its binds describes it.
    fn fixed_plugin(self) -> Namespace {
        self.plugin("shared", [(self.above, "private"), (self.volumes, "shared")])
    }

    fn publish(self, plugin: &Namespace) {
        let target =
            plugin.run(|| tmpfs(Path::new("rootfs").join(self.volumes.1).join(self.target)));
        plugin.run(|| fs::write(target.join("data"), "kept").unwrap());
    }

    fn assert_works(self, plugin: &Namespace) {
        self.publish(plugin);
        assert_eq!(sh(&format!("cat {}/data", self.on_host())), "kept");
        assert_healthy();
        nodekit(["unmount", &self.on_host()]).exits(0);
    }
}

#[track_caller]
fn assert_healthy() {
    let said = nodekit(["doctor"]).exits(0).stdout;
    assert!(said.starts_with("No faults: ") && said.lines().count() == 1, "{said}");
}

#[track_caller]
fn the_finding(code: &str) -> Value {
    let run = nodekit(["doctor", "--json", "--timeout", "3"]).exits(1);
    assert_eq!(run.codes(), [code], "{}", run.stdout);
    run.json()["findings"][0].take()
}

#[track_caller]
fn assert_says(finding: &Value, field: &str, expected: &str) {
    assert!(finding[field].as_str().unwrap().contains(expected), "{expected}: {finding:#}");
}

/// Runs the commands that follow the first line of a fix.
pub fn run_the_fix(finding: &Value) {
    let (_, commands) = finding["fix"].as_str().unwrap().split_once('\n').unwrap();
    sh(&format!("nodekit() {{ {NODEKIT} \"$@\"; }}\n{commands}"));
}

fn a_healthy_node_gets_one_line(layout: Layout) {
    // A plugin in the host's own namespace needs no sharing.
    sh("mount --make-private .");
    tmpfs(layout.on_host());
    assert_healthy();
    nodekit(["unmount", &layout.on_host()]).exits(0);

    // The directory is a mount of its own, and a service has a slave copy of the whole tree.
    sh(&format!("mount --make-shared .; mount --bind {0} {0}", layout.volumes.0));
    let service = Namespace::copy();
    service.run(|| sh("mount --make-rslave /"));
    let monitor = layout.plugin("slave", [(layout.above, ""), (layout.volumes, "")]);
    monitor.run(|| {
        sh(&format!("mount -o remount,bind,ro {}/rootfs/{}", scratch().display(), layout.volumes.1))
    });
    layout.assert_works(&layout.fixed_plugin());
}

fn each_way_not_to_reach_the_host(layout: Layout) {
    let (above, volumes) = (layout.above, layout.volumes);
    let cases = [
        ("slave", [(volumes, ""), (above, "")], "mount-covered", " before "),
        ("shared", [(volumes, ""), (above, "")], "mount-covered", " before "),
        ("shared", [(above, "private"), (volumes, "private")], "mount-private", "rshared"),
        ("slave", [(above, ""), (volumes, "")], "mount-slave", "rshared"),
        (
            "slave",
            [(above, ""), (volumes, "shared")],
            "mount-slave",
            "rootfsPropagation set to shared",
        ),
        (
            "private",
            [(above, ""), (volumes, "shared")],
            "other-peer-group",
            "rootfsPropagation set to shared",
        ),
    ];
    for (root, binds, code, fix) in cases {
        let plugin = layout.plugin(root, binds);
        let finding = the_finding(code);
        assert_eq!([&finding["severity"], &finding["details"]["plugin"]], ["error", "nfs"]);
        assert_says(&finding, "message", &format!("cat (pid {})", plugin.pid()));
        let offers = |cure| finding["fix"].as_str().unwrap().contains(cure);
        let is_nomad = layout.name == "nomad";
        assert_says(
            &finding,
            "fix",
            if is_nomad { fix } else { "mountPropagation: Bidirectional" },
        );
        assert_eq!(offers("rootfsPropagation"), is_nomad);
        assert_eq!([offers("docker driver"), offers("/usr/local/sbin/runc")], [is_nomad; 2]);
        assert_eq!(offers("--peer"), is_nomad && (root, code) == ("slave", "mount-covered"));
        drop(plugin);
        layout.assert_works(&layout.fixed_plugin());
    }
}

fn a_private_host_is_named(layout: Layout) {
    sh("mount --make-private .");
    let plugin = layout.plugin("private", [(layout.above, ""), (layout.volumes, "shared")]);
    let finding = the_finding("mount-private");
    drop(plugin);
    assert!(!finding["fix"].as_str().unwrap().contains("HostToContainer"), "{finding:#}");
    sh(finding["fix"].as_str().unwrap().split('`').nth(1).unwrap());
    layout.assert_works(&layout.fixed_plugin());
}

fn a_leak_is_removed_and_the_volume_stays(layout: Layout) {
    let plugin = layout.plugin("shared", [(layout.above, ""), (layout.volumes, "shared")]);
    if layout.leak == "error" {
        assert_says(&the_finding("volume-leaked"), "message", "every volume in");
    }
    layout.publish(&plugin);
    drop(plugin);
    let finding = the_finding("volume-leaked");
    assert_eq!(finding["severity"], layout.leak);
    assert_eq!([&finding["details"]["volume"], &finding["details"]["workload"]], ["web", ID]);
    run_the_fix(&finding);
    assert_healthy();
    fs::remove_dir_all(layout.above.0).unwrap();
    assert_eq!(sh(&format!("cat {}/data", layout.on_host())), "kept");
}

fn files_in_a_bare_target(layout: Layout) {
    let _plugin = layout.fixed_plugin();
    fs::create_dir_all(layout.on_host()).unwrap();
    assert_healthy();
    sh(&format!("echo lost >{}/file", layout.on_host()));
    let finding = the_finding("target-not-empty");
    assert_eq!([&finding["paths"][0], &finding["details"]["volume"]], [&layout.on_host(), "web"]);
    sh(&format!("mv {}/file .", layout.on_host()));
    assert_healthy();
}

fn stacked_and_multiplying_mounts(layout: Layout) {
    (0..2).for_each(|_| drop(tmpfs(layout.on_host())));
    let finding = the_finding("mounts-stacked");
    assert_says(&finding, "message", "2 mounts are stacked");
    assert_eq!(finding["details"]["workload"], ID);
    run_the_fix(&finding);
    assert_healthy();

    // A plugin that binds its shared directory into itself at each start.
    tmpfs("state");
    sh("for start in 1 2 3 4; do mkdir state/$start; mount --rbind state state/$start; done");
    for _ in 0..4 {
        let run = nodekit(["doctor", "--json"]);
        if run.status == 0 {
            break;
        }
        assert_eq!(run.codes(), ["mounts-multiplying"]);
        run_the_fix(&run.json()["findings"][0]);
    }
    assert_healthy();
    nodekit(["health", "state"]).exits(0);
}

fn a_local_volume_below_a_hung_server(layout: Layout) {
    let server = Bindfs::uncached("share", layout.volumes.0);
    tmpfs(layout.on_host());
    assert_healthy();
    server.stop();
    assert_eq!(the_finding("volume-hung")["paths"], serde_json::json!([layout.on_host()]));
    server.resume();
    assert_healthy();
}

fn dead_and_hung_volumes(layout: Layout) {
    let server = Bindfs::mount("share", layout.on_host());
    assert_healthy();
    drop(server);
    run_the_fix(&the_finding("volume-broken"));
    assert_healthy();

    let second = layout.on_host().replace("/web/", "/db/");
    let _servers = [layout.on_host(), second].map(DeafFuse::mount);
    let finding = the_finding("volume-hung");
    assert_eq!(
        (finding["paths"].as_array().unwrap().len(), &finding["details"]["workload"]),
        (2, &ID.into())
    );
    run_the_fix(&finding);
    assert_healthy();
}

fn a_deleted_source_is_broken(layout: Layout) {
    // Both volumes are on one filesystem, and only the second loses its source.
    let (web, db) = (layout.on_host(), layout.on_host().replace("/web/", "/db/"));
    sh(&format!("mkdir -p db web {db} {web}; mount --bind db {db}; mount --bind web {web}"));
    assert_healthy();
    sh("rmdir web");
    let finding = the_finding("volume-broken");
    assert_eq!(finding["paths"], serde_json::json!([web]));
    assert_says(&finding, "message", "its source has been deleted");
    run_the_fix(&finding);
    assert_healthy();
}

fn a_shut_down_ext4_is_broken(layout: Layout) {
    let target = layout.on_host();
    // The kernel detaches this loop device when it is unmounted.
    sh("truncate -s 16M image; mkfs.ext4 -q image");
    sh(&format!("mkdir -p {target}; mount -o loop image {target}"));
    assert_healthy();
    sh(&format!("xfs_io -x -c shutdown {target}"));
    let finding = the_finding("volume-broken");
    assert_says(&finding, "message", "its filesystem has been shut down");
    run_the_fix(&finding);
    assert_healthy();
}

fn saved_tables_give_the_same_findings(layout: Layout) {
    sh("mkdir secret; mount -t tmpfs //me:hunter2@host/share secret");
    let plugin = layout.plugin("slave", [(layout.volumes, ""), (layout.above, "")]);
    let live = nodekit(["doctor", "--json", "--save", "saved"]).exits(1);
    drop(plugin);
    let saved = nodekit(["doctor", "--json", "--from", "saved"]).exits(1);
    assert_eq!(live.codes(), ["mount-covered"]);
    assert_eq!(saved.stdout, live.stdout);

    // The first release saved only the tables.
    sh("mv saved/facts.json .");
    let released = nodekit(["doctor", "--json", "--from", "saved"]).exits(1);
    assert_eq!(released.json()["findings"][0]["fix"], live.json()["findings"][0]["fix"]);
    assert!(released.json()["unchecked"][0].as_str().unwrap().contains("health"));
    sh("mv facts.json saved");
    let text = sh("cat saved/*");
    assert!(text.contains("//me:***@host") && !text.contains("hunter2"));
    assert!(nodekit(["doctor", "--save", "saved"]).exits(2).stderr.contains("exists"));

    // No test may change the machine's own limit.
    sh("wc -l <saved/host.mountinfo >saved/mount-max");
    assert!(
        nodekit(["doctor", "--json", "--from", "saved"])
            .codes()
            .contains(&"mount-limit".to_owned())
    );
    sh("ln -sf /dev/zero saved/mount-max");
    assert!(nodekit(["doctor", "--from", "saved"]).exits(2).stderr.contains("1 MiB"));
    nodekit(["doctor", "--from", "secret"]).exits(2);
}

fn a_failed_lookup_is_never_no_fault(layout: Layout) {
    tmpfs(layout.on_host().replace("/web/", "/db/"));
    sh(&format!("mkdir -p {0}; echo lost >{0}/file", layout.on_host()));
    let tables = Tables::gather(1).unwrap();
    testkit::sweep_faults(|trial| {
        let report = trial.run(|| tables.check_volumes(testkit::after(60.0)));
        assert!(report.find("target-not-empty").is_some() || !report.unchecked().is_empty());
        assert!(report.find("volume-broken").is_none() || trial.errno() == Some(libc::EIO));
        assert!(!report.to_string().contains("in time"), "{report}");
    });
    testkit::sweep_faults(|trial| {
        if let Err(error) = trial.run(|| tables.save("saved")) {
            assert_eq!(fs::exists("saved").unwrap(), !error.not_undone().is_empty(), "{error}");
        }
        sh("rm -rf saved");
    });

    let host = Namespace::copy();
    let tables = Tables::gather(host.pid()).unwrap();
    drop(host);
    let report = tables.check_volumes(testkit::after(60.0));
    assert!(report.unchecked().iter().any(|what| what.contains("the host's root")), "{report}");
}

fn a_strict_host_gets_a_true_report(_: Layout) {
    // Standard error is a closed pipe, and then a full disk.
    let streams: [Stdio; 2] =
        [std::io::pipe().unwrap().1.into(), fs::File::create("/dev/full").unwrap().into()];
    for (stderr, directory) in streams.into_iter().zip(["one", "two"]) {
        let mut doctor = Command::new(NODEKIT);
        let output = doctor.args(["doctor", "--save", directory]).stderr(stderr).output().unwrap();
        assert!(output.status.success() && output.stdout.starts_with(b"No faults: "), "{output:?}");
    }

    let tables = Tables::gather(1).unwrap();
    testkit::deny_syscalls(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
    let report = tables.check_volumes(testkit::after(60.0));
    assert!(report.unchecked()[0].contains("no thread could be started"), "{report}");
}

fn what_cannot_be_seen_is_listed(layout: Layout) {
    let _plugin = layout.plugin("slave", [(layout.volumes, ""), (layout.above, "")]);
    fs::copy(NODEKIT, "nodekit").unwrap();
    let output = Command::new("./nodekit").arg("doctor").uid(65534).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(said.contains("warning[node-unseen]"), "{said}");
    assert!(
        said.contains("not checked: the namespaces of 1 process(es)")
            && !said.contains("No faults:"),
        "{said}"
    );
}

/// In a PID namespace of its own it could not move the harness, so other findings may turn up too.
fn a_busy_cgroup() {
    let host = std::process::id().to_string();
    let is_found = |before: &[&str]| {
        let codes = nodekit([before, &["doctor", "--json", "--host", &host]].concat()).codes();
        codes.iter().any(|code| code == "cgroup-has-processes")
    };
    assert!(is_found(&[]));
    assert!(!is_found(&["cgroup", "nest", "--", NODEKIT]));
}

fn cgroups_that_cannot_be_opened_are_listed() {
    // This is the test's own scratch cgroup.
    sh("chmod 700 /sys/fs/cgroup");
    fs::copy(NODEKIT, "nodekit").unwrap();
    let output = Command::new("./nodekit").arg("doctor").uid(65534).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(said.contains("not checked: the cgroups: cannot open"), "{said}");
}
