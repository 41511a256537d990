//! The example plugin in a swarm of two nodes.

use std::fs;

use nodekit_orchestrators::docker::Engine;
use nodekit_orchestrators::image::Image;
use nodekit_orchestrators::node::{Run, eventually, repository};
use nodekit_orchestrators::swarm::Swarm;
use serde_json::{Value, json};
use testkit::{Test, scratch, sh};

use crate::deployment::{
    Images, assert_deleted, assert_no_warning, mounts_with, printed, with_docker,
};

pub fn tests() -> Vec<Test> {
    with_docker(testkit::tests![a_volume_lives_and_is_deleted, the_fixes_start_a_waiting_task], &[])
}

/// Starts a swarm whose every node has the example plugin.
pub fn with_example(workers: &[&str]) -> Swarm {
    let (images, [unpack, install, ..]) = (Images::new(), printed::<4>("Docker Swarm"));
    Swarm::start(workers, |engine| {
        images.load(engine);
        engine.sh(&format!("rm -rf plugin\n{unpack}{install}"));
    })
}

/// Waits until `nodekit csi schedule` reports `code` for a service, and returns the finding's fix.
#[track_caller]
pub fn schedule_fix(manager: &Engine, service: &str, code: &str) -> String {
    eventually("the command names the cause", || {
        let script = format!("nodekit csi schedule --json --service {service} || test $? = 1");
        let diagnosis: Value = serde_json::from_str(&manager.shell(&script).attempt()?).unwrap();
        let finding =
            diagnosis["findings"].as_array().unwrap().iter().find(|it| it["code"] == code);
        finding.map(|it| it["fix"].as_str().unwrap().to_owned()).ok_or(diagnosis.to_string())
    })
}

/// Starts a swarm whose every node has the plugin of `src/bin` under `name`. Its volumes are in the
/// directory `shares`.
pub fn with_shares(name: &str, workers: &[&str]) -> Swarm {
    let manifest = fs::read(repository("examples/csi-plugin/deploy/swarm-plugin.json")).unwrap();
    let mut manifest: Value = serde_json::from_slice(&manifest).unwrap();
    manifest["entrypoint"] = json!(["share-plugin"]);
    manifest["mounts"][1]["source"] = json!(scratch().join("shares"));
    let program = env!("CARGO_BIN_EXE_share-plugin").as_ref();
    let root = Image::busybox(name).with(program).root();
    sh(&format!("mkdir shares plugin; mv {} plugin/rootfs", root.display()));
    sh("strip plugin/rootfs/usr/bin/share-plugin");
    fs::write("plugin/config.json", manifest.to_string()).unwrap();
    let install = format!("docker plugin create {name} plugin; docker plugin enable {name}");
    Swarm::start(workers, |engine| drop(engine.sh(&install)))
}

fn a_volume_lives_and_is_deleted() {
    let swarm = with_example(&["beta"]);
    let [_, _, create, remove] = printed("Docker Swarm");
    swarm.manager.sh(&create);
    let volume = swarm.volume("demo");
    let write = "echo hello >/data/file; stat -f -c %T /data";
    assert_eq!(swarm.exec("app", write).unwrap(), "ext2/ext3\n");

    // The next task reads what the first wrote, after the volume has been detached.
    swarm.manager.sh("docker service scale --detach app=0");
    swarm.wait_until_unpublished("demo");
    assert_eq!(testkit::loops::attached(), [""; 0]);
    swarm.manager.sh("docker service scale --detach app=1");
    assert_eq!(swarm.exec("app", "cat /data/file").unwrap(), "hello\n");

    let (stop, delete) = remove.trim_end().rsplit_once('\n').unwrap();
    swarm.manager.sh(stop);
    swarm.wait_until_unpublished("demo");
    swarm.manager.sh(delete);
    assert_deleted(volume["Info"]["VolumeID"].as_str().unwrap());
    eventually("Swarm has forgotten the volume", || {
        swarm.manager.shell("test -z \"$(docker volume ls --quiet)\"").attempt()
    });
    assert_eq!(mounts_with("/propagated-mount/"), [""; 0]);
    let directories =
        "find /var/lib/docker/plugins/*/{propagated-mount,rootfs/data/staged} -mindepth 1";
    assert_eq!(swarm.manager.sh(directories), "");
    // If this publish is the engine's first call, it does not know yet that the plugin stages.
    let mut log = Vec::from_iter(swarm.manager.log().lines().map(str::to_owned));
    let first = log.iter().position(|line| line.contains(" NodePublishVolume ")).unwrap();
    if log[first].contains("staging_target_path is missing") {
        log.remove(first);
    }
    assert_no_warning(&log.join("\n"));
}

fn the_fixes_start_a_waiting_task() {
    let swarm = with_example(&["beta"]);
    let create = |name: &str, options: &str| {
        swarm.manager.sh(&format!(
            "docker volume create --driver nodekit-csi --type mount --required-bytes 16M {options} {name}"
        ));
        swarm.volume(name);
    };
    create("far", "");
    create("paused", "--availability pause");
    let deploy = |name: &str, volumes: &[&str]| {
        let mounts =
            volumes.iter().map(|it| format!(" --mount type=cluster,source={it},target=/{it}"));
        let options = format!("--detach --no-resolve-image --init{}", String::from_iter(mounts));
        swarm
            .manager
            .sh(&format!("docker service create --name {name} {options} busybox:1 sleep infinity"))
    };

    // The volumes are on the manager, and Swarm puts the task on the only node that takes one.
    swarm.manager.sh("docker node update --availability pause node");
    deploy("far", &["far"]);
    let fix = schedule_fix(&swarm.manager, "far", "task-stuck-preparing");
    eventually("beta's plugin has refused the volume", || {
        let log = swarm.workers[0].log();
        if log.contains("publishing volume failed") { Ok(()) } else { Err(log) }
    });
    swarm.manager.sh(&format!("docker node update --availability active node; {fix}"));
    assert_eq!(swarm.exec("far", "stat -f -c %T /far").unwrap(), "ext2/ext3\n");

    swarm.manager.sh("docker service rm far; docker node update --availability pause beta");
    swarm.wait_until_unpublished("far");
    deploy("paused", &["paused"]);
    let fix = schedule_fix(&swarm.manager, "paused", "volume-not-active");
    swarm.manager.sh(fix.lines().next().unwrap());
    let fix = schedule_fix(&swarm.manager, "paused", "volume-stale-in-scheduler");
    assert!(fix.ends_with("restart dockerd on the leader"), "{fix}");
    // With a second volume that can be used, the task is assigned, and is then rejected.
    deploy("both", &["far", "paused"]);
    schedule_fix(&swarm.manager, "both", "volume-stale-in-scheduler");
    swarm.manager.sh("docker service rm both");
    swarm.manager.restart();
    assert_eq!(swarm.exec("paused", "stat -f -c %T /paused").unwrap(), "ext2/ext3\n");
}
