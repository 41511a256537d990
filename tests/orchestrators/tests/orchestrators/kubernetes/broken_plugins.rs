//! Plugins that are deployed so that no pod gets its volume.

use nodekit_orchestrators::kubernetes::Manifest;
use nodekit_orchestrators::node::{Run, shell};
use nodekit_orchestrators::rows;
use nodekit_orchestrators::rows::Finding;
use serde_json::json;
use testkit::Test;

use super::site::Site;

const ROOT: &str = "/var/lib/kubelet";
const PODS: &str = "/var/lib/kubelet/pods";
const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi";

/// How the doctor names the plugin.
const PLUGIN: &str = "container plugin of pod kube-system/nodekit-csi-";

pub fn tests() -> Vec<Test> {
    testkit::tests![each_is_named_and_cured]
}

fn each_is_named_and_cured() {
    rows::run(
        &Site::start(),
        rows![
            pods_without_propagation,
            staging_with_host_to_container,
            pods_missing,
            staging_missing,
            staging_too_narrow,
            pods_at_the_wrong_destination,
            pods_read_only,
            staging_behind_a_symlink,
            root_on_a_private_mount,
            the_root_of_microk8s,
            the_root_of_k0s,
        ],
    );
}

/// Makes the edits that the fix asks for, with the paths and the values that it gives.
fn corrected(manifest: Manifest, finding: &Finding) -> Manifest {
    finding.fix.split(". Also, ").fold(manifest, edited)
}

fn edited(mut manifest: Manifest, fix: &str) -> Manifest {
    let value = |key| fix.split('`').find_map(|it| it.strip_prefix(key)).expect(fix);
    let path = value("mountPath: ");
    let old = manifest.remove_mount(path);
    let mut mount = match fix.contains("a hostPath volume") {
        true => json!({"name": manifest.add_host_path(value("path: ")), "mountPath": path}),
        false => old.expect("the volumeMount that the fix names"),
    };
    mount["mountPropagation"] = json!(value("mountPropagation: "));
    if fix.contains("remove `readOnly: true`") {
        mount["readOnly"].take();
    }
    manifest.add_mount(mount);
    manifest
}

enum Cure {
    Fix,
    Repair,
}

/// Deploys the plugin with `edit`, under which a pod must fail until the cure is applied.
#[track_caller]
fn row(site: &Site, pod: &str, edit: fn(&mut Manifest), code: &str, cure: Cure) {
    let mut manifest = site.manifest.clone();
    edit(&mut manifest);
    site.cluster.deploy(&manifest);
    site.cluster.apply(&[site.volume.pod(pod)]);
    site.cluster.wait_for_warning(pod, "rpc error");
    let finding = rows::finding(code, &[PLUGIN]);
    match cure {
        Cure::Fix => site.cluster.apply(corrected(manifest, &finding).objects()),
        Cure::Repair => rows::repair(),
    }
    site.finish(pod);
}

fn pods_without_propagation(site: &Site) {
    let edit = |it: &mut Manifest| it.volume_mount("pods")["mountPropagation"] = json!("None");
    row(site, "private", edit, "mount-private", Cure::Fix);
}

fn staging_with_host_to_container(site: &Site) {
    let edit = |it: &mut Manifest| {
        it.volume_mount("staging")["mountPropagation"] = json!("HostToContainer")
    };
    row(site, "slave", edit, "mount-slave", Cure::Repair);
}

fn pods_missing(site: &Site) {
    row(site, "no-pods", |it| drop(it.remove_mount(PODS)), "plugin-bind-missing", Cure::Repair);
}

fn staging_missing(site: &Site) {
    row(site, "no-staging", |it| drop(it.remove_mount(STAGING)), "plugin-bind-missing", Cure::Fix);
}

/// The manifest was written for Kubernetes 1.23, which staged every volume under `pv`.
fn staging_too_narrow(site: &Site) {
    let edit = |it: &mut Manifest| *it = it.replace(STAGING, &format!("{STAGING}/pv"));
    row(site, "narrow", edit, "plugin-bind-too-narrow", Cure::Fix);
}

