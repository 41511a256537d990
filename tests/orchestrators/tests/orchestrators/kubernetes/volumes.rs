//! Every kind of volume, from the shipped manifest to its deletion.

use std::path::Path;

use nodekit_orchestrators::kubernetes::{Cluster, Volume};
use nodekit_orchestrators::node::{Run, eventually, shell};
use nodekit_orchestrators::{example, rows};
use serde_json::{Value, json};
use testkit::Test;

use super::nothing_is_left;

pub fn tests() -> Vec<Test> {
    testkit::tests![the_shipped_manifest_serves_volumes]
}

fn the_shipped_manifest_serves_volumes() {
    let had_termination_log = Path::new("/dev/termination-log").exists();
    let cluster = Cluster::start(&[example::image()]);
    cluster.deploy(&cluster.example());
    let drivers = "get csinode/node --output jsonpath={.spec.drivers[*]['name','nodeID']}";
    assert_eq!(cluster.kubectl(drivers).run(), "nodekit-csi node");
    rows::run(
        &cluster,
        rows![
            filesystems_keep_their_files_and_can_be_read_only,
            a_block_volume_keeps_its_bytes_and_can_be_read_only,
            fs_group_and_sub_path_are_honoured,
            statistics_follow_writes_and_expansion,
            a_pod_writes_on_while_kubelet_and_the_plugin_restart,
            a_manifest_without_bidirectional_is_refused_until_it_is_corrected,
        ],
    );
    cluster.undeploy(&cluster.example());
    eventually("the plugin has removed its sockets", || {
        let sockets = shell("find /var/lib/kubelet/plugins* -type s").attempt()?;
        if sockets.is_empty() { Ok(()) } else { Err(sockets) }
    });
    eventually("kubelet has unregistered the plugin", || {
        match cluster.kubectl(drivers).attempt()? {
            drivers if drivers.is_empty() => Ok(()),
            drivers => Err(drivers),
        }
    });
    assert_eq!(Path::new("/dev/termination-log").exists(), had_termination_log);
}

/// Checks that the plugin's current container has logged no warning and no failed call.
#[track_caller]
fn assert_clean_log(cluster: &Cluster) {
    let log = cluster.wait_for_log(&cluster.example(), "serving");
    // kubelet may ask for the statistics of a volume that it has just unpublished.
    let is_late = |line: &str| line.contains("NodeGetVolumeStats") && line.contains("NotFound");
    for line in log.lines().filter(|line| !is_late(line)) {
        let has_failed = line.contains("Node") && !line.contains("): ok");
        assert!(!has_failed && !line.contains("warning[") && !line.contains("error["), "{log}");
    }
}

fn remove(cluster: &Cluster, pods: &[&str], volumes: impl IntoIterator<Item = Volume>) {
    cluster.delete_pods(pods);
    volumes.into_iter().for_each(|volume| volume.delete(cluster));
    nothing_is_left();
    assert_clean_log(cluster);
}

