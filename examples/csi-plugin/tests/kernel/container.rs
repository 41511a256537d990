//! The plugin in a container, configured as a Nomad task driver would, well and badly.

use std::fs;
use std::path::{Path, PathBuf};

use csinode::grpc::tonic::Code;
use csipath::nomad::{Layout, PluginType, Usage};
use csipath::{AccessMode, AccessType, BindRequest, Flow, PluginPath};
use mountns::MountTable;
use ocispec_helpers::{Config, Document};
use serde_json::{Value, json};
use testkit::runtime::{self, Bundle, Container, Runtime, under_each};
use testkit::{Need, Test, scratch};

use crate::client::{Client, Kind};
use crate::plugin::{self, PROGRAM};
use testkit::loops::{Detach, attached};

const PLUGIN_ALLOC: &str = "aa738bdf-87ba-efd0-cb76-ac653799285e";
const WORKLOAD_ALLOC: &str = "0b1e6c52-3f0a-9d47-e2c8-51a7f4d09b63";
const DIRECTORY: Kind = Kind("directory");

pub fn tests() -> Vec<Test> {
    let with_loops =
        under_each("container::a_second_container_writes_to_the_volume", a_second_container_writes)
            .map(|test| test.needs(Need::Loop).needs(Need::Program("mkfs.ext4")));
    [
        with_loops,
        under_each("container::a_covered_directory_is_refused", a_covered_directory_is_refused),
        under_each("container::a_private_directory_is_refused", a_private_directory_is_refused),
        under_each("container::a_shared_slave_is_refused", a_shared_slave_is_refused),
        under_each("container::a_leak_into_the_allocation_is_refused", a_leak_is_refused),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A Nomad client's directories, on a shared mount.
struct Host {
    layout: Layout,
    task_local: PathBuf,
    usage: Usage,
    bundle: Bundle,
}

impl Host {
    fn new() -> Self {
        let nomad = testkit::tmpfs("n");
        mountns::ensure_shared(&nomad).unwrap();
        let layout = Layout::new(nomad.join("c"), PluginType::Node, "img").unwrap();
        let layout = layout.plugin_alloc(PLUGIN_ALLOC).unwrap();
        let task_local = nomad.join("alloc").join(PLUGIN_ALLOC).join("plugin/local");
        let sources = layout.required_binds().into_iter().map(|bind| bind.source().to_owned());
        sources
            .chain([task_local.clone(), "data".into()])
            .for_each(|it| fs::create_dir_all(it).unwrap());
        let usage = Usage::new(AccessType::Mount, AccessMode::SingleNodeWriter, false).unwrap();
        Self { layout, task_local, usage, bundle: Bundle::new("plugin") }
    }

    /// The plugin's config before Nomad's binds. Its programs and libraries are the machine's.
    fn config(&self, more: &str) -> Value {
        let endpoint = self.layout.endpoint().unwrap();
        let script =
            format!("exec /plugin --endpoint {endpoint} --data-dir /data --node-id n1 {more}");
        let mut config = runtime::config(&script);
        config["linux"]["resources"] = json!({"devices": [{"allow": true, "access": "rwm"}]});
        let image =
            ["/usr", "/lib", "/lib64", "/sbin", "/etc", "/sys"].map(|it| (Path::new(it), it));
        for (source, destination) in image.into_iter().chain([(Path::new(PROGRAM), "/plugin")]) {
            if source.exists() {
                bind(&mut config, source, destination, &["rbind", "ro", "rprivate"]);
            }
        }
        bind(&mut config, &scratch().join("data"), "/data", &["rbind", "rprivate"]);
        config
    }

    /// That config with the socket's directory, then the volumes' and the task's with these options.
    fn by_hand(&self, more: &str, volumes: &[&str], volumes_first: bool) -> Value {
        let mut config = self.config(more);
        let socket = self.layout.host_socket().unwrap();
        bind(&mut config, socket.as_path().parent().unwrap(), "/csi", &["rbind"]);
        bind(&mut config, &self.task_local, "/local", &["rbind"]);
        bind(&mut config, self.layout.root().as_path(), "/local/csi", volumes);
        let mounts = config["mounts"].as_array_mut().unwrap();
        if volumes_first {
            let last = mounts.len() - 1;
            mounts.swap(last - 1, last);
        }
        config
    }

    fn start(&self, runtime: Runtime, config: impl std::fmt::Display) -> (Container, Client) {
        self.bundle.configure(config);
        let container = self.bundle.start(runtime).unwrap();
        (container, plugin::wait_for(self.layout.host_socket().unwrap().as_path()))
    }

    /// The staging and target paths of a request, with what Nomad makes of them made.
    fn paths(&self) -> (PluginPath, PluginPath) {
        let staging = self.layout.staging("default", "v", self.usage).unwrap();
        let target = self.layout.target(WORKLOAD_ALLOC, "v", self.usage).unwrap();
        fs::create_dir_all(self.on_host(&staging)).unwrap();
        fs::create_dir_all(self.on_host(&target).parent().unwrap()).unwrap();
        (staging, target)
    }

    fn on_host(&self, path: &PluginPath) -> PathBuf {
        self.layout.to_host(path).unwrap().into()
    }

    /// Why a publish with no staging is refused. It must leave no trace on either side.
    fn refusal(&self, container: &Container, client: &Client) -> String {
        let id = client.volume(DIRECTORY, "v");
        let count = || {
            [std::process::id(), container.pid()]
                .map(|it| MountTable::of_process(it).unwrap().len())
        };
        let (before, (_, target)) = (count(), self.paths());
        let status =
            client.publish(&id, DIRECTORY, "".as_ref(), target.as_path(), false).unwrap_err();
        assert_eq!((status.code(), count()), (Code::FailedPrecondition, before), "{status}");
        assert!(!self.on_host(&target).exists());
        println!("{}", status.message());
        status.message().to_owned()
    }
}

fn bind(config: &mut Value, source: &Path, destination: &str, options: &[&str]) {
    let mount =
        json!({"type": "bind", "source": source, "destination": destination, "options": options});
    config["mounts"].as_array_mut().unwrap().push(mount);
}

fn share_pids(config: &mut Value) {
    config["linux"]["namespaces"] = json!([{"type": "mount"}]);
}

fn workload(runtime: Runtime, name: &str, volume: &Path, script: &str) -> Result<String, String> {
    let (bundle, mut config) = (Bundle::new(name), runtime::config(script));
    bind(&mut config, volume, "/volume", &["rbind"]);
    bundle.configure(config);
    bundle.run(runtime)
}

fn a_second_container_writes(runtime: Runtime) {
    let (_detach, host, ext4) = (Detach, Host::new(), Kind("ext4"));
    let mut config = Document::parse(host.config("").to_string().as_bytes()).unwrap();
    let task_local = BindRequest::new(&host.task_local, "/local", Flow::None);
    for bind in host.layout.required_binds().into_iter().chain([task_local]) {
        config.ensure_bind(&bind).unwrap();
    }
    let (container, client) = host.start(runtime, config.as_str());
    let id = client.volume(ext4, "v");
    let (staging, target) = host.paths();
    let on_host = host.on_host(&target);
    let (staging, target) = (staging.as_path(), target.as_path());
    client.stage(&id, ext4, staging).unwrap();
    client.publish(&id, ext4, staging, target, false).unwrap();
    workload(runtime, "writer", &on_host, "echo hello >/volume/file").unwrap();
    assert_eq!(attached().len(), 1);
    assert!(container.output().contains("warning[reach-unknown]"), "it cannot see the host");

    // A new container must take over the mounts that the old one left on the host.
    drop(container);
    let (_container, client) = host.start(runtime, config.as_str());
    client.stage(&id, ext4, staging).unwrap();
    client.publish(&id, ext4, staging, target, false).unwrap();
    client.unpublish(&id, target).unwrap();
    client.unstage(&id, staging).unwrap();
    assert!(!on_host.exists() && attached().is_empty());

    client.stage(&id, ext4, staging).unwrap();
    client.publish(&id, ext4, staging, target, true).unwrap();
    assert_eq!(workload(runtime, "reader", &on_host, "cat /volume/file").unwrap(), "hello\n");
    let refused = fs::write(on_host.join("new"), "").unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    client.unpublish(&id, target).unwrap();
    client.unstage(&id, staging).unwrap();
    let table = MountTable::current().unwrap();
    assert_eq!(table.mounted_at(scratch().join("n")).unwrap().children().count(), 0);
}

/// `/local/csi` comes before `/local`, and neither has a propagation word.
fn a_covered_directory_is_refused(runtime: Runtime) {
    const CAUSE: &str = "/local/csi is covered by the later mount /local";
    let host = Host::new();
    let (container, client) = host.start(runtime, host.by_hand("--no-staging", &["rbind"], true));
    assert!(host.refusal(&container, &client).contains(CAUSE));
    assert!(container.output().contains(&format!(" WARN error[mount-covered]: {CAUSE}")));
    drop(container);

    let (_container, client) = host.start(runtime, host.by_hand("", &["rbind"], true));
    let id = client.volume(DIRECTORY, "v");
    let status = client.stage(&id, DIRECTORY, host.paths().0.as_path()).unwrap_err();
    assert!(status.message().contains(CAUSE), "{status}");
}

fn a_private_directory_is_refused(runtime: Runtime) {
    let host = Host::new();
    let config = host.by_hand("--no-staging", &["rbind", "rprivate"], false);
    let (container, client) = host.start(runtime, config);
    assert!(host.refusal(&container, &client).contains("/local/csi is private"));
}

/// `rshared` under a slave root looks shared from inside, and sends nothing to the host.
fn a_shared_slave_is_refused(runtime: Runtime) {
    let host = Host::new();
    let config = |more| {
        let mut config = host.by_hand(more, &["rbind", "rshared"], false);
        config["linux"]["rootfsPropagation"] = json!("rslave");
        config
    };
    let (container, client) = host.start(runtime, config("--no-staging --refuse-unknown-reach"));
    // crun leaves it a plain slave, which the plugin's own table shows.
    let is_runc = runtime == Runtime::Runc;
    let cause = |under_runc| if is_runc { under_runc } else { "is a slave" };
    assert!(host.refusal(&container, &client).contains(cause("cannot tell whether")));
    drop(container);

    let mut config = config("--no-staging");
    share_pids(&mut config);
    let (container, client) = host.start(runtime, config);
    assert!(host.refusal(&container, &client).contains(cause("sends nothing back")));
}

/// With a shared root and no `rprivate` on `/local`, the volume also appears in the allocation.
fn a_leak_is_refused(runtime: Runtime) {
    let host = Host::new();
    let mut config = host.by_hand("--no-staging", &["rbind", "rshared"], false);
    config["linux"]["rootfsPropagation"] = json!("shared");
    share_pids(&mut config);
    let (container, client) = host.start(runtime, config);
    assert!(host.refusal(&container, &client).contains("deleted recursively"));
}
