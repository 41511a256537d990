//! What a test does with a running cluster.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::{Value, json};

use super::start::{self, KUBECONFIG};
use super::{Manifest, NAMESPACE};
use crate::node::{Run, command, eventually, repository, shell};

/// A running cluster. If a test fails, it prints the pods and the warning events.
#[derive(Debug)]
pub struct Cluster {
    kubelet: RefCell<Child>,
    containerd: RefCell<Child>,
    _control_plane: Vec<Child>,
}

fn kill(child: &RefCell<Child>) {
    let mut child = child.borrow_mut();
    child.kill().and_then(|()| child.wait()).unwrap();
}

impl Cluster {
    /// Starts a cluster that has the archives `images` and `busybox:1`, and waits for its node.
    pub fn start(images: &[PathBuf]) -> Self {
        let (containerd, _control_plane) = start::control_plane(images);
        let kubelet = start::kubelet(&containerd, "").into();
        let cluster = Self { kubelet, containerd: containerd.into(), _control_plane };
        cluster.kubectl(&format!("create namespace {NAMESPACE}")).run();
        cluster.wait("create serviceaccount/default");
        cluster.wait("condition=Ready node/node");
        cluster
    }

    /// kubectl with `arguments`, which are split at spaces.
    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut kubectl = command("kubectl");
        kubectl.env("KUBECONFIG", KUBECONFIG).args(arguments.split_whitespace());
        kubectl
    }

    /// A shell script in which kubectl talks to this cluster.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = shell(script);
        shell.env("KUBECONFIG", KUBECONFIG);
        shell
    }

    /// Waits until `kubectl wait --for WHAT` succeeds.
    #[track_caller]
    pub fn wait(&self, what: &str) {
        eventually(what, || self.kubectl(&format!("wait --timeout 20s --for {what}")).attempt());
    }

    /// Creates or updates `objects`.
    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fs::write("/run/kubernetes/objects.json", list.to_string()).unwrap();
        self.kubectl("apply --server-side --filename /run/kubernetes/objects.json").run();
    }

    /// Reads a manifest of the repository.
    pub fn manifest(&self, path: &str) -> Manifest {
        let mut read = self.kubectl("create --dry-run=client --output json --filename");
        let objects = read.arg(repository(path)).run();
        let objects = serde_json::Deserializer::from_str(&objects).into_iter();
        Manifest::new(objects.map(Result::unwrap).collect())
    }

    /// Reads the example plugin's manifest.
    pub fn example(&self) -> Manifest {
        self.manifest("examples/csi-plugin/deploy/kubernetes.yaml")
    }

    /// Applies a plugin's manifest, and waits until its pod runs and kubelet has registered it.
    #[track_caller]
    pub fn deploy(&self, manifest: &Manifest) {
        self.apply(manifest.objects());
        self.wait_for_plugin(manifest);
    }

    /// Deletes a plugin's DaemonSet, and waits until its pod is gone.
    #[track_caller]
    pub fn undeploy(&self, manifest: &Manifest) {
        self.kubectl(&format!(
            "delete --ignore-not-found --cascade=foreground {}",
            manifest.daemon_set()
        ))
        .run();
    }

    /// Waits until the plugin's newest pod runs and kubelet has registered it.
    #[track_caller]
    pub fn wait_for_plugin(&self, manifest: &Manifest) {
        let status = format!("rollout status --timeout 20s {}", manifest.daemon_set());
        eventually("the plugin runs", || self.kubectl(&status).attempt());
        self.wait_for_log(manifest, "info[registered]");
    }

    /// Waits until the log of the plugin's current container has `text`, and returns the log.
    #[track_caller]
    pub fn wait_for_log(&self, manifest: &Manifest, text: &str) -> String {
        eventually(&format!("the plugin logs {text:?}"), || {
            let log = self.kubectl(&format!("logs {}", manifest.daemon_set())).attempt()?;
            if log.contains(text) { Ok(log) } else { Err(log) }
        })
    }

    /// Creates a pod, and waits until it runs.
    #[track_caller]
    pub fn run(&self, pod: &Value) {
        self.apply(std::slice::from_ref(pod));
        self.wait_for_pod(pod["metadata"]["name"].as_str().unwrap());
    }

    /// Waits until a pod runs.
    #[track_caller]
    pub fn wait_for_pod(&self, name: &str) {
        self.wait(&format!("condition=Ready pod/{name}"));
    }

    /// Waits until a pod has a warning event with `text`, and returns all its warnings.
    #[track_caller]
    pub fn wait_for_warning(&self, pod: &str, text: &str) -> String {
        let get = format!(
            "get events --field-selector type=Warning,involvedObject.name={pod} \
             --output jsonpath={{.items[*].message}}"
        );
        eventually(&format!("{pod} has the warning {text:?}"), || {
            let warnings = self.kubectl(&get).attempt()?;
            if warnings.contains(text) { Ok(warnings) } else { Err(warnings) }
        })
    }

    /// The command that runs a shell script in a pod.
    pub fn in_pod(&self, pod: &str, script: &str) -> Command {
        let mut exec = self.kubectl(&format!("exec {pod} -- sh -ec"));
        exec.arg(script);
        exec
    }

    /// Runs a shell script in a pod, and returns its output. It must succeed.
    #[track_caller]
    pub fn exec(&self, pod: &str, script: &str) -> String {
        self.in_pod(pod, script).run()
    }

    /// Deletes pods, and waits until they are gone.
    #[track_caller]
    pub fn delete_pods(&self, names: &[&str]) {
        self.kubectl("delete pod --timeout 3m").args(names).run();
    }

    /// Kills kubelet, and starts it again with `flags`, such as `--root-dir /k`.
    pub fn restart_kubelet(&self, flags: &str) {
        self.restart_kubelet_after(flags, || {});
    }

    /// Moves containerd and kubelet to a mount namespace of their own, as OpenShift has them. No pod
    /// may be running.
    pub fn hide_mounts(&self) {
        self.restart_kubelet_after("", || {
            kill(&self.containerd);
            *self.containerd.borrow_mut() = start::containerd_in_own_mount_namespace();
        });
    }

    /// As [`restart_kubelet`](Self::restart_kubelet), and runs `change` while kubelet is down.
    pub fn restart_kubelet_after(&self, flags: &str, change: impl FnOnce()) {
        kill(&self.kubelet);
        change();
        *self.kubelet.borrow_mut() = start::kubelet(&self.containerd.borrow(), flags);
        let health = "get --raw /api/v1/nodes/node/proxy/healthz";
        eventually("kubelet answers", || self.kubectl(health).attempt());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "kubectl get pods --all-namespaces
                kubectl get events --all-namespaces --field-selector type=Warning | tail -n 20
                tail -n 20 /var/log/pods/kube-system_*/*/*.log";
            eprintln!("{}", self.shell(script).attempt().unwrap_or_else(|output| output));
        }
    }
}
