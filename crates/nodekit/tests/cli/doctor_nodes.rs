//! `nodekit doctor` on nodes with stand-ins for the orchestrators, their plugins and their workloads.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::time::{Duration, Instant};

use csipath::kubelet::HandleHash;
use serde_json::json;
use testkit::{Bindfs, DeafFuse, Namespace, Need, Test, sh, tmpfs};

use crate::doctor::run_the_fix;
use crate::run::{NODEKIT, nodekit};
use crate::stand_ins::{
    Bind, Container, Daemon, assert_finds, assert_quiet, bind, findings, in_slave_namespace,
    make_node, serve_csi,
};

const ROOT: &str = "/var/lib/kubelet";
const DRIVER: &str = "disk.example.com";
const PLUGIN: Pod = Pod("00000000-0000-4000-8000-00000000000a", "storage_csi-node");
const WEB: Pod = Pod("00000000-0000-4000-8000-00000000000b", "shop_web");
const LOGS: Pod = Pod("00000000-0000-4000-8000-00000000000c", "logging_shipper");
const BIDIRECTIONAL: &str = "mountPropagation: Bidirectional";

pub fn tests() -> Vec<Test> {
    const BINDFS: Need = Need::Program("bindfs");
    let tests = testkit::tests![
        healthy_kubelets_are_quiet,
        each_fault_of_a_plugins_binds,
        a_plugin_for_another_root,
        symlinks_that_defeat_a_bind,
        a_root_on_a_private_mount,
        a_kubelet_in_a_namespace_of_its_own,
        a_root_in_a_chroot_is_no_leak,
        a_workload_on_the_nodes_disk,
        a_staging_mount_that_is_gone,
        a_log_shipper_pins_a_volume,
        volumes_whose_pods_are_gone,
        a_driver_that_has_stopped,
        a_workload_keeps_a_dead_mount: [Need::Fuse, BINDFS],
        one_bad_directory_condemns_no_other: [Need::Fuse, BINDFS],
        a_hung_root_does_not_hold_the_command: [Need::Fuse],
        a_filesystem_that_went_read_only,
        loop_devices_that_nothing_uses: [Need::Loop],
        a_loop_device_whose_server_has_died: [Need::Loop, Need::Fuse, BINDFS],
        a_nomad_node,
        a_swarm_node,
        a_doctor_in_a_container_says_so_first,
    ];
    let needs =
        [Need::Root, Need::PidNamespace, Need::Program("busybox"), Need::Program("unshare")];
    let cgroups = testkit::tests![a_pods_cgroups_are_left_alone: [Need::Controller("hugetlb")]];
    tests.into_iter().map(|test| needs.into_iter().fold(test, Test::needs)).chain(cgroups).collect()
}

/// A pod's uid, and its namespace and name as they are in the name of its log directory.
#[derive(Clone, Copy)]
struct Pod(&'static str, &'static str);

/// kubelet's directories, and its process.
struct Kubelet {
    root: String,
    _process: Daemon,
}

impl Kubelet {
    fn start(root: &str) -> Self {
        sh(&format!(
            "mkdir -p {root}/pods/ {root}/plugins/{DRIVER} {root}/plugins/kubernetes.io/csi {root}/plugins_registry"
        ));
        let flags: &[&str] = if root == ROOT { &[] } else { &["--root-dir", root] };
        Self { root: root.to_owned(), _process: Daemon::start("kubelet", flags) }
    }

    fn on_new_node() -> Self {
        make_node();
        Self::start(ROOT)
    }

    fn run(&self, Pod(uid, name): Pod, binds: &[Bind]) -> Container {
        let pod = format!("{}/pods/{uid}", self.root);
        sh(&format!(
            "mkdir -p /var/log/pods/{name}_{uid} {pod}/containers/main; touch {pod}/etc-hosts {pod}/containers/main/1"
        ));
        let own = [
            bind(format!("{pod}/etc-hosts"), "/etc/hosts", "private"),
            bind(format!("{pod}/containers/main/1"), "/dev/termination-log", "private"),
        ];
        Container::start(name, &[&own, binds].concat())
    }

