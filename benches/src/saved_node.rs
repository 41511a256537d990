//! A node like [`BusyNode`](crate::busy_node::BusyNode), of any size, as `nodekit doctor --save`
//! writes it.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use csipath::kubelet::HandleHash;
use serde_json::{Map, Value, json};

use crate::node::{self, CONTAINERS, DRIVER, KUBELET, MOUNTS, Pod};

const HOST: usize = 1;
const PLUGIN: usize = 2;

/// The fields of a line of mountinfo: its IDs, device, root and mount point, and all the rest.
fn fields(line: &str) -> [&str; 6] {
    let mut fields = line.splitn(6, ' ');
    [(); 6].map(|()| fields.next().unwrap())
}

/// Starts the table of a container, whose mount IDs begin at `root`.
fn runtimes_mounts(root: usize) -> String {
    let mut table = format!("{root} 1 0:{root} / / rw - overlay overlay rw\n");
    for id in root + 1..root + 12 {
        writeln!(table, "{id} {root} 0:{id} / /dev/{id} rw - tmpfs tmpfs rw").unwrap();
    }
    table
}

fn plugin_table(host: &str, root: usize) -> String {
    let (mut table, disk) = (runtimes_mounts(root), "- ext4 /dev/nvme0n1p1 rw");
    let (sockets, shared) = (root + 12, root + 13);
    writeln!(table, "{sockets} {root} 259:1 {KUBELET}/plugins/{DRIVER} /csi rw {disk}").unwrap();
    writeln!(table, "{shared} {root} 259:1 {KUBELET} {KUBELET} rw shared:1 {disk}").unwrap();
    let copies = host.lines().map(fields).filter(|line| line[4].starts_with(KUBELET));
    for (id, [_, _, device, source, point, rest]) in (shared + 1..).zip(copies) {
        writeln!(table, "{id} {shared} {device} {source} {point} {rest}").unwrap();
    }
    table
}

/// `devices` has the device at each of the host's mount points.
fn workload_table(pod: &Pod, devices: &HashMap<&str, &str>, root: usize) -> String {
    let mut table = runtimes_mounts(root);
    for (id, (source, inside)) in (root + 12..).zip(pod.binds()) {
        let (device, source) = devices.get(&*source).map_or(("259:1", &*source), |it| (it, "/"));
        writeln!(table, "{id} {root} {device} {source} {inside} rw - ext4 disk rw").unwrap();
    }
    table
}

fn volume_directories(pods: &[Pod]) -> Vec<Value> {
    let directory = |path: &str, contents, handle: Option<&str>| {
        json!({
            "namespace": HOST, "path": path, "contents": contents, "is_new": false,
            "driver": handle.map(|_| DRIVER),
            "handle_hash": handle.map(|it| HandleHash::of(it).to_string()),
        })
    };
    let mounted = pods.iter().filter_map(|pod| pod.volume.as_ref()).flat_map(|it| {
        [directory(&it.staging, "volume", None), directory(&it.target, "volume", Some(&it.handle))]
    });
    let faulty = pods.iter().step_by(pods.len().div_ceil(10)).map(Pod::unmounted_target);
    mounted.chain(faulty.map(|path| directory(&path, "files", None))).collect()
}

fn facts(pods: &[Pod], namespaces: Map<String, Value>) -> Value {
    let name = |pod: &Pod| (pod.uid.clone(), json!({"namespace": "default", "name": pod.name()}));
    let socket = |path: &str, role| {
        json!({
            "path": format!("{KUBELET}/{path}"), "role": role, "state": "listening",
            "listener": PLUGIN, "driver": DRIVER, "node_service": "stages",
        })
    };
    json!({
        "version": 2,
        "survey": {
            "host": HOST, "own_namespace": HOST, "namespaces": namespaces, "links": [],
            "daemons": [{"orchestrator": "kubelet", "namespace": HOST, "root": KUBELET}],
            "pods": pods.iter().map(name).collect::<Map<_, _>>(),
            "sockets": [
                socket(&format!("plugins/{DRIVER}/csi.sock"), "kubelet-plugin"),
                socket(&format!("plugins_registry/{DRIVER}-reg.sock"), "kubelet-registration"),
            ],
        },
        "probes": {"directories": volume_directories(pods)},
    })
}

/// Saves a node with `scale` times 10,000 mounts and 200 containers in the working directory.
pub fn save(scale: usize) -> PathBuf {
    let (lines, directory) = (scale * MOUNTS, PathBuf::from(format!("node-{scale}")));
    fs::create_dir(&directory).unwrap();
    let (host, (_, pods)) = (node::table(lines), node::pods(lines - 2));
    let devices = host.lines().map(fields).map(|line| (line[4], line[2])).collect();
    let mut namespaces = Map::new();
    let mut add = |pid: usize, file: &str, table: &str| {
        namespaces
            .insert(pid.to_string(), json!({"name": format!("app (pid {pid})"), "inode": pid}));
        fs::write(directory.join(format!("{file}.mountinfo")), table).unwrap();
    };
    add(HOST, "host", &host);
    add(PLUGIN, &format!("plugin-pid-{PLUGIN}"), &plugin_table(&host, 2 * lines));
    for (pid, pod) in (PLUGIN + 1..).zip(&pods[..scale * CONTAINERS - 1]) {
        add(pid, &format!("app-pid-{pid}"), &workload_table(pod, &devices, 3 * lines + 20 * pid));
    }
    fs::write(directory.join("facts.json"), facts(&pods, namespaces).to_string()).unwrap();
    fs::write(directory.join("mount-max"), "1000000").unwrap();
    directory
}
