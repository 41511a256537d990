//! Configuring and starting the cluster's programs. They end with the test's node.

use std::fs;
use std::path::PathBuf;
use std::process::Child;

use serde_json::json;

use super::NAMESPACE;
use crate::image::Image;
use crate::node::{Run, command, eventually, shell};

pub(super) const KUBECONFIG: &str = "/run/kubernetes/kubeconfig";
const DIRECTORY: &str = "/run/kubernetes";

/// kubelet refuses a loopback address as the node's.
const NODE_IP: &str = "10.200.0.1";

/// The machine's cgroup v2 hierarchy may have no controller, and root may lack CAP_SYS_RESOURCE.
const CONTAINERD: &str = r#"version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:1"
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {bin_dir = "/run/kubernetes/cni", conf_dir = "/run/kubernetes/cni"}
"#;

const START_CONTAINERD: &str = "containerd --config containerd.toml";

/// With the feature gate, kubelet carries on without controllers, rlimits and writable sysctls.
const KUBELET: &str = r#"apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [10.96.0.10]
volumePluginDir: /var/lib/flexvolume
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
syncFrequency: 3s
volumeStatsAggPeriod: 3s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
"#;

/// kubelet exits unless these sysctls have these values. It is shown read-only files that do, so
/// the machine's own values stay as they are.
const SHOWN_SYSCTLS: [(&str, u32); 6] = [
    ("kernel/keys/root_maxbytes", 25_000_000),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
];

fn write(name: &str, contents: impl ToString) {
    fs::write(format!("{DIRECTORY}/{name}"), contents.to_string()).unwrap();
}

fn run(script: &str) -> String {
    shell(script).current_dir(DIRECTORY).run()
}

/// Starts a command line, which has no quoting.
fn start(line: &str) -> Child {
    let mut words = line.split_whitespace();
    let program = words.next().unwrap();
    command(program).args(words).current_dir(DIRECTORY).start(program)
}

fn configure() {
    // This also checks that the test is on a node, before anything is written.
    shell(&format!("mkdir -p {DIRECTORY}/cni; ip address add {NODE_IP}/32 dev lo")).run();
    for (name, value) in SHOWN_SYSCTLS {
        let file = name.replace('/', ".");
        run(&format!("echo {value} >{file}; mount --bind -o ro {file} /proc/sys/{name}"));
    }
    write("containerd.toml", CONTAINERD);
    write("kubelet.yaml", KUBELET);
    write("cni/loopback", include_str!("cni.sh"));
    write("cni/pods.conf", json!({"cniVersion": "1.0.0", "name": "pods", "type": "loopback"}));
    run("chmod +x cni/loopback
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node \
           -addext subjectAltName=IP:127.0.0.1 -keyout key -out crt");
    let token = run("openssl rand -hex 16").trim().to_owned();
    write("tokens", format!("{token},admin,admin,system:masters\n"));
    let server = json!({"server": "https://127.0.0.1:6443", "certificate-authority": "crt"});
    let context = json!({"cluster": "test", "user": "admin", "namespace": NAMESPACE});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    });
    write("kubeconfig", kubeconfig);
}

/// Starts all but kubelet, with `images`, `busybox:1` and the sandbox's image in containerd.
/// Returns containerd, and the rest.
pub(super) fn control_plane(images: &[PathBuf]) -> (Child, Vec<Child>) {
    configure();
    let containerd = start(START_CONTAINERD);
    let mut children = vec![
        start("etcd --data-dir /var/lib/etcd --unsafe-no-fsync"),
        start(&format!(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address {NODE_IP}
             --service-cluster-ip-range 10.96.0.0/24 --allow-privileged --authorization-mode RBAC
             --tls-cert-file crt --tls-private-key-file key --token-auth-file tokens
             --service-account-issuer https://kubernetes.default.svc
             --service-account-key-file crt --service-account-signing-key-file key
             --kubelet-preferred-address-types InternalIP
             --feature-gates SizeBasedListCostEstimate=false"
        )),
    ];
    let own = [
        Image::busybox("pause:1").archive(&["sleep", "inf"]),
        Image::busybox("busybox:1").archive(&[]),
    ];
    wait_for_containerd();
    for image in own.iter().chain(images) {
        command("ctr").args(["--namespace", "k8s.io", "images", "import"]).arg(image).run();
    }
    let ready = ["--kubeconfig", KUBECONFIG, "get", "--raw", "/readyz"];
    eventually("the API server is ready", || command("kubectl").args(ready).attempt());
    let client = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0";
    children.push(start(&format!("kube-scheduler {client}")));
    children.push(start(&format!(
        "kube-controller-manager {client} --root-ca-file crt --flex-volume-plugin-dir /var/lib/flexvolume
         --node-monitor-grace-period 1h --pvclaimbinder-sync-period 1s --controllers {}",
        "daemonset,garbagecollector,nodelifecycle,persistentvolume-binder,pv-protection,\
         pvc-protection,root-ca-cert-publisher,serviceaccount"
    )));
    (containerd, children)
}

fn wait_for_containerd() {
    eventually("containerd answers", || command("ctr").arg("version").attempt());
}

/// Starts containerd in a mount namespace that receives the node's mounts, and sends it none.
pub(super) fn containerd_in_own_mount_namespace() -> Child {
    let script = format!("mount --make-rshared /; exec {START_CONTAINERD}");
    let arguments = ["--mount", "--propagation", "slave", "sh", "-ec", &script];
    let child = command("unshare").args(arguments).current_dir(DIRECTORY).start("containerd");
    wait_for_containerd();
    child
}

/// Starts kubelet in the mount namespace of `containerd`.
pub(super) fn kubelet(containerd: &Child, flags: &str) -> Child {
    let line = format!(
        "--mount --wd --target {} kubelet --config kubelet.yaml --kubeconfig kubeconfig
         --node-ip {NODE_IP} --cert-dir {DIRECTORY}/kubelet {flags}",
        containerd.id()
    );
    command("nsenter").args(line.split_whitespace()).start("kubelet")
}
