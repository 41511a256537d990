//! Whether the host sees a publish. The test's own namespace is the host's.

use std::fs;

use csinode::*;
use mountns::{Propagation, Remount};
use testkit::{Namespace, Need, Test};

use crate::rig::*;

const COUNTS_READS: Need = Need::Probe("statmount-and-io", || {
    mountns::MountStatus::with_api("/", mountns::Api::Descriptor).map_err(|it| it.to_string())?;
    fs::metadata("/proc/self/io").map(drop).map_err(|error| error.to_string())
});

pub fn tests() -> Vec<Test> {
    testkit::tests![
        a_read_only_publish_is_read_only_on_the_host,
        the_callers_own_namespace_needs_no_sharing,
        a_mount_that_is_shared_with_no_one_is_refused,
        a_route_that_worked_is_checked_again,
        a_known_route_does_not_hide_a_new_leak,
        no_failure_lets_an_unseen_publish_through: [Need::Root],
        without_the_host_private_is_no_and_shared_is_unknown,
        staging_need_not_reach_the_host,
        a_stage_that_kubelet_or_nomad_would_not_see_is_refused,
        the_check_at_startup_leaves_a_shared_mount_to_the_first_call,
        a_publish_reads_no_table_once_the_route_is_known: [COUNTS_READS],
    ]
}

/// A plugin's namespace, whose `csi` is a peer of the host's.
fn plugin() -> Namespace {
    directory("v.dir");
    mountns::ensure_shared(testkit::tmpfs("csi")).unwrap();
    Namespace::copy()
}

fn make(propagation: Propagation) {
    Remount::new().propagation(propagation).ensure(at("csi")).unwrap();
}

fn unstaged(host: Host) -> Node<Local> {
    Node::new(Local).staging(false).host(host)
}

fn hosts() -> [Host; 3] {
    let pid = std::process::id();
    [Host::Caller, Host::Process(pid), Host::Table(format!("/proc/{pid}/mountinfo").into())]
}

fn called() -> Request {
    writer("v").caller(std::process::id())
}

fn a_read_only_publish_is_read_only_on_the_host() {
    let plugin = plugin();
    std::os::unix::fs::symlink("csi", "link").unwrap();
    for node in hosts().map(unstaged) {
        for _ in 0..2 {
            let done = plugin.run(|| node.publish(&called().read_only(true), at("link/t"), soon()));
            assert_eq!(codes(done), [""; 0]);
        }
        assert_eq!(
            fs::write("csi/t/x", "").unwrap_err().kind(),
            std::io::ErrorKind::ReadOnlyFilesystem
        );
        plugin.run(|| node.unpublish("v", at("link/t"), soon())).unwrap();
        assert!(!at("csi/t").exists());
    }
}

fn the_callers_own_namespace_needs_no_sharing() {
    directory("v.dir");
    for node in hosts().map(unstaged) {
        assert_eq!(
            codes(node.refuse_unknown_reach(true).publish(&called(), at("t"), soon())),
            [""; 0]
        );
    }
}

fn a_mount_that_is_shared_with_no_one_is_refused() {
    let plugin = plugin();
    plugin.run(|| [Propagation::Slave, Propagation::Shared].map(make));
    for node in hosts().map(unstaged) {
        let published = plugin.run(|| node.publish(&called(), at("csi/t"), soon()));
        refused(published, ErrorKind::Precondition, "mount-slave");
        assert!(!at("csi/t").exists());
    }
    let report = plugin.run(|| unstaged(Host::Process(std::process::id())).check(&[&at("csi")]));
    assert!(report.find("mount-slave").is_some(), "{report}");
}

fn a_route_that_worked_is_checked_again() {
    let (plugin, node) = (plugin(), unstaged(Host::Caller));
    let publish = |name: &str| plugin.run(|| node.publish(&called(), at(name), soon()));
    directory("csi/covered");
    for name in ["csi/a", "csi/b"] {
        publish(name).unwrap();
        assert!(is_mounted(name));
    }
    make(Propagation::Slave);
    testkit::tmpfs("csi/covered");
    refused(publish("csi/covered/t"), ErrorKind::Precondition, "mount-covered");
    publish("csi/c").unwrap();
    make(Propagation::Private);
    refused(publish("csi/d"), ErrorKind::Precondition, "mount-private");
}

fn without_the_host_private_is_no_and_shared_is_unknown() {
    let _plugin = plugin();
    for host in [Host::Caller, Host::Table(at("missing"))] {
        let node = unstaged(host);
        refused(
            node.publish(&writer("v"), at("t"), soon()),
            ErrorKind::Precondition,
            "mount-private",
        );
        assert_eq!(codes(node.publish(&writer("v"), at("csi/t"), soon())), ["reach-unknown"]);
        let published = node.refuse_unknown_reach(true).publish(&writer("v"), at("csi/u"), soon());
        refused(published, ErrorKind::Precondition, "reach-unknown");
    }
}

