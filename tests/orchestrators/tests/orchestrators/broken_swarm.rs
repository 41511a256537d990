//! Broken deployments under Swarm, each cured as the doctor says.

use std::fs;

use nodekit_orchestrators::node::{Run, eventually, shell};
use nodekit_orchestrators::rows;
use nodekit_orchestrators::rows::Finding;
use nodekit_orchestrators::swarm::Swarm;
use serde_json::{Value, json};
use testkit::Test;

use crate::deployment::{printed, with_docker};
use crate::swarm::with_example;

/// Shell patterns for the host's paths of the plugin and of the volume.
const PROPAGATED: &str = "/var/lib/docker/plugins/*/propagated-mount";
const TARGET: &str = "/var/lib/docker/plugins/*/propagated-mount/*";

/// How the doctor names the owner of the volume or of a task, and the plugin.
const SERVICE: &str = " of service app";
const PLUGIN: &str = "plugin nodekit-csi";

pub fn tests() -> Vec<Test> {
    with_docker(testkit::tests![each_is_named_and_cured], &[])
}

fn each_is_named_and_cured() {
    rows::run(
        &Site::start(),
        rows![
            duplicates_on_the_target,
            a_task_on_the_nodes_disk,
            a_filesystem_that_became_read_only,
            the_plugin_is_disabled,
            the_propagated_mount_was_made_private,
            the_manifest_has_no_propagated_mount,
            the_manifest_propagates_another_directory,
        ],
    );
}

/// A swarm of one node with the example plugin, and the volume `demo` with a file. The service `app`
/// has a task only during a row.
struct Site(Swarm);

impl Site {
    fn start() -> Self {
        let site = Self(with_example(&[]));
        site.sh(
            &printed::<4>("Docker Swarm")[2].replace("--type mount", "--type mount --sharing all")
        );
        site.0.exec("app", "echo kept >/data/file").unwrap();
        site.finish();
        site
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.0.manager.sh(script)
    }

    fn submit(&self) {
        self.sh("docker service scale --detach app=1");
    }

    /// Starts the task, and returns how the doctor names it.
    #[track_caller]
    fn run(&self) -> String {
        self.submit();
        let task = self.0.task("app", |status| status["State"] == "running");
        format!("task app.1.{} of service app", task["ID"].as_str().unwrap())
    }

    #[track_caller]
    fn release(&self) {
        self.sh("docker service scale --detach app=0");
        self.0.wait_until_unpublished("demo");
    }

    /// The end of a row: the task has the volume's file and can write, and the doctor is quiet.
    #[track_caller]
    fn finish(&self) {
        let read = self.0.exec("app", "date >/data/date; sync /data/date; cat /data/file");
        assert_eq!(read.unwrap(), "kept\n");
        rows::quiet();
        self.release();
        assert_eq!(testkit::loops::attached(), [""; 0]);
    }

    /// Follows a fix that asks for the volume's services to be scaled to 0 and back.
    #[track_caller]
    fn mount_again(&self, finding: &Finding) {
        assert_eq!(finding.quoted("docker service"), "docker service scale");
        self.release();
        self.run();
        self.finish();
    }

    /// Replaces the plugin with one that has this `propagatedMount`.
    fn reinstall(&self, propagated_mount: &Value) {
        let manifest = fs::read("plugin/config.json").unwrap();
        let mut manifest: Value = serde_json::from_slice(&manifest).unwrap();
        manifest["propagatedMount"] = propagated_mount.clone();
        fs::write("plugin/config.json", manifest.to_string()).unwrap();
        self.sh("docker plugin disable --force nodekit-csi; docker plugin rm --force nodekit-csi");
        self.sh(&printed::<4>("Docker Swarm")[1]);
    }

    /// Calls `act`, and waits until dockerd or the plugin has logged `text` since.
    #[track_caller]
    fn wait_for_log(&self, text: &str, act: impl FnOnce()) {
        let seen = self.0.manager.log().len();
        act();
        eventually(&format!("the log has {text:?}"), || {
            let log = self.0.manager.log().split_off(seen);
            if log.contains(text) { Ok(()) } else { Err(log) }
        });
    }
}

fn duplicates_on_the_target(site: &Site) {
    site.run();
    shell(&format!("mount --bind {TARGET} {TARGET}")).run();
    rows::finding("mounts-stacked", &["2 mounts", SERVICE, "`nodekit repair`"]);
    rows::repair();
    site.finish();
}

fn a_task_on_the_nodes_disk(site: &Site) {
    let task = site.run();
    shell(&format!("umount {TARGET}")).run();
    rows::finding("workload-mount-stale", &[&task]);
    site.sh("docker service scale --detach app=2");
    let finding = rows::finding("workload-on-node-disk", &["task app.2.", SERVICE]);
    let second = "docker ps --quiet --filter name=app.2";
    assert_eq!(site.sh(&format!("docker exec $({second}) ls /data")), "");
    site.mount_again(&finding);
}

/// The superblock becomes read-only under a writable mount, as with `errors=remount-ro`.
fn a_filesystem_that_became_read_only(site: &Site) {
    let task = site.run();
    shell(&format!("mount -o remount,ro {TARGET}; mount -o remount,bind,rw {TARGET}")).run();
    site.0.exec("app", "touch /data/new").unwrap_err();
    site.mount_again(&rows::finding("filesystem-read-only", &[&task, SERVICE]));
}

fn the_plugin_is_disabled(site: &Site) {
    site.run();
    site.sh("docker plugin disable --force nodekit-csi");
    rows::finding("driver-not-running", &[PLUGIN, SERVICE]).run_commands();
    site.mount_again(&rows::finding("workload-mount-stale", &[SERVICE]));
}

fn the_propagated_mount_was_made_private(site: &Site) {
    shell(&format!("mount --make-private {PROPAGATED}")).run();
    site.wait_for_log("WARN NodePublishVolume", || site.submit());
    let finding = rows::finding("mount-covered", &[PLUGIN]);
    finding.run_commands();
    site.finish();
}

#[track_caller]
fn wrong_manifest(site: &Site, propagated_mount: &Value) {
    site.reinstall(propagated_mount);
    // Until dockerd restarts, it calls the socket of the plugin that was removed.
    site.wait_for_log("csi.sock: connect: no such file", || site.submit());
    site.wait_for_log("WARN NodePublishVolume", || site.0.manager.restart());
    let finding = rows::finding("swarm-targets-not-propagated", &[PLUGIN]);
    let line: Value = serde_json::from_str(&format!("{{{}}}", finding.quoted("\"prop"))).unwrap();
    site.reinstall(&line["propagatedMount"]);
    assert!(finding.fix.contains("Then restart dockerd"));
    site.0.manager.restart();
    site.finish();
}

fn the_manifest_has_no_propagated_mount(site: &Site) {
    wrong_manifest(site, &Value::Null);
}

fn the_manifest_propagates_another_directory(site: &Site) {
    wrong_manifest(site, &json!("/mnt"));
}
