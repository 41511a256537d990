//! The rclone plugin's pod is deleted while workloads write.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use nodekit_orchestrators::image::Image;
use nodekit_orchestrators::kubernetes::{Cluster, Manifest, NAMESPACE, pod};
use nodekit_orchestrators::node::{Run, built, command, eventually, shell, which};
use serde_json::{Value, json};
use testkit::{Need, Test};

const PLUGIN: &str = "nodekit-rclone";
/// Which name of fusermount rclone runs depends on its version.
const PROGRAMS: [&str; 3] = ["rclone", "fusermount", "fusermount3"];
const SERVER: &str = "/var/lib/webdav";
const FILES: &str = "/var/lib/webdav/volumes/v/files";

/// Each container writes numbered files, and prints a line for each attempt.
const WRITER: &str = r#"trap exit TERM
    while :; do
      n=$((n + 1))
      if echo $NAME-$n | dd of=/data/$NAME-$n conv=fsync 2>/dev/null; then echo $NAME-$n; else echo failed; fi
      sleep 0.5
    done"#;

/// The containers, each with the `mountPropagation` and the `subPath` of its volumeMount.
const CONTAINERS: [(&str, &str, &str); 3] =
    [("private", "None", ""), ("slave", "HostToContainer", ""), ("part", "None", "part")];

pub fn tests() -> Vec<Test> {
    let plugin = Need::Probe("built", || match built(PLUGIN).is_file() {
        true => Ok(()),
        false => Err(format!("run `cargo build --bin {PLUGIN}`")),
    });
    let needs = PROGRAMS.map(Need::Program).into_iter().chain([Need::Fuse, plugin]);
    let tests = testkit::tests![workloads_outlive_the_plugins_pod];
    tests.into_iter().map(|test| needs.clone().fold(test, Test::needs)).collect()
}

fn image() -> PathBuf {
    let image = Image::busybox("nodekit-rclone:local").with(&built(PLUGIN));
    PROGRAMS.iter().fold(image, |image, name| image.with(&which(name))).archive(&[PLUGIN])
}

/// The shipped manifest. Pods have only loopback, so the plugin joins the server in the node's.
fn deploy(cluster: &Cluster) -> Manifest {
    cluster.apply(&[json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": PLUGIN, "namespace": "kube-system"},
        "stringData": {"rclone.conf": "[store]\ntype = webdav\nurl = http://127.0.0.1:8080\n"},
    })]);
    let mut manifest = cluster.manifest("examples/rclone-plugin/deploy/kubernetes.yaml");
    manifest.pod_spec()["hostNetwork"] = json!(true);
    cluster.apply(manifest.objects());
    manifest
}

fn claim(cluster: &Cluster) {
    let (modes, size) = (["ReadWriteMany"], json!({"storage": "1Gi"}));
    let object = |kind, mut spec: Value| {
        spec["storageClassName"] = json!(PLUGIN);
        spec["accessModes"] = json!(modes);
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "v"}, "spec": spec})
    };
    let volume = json!({
        "claimRef": {"namespace": NAMESPACE, "name": "v"},
        "capacity": size,
        "csi": {"driver": PLUGIN, "volumeHandle": "v"},
    });
    let claim = json!({"volumeName": "v", "resources": {"requests": size}});
    cluster.apply(&[object("PersistentVolume", volume), object("PersistentVolumeClaim", claim)]);
    cluster.wait("jsonpath={.status.phase}=Bound pvc/v");
}

fn writers() -> Value {
    let mut pod = pod("writers", json!({"persistentVolumeClaim": {"claimName": "v"}}));
    let container = |(name, propagation, sub_path)| {
        json!({
            "name": name,
            "image": "busybox:1",
            "command": ["sh", "-c", WRITER],
            "env": [{"name": "NAME", "value": name}],
            "securityContext": {"runAsUser": 1000},
            "volumeMounts": [{
                "name": "data",
                "mountPath": "/data",
                "mountPropagation": propagation,
                "subPath": sub_path,
            }],
        })
    };
    pod["spec"]["containers"] = json!(CONTAINERS.map(container));
    pod
}