/// A pod whose claim is read-only. Its volumeMount is not, so only the plugin can enforce that.
fn reader(volume: &Volume, name: &str) -> Value {
    let mut pod = volume.pod(name);
    pod["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] = json!(true);
    pod
}

fn filesystems_keep_their_files_and_can_be_read_only(cluster: &Cluster) {
    let kinds = ["ext4", "xfs", "directory"];
    let volumes = kinds.map(|kind| Volume::create(cluster, kind, kind));
    let all = || kinds.into_iter().zip(&volumes);
    cluster.apply(&all().map(|(kind, volume)| volume.pod(kind)).collect::<Vec<_>>());
    for kind in kinds {
        cluster.wait_for_pod(kind);
        let script = format!("echo {kind} >/data/file; grep ' /data ' /proc/self/mountinfo");
        let mount = cluster.exec(kind, &script);
        let source =
            if kind == "directory" { "/files /data " } else { &format!("{kind} /dev/loop") };
        assert!(mount.contains(source), "{mount}");
    }
    cluster.delete_pods(&kinds);
    testkit::wait_until("the images are detached", || testkit::loops::attached().is_empty());

    cluster.apply(&all().map(|(kind, volume)| reader(volume, kind)).collect::<Vec<_>>());
    for kind in kinds {
        cluster.wait_for_pod(kind);
        assert_eq!(cluster.exec(kind, "cat /data/file"), format!("{kind}\n"));
        // kubelet makes the container's bind read-only as well, so look at the plugin's own mount.
        let target = format!("/var/lib/kubelet/pods/*/volumes/kubernetes.io~csi/pv-{kind}/mount");
        for mut touch in
            [cluster.in_pod(kind, "touch /data/new"), shell(&format!("touch {target}"))]
        {
            let refused = touch.attempt().unwrap_err();
            assert!(refused.contains("Read-only file system"), "{refused}");
        }
    }
    remove(cluster, &kinds, volumes);
}

fn a_block_volume_keeps_its_bytes_and_can_be_read_only(cluster: &Cluster) {
    let volume = Volume::create(cluster, "raw", "block");
    cluster.run(&volume.pod("writer"));
    let write = |text| format!("printf {text} | dd of=/dev/data conv=fsync");
    cluster.exec("writer", &write("first"));
    let size = cluster.exec("writer", "blockdev --getsize64 /dev/data");
    assert_eq!(size.trim(), volume.bytes().to_string());
    cluster.delete_pods(&["writer"]);

    cluster.run(&reader(&volume, "reader"));
    assert_eq!(cluster.exec("reader", "blockdev --getro /dev/data"), "1\n");
    cluster.in_pod("reader", &write("other")).attempt().unwrap_err();
    assert_eq!(cluster.exec("reader", "head -c 5 /dev/data"), "first");
    remove(cluster, &["reader"], [volume]);
}

fn fs_group_and_sub_path_are_honoured(cluster: &Cluster) {
    let volume = Volume::create(cluster, "shared", "ext4");
    let (mut whole, mut part) = (volume.pod("whole"), volume.pod("part"));
    for pod in [&mut whole, &mut part] {
        pod["spec"]["securityContext"] = json!({"runAsUser": 1000, "fsGroup": 2000});
    }
    part["spec"]["containers"][0]["volumeMounts"][0]["subPath"] = json!("a/b");
    cluster.apply(&[whole, part]);
    ["whole", "part"].into_iter().for_each(|pod| cluster.wait_for_pod(pod));
    cluster.exec("part", "echo hello >/data/file");
    let seen =
        cluster.exec("whole", "touch /data/own; cat /data/a/b/file; stat -c %u:%g /data/own");
    assert_eq!(seen, "hello\n1000:2000\n");
    remove(cluster, &["whole", "part"], [volume]);
}

/// The size and the used bytes of a claim, as kubelet reports them.
fn usage(cluster: &Cluster, claim: &str) -> Result<[i64; 2], String> {
    let summary = cluster.kubectl("get --raw /api/v1/nodes/node/proxy/stats/summary").attempt()?;
    let summary: Value = serde_json::from_str(&summary).unwrap();
    let pods = summary["pods"].as_array().into_iter().flatten();
    let mut volumes = pods.filter_map(|pod| pod["volume"].as_array()).flatten();
    let volume = volumes.find(|it| it["pvcRef"]["name"] == claim).ok_or("no statistics yet")?;
    assert!(volume["inodesUsed"].as_i64() > Some(0), "{volume}");
    Ok(["capacityBytes", "usedBytes"].map(|key| volume[key].as_i64().unwrap()))
}

/// The volume is XFS, because growing a mounted ext4 requires CAP_SYS_RESOURCE.
fn statistics_follow_writes_and_expansion(cluster: &Cluster) {
    let volume = Volume::create(cluster, "db", "xfs");
    cluster.run(&volume.pod("db"));
    let agreed_usage = || {
        eventually("kubelet's statistics are those that the pod sees", || {
            let script =
                "echo $(($(stat -f -c '%b*%S' /data))) $(($(stat -f -c '(%b-%f)*%S' /data)))";
            let ([size, used], seen) = (usage(cluster, "db")?, cluster.exec("db", script));
            let reported = format!("{size} {used}\n");
            if reported == seen { Ok([size, used]) } else { Err(reported + &seen) }
        })
    };
    let [size, used] = agreed_usage();
    cluster.exec("db", "dd if=/dev/zero of=/data/file bs=1M count=8 conv=fsync");
    volume.expand(cluster, 512 << 20);
    cluster.wait("jsonpath={.status.capacity.storage}=536870912 pvc/db");
    let [new_size, new_used] = agreed_usage();
    assert_eq!(new_size - size, (512 << 20) - volume.bytes());
    assert!(new_used >= used + (8 << 20), "{used}, then {new_used}");
    remove(cluster, &["db"], [volume]);
}

fn a_pod_writes_on_while_kubelet_and_the_plugin_restart(cluster: &Cluster) {
    let (manifest, volume) = (cluster.example(), Volume::create(cluster, "journal", "ext4"));
    let mut writer = volume.pod("writer");
    let script = "trap exit TERM; n=0
        while :; do n=$((n + 1)); echo $n >>/data/count; sync /data/count; sleep 0.2; done";
    writer["spec"]["containers"][0]["command"] = json!(["sh", "-ec", script]);
    writer["spec"]["restartPolicy"] = json!("Never");
    cluster.run(&writer);
    let writes_on = |after: &str| {
        let count = || cluster.in_pod("writer", "wc -l </data/count").attempt();
        let before = eventually("the pod can be entered", count);
        eventually(&format!("the pod writes after {after}"), || match count()? {
            now if now == before => Err(now),
            _ => Ok(()),
        });
    };

    cluster.restart_kubelet("");
    eventually("kubelet has registered the plugin again", || {
        let log = cluster.wait_for_log(&manifest, "serving");
        if log.matches("info[registered]").count() > 1 { Ok(()) } else { Err(log) }
    });
    writes_on("kubelet's restart");
    assert_clean_log(cluster);

    let plugin = "--namespace kube-system pod --selector app=nodekit-csi";
    shell("kill -KILL $(busybox pidof nodekit-csi)").run();
    cluster.wait(&format!("jsonpath={{.status.containerStatuses[0].restartCount}}=1 {plugin}"));
    cluster.wait_for_plugin(&manifest);
    writes_on("the plugin was killed");
    assert_clean_log(cluster);

    cluster.kubectl(&format!("delete {plugin}")).run();
    cluster.wait_for_plugin(&manifest);
    writes_on("the plugin's pod was replaced");

    // The new plugin publishes from the old one's staging mount, and removes the old one's target.
    cluster.run(&reader(&volume, "reader"));
    cluster.delete_pods(&["writer"]);
    let counted = cluster.exec("reader", "cat /data/count");
    assert!(counted.lines().count() > 3, "{counted}");
    assert!(counted.lines().zip(1..).all(|(line, n)| line == n.to_string()), "{counted}");
    remove(cluster, &["reader"], [volume]);
}

fn a_manifest_without_bidirectional_is_refused_until_it_is_corrected(cluster: &Cluster) {
    let mut manifest = cluster.example();
    for name in ["pods", "staging"] {
        manifest.volume_mount(name)["mountPropagation"].take();
    }
    cluster.deploy(&manifest);
    let volume = Volume::create(cluster, "late", "ext4");
    cluster.apply(&[volume.pod("late")]);
    let fix = "set `mountPropagation: Bidirectional` on the volumeMount with \
               `mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi`";
    let warning = cluster.wait_for_warning("late", fix);
    assert!(warning.contains("MountDevice failed") && warning.contains("FailedPrecondition"));
    assert_eq!(testkit::loops::attached(), [""; 0]);
    let log = cluster.wait_for_log(&manifest, "serving");
    assert!(log.lines().any(|line| line.contains("error[mount-private]") && line.contains(fix)));

    cluster.deploy(&cluster.example());
    cluster.wait_for_pod("late");
    let mount = cluster.exec("late", "touch /data/file; grep ' /data ' /proc/self/mountinfo");
    assert!(mount.contains("ext4 /dev/loop"), "{mount}");
    remove(cluster, &["late"], [volume]);
}
