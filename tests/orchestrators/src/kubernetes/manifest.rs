//! A plugin's manifest, which a test may edit before it is applied.

use serde_json::{Value, json};

/// The images of Kubernetes SIG Storage, which neither Debian nor conda-forge packages.
const SIDECARS: [&str; 2] = ["csi-provisioner:", "csi-resizer:"];

/// The objects of a manifest with one DaemonSet, less its sidecars.
#[derive(Clone, Debug)]
pub struct Manifest {
    objects: Vec<Value>,
    daemon_set: usize,
}

#[track_caller]
fn named<'a>(list: &'a mut Value, name: &str) -> &'a mut Value {
    list.as_array_mut().unwrap().iter_mut().find(|item| item["name"] == name).expect(name)
}

impl Manifest {
    pub(super) fn new(objects: Vec<Value>) -> Self {
        let daemon_set = objects.iter().position(|it| it["kind"] == "DaemonSet").unwrap();
        let mut manifest = Self { objects, daemon_set };
        manifest.pod_spec()["containers"].as_array_mut().unwrap().retain(|container| {
            !SIDECARS.iter().any(|name| container["image"].as_str().unwrap().contains(name))
        });
        manifest
    }

    /// Every object.
    pub fn objects(&self) -> &[Value] {
        &self.objects
    }

    /// The arguments that name the DaemonSet to kubectl.
    pub fn daemon_set(&self) -> String {
        let text = |key| self.objects[self.daemon_set]["metadata"][key].as_str().unwrap();
        format!("--namespace {} daemonset/{}", text("namespace"), text("name"))
    }

    /// The spec of the plugin's pod.
    pub fn pod_spec(&mut self) -> &mut Value {
        &mut self.objects[self.daemon_set]["spec"]["template"]["spec"]
    }

    /// The plugin's container, which is the first.
    pub fn container(&mut self) -> &mut Value {
        &mut self.pod_spec()["containers"][0]
    }

    /// The plugin's volumeMount called `name`.
    #[track_caller]
    pub fn volume_mount(&mut self, name: &str) -> &mut Value {
        named(&mut self.container()["volumeMounts"], name)
    }

    /// Removes the plugin's volumeMount at `path`, and returns it.
    pub fn remove_mount(&mut self, path: &str) -> Option<Value> {
        let mounts = self.container()["volumeMounts"].as_array_mut().unwrap();
        let at = mounts.iter().position(|mount| mount["mountPath"] == path)?;
        Some(mounts.remove(at))
    }

    /// Adds a volumeMount to the plugin.
    pub fn add_mount(&mut self, mount: Value) {
        self.container()["volumeMounts"].as_array_mut().unwrap().push(mount);
    }

    /// Adds a volume for the host's `path` to the pod, and returns its name.
    pub fn add_host_path(&mut self, path: &str) -> String {
        let volumes = self.pod_spec()["volumes"].as_array_mut().unwrap();
        let name = format!("volume-{}", volumes.len());
        volumes.push(json!({"name": name, "hostPath": {"path": path}}));
        name
    }

    /// The `hostPath` of the pod's volume called `name`.
    #[track_caller]
    pub fn host_path(&mut self, name: &str) -> &mut Value {
        &mut named(&mut self.pod_spec()["volumes"], name)["hostPath"]
    }

    /// Replaces `from` with `to` everywhere.
    #[must_use]
    pub fn replace(&self, from: &str, to: &str) -> Self {
        let text = serde_json::to_string(&self.objects).unwrap().replace(from, to);
        Self { objects: serde_json::from_str(&text).unwrap(), ..*self }
    }
}