    /// A bind mount of a directory in the root, at the same path.
    fn same(&self, below: &str, how: &'static str) -> Bind {
        let path = format!("{}{below}", self.root);
        bind(&path, &path, how)
    }

    fn plugin_with(&self, binds: &[Bind]) -> Container {
        let socket = bind(format!("{}/plugins/{DRIVER}", self.root), "/csi", "private");
        self.run(PLUGIN, &[&[socket], binds].concat())
    }

    fn plugin(&self) -> Container {
        self.plugin_with(&[
            self.same("/pods", "shared"),
            self.same("/plugins/kubernetes.io/csi", "shared"),
        ])
    }

    /// Makes the staging path and the target path of a volume of [`WEB`], as kubelet does.
    fn paths(&self, volume: &str) -> (String, String) {
        let staging =
            format!("{}/plugins/kubernetes.io/csi/{DRIVER}/{}", self.root, HandleHash::of(volume));
        let target = format!("{}/pods/{}/volumes/kubernetes.io~csi/{volume}", self.root, WEB.0);
        let data = json!({"driverName": DRIVER, "volumeHandle": volume});
        sh(&format!(
            "mkdir -p {staging}/globalmount {target}/mount /var/log/pods/{}_{}
             echo '{data}' | tee {staging}/vol_data.json >{target}/vol_data.json",
            WEB.1, WEB.0
        ));
        (staging + "/globalmount", target + "/mount")
    }

    fn publish(&self, volume: &str) -> (String, String) {
        let (staging, target) = self.paths(volume);
        sh(&format!("mount -t tmpfs {volume} {staging}; mount --bind {staging} {target}"));
        (staging, target)
    }

    fn web(&self, target: &str) -> Container {
        self.run(WEB, &[bind(target, "/data", "private")])
    }
}