fn pods_at_the_wrong_destination(site: &Site) {
    let edit = |it: &mut Manifest| it.volume_mount("pods")["mountPath"] = json!("/host/pods");
    row(site, "elsewhere", edit, "plugin-bind-wrong-destination", Cure::Fix);
}

fn pods_read_only(site: &Site) {
    let edit = |it: &mut Manifest| it.volume_mount("pods")["readOnly"] = json!(true);
    row(site, "read-only", edit, "plugin-bind-read-only", Cure::Fix);
}

/// The plugin has all of `plugins`, as many have, but a part of that was moved to another disk.
fn staging_behind_a_symlink(site: &Site) {
    let moved = format!("{ROOT}/plugins/kubernetes.io");
    shell(&format!("mv {moved} /var/lib/disk; ln -s /var/lib/disk {moved}")).run();
    let edit = |it: &mut Manifest| *it = it.replace(STAGING, &format!("{ROOT}/plugins"));
    row(site, "symlink", edit, "plugin-bind-symlink", Cure::Fix);
    site.cluster.undeploy(&site.manifest);
    shell(&format!("rm {moved}; mv /var/lib/disk {moved}")).run();
}

fn root_on_a_private_mount(site: &Site) {
    let Site { cluster, manifest, volume } = site;
    cluster.undeploy(manifest);
    shell("mount --make-private /var/lib").run();
    cluster.apply(manifest.objects());
    let waiting = "{.status.containerStatuses[0].state.waiting.reason}=CreateContainerError";
    cluster.wait(&format!("jsonpath={waiting} --namespace kube-system pod --all"));
    shell(rows::finding("root-not-shared", &[ROOT]).quoted("mount ")).run();
    cluster.wait_for_plugin(manifest);
    cluster.apply(&[volume.pod("unshared")]);
    site.finish("unshared");
}

/// The usual root is a symlink to kubelet's, so the plugin registers, but is sent paths that it lacks.
fn the_root_of_microk8s(site: &Site) {
    let (Site { cluster, manifest, volume }, real) = (site, "/var/lib/microk8s/var/lib/kubelet");
    cluster.undeploy(manifest);
    cluster.restart_kubelet_after(&format!("--root-dir {real}"), || {
        shell(&format!("mkdir -p {real}; mv -T {ROOT} {real}; ln -s {real} {ROOT}")).run();
    });
    cluster.deploy(manifest);
    cluster.apply(&[volume.pod("microk8s")]);
    cluster.wait_for_warning("microk8s", "rpc error");
    let finding = rows::finding("plugin-bind-wrong-destination", &[PLUGIN, real]);
    cluster.apply(corrected(manifest.clone(), &finding).objects());
    site.finish("microk8s");
    cluster.undeploy(manifest);
    cluster
        .restart_kubelet_after("", || drop(shell(&format!("rm {ROOT}; mv {real} {ROOT}")).run()));
}

/// This is the last row, because it leaves kubelet with the other root.
fn the_root_of_k0s(site: &Site) {
    let Site { cluster, manifest, volume } = site;
    cluster.undeploy(manifest);
    cluster.restart_kubelet("--root-dir /var/lib/k0s/kubelet");
    cluster.apply(manifest.objects());
    cluster.wait_for_log(manifest, "serving");
    cluster.apply(&[volume.pod("k0s")]);
    cluster.wait_for_warning("k0s", "not found in the list of registered CSI drivers");
    let fix = rows::finding("plugin-wrong-root", &[PLUGIN]).fix;
    let words: Vec<_> = fix.split(' ').skip_while(|word| *word != "replace").collect();
    let ["replace", wrong, "with", right, ..] = words[..] else { panic!("{fix}") };
    cluster.apply(manifest.replace(wrong, right).objects());
    site.finish("k0s");
}