fn staging_need_not_reach_the_host() {
    let (plugin, node, staging) = (plugin(), Node::new(Local), directory("s"));
    plugin.run(|| node.stage(&called(), &staging, soon())).unwrap();
    plugin.run(|| node.publish(&called(), at("csi/t"), soon())).unwrap();
    assert!(is_mounted("csi/t") && !is_mounted("s"));
}

fn a_stage_that_kubelet_or_nomad_would_not_see_is_refused() {
    let (plugin, node) = (plugin(), Node::new(Local));
    let kubelet = format!("csi/plugins/kubernetes.io/csi/x/{}/globalmount", "0".repeat(64));
    let paths = [&kubelet, "csi/staging/default/v/rw-file-system-single-node-writer"];
    for path in paths.map(directory) {
        let stage =
            |node: &Node<Local>, request| plugin.run(|| node.stage(&request, &path, soon()));
        let strict = node.clone().refuse_unknown_reach(true);
        refused(stage(&strict, writer("v")), ErrorKind::Precondition, "reach-unknown");
        assert_eq!(codes(stage(&strict, called())), [""; 0]);
        assert!(mountns::is_mount_point(&path).unwrap());
        assert_eq!(codes(stage(&node, writer("v"))), ["reach-unknown"]);
        plugin.run(|| node.unstage("v", &path, soon())).unwrap();
    }
    plugin.run(|| make(Propagation::Slave));
    let fixes = ["`mountPropagation: Bidirectional` on the volumeMount", "`driver = \"docker\"`"];
    for (path, fix) in paths.into_iter().zip(fixes) {
        for request in [called(), writer("v")] {
            let staged = plugin.run(|| node.stage(&request, at(path), soon()));
            let error = refused(staged, ErrorKind::Precondition, "mount-slave");
            assert!(error.to_string().contains(fix), "{error}");
            assert!(!plugin.run(|| is_mounted(path)));
        }
    }
}

fn the_check_at_startup_leaves_a_shared_mount_to_the_first_call() {
    let plugin = plugin();
    let check = |host| plugin.run(|| unstaged(host).check(&[&at("csi")]));
    let report = check(Host::Caller);
    assert!(report.find("reach-unknown").is_none(), "{report}");
    assert!(report.unchecked().iter().any(|it| it.contains("csi is shared")), "{report}");
    assert!(check(Host::Table(at("missing"))).find("reach-unknown").is_some());
    plugin.run(|| make(Propagation::Private));
    assert!(check(Host::Caller).find("mount-private").is_some());
}

fn a_publish_reads_no_table_once_the_route_is_known() {
    (0..500).for_each(|number| drop(testkit::tmpfs(format!("unrelated/{number}"))));
    let (plugin, node, staging) = (plugin(), Node::new(Local), directory("csi/s"));
    let bytes_read = || -> u64 {
        fs::read_to_string("/proc/self/io")
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    };
    let start = bytes_read();
    plugin.run(|| node.stage(&called(), &staging, soon())).unwrap();
    let staged = bytes_read();
    plugin.run(|| {
        node.publish(&called().staging_path(&staging), at("csi/t"), soon()).unwrap();
        node.stats("v", at("csi/t"), soon()).unwrap();
        node.unpublish("v", at("csi/t"), soon()).unwrap();
    });
    let (first, later) = (staged - start, bytes_read() - staged);
    assert!(first > 50_000 && later < 5_000, "{first} bytes, then {later}");
}

fn a_known_route_does_not_hide_a_new_leak() {
    let (plugin, node) = (plugin(), unstaged(Host::Caller));
    let publish = |name: &str| plugin.run(|| node.publish(&called(), at(name), soon()));
    for name in ["csi/a", "csi/b"] {
        publish(name).unwrap();
    }
    let leak = directory("nomad/alloc/0a1b2c3d-0000-4000-8000-000000000001/plugin/local/csi");
    testkit::sh(&format!("mount --bind csi {}", leak.display()));
    refused(publish("csi/c"), ErrorKind::Precondition, "volume-would-be-deleted");
    mountns::Unmount::new().ensure(leak).unwrap();
    publish("csi/c").unwrap();
}

/// Without the host's table, a mount that is shared would pass with a warning.
fn no_failure_lets_an_unseen_publish_through() {
    let (plugin, node) = (plugin(), unstaged(Host::Caller));
    plugin.run(|| [Propagation::Slave, Propagation::Shared].map(make));
    testkit::sweep_faults(|trial| {
        let publish = || node.publish(&called(), at("csi/t"), soon());
        assert!(plugin.run(|| trial.run(publish)).is_err() && !at("csi/t").exists());
    });
}