/// Waits until a container's lines satisfy `is_done`, and returns them.
#[track_caller]
fn wait_for_lines(cluster: &Cluster, name: &str, is_done: fn(&[String]) -> bool) -> Vec<String> {
    eventually(&format!("the container {name} writes"), || {
        let log = cluster.kubectl(&format!("logs writers --container {name}")).attempt()?;
        let lines: Vec<_> = log.lines().map(str::to_owned).collect();
        if is_done(&lines) { Ok(lines) } else { Err(log) }
    })
}

/// The contents of the files that the server has whole, which are also their names.
fn stored() -> BTreeSet<String> {
    let directories = [FILES.to_owned(), format!("{FILES}/part")].map(fs::read_dir);
    let files = directories.into_iter().flatten().flatten().map(Result::unwrap);
    let whole = files.filter_map(|file| {
        let name = file.file_name().into_string().unwrap();
        (fs::read_to_string(file.path()).ok()? == format!("{name}\n")).then_some(name)
    });
    whole.collect()
}

fn workloads_outlive_the_plugins_pod() {
    let cluster = Cluster::start(&[image()]);
    // No provisioner runs, so this is what CreateVolume leaves on the server.
    shell(&format!("mkdir -p {FILES}; echo 1073741824 >{FILES}/../capacity")).run();
    let serve = ["--config=", "serve", "webdav", "--addr=127.0.0.1:8080", SERVER];
    let mut server = command("rclone").args(serve).start("webdav");
    let manifest = deploy(&cluster);
    claim(&cluster);
    cluster.wait_for_plugin(&manifest);
    cluster.run(&writers());
    let containers = "get pod/writers --output jsonpath={.status.containerStatuses[*].containerID}";
    let started = cluster.kubectl(containers).run();

    let acknowledged = eventually("the server has files", || {
        Some(stored()).filter(|files| files.len() >= 3).ok_or_else(|| "too few".to_owned())
    });
    cluster.kubectl(&format!("delete pod --namespace kube-system --selector app={PLUGIN}")).run();
    let mut written = BTreeSet::new();
    for (name, ..) in CONTAINERS {
        let lines = wait_for_lines(&cluster, name, |lines| {
            lines.iter().rev().position(|line| line == "failed").is_some_and(|since| since >= 3)
        });
        // rclone may lose the file whose entry in its cache it was rewriting when it was killed.
        let kept = lines.windows(2).filter(|pair| pair.iter().all(|line| line != "failed"));
        written.extend(kept.map(|pair| pair[0].clone()));
        let failures = lines.iter().filter(|line| *line == "failed").count();
        println!("{name}: {failures} of {} writes failed", lines.len());
    }
    assert_eq!(cluster.kubectl(containers).run(), started);
    let log = cluster.wait_for_log(&manifest, "info[workload-mount-replaced]");
    assert!(log.contains("volume v is broken") && !log.contains("workload-mount-broken"), "{log}");

    // The newest files are still in the cache, so only the unstage can have waited for them.
    cluster.delete_pods(&["writers"]);
    eventually("the volume is unstaged", || {
        let script = "grep fuse.rclone /proc/self/mountinfo || true
            find /var/lib/nodekit-rclone/volumes -mindepth 1";
        let left = shell(script).attempt()?;
        if left.is_empty() { Ok(()) } else { Err(left) }
    });
    let stored = stored();
    let lost: Vec<_> = acknowledged.union(&written).filter(|it| !stored.contains(*it)).collect();
    assert!(lost.is_empty(), "{lost:?}\n{}", cluster.wait_for_log(&manifest, ""));
    println!("the server has {} files", stored.len());
    server.kill().and_then(|()| server.wait()).unwrap();
}
