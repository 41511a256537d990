//! Volumes that go wrong under a plugin that is deployed well.

use std::fs;

use nodekit_orchestrators::kubernetes::{Volume, pod};
use nodekit_orchestrators::node::{Run, command, eventually, shell};
use nodekit_orchestrators::rows;
use nodekit_orchestrators::rows::Finding;
use serde_json::{Value, json};
use testkit::{Bindfs, Need, Test};

use super::site::Site;

/// Shell patterns for the paths of `pv-db`, while it is the only volume and has one pod.
const TARGET: &str = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/pv-db/mount";
const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/nodekit-csi/*/globalmount";

/// The plugin's data directory on the node.
const DATA: &str = "/var/lib/nodekit-csi";

pub fn tests() -> Vec<Test> {
    testkit::tests![each_is_named_and_cured: [Need::Fuse, Need::Program("bindfs")]]
}

fn each_is_named_and_cured() {
    rows::run(
        &Site::start(),
        rows![
            a_log_shipper_without_propagation,
            a_log_shipper_that_blocks_the_unstage,
            duplicates_on_a_target,
            the_staging_mount_is_gone,
            a_container_on_the_nodes_disk,
            a_target_on_the_empty_staging_directory,
            a_filesystem_that_became_read_only,
            a_loop_device_that_was_left,
            the_driver_is_gone,
            a_block_volume_that_kubelet_forgot,
            one_directory_of_a_share_is_gone,
            a_share_that_hangs,
            a_dead_mount_in_a_running_container,
        ],
    );
}

/// Ends the pod's container, and waits until kubelet has started it again from the same target.
fn restart_container(site: &Site, pod: &str) {
    // The command may be killed with its container.
    let _ = site.cluster.in_pod(pod, "kill 1").attempt();
    site.cluster
        .wait(&format!("jsonpath={{.status.containerStatuses[0].restartCount}}=1 pod/{pod}"));
    site.cluster.wait_for_pod(pod);
}

/// Follows a fix that asks for the volume's pods to be deleted and started again.
#[track_caller]
fn mount_again(site: &Site, pod: &str, finding: &Finding) {
    assert!(finding.fix.contains("delete every pod on this node that uses the volume"));
    site.release(pod);
    site.run(pod);
    site.finish(pod);
}

/// A pod that has the host's `/var/lib`, and with it a copy of each volume that is mounted.
fn log_shipper() -> Value {
    pod("shipper", json!({"hostPath": {"path": "/var/lib"}}))
}

const SHIPPER: &str = "container app of pod shop/shipper";

fn a_log_shipper_without_propagation(site: &Site) {
    site.run("pinned");
    let mut shipper = log_shipper();
    site.cluster.run(&shipper);
    let finding = rows::finding("volume-pinned", &[SHIPPER, "pv-db of pod shop/pinned"]);
    assert_eq!(finding.quoted("mountPath"), "mountPath: /data");
    let (key, value) = finding.quoted("mountPropagation").split_once(": ").unwrap();
    shipper["spec"]["containers"][0]["volumeMounts"][0][key] = json!(value);
    site.cluster.delete_pods(&["shipper"]);
    site.cluster.run(&shipper);
    site.finish("pinned");
    site.cluster.delete_pods(&["shipper"]);
}

fn a_log_shipper_that_blocks_the_unstage(site: &Site) {
    site.run("old");
    site.cluster.run(&log_shipper());
    site.cluster.delete_pods(&["old"]);
    site.cluster.wait_for_log(&site.manifest, "cannot unstage");
    rows::finding("volume-pinned", &[SHIPPER, "still in use"]);
    rows::repair();
    site.wait_until_detached();
    site.run("new");
    site.finish("new");
    site.cluster.delete_pods(&["shipper"]);
}

fn duplicates_on_a_target(site: &Site) {
    site.run("stacked");
    shell(&format!("mount --bind {STAGING} {TARGET}")).run();
    rows::finding("mounts-stacked", &["pv-db of pod shop/stacked", "`nodekit repair`"]);
    rows::repair();
    site.finish("stacked");
}

fn the_staging_mount_is_gone(site: &Site) {
    site.run("unstaged");
    shell(&format!("umount {STAGING}")).run();
    let finding = rows::finding("staging-gone", &["pv-db of pod shop/unstaged"]);
    mount_again(site, "unstaged", &finding);
}

/// Nothing has been written when the doctor runs.
fn a_container_on_the_nodes_disk(site: &Site) {
    site.run("local");
    shell(&format!("umount {TARGET}")).run();
    rows::finding("workload-mount-stale", &["container app of pod shop/local", "pv-db"]);
    restart_container(site, "local");
    assert_eq!(site.cluster.exec("local", "ls /data"), "");
    let finding =
        rows::finding("workload-on-node-disk", &["container app of pod shop/local", "pv-db"]);
    mount_again(site, "local", &finding);
}

/// This is what a driver leaves that publishes without looking whether the volume is staged.
fn a_target_on_the_empty_staging_directory(site: &Site) {
    site.run("empty");
    shell(&format!("umount {TARGET} {STAGING}; mount --bind {STAGING} {TARGET}")).run();
    restart_container(site, "empty");
    assert_eq!(site.cluster.exec("empty", "ls /data"), "");
    let finding = rows::finding("target-is-empty-staging", &["pv-db of pod shop/empty"]);
    finding.run_commands();
    mount_again(site, "empty", &finding);
}

/// The superblock becomes read-only under a writable mount, as with `errors=remount-ro`.
fn a_filesystem_that_became_read_only(site: &Site) {
    site.run("errors");
    shell(&format!("mount -o remount,ro {STAGING}; mount -o remount,bind,rw {STAGING}")).run();
    site.cluster.in_pod("errors", "touch /data/new").attempt().unwrap_err();
    let finding =
        rows::finding("filesystem-read-only", &["container app of pod shop/errors", "pv-db"]);
    mount_again(site, "errors", &finding);
}

/// This is what a plugin leaves that is killed in a stage, if the pod is deleted meanwhile.
fn a_loop_device_that_was_left(site: &Site) {
    let image = format!("/data/{}/image", site.volume.id());
    let attach = format!("exec {} -- losetup -f {image}", site.manifest.daemon_set());
    eventually("a free loop device is attached", || site.cluster.kubectl(&attach).attempt());
    rows::finding("loop-orphaned", &[&image, "pod kube-system/nodekit-csi-"]).run_commands();
    site.wait_until_detached();
    site.run("after");
    site.finish("after");
}

fn the_driver_is_gone(site: &Site) {
    site.run("alone");
    site.cluster.undeploy(&site.manifest);
    let finding = rows::finding("driver-not-running", &["nodekit-csi", "pv-db of pod shop/alone"]);
    assert!(finding.fix.contains("start the driver's pod on this node again"));
    site.cluster.deploy(&site.manifest);
    site.finish("alone");
}

/// If a pod is deleted while the plugin is away, and kubelet then restarts, it never unpublishes.
fn a_block_volume_that_kubelet_forgot(site: &Site) {
    let Site { cluster, manifest, .. } = site;
    let volume = Volume::create(cluster, "raw", "block");
    cluster.run(&volume.pod("forgotten"));
    cluster.exec("forgotten", "printf kept | dd of=/dev/data conv=fsync");
    cluster.undeploy(manifest);
    cluster.kubectl("delete pod forgotten --wait=false").run();
    eventually("kubelet has removed its own mount of the device", || {
        let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
        if table.contains("/pv-raw/dev/") { Err(table) } else { Ok(()) }
    });
    rows::finding("driver-not-running", &["nodekit-csi", "pv-raw of pod shop/forgotten"]);
    cluster.restart_kubelet("");
    cluster.wait("delete pod/forgotten");
    cluster.deploy(manifest);
    rows::finding("volume-orphaned", &["publish/pv-raw", "staging/pv-raw"]).run_commands();
    rows::finding("loop-orphaned", &[volume.id()]).run_commands();
    site.wait_until_detached();
    rows::quiet();
    cluster.run(&volume.pod("raw"));
    assert_eq!(cluster.exec("raw", "head -c 4 /dev/data"), "kept");
    rows::quiet();
    site.release("raw");
    volume.delete(cluster);
}

/// Deploys the plugin with its data directory on a FUSE filesystem, which is mounted at `share`.
fn serve(site: &Site, share: &str) -> Bindfs {
    let (server, mut manifest) = (Bindfs::uncached(DATA, share), site.manifest.clone());
    manifest.host_path("data")["path"] = json!(share);
    site.cluster.deploy(&manifest);
    server
}

/// Starts a pod with a new directory volume of the same name, which has the file that `db` has.
fn run_with_directory(site: &Site, name: &str) -> Volume {
    let volume = Volume::create(&site.cluster, name, "directory");
    fs::write(format!("{DATA}/{}/files/file", volume.id()), "kept\n").unwrap();
    site.cluster.run(&volume.pod(name));
    volume
}

/// Deletes the pods and their volumes, and then the plugin and its share.
fn stop_serving<const N: usize>(site: &Site, share: &str, pods: [&str; N], volumes: [Volume; N]) {
    site.cluster.delete_pods(&pods);
    volumes.into_iter().for_each(|volume| volume.delete(&site.cluster));
    site.cluster.undeploy(&site.manifest);
    shell(&format!("umount {share}")).run();
}

/// Both volumes have one superblock, and only one of them is at fault.
fn one_directory_of_a_share_is_gone(site: &Site) {
    let (_server, pods) = (serve(site, "/var/lib/exports"), ["lost", "sound"]);
    let [lost, sound] = pods.map(|name| run_with_directory(site, name));
    let files = format!("{DATA}/{}/files", lost.id());
    fs::remove_dir_all(&files).unwrap();
    site.cluster.in_pod("lost", "touch /data/new").attempt().unwrap_err();
    let finding = rows::finding("volume-broken", &["container app of pod shop/lost", "pv-lost"]);
    let all = format!("{:#?}", rows::findings());
    assert!(!all.contains("sound"), "{all}");

    assert!(finding.fix.starts_with("restore the storage, and delete every pod"));
    shell(&format!("mkdir {files}; echo kept >{files}/file")).run();
    site.cluster.delete_pods(&["lost"]);
    eventually("only the sound volume is staged", || {
        let staged = shell(&format!("ls -d {STAGING}")).attempt()?;
        if staged.lines().count() == 1 { Ok(()) } else { Err(staged) }
    });
    site.cluster.run(&lost.pod("lost"));
    pods.into_iter().for_each(|pod| site.assert_cured(pod));
    stop_serving(site, "/var/lib/exports", pods, [lost, sound]);
}

fn a_share_that_hangs(site: &Site) {
    let server = serve(site, "/var/lib/slow");
    let volume = run_with_directory(site, "hung");
    server.stop();
    let names = ["container app of pod shop/hung", "pv-hung", "bring the server or device back"];
    eventually("the doctor reports a hung volume within its default time limit", || {
        let report = command("nodekit").arg("doctor").attempt().unwrap_err();
        let is_named =
            report.contains("[volume-hung]") && names.iter().all(|it| report.contains(it));
        if is_named { Ok(()) } else { Err(report) }
    });
    server.resume();
    site.assert_cured("hung");
    stop_serving(site, "/var/lib/slow", ["hung"], [volume]);
}

/// The share's server crashes. This is the last row, because it leaves the plugin on that share.
fn a_dead_mount_in_a_running_container(site: &Site) {
    let server = serve(site, "/var/lib/share");
    run_with_directory(site, "dead");
    drop(server);
    let names = ["container app of pod shop/dead", "pv-dead"];
    rows::finding("volume-broken", &names).run_commands();

    // A kubelet that restarts stages and publishes again, unless a dead mount is in its way.
    let _server = serve(site, "/var/lib/share-again");
    site.cluster.restart_kubelet("");
    rows::finding("workload-mount-dead", &[names[0], names[1], "`nodekit repair`"]);
    site.cluster.in_pod("dead", "cat /data/file").attempt().unwrap_err();
    rows::repair();
    site.finish("dead");
}
