//! The doctor in a pod, and on healthy nodes that are laid out in other ways.

use std::fs;

use nodekit_orchestrators::kubernetes::pod;
use nodekit_orchestrators::node::{Run, command, repository, shell};
use nodekit_orchestrators::{example, rows};
use serde_json::json;
use testkit::Test;

use super::site::Site;

const ROOT: &str = "/var/lib/kubelet";

pub fn tests() -> Vec<Test> {
    testkit::tests![the_doctor_is_quiet_and_still_finds_faults]
}

fn the_doctor_is_quiet_and_still_finds_faults() {
    rows::run(
        &Site::start(),
        rows![
            the_documented_debug_pod,
            a_pod_without_the_nodes_processes,
            a_backup_agent_and_the_chroot_of_gke,
            a_root_that_is_a_symlink,
            a_root_that_is_bound_from_another_disk,
            the_mount_namespace_of_openshift,
        ],
    );
}

/// Runs the manual's `kubectl debug` command with `subcommand` in place of `doctor`.
fn debug(site: &Site, subcommand: &str) -> String {
    let page = fs::read_to_string(repository("docs/doctor.md")).unwrap();
    let line = page.lines().find(|line| line.starts_with("kubectl debug node/")).unwrap();
    let line = line.replace("NAME", "node").replace("doctor", subcommand);
    let printed = site.cluster.shell(&line).run();
    let pod = printed.split(' ').find(|word| word.starts_with("node-debugger-")).expect(&printed);
    // kubectl loses what the container prints before it has attached.
    let log = site.cluster.kubectl(&format!("logs {pod}")).run();
    println!("{printed}");
    site.cluster.delete_pods(&[pod]);
    log
}

/// The pod has a copy of every volume under `/host`.
fn the_documented_debug_pod(site: &Site) {
    site.run("seen");
    let healthy = debug(site, "doctor");
    assert!(healthy.lines().any(|line| line.starts_with("No faults: ")), "{healthy}");

    let target = format!("{ROOT}/pods/*/volumes/kubernetes.io~csi/pv-db/mount");
    shell(&format!("mount --bind {target} {target}")).run();
    let broken = debug(site, "doctor");
    assert!(broken.contains("[mounts-stacked]"), "{broken}");
    assert!(broken.contains("pv-db of pod shop/seen"), "{broken}");
    let repaired = debug(site, "repair --yes");
    assert!(
        repaired.contains("remove 1 duplicate mount") && repaired.contains("No faults: "),
        "{repaired}"
    );
    site.finish("seen");
}

/// It has a cgroup namespace too, in which it delegates nothing.
fn a_pod_without_the_nodes_processes(site: &Site) {
    let mut confined = pod("confined", json!({"emptyDir": {}}));
    confined["spec"]["containers"][0]["image"] = json!(example::IMAGE);
    site.cluster.run(&confined);
    let report = site.cluster.exec("confined", "! nodekit doctor");
    assert!(report.starts_with("warning[node-unseen]"), "{report}");
    assert!(report.contains("kubectl debug node/") && !report.contains("No faults"), "{report}");
    assert_eq!(site.cluster.exec("confined", "cat /proc/self/cgroup | tail -n 1"), "0::/\n");
    assert!(!report.contains("cgroup"), "{report}");
    site.cluster.delete_pods(&["confined"]);
}

fn a_backup_agent_and_the_chroot_of_gke(site: &Site) {
    let copy = format!("/var/lib/containerized_mounter/rootfs{ROOT}");
    shell(&format!("mkdir -p {copy}; mount --rbind --make-rshared {ROOT} {copy}")).run();
    let mut agent = pod("backup", json!({"hostPath": {"path": format!("{ROOT}/pods")}}));
    agent["spec"]["containers"][0]["volumeMounts"][0]["mountPropagation"] =
        json!("HostToContainer");
    site.cluster.run(&agent);
    site.run("gke");
    let file = "*/volumes/kubernetes.io~csi/pv-db/mount/file";
    assert_eq!(site.cluster.exec("backup", &format!("cat /data/{file}")), "kept\n");
    assert_eq!(shell(&format!("cat {copy}/pods/{file}")).run(), "kept\n");
    site.finish("gke");
    site.cluster.delete_pods(&["backup"]);
    shell(&format!("mount --make-rprivate {copy}; umount --recursive {copy}")).run();
}

/// Moves kubelet's root to `/var/lib/disk`, and runs `attach` to bring it back to its path.
fn moved_root(site: &Site, pod: &str, attach: &str, detach: &str) {
    let Site { cluster, manifest, .. } = site;
    cluster.undeploy(manifest);
    let script = format!("mv {ROOT} /var/lib/disk; {attach}");
    cluster.restart_kubelet_after("", || drop(shell(&script).run()));
    cluster.deploy(manifest);
    site.run(pod);
    site.finish(pod);
    cluster.undeploy(manifest);
    let script = format!("{detach}; mv -T /var/lib/disk {ROOT}");
    cluster.restart_kubelet_after("", || drop(shell(&script).run()));
}

fn a_root_that_is_a_symlink(site: &Site) {
    moved_root(site, "linked", &format!("ln -s disk {ROOT}"), &format!("rm {ROOT}"));
}

fn a_root_that_is_bound_from_another_disk(site: &Site) {
    let attach = format!("mkdir {ROOT}; mount --bind /var/lib/disk {ROOT}");
    moved_root(site, "bound", &attach, &format!("umount --recursive {ROOT}"));
}

/// This is the last row, because it leaves kubelet in that namespace.
fn the_mount_namespace_of_openshift(site: &Site) {
    let (cluster, mut manifest) = (&site.cluster, site.manifest.clone());
    cluster.undeploy(&manifest);
    cluster.hide_mounts();
    cluster.deploy(&manifest);
    site.run("hidden");
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains("pv-db"));
    site.finish("hidden");

    manifest.volume_mount("pods")["mountPropagation"] = json!("None");
    cluster.deploy(&manifest);
    cluster.apply(&[site.volume.pod("private")]);
    cluster.wait_for_warning("private", "rpc error");
    rows::finding("mount-private", &["container plugin of pod kube-system/nodekit-csi-"]);

    let doctor = |option| command("nodekit").args(["doctor", option, "saved"]).output().unwrap();
    let [live, saved] =
        ["--save", "--from"].map(|it| String::from_utf8(doctor(it).stdout).unwrap());
    assert!(live.contains("[mount-private]"), "{live}");
    assert_eq!(live, saved);

    rows::repair();
    site.finish("private");
}