fn healthy_kubelets_are_quiet() {
    make_node();
    // The usual root, another root, a root behind a symlink, and one that is bound from another disk.
    sh("mkdir -p /opt/real /opt/moved /var/lib/bound; ln -s /opt/real /var/lib/linked
        mount --bind /opt/moved /var/lib/bound");
    for root in [ROOT, "/var/lib/k0s/kubelet", "/var/lib/linked", "/var/lib/bound"] {
        let kubelet = Kubelet::start(root);
        let (staging, target) = kubelet.publish("pv-1");
        let _web = kubelet.web(&target);
        // A sidecar has the socket too, and a backup agent has the pods.
        let _sidecar = Container::start(
            "sidecar",
            &[bind(format!("{root}/plugins/{DRIVER}"), "/csi", "private")],
        );
        let _agent =
            kubelet.run(LOGS, &[kubelet.same("/pods", "slave"), kubelet.same("/plugins", "slave")]);
        for binds in [
            vec![kubelet.same("", "shared")],
            vec![kubelet.same("/pods", "shared"), kubelet.same("/plugins", "shared")],
        ] {
            let _plugin = kubelet.plugin_with(&binds);
            assert_quiet();
        }
        let plugin = kubelet.plugin_with(&[kubelet.same("", "slave")]);
        assert_finds("mount-slave", &["pod storage/csi-node"]);
        drop(plugin);
        sh(&format!("umount {target} {staging}; rm -r {root}/pods/{}/volumes", WEB.0));
    }
}

fn each_fault_of_a_plugins_binds() {
    let kubelet = Kubelet::on_new_node();
    let (pods, staging) =
        (kubelet.same("/pods", "shared"), kubelet.same("/plugins/kubernetes.io/csi", "shared"));
    sh(&format!("mkdir -p {}/pv /var/other", staging.0));
    let add_pods = "`path: /var/lib/kubelet/pods` at `mountPath: /var/lib/kubelet/pods`";
    let cases = [
        (vec![staging.clone()], "plugin-bind-missing", add_pods),
        (
            vec![pods.clone(), kubelet.same("/plugins/kubernetes.io/csi/pv", "shared")],
            "plugin-bind-too-narrow",
            "has only",
        ),
        (
            vec![bind(&pods.0, "/pods", "shared"), staging.clone()],
            "plugin-bind-wrong-destination",
            add_pods,
        ),
        (
            vec![bind("/var/other", &pods.1, "shared"), staging.clone()],
            "plugin-bind-wrong-source",
            "/var/other",
        ),
        (
            vec![kubelet.same("/pods", "private"), staging.clone()],
            "mount-private",
            "`mountPath: /var/lib/kubelet/pods`",
        ),
        (
            vec![pods.clone(), kubelet.same("/plugins", "slave")],
            "mount-slave",
            "`mountPath: /var/lib/kubelet/plugins`",
        ),
    ];
    for (binds, code, words) in cases {
        let _plugin = kubelet.plugin_with(&binds);
        let name = "container main of pod storage/csi-node";
        let finding = assert_finds(code, &[words, BIDIRECTIONAL, name, "`nodekit repair`"]);
        let details =
            ["namespace", "pod", "container_name", "plugin"].map(|key| &finding["details"][key]);
        assert_eq!(details, ["storage", "csi-node", "main", DRIVER]);
        assert_eq!(finding["severity"], "error");
    }

    // The staging directory matters only to a driver that stages.
    let plugin = kubelet.plugin_with(&[pods]);
    assert_eq!(
        assert_finds("plugin-bind-missing", &["only if the driver stages"])["severity"],
        "info"
    );
    kubelet.publish("pv-1");
    assert_eq!(assert_finds("plugin-bind-missing", &[&staging.0])["severity"], "error");
    drop(plugin);

    let plugin = kubelet.plugin();
    assert_quiet();
    sh(&format!(
        "nsenter -m -t {} /bin/busybox mount -o remount,bind,ro {1} {1}",
        plugin.pid(),
        staging.1
    ));
    assert_finds("plugin-bind-read-only", &["readOnly: true"]);
}

fn a_plugin_for_another_root() {
    make_node();
    let root = "/var/snap/microk8s/common/var/lib/kubelet";
    let kubelet = Kubelet::start(root);
    sh(&format!("mkdir -p {ROOT}/pods {ROOT}/plugins/{DRIVER} {ROOT}/plugins_registry"));
    let replace = format!("replace {ROOT} with {root}");
    let socket = bind(format!("{ROOT}/plugins/{DRIVER}"), "/csi", "private");
    let plugin = kubelet.run(PLUGIN, &[socket, bind(ROOT, ROOT, "shared")]);
    assert_finds("plugin-wrong-root", &[&replace, "pod storage/csi-node"]);

    // MicroK8s runs kubelet inside kubelite, where only a socket shows the root.
    let Kubelet { _process: process, .. } = kubelet;
    drop(process);
    let kubelet = Kubelet { root: root.to_owned(), _process: Daemon::start("kubelite", &[]) };
    sh(&format!("mkdir {root}/pod-resources"));
    let _socket = UnixListener::bind(format!("{root}/pod-resources/1")).unwrap();
    assert_finds("plugin-wrong-root", &[&replace]);
    drop(plugin);

    let _plugin = kubelet.plugin();
    assert_quiet();
    let _registrar = Container::start(
        "registrar",
        &[bind(format!("{ROOT}/plugins_registry"), "/registration", "private")],
    );
    assert_finds("plugin-wrong-root", &["will not learn", &replace]);
}

fn symlinks_that_defeat_a_bind() {
    make_node();
    sh(&format!("mkdir -p /opt/pods {ROOT}; ln -s /opt/pods {ROOT}/pods"));
    let kubelet = Kubelet::start(ROOT);
    let whole = kubelet.same("", "shared");
    let plugin = kubelet.plugin_with(std::slice::from_ref(&whole));
    assert_finds("plugin-bind-symlink", &["`path: /opt/pods` at `mountPath: /opt/pods`"]);
    drop(plugin);
    let plugin = kubelet.plugin_with(&[whole, bind("/opt/pods", "/opt/pods", "shared")]);
    assert_quiet();
    drop((plugin, kubelet));

    // The symlink gives the plugin the right directory, but kubelet sends its own path.
    sh(&format!("rm -r {ROOT}; ln -s /opt/kubelet {ROOT}"));
    let kubelet = Kubelet::start("/opt/kubelet");
    let _plugin = kubelet.plugin_with(&[bind(ROOT, ROOT, "shared")]);
    assert_finds("plugin-bind-wrong-destination", &["`mountPath: /opt/kubelet/pods`"]);
}

fn a_root_on_a_private_mount() {
    let kubelet = Kubelet::on_new_node();
    sh("mount --make-private /var");
    assert_finds("root-not-shared", &["`mount --make-shared /var`"]);
    let plugin = kubelet.plugin();
    let finding = assert_finds("mount-private", &["`mount --make-shared /var`"]);
    assert!(!finding["fix"].as_str().unwrap().contains('\n'), "{finding:#}");
    drop(plugin);
    sh("mount --make-shared /var");
    let _plugin = kubelet.plugin();
    assert_quiet();
}

fn a_kubelet_in_a_namespace_of_its_own() {
    make_node();
    let namespace = Namespace::copy();
    let (kubelet, plugin, _web, (staging, _)) = in_slave_namespace(&namespace, || {
        let kubelet = Kubelet::start(ROOT);
        let (plugin, paths) = (kubelet.plugin(), kubelet.publish("pv-1"));
        let web = kubelet.web(&paths.1);
        (kubelet, plugin, web, paths)
    });
    assert_quiet();

    // Its faults are found there, and the fix acts there.
    namespace.run(|| sh(&format!("mount --bind {staging} {staging}")));
    assert_finds("mounts-stacked", &[&format!("--into {}", namespace.pid())]);
    namespace.run(|| sh(&format!("umount {staging}")));
    drop(plugin);
    let _plugin = namespace.run(|| kubelet.plugin_with(&[kubelet.same("", "slave")]));
    assert_finds("mount-slave", &[BIDIRECTIONAL]);
}

fn a_root_in_a_chroot_is_no_leak() {
    let kubelet = Kubelet::on_new_node();
    sh(&format!(
        "mkdir -p /opt/mounter{ROOT} /opt/mirror; mount --rbind {ROOT} /opt/mounter{ROOT}"
    ));
    let _plugin = kubelet.plugin();
    kubelet.publish("pv-1");
    assert_quiet();
    sh(&format!("mount --rbind {ROOT} /opt/mirror"));
    assert_finds("volume-leaked", &["/opt/mirror", "pod shop/web"]);
}

fn a_workload_on_the_nodes_disk() {
    let kubelet = Kubelet::on_new_node();
    let (_plugin, (staging, target)) = (kubelet.plugin(), kubelet.paths("pv-1"));
    let web = kubelet.web(&target);
    let names = ["container main of pod shop/web", "/data", "volume pv-1"];
    assert_finds("workload-on-node-disk", &[&names[..], &["delete every pod"]].concat());

    kubelet.publish("pv-1");
    assert_finds(
        "workload-on-node-disk",
        &[&names[..], &["only after", "delete the pod"]].concat(),
    );
    drop(web);
    let web = kubelet.web(&target);
    assert_quiet();
    drop(web);

    sh(&format!("umount {target} {staging}; mount --bind {staging} {target}"));
    let _web = kubelet.web(&target);
    assert_finds("target-is-empty-staging", &["volume pv-1 of pod shop/web", &staging]);
}

fn a_staging_mount_that_is_gone() {
    let kubelet = Kubelet::on_new_node();
    let (plugin, (staging, target)) = (kubelet.plugin(), kubelet.publish("pv-1"));
    let _web = kubelet.web(&target);
    sh(&format!("umount {staging}"));
    let finding =
        assert_finds("staging-gone", &["volume pv-1 of pod shop/web", "delete every pod"]);
    assert_eq!(finding["severity"], "warning");

    // kubelet makes the same directory for a driver that never mounts there.
    drop(plugin);
    let _plugin = kubelet.plugin_with(&[kubelet.same("", "shared")]);
    assert_quiet();

    sh(&format!("umount {target}"));
    assert_finds("workload-mount-stale", &["pod shop/web", "no longer mounted"]);
}

fn a_log_shipper_pins_a_volume() {
    let kubelet = Kubelet::on_new_node();
    let (_plugin, (staging, target)) = (kubelet.plugin(), kubelet.publish("pv-1"));
    let shipper = kubelet.run(LOGS, &[bind("/var/lib", "/host/lib", "slave")]);
    assert_quiet();
    drop(shipper);

    let shipper = kubelet.run(LOGS, &[bind("/var/lib", "/host/lib", "private")]);
    let words = [
        "pod logging/shipper",
        "volume pv-1 of pod shop/web",
        "HostToContainer",
        "`mountPath: /host/lib`",
    ];
    assert_eq!(assert_finds("volume-pinned", &words)["severity"], "warning");
    sh(&format!("umount {target} {staging}"));
    let finding = assert_finds("volume-pinned", &words);
    assert_eq!(
        [&finding["severity"], &finding["paths"]],
        [&json!("error"), &json!([target, staging])]
    );
    drop(shipper);
    assert_quiet();
}

fn volumes_whose_pods_are_gone() {
    let kubelet = Kubelet::on_new_node();
    let (_plugin, (staging, target)) = (kubelet.plugin(), kubelet.publish("pv-1"));
    let delete_logs = || sh(&format!("rm -r /var/log/pods/{}_{}", WEB.1, WEB.0));
    delete_logs();
    assert_eq!(assert_finds("volume-orphaned", &["no container uses it yet"])["severity"], "info");

    // A pod between two starts of its container still has its logs.
    drop(kubelet.web(&target));
    assert_quiet();
    delete_logs();
    run_the_fix(&assert_finds("volume-orphaned", &["volume pv-1", "its workload is gone"]));

    assert_eq!(assert_finds("volume-orphaned", &["a moment ago"])["severity"], "info");
    sh(&format!("touch -d '1 hour ago' {staging}/.."));
    let finding = assert_finds("volume-orphaned", &[&staging]);
    assert_eq!(finding["severity"], "warning");
    run_the_fix(&finding);
    assert_quiet();
}

fn a_driver_that_has_stopped() {
    let kubelet = Kubelet::on_new_node();
    kubelet.publish("pv-1");
    let words = [DRIVER, "volume pv-1 of pod shop/web"];
    assert_finds("driver-not-running", &words);

    // The container is there, but the plugin has left only its socket behind.
    let plugin = kubelet.plugin();
    assert_quiet();
    drop(UnixListener::bind(format!("{ROOT}/plugins/{DRIVER}/csi.sock")).unwrap());
    assert_finds("driver-not-running", &words);
    drop(plugin);

    // A plugin in kubelet's own namespace, with a directory that is not named after its driver.
    sh(&format!("mkdir {ROOT}/plugins/disks"));
    serve_csi(format!("{ROOT}/plugins/disks/csi.sock").as_ref(), DRIVER, true);
    assert_quiet();
}

fn a_workload_keeps_a_dead_mount() {
    let kubelet = Kubelet::on_new_node();
    let (_plugin, (staging, target)) = (kubelet.plugin(), kubelet.paths("pv-1"));
    fs::remove_dir(staging).unwrap();
    let server = Bindfs::uncached("share", &target);
    let web = kubelet.web(&target);
    assert_quiet();
    drop(server);
    run_the_fix(&assert_finds(
        "volume-broken",
        &["used by container main of pod shop/web", "at /data"],
    ));
    let words = ["container main of pod shop/web", "volume pv-1 at /data is dead"];
    assert_finds("workload-mount-dead", &[&words[..], &["delete every pod"]].concat());

    let _server = Bindfs::uncached("share", &target);
    let words = [&words[..], &["nodekit repair"]].concat();
    assert_finds("workload-mount-dead", &words);

    // Without the runtime's config, the volume is named only if it can be no other.
    sh("rm bundles/shop_web/config.json");
    assert_finds("workload-mount-dead", &words);
    let (staging, other) = kubelet.paths("pv-2");
    fs::remove_dir(staging).unwrap();
    let _other = Bindfs::uncached("share", other);
    let finding = assert_finds("workload-mount-dead", &["the mount at /data is dead"]);
    assert!(!finding.to_string().contains("repair"), "{finding:#}");
    drop(web);
    let _web = kubelet.web(&target);
    assert_quiet();
}

fn one_bad_directory_condemns_no_other() {
    let kubelet = Kubelet::on_new_node();
    let (_plugin, _server) =
        (kubelet.plugin_with(&[kubelet.same("", "shared")]), Bindfs::uncached("export", "share"));
    let targets = ["a", "b", "c"].map(|name| {
        let (_, target) = kubelet.paths(name);
        sh(&format!("mkdir export/{name}; mount --bind share/{name} {target}"));
        target
    });
    assert_quiet();
    // The kernel fails every request for a directory that its server has turned into a file.
    for (count, name) in [(1, "a"), (2, "b")] {
        sh(&format!("rmdir export/{name}; touch export/{name}; ! stat {}", targets[count - 1]));
        assert_eq!(assert_finds("volume-broken", &[])["paths"], json!(targets[..count]));
    }
}

fn a_hung_root_does_not_hold_the_command() {
    let _kubelet = Kubelet::on_new_node();
    // This server reads each request and never answers, so whoever asks cannot even be killed.
    let _server = DeafFuse::mount(ROOT);
    let started = Instant::now();
    let run = nodekit(["doctor", "--timeout", "4"]);
    assert!(
        run.stdout.contains("did not finish in time") && !run.stdout.contains("No faults:"),
        "{run:?}"
    );
    assert!(started.elapsed() < Duration::from_secs(60));
}

fn a_filesystem_that_went_read_only() {
    let kubelet = Kubelet::on_new_node();
    let (_plugin, (staging, target)) = (kubelet.plugin(), kubelet.publish("pv-1"));
    sh(&format!("mount -o remount,ro {staging}"));
    assert_eq!(assert_finds("filesystem-read-only", &["pod shop/web"])["paths"], json!([target]));
    sh(&format!("mount -o remount,bind,ro {target}"));
    assert_quiet();
}

fn attach(file: &str) -> String {
    sh(&format!("losetup --find --show {file}")).trim().to_owned()
}

fn loop_devices_that_nothing_uses() {
    let (kubelet, _detach) = (Kubelet::on_new_node(), testkit::loops::Detach);
    sh("mkdir images; truncate -s 1M images/disk unrelated");
    let images = testkit::scratch().join("images").display().to_string();
    let _plugin =
        kubelet.plugin_with(&[kubelet.same("", "shared"), bind(&images, &images, "private")]);
    attach("unrelated");
    assert_quiet();
    let device = attach("images/disk");
    assert_finds("loop-orphaned", &[&format!("losetup --detach {device}"), "pod storage/csi-node"]);

    // A block volume: the plugin's target, kubelet's bind of it, and kubelet's loop device on that.
    let devices = format!("{ROOT}/plugins/kubernetes.io/csi/volumeDevices");
    let (target, map) =
        (format!("{devices}/publish/pv-1/{}", WEB.0), format!("{devices}/pv-1/dev/{}", WEB.0));
    sh(&format!(
        "for f in {target} {map}; do mkdir -p $(dirname $f); touch $f; mount --bind {device} $f; done"
    ));
    let (lock, web) = (attach(&map), kubelet.run(WEB, &[]));
    assert_quiet();
    drop(web);
    sh(&format!("rm -r {ROOT}/pods/{} /var/log/pods/{}_{0}", WEB.0, WEB.1));
    let found = findings();
    let paths =
        Vec::from_iter(found.iter().map(|it| (it["code"].as_str().unwrap(), it["paths"].clone())));
    assert_eq!(
        paths,
        [("loop-orphaned", json!([lock])), ("volume-orphaned", json!([target, map]))]
    );
    found.iter().for_each(run_the_fix);
    run_the_fix(&assert_finds("loop-orphaned", &[&device]));
    assert_quiet();
}

fn a_loop_device_whose_server_has_died() {
    let kubelet = Kubelet::on_new_node();
    let (_plugin, server) = (kubelet.plugin(), Bindfs::uncached("export", "share"));
    let target = format!("{ROOT}/plugins/kubernetes.io/csi/volumeDevices/publish/pv-1/{}", WEB.0);
    sh("truncate -s 1M export/disk");
    let device = attach("share/disk");
    // The device stays until this is closed.
    let _open = fs::File::open(&device).unwrap();
    sh(&format!(
        "losetup -d {device}; mkdir -p $(dirname {target}); touch {target}; mount --bind {device} {target}"
    ));
    let _web = kubelet.run(WEB, &[]);
    assert_quiet();
    drop(server);
    assert_finds("volume-broken", &["pod shop/web", "backing file"]);
}

fn a_nomad_node() {
    make_node();
    let (data, usage) = ("/opt/data", "rw-file-system-single-node-writer");
    let root = format!("{data}/client/csi/node/disks");
    let _agent = Daemon::start("nomad", &["agent", "-data-dir=/opt/data"]);
    let task = |Pod(allocation, _), job: &str, binds: &[Bind]| {
        let local = format!("{data}/alloc/{allocation}/main/local");
        fs::create_dir_all(&local).unwrap();
        let environment = [
            ("NOMAD_ALLOC_ID", allocation),
            ("NOMAD_JOB_ID", job),
            ("NOMAD_TASK_NAME", "main"),
            ("TOKEN", "hunter2"),
        ];
        Container::with_environment(
            job,
            &[&[bind(local, "/local", "private")], binds].concat(),
            &environment,
        )
    };
    let socket = bind(format!("{data}/client/csi/plugins/{}", PLUGIN.0), "/csi", "private");
    let (staging, target) = (
        format!("{root}/staging/default/db/{usage}"),
        format!("{root}/per-alloc/{}/db/{usage}", WEB.0),
    );
    sh(&format!("mkdir -p {} {staging} {target}", socket.0));

    let plugin = task(PLUGIN, "storage", std::slice::from_ref(&socket));
    assert_finds("plugin-bind-missing", &["task main of job storage", "driver = \"docker\""]);
    drop(plugin);
    let plugin = task(PLUGIN, "storage", &[socket, bind(&root, "/local/csi", "shared")]);
    let web = task(WEB, "shop", &[bind(&target, "/data", "private")]);
    let finding = assert_finds(
        "workload-on-node-disk",
        &["task main of job shop", "volume db", "nomad alloc stop"],
    );
    assert_eq!([&finding["details"]["job"], &finding["details"]["task"]], ["shop", "main"]);
    nodekit(["doctor", "--save", "kept"]).exits(1);
    assert!(!sh("cat kept/*").contains("hunter2"));
    drop(web);

    sh(&format!("mount -t tmpfs db {staging}; mount --bind {staging} {target}"));
    let web = task(WEB, "shop", &[bind(&target, "/data", "private")]);
    assert_quiet();
    sh(&format!("umount {staging}"));
    assert_finds("staging-gone", &["volume db of job shop"]);
    sh(&format!("mount --bind {target} {staging}"));
    drop(web);
    sh(&format!("rm -r {data}/alloc/{}", WEB.0));
    assert_finds("volume-orphaned", &["volume db", "is gone"]);
    let _web = task(WEB, "shop", &[bind(&target, "/data", "private")]);
    drop(plugin);
    assert_finds("driver-not-running", &["plugin disks", "nomad plugin status disks"]);
}

fn a_swarm_node() {
    make_node();
    let (id, container) = ("a".repeat(64), format!("/opt/docker/containers/{}", "b".repeat(64)));
    let directory = format!("/opt/docker/plugins/{id}");
    let (root, target) = (
        format!("{directory}/propagated-mount"),
        format!("{directory}/propagated-mount/{}", "v".repeat(25)),
    );
    sh(&format!(
        "mkdir -p {target} {container}; touch {container}/hostname; echo '{{\"data-root\": \"/opt/docker\"}}' >/opt/daemon.json"
    ));
    let _dockerd = Daemon::start("dockerd", &["--config-file", "/opt/daemon.json"]);
    let install = |kind: &str, propagated_mount: &str| {
        let config = json!({"Interface": {"Types": [kind]}, "PropagatedMount": propagated_mount});
        let plugin = json!({"plugin": {"Name": "disks:latest", "Enabled": true, "Config": config}});
        fs::write(format!("{directory}/config.json"), plugin.to_string()).unwrap();
    };
    for wrong in ["", "/data/staged"] {
        install("docker.csinode/1.0", wrong);
        assert_finds(
            "swarm-targets-not-propagated",
            &["plugin disks:latest", "\"propagatedMount\": \"/data/published\""],
        );
    }
    install("docker.volumedriver/1.0", "/mnt/volumes");
    assert_quiet();

    install("docker.csinode/1.0", "/data/published");
    let plugin = Container::start("plugin", &[bind(root, "/data/published", "shared")]);
    let config = json!({"Name": "/shop.1.x", "Config": {"Labels": {"com.docker.swarm.service.name": "shop"}}});
    fs::write(format!("{container}/config.v2.json"), config.to_string()).unwrap();
    let binds = [
        bind(format!("{container}/hostname"), "/etc/hostname", "private"),
        bind(&target, "/data", "private"),
    ];
    let task = Container::start("task", &binds);
    let finding = assert_finds(
        "workload-on-node-disk",
        &["task shop.1.x of service shop", "docker service scale"],
    );
    assert_eq!(finding["details"]["service"], "shop");
    drop(task);
    tmpfs(&target);
    let _task = Container::start("task", &binds);
    assert_quiet();
    drop(plugin);
    assert_finds("driver-not-running", &["docker plugin enable disks:latest"]);
}

/// Gives the test's own namespace the hosts file of a pod.
fn enter_pod() {
    let hosts = format!("pods/{}/etc-hosts", WEB.0);
    sh(&format!("mkdir -p $(dirname {hosts}); touch {hosts}; mount --bind {hosts} /etc/hosts"));
}

fn a_doctor_in_a_container_says_so_first() {
    make_node();
    enter_pod();
    let target = format!("{ROOT}/pods/{}/volumes/kubernetes.io~csi/pv-1/mount", WEB.0);
    sh(&format!("mkdir -p {target}; touch {target}/file"));
    let said = nodekit(["doctor"]).exits(1).stdout;
    assert!(said.starts_with("warning[node-unseen]: the doctor cannot see the node"), "{said}");
    assert!(
        said.contains("kubectl debug node") && said.contains("error[target-not-empty]"),
        "{said}"
    );
}

fn a_pods_cgroups_are_left_alone() {
    let host = std::process::id().to_string();
    let is_reported = || {
        let output = Command::new(NODEKIT).args(["doctor", "--host", &host]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains("cgroup-has-processes")
    };
    nodekit(["doctor", "--host", &host, "--save", "saved"]).exits(1);
    assert!(nodekit(["doctor", "--from", "saved"]).stdout.contains("cgroup-has-processes"));
    enter_pod();
    assert!(!is_reported());
    fs::create_dir("/sys/fs/cgroup/job").unwrap();
    assert!(is_reported());
}
