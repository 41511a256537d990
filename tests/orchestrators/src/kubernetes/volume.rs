//! Volumes of the example plugin, and pods that use them.
//!
//! No provisioner runs, so a volume is made through the plugin's socket and gets a static
//! PersistentVolume.

use std::collections::HashMap;

use csinode::grpc::proto::{CapacityRange, Empty, VolumeCapability};
use csinode::{AccessMode, AccessType, Capability, MountVolume};
use serde_json::{Value, json};

use super::{Cluster, NAMESPACE};
use crate::node::{Run, eventually};

const SOCKET: &str = "unix:///var/lib/kubelet/plugins/nodekit-csi/csi.sock";

#[derive(Clone, prost::Message)]
struct SizedRequest {
    #[prost(string, tag = "1")]
    name_or_id: String,
    #[prost(message, optional, tag = "2")]
    capacity_range: Option<CapacityRange>,
    #[prost(message, repeated, tag = "3")]
    volume_capabilities: Vec<VolumeCapability>,
    #[prost(map = "string, string", tag = "4")]
    parameters: HashMap<String, String>,
}

#[derive(Clone, prost::Message)]
struct CreateVolumeResponse {
    #[prost(message, required, tag = "1")]
    volume: Created,
}

#[derive(Clone, prost::Message)]
struct Created {
    #[prost(int64, tag = "1")]
    capacity_bytes: i64,
    #[prost(string, tag = "2")]
    volume_id: String,
}

fn call<Out: prost::Message + Default + 'static>(method: &str, request: &SizedRequest) -> Out {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let call = async || -> Result<Out, Box<dyn std::error::Error>> {
        let channel = tonic::transport::Endpoint::from_static(SOCKET).connect().await?;
        let mut grpc = tonic::client::Grpc::new(channel);
        grpc.ready().await?;
        let path = format!("/csi.v1.Controller/{method}").parse()?;
        let codec = tonic_prost::ProstCodec::default();
        Ok(grpc.unary(tonic::Request::new(request.clone()), path, codec).await?.into_inner())
    };
    eventually(method, || runtime.block_on(call()).map_err(|error| error.to_string()))
}

fn at_least(bytes: i64) -> Option<CapacityRange> {
    let mut range = CapacityRange::default();
    range.required_bytes = bytes;
    Some(range)
}

/// A pod whose container `app` sleeps, and mounts the pod's volume `data` at `/data`. `source` is
/// that volume without its name, such as `{"hostPath": {"path": "/srv"}}`.
pub fn pod(name: &str, mut source: Value) -> Value {
    source["name"] = json!("data");
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "nodeName": "node",
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "volumes": [source],
            "containers": [{
                "name": "app",
                "image": "busybox:1",
                "command": ["sh", "-c", "trap exit TERM; sleep inf & wait"],
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
        },
    })
}

/// A volume of the example plugin. Its claim is called `NAME`, and its PersistentVolume `pv-NAME`.
#[derive(Debug)]
pub struct Volume {
    name: String,
    kind: String,
    id: String,
    bytes: i64,
}

impl Volume {
    /// Creates the smallest volume of `kind`, which is `block`, `directory` or a filesystem's name,
    /// and waits until its claim is bound.
    pub fn create(cluster: &Cluster, name: &str, kind: &str) -> Self {
        let mode = AccessMode::SingleNodeWriter;
        let capability = match kind {
            "block" => Capability::block(mode),
            "directory" => Capability::mount(mode),
            _ => {
                Capability::new(AccessType::Mount, mode, MountVolume::new().fs_type(kind)).unwrap()
            }
        };
        let stored_as = if kind == "directory" { kind } else { "image" };
        let request = SizedRequest {
            name_or_id: name.to_owned(),
            capacity_range: at_least(16 << 20),
            volume_capabilities: vec![(&capability).into()],
            parameters: [("kind".to_owned(), stored_as.to_owned())].into(),
        };
        let created = call::<CreateVolumeResponse>("CreateVolume", &request).volume;
        let (name, kind) = (name.to_owned(), kind.to_owned());
        let volume = Self { name, kind, id: created.volume_id, bytes: created.capacity_bytes };
        cluster.apply(&volume.objects());
        // kubelet would wait ten seconds before it tried a pod with an unbound claim again.
        cluster.wait(&format!("jsonpath={{.status.phase}}=Bound pvc/{}", volume.name));
        volume
    }

    /// The plugin's ID for it, which is the `volumeHandle`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its size when it was created.
    pub fn bytes(&self) -> i64 {
        self.bytes
    }

    /// Its PersistentVolume and its claim.
    fn objects(&self) -> [Value; 2] {
        let Self { name, kind, id, bytes } = self;
        let mode = if kind == "block" { "Block" } else { "Filesystem" };
        let fs_type = if ["block", "directory"].contains(&kind.as_str()) { "" } else { kind };
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": format!("pv-{name}")},
            "spec": {
                "storageClassName": "nodekit-image",
                "accessModes": ["ReadWriteOnce"],
                "volumeMode": mode,
                "claimRef": {"namespace": NAMESPACE, "name": name},
                "capacity": {"storage": bytes.to_string()},
                "csi": {"driver": "nodekit-csi", "volumeHandle": id, "fsType": fs_type},
            },
        });
        let claim = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name},
            "spec": {
                "storageClassName": "nodekit-image",
                "accessModes": ["ReadWriteOnce"],
                "volumeMode": mode,
                "volumeName": format!("pv-{name}"),
                "resources": {"requests": {"storage": bytes.to_string()}},
            },
        });
        [volume, claim]
    }

    /// A [`pod`] with this volume at `/data`, or at `/dev/data` if it is a block volume.
    pub fn pod(&self, name: &str) -> Value {
        let mut pod = pod(name, json!({"persistentVolumeClaim": {"claimName": self.name}}));
        if self.kind == "block" {
            let container = &mut pod["spec"]["containers"][0];
            container["volumeMounts"] = json!([]);
            container["volumeDevices"] = json!([{"name": "data", "devicePath": "/dev/data"}]);
        }
        pod
    }

    /// Asks for more space in the claim, and then does what the resizer does: it calls the
    /// controller, and records that the rest is for kubelet to do.
    pub fn expand(&self, cluster: &Cluster, bytes: i64) {
        let (claim, size) = (format!("pvc/{}", self.name), json!({"storage": bytes.to_string()}));
        let patch = |what: &str, patch: Value| {
            cluster.kubectl(&format!("patch {what} --type merge --patch {patch}")).run()
        };
        patch(&claim, json!({"spec": {"resources": {"requests": size}}}));
        let (name_or_id, capacity_range) = (self.id.clone(), at_least(bytes));
        let request = SizedRequest { name_or_id, capacity_range, ..Default::default() };
        call::<Empty>("ControllerExpandVolume", &request);
        let status = json!({
            "allocatedResources": size,
            "allocatedResourceStatuses": {"storage": "NodeResizePending"},
        });
        patch(&format!("{claim} --subresource status"), json!({"status": status}));
        patch(&format!("pv/pv-{}", self.name), json!({"spec": {"capacity": size}}));
    }

    /// Deletes its objects, and deletes it through the plugin's socket once kubelet has unstaged it.
    pub fn delete(self, cluster: &Cluster) {
        cluster.kubectl(&format!("delete --timeout 3m pvc/{0} pv/pv-{0}", self.name)).run();
        call::<Empty>("DeleteVolume", &SizedRequest { name_or_id: self.id, ..Default::default() });
    }
}
