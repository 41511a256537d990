//! Docker Engine, with a containerd of its own.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Mutex;

use serde_json::Value;
use testkit::scratch;

use crate::http;
use crate::image::Image;
use crate::node::{Run, command, eventually, shell};

/// The programs that an [`Engine`] needs.
pub const PROGRAMS: &[&str] = &["containerd", "dockerd", "docker", "docker-init", "ip", "nsenter"];

/// The address at which other hosts reach the test's node.
pub const ADDRESS: &str = "10.99.0.1";

const CONTAINERD: &str = "version = 2
disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt',
  'io.containerd.snapshotter.v1.aufs', 'io.containerd.snapshotter.v1.btrfs',
  'io.containerd.snapshotter.v1.devmapper', 'io.containerd.snapshotter.v1.zfs']";

/// Gives the host `$NAME` its own `/run` and `/var/lib`, and then keeps its namespaces alive.
const OTHER_HOST: &str = r#"
    hostname "$NAME"
    mkdir -p "hosts/$NAME/node" "hosts/$NAME/lib"
    mount --bind /run/node "hosts/$NAME/node"
    mount -t tmpfs run /run
    mkdir /run/node
    mount --move "hosts/$NAME/node" /run/node
    mount --bind "hosts/$NAME/lib" /var/lib
    mount --make-rshared /
    touch "hosts/$NAME/ready"
    exec sleep infinity"#;

/// A running dockerd, with its default socket and directories. It pulls no image.
#[derive(Debug)]
pub struct Engine {
    hostname: String,
    /// A process in the namespaces of the engine's host.
    host: u32,
    dockerd: Mutex<Option<Child>>,
}

impl Engine {
    /// Starts an engine on the test's node.
    pub fn start() -> Self {
        shell(&format!("ip address add {ADDRESS}/32 dev lo")).run();
        Self::start_on("node", std::process::id())
    }

    /// Starts an engine on another host, which has mount, network and UTS namespaces of its own.
    /// Each host has another `number`, from 1. It gets a copy of the node's mounts, so start it early.
    pub fn start_on_other_host(hostname: &str, number: u8) -> Self {
        let mut unshare = command("unshare");
        unshare.args(["--mount", "--net", "--uts", "sh", "-ec", OTHER_HOST]).env("NAME", hostname);
        let host = unshare.start(hostname).id();
        let ready = format!("hosts/{hostname}/ready");
        eventually("the host is made", || fs::metadata(&ready).map_err(|it| it.to_string()));
        shell(&format!(
            "ip link add {hostname} type veth peer name eth0 netns {host}
             ip address add 10.99.{number}.1/24 dev {hostname}
             ip link set {hostname} up
             nsenter --target {host} --net sh -ec '
               ip address add 10.99.{number}.2/24 dev eth0
               ip link set lo up
               ip link set eth0 up
               ip route add {ADDRESS} via 10.99.{number}.1'"
        ))
        .run();
        Self::start_on(hostname, host)
    }

    fn start_on(hostname: &str, host: u32) -> Self {
        let engine = Self { hostname: hostname.to_owned(), host, dockerd: Mutex::default() };
        fs::write("containerd.toml", CONTAINERD).unwrap();
        fs::write("daemon.json", "{}").unwrap();
        let log = format!("containerd-{hostname}");
        // It runs until the node ends.
        drop(engine.shell("exec containerd --config containerd.toml").start(&log));
        let socket = format!("/proc/{host}/root/run/containerd/containerd.sock");
        eventually("containerd listens", || fs::metadata(&socket).map_err(|it| it.to_string()));
        engine.start_dockerd();
        engine
    }

    fn start_dockerd(&self) {
        let hostname = &self.hostname;
        let mut dockerd = self.shell(&format!(
            "exec dockerd --config-file daemon.json --containerd /run/containerd/containerd.sock \
             --cgroup-parent /{hostname} --bridge=none --iptables=false --ip6tables=false \
             --ip-forward=false --ip-masq=false"
        ));
        dockerd.env("DOCKER_SERVICE_PREFER_OFFLINE_IMAGE", "1");
        *self.dockerd.lock().unwrap() = Some(dockerd.start(&format!("dockerd-{hostname}")));
        eventually("dockerd answers", || self.request("GET /_ping", &Value::Null));
    }

    /// Stops dockerd, as `systemctl restart` does, and starts it again.
    pub fn restart(&self) {
        self.signal("TERM");
        self.dockerd.lock().unwrap().take().unwrap().wait().unwrap();
        self.start_dockerd();
    }

    /// Sends dockerd the signal of this name.
    pub fn signal(&self, name: &str) {
        let pid = self.dockerd.lock().unwrap().as_ref().unwrap().id();
        shell(&format!("kill -{name} {pid}")).run();
    }

    /// The name of the engine's host.
    pub fn hostname(&self) -> &str {
        &self.hostname
    }

    /// A shell script on the engine's host, in the test's scratch directory.
    pub fn shell(&self, script: &str) -> Command {
        let mut nsenter = command("nsenter");
        nsenter.args(["--target", &self.host.to_string(), "--mount", "--net", "--uts"]);
        nsenter.args(["env", "--chdir"]).arg(scratch()).args(["bash", "-ec", script]);
        nsenter
    }

    /// Runs a [`shell`](Self::shell) script that must succeed, and returns its standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.shell(script).run()
    }

    /// Sends the Engine API a request such as `POST /volumes/create`.
    ///
    /// # Errors
    ///
    /// The engine's answer, if it is not a success.
    pub fn request(&self, request: &str, body: &Value) -> Result<Value, String> {
        let socket = format!("/proc/{}/root/run/docker.sock", self.host);
        http::exchange(UnixStream::connect(socket), request, body)
    }

    /// The Engine API's answer to `GET path`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request(&format!("GET {path}"), &Value::Null).unwrap()
    }

    /// Loads an image, whose containers run `entrypoint`.
    pub fn load(&self, image: &Image, entrypoint: &[&str]) {
        let archive = image.archive(entrypoint);
        self.sh(&format!("docker load --input {0}; rm {0}", archive.display()));
    }

    /// The ID of the running container that has this label, with this value.
    ///
    /// # Errors
    ///
    /// If there is none.
    pub fn container(&self, label: &str, value: &str) -> Result<String, String> {
        let containers = self.get("/containers/json");
        let found = containers.as_array().unwrap().iter().find(|it| it["Labels"][label] == value);
        let id = found.and_then(|container| container["Id"].as_str());
        id.map(str::to_owned).ok_or(format!("no running container has {label}={value}"))
    }

    /// Runs a shell script in a container.
    ///
    /// # Errors
    ///
    /// The script's output, if it fails.
    pub fn exec(&self, container: &str, script: &str) -> Result<String, String> {
        let mut docker = self.shell(r#"docker exec "$0" sh -ec "$1""#);
        docker.args([container, script]).attempt()
    }

    /// What dockerd has logged, which includes the output of its plugins.
    pub fn log(&self) -> String {
        fs::read_to_string(format!("/var/log/dockerd-{}.log", self.hostname)).unwrap()
    }
}
