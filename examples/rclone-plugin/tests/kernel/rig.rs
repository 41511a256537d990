//! Starting the server and the plugin, and calling the plugin.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};

use csicontroller::Client;
use testkit::{scratch, wait_until};

const ADDRESS: &str = "127.0.0.1:8080";

pub fn at(name: &str) -> PathBuf {
    scratch().join(name)
}

/// A process that is killed when dropped.
pub struct Process(Child);

impl Process {
    fn start(command: &mut Command, log: &str) -> Self {
        let log = File::options().create(true).append(true).open(at(log)).unwrap();
        Self(command.env("HOME", scratch()).stderr(log).spawn().unwrap())
    }

    /// Serves the directory `server`.
    pub fn server() -> Self {
        fs::create_dir_all("server").unwrap();
        let mut rclone = Command::new("rclone");
        rclone.args(["--config=", "serve", "webdav", "--addr", ADDRESS, "server"]);
        let server = Self::start(&mut rclone, "server.log");
        wait_until("the server listens", || TcpStream::connect(ADDRESS).is_ok());
        server
    }

    /// Starts the plugin, whose volumes are in `server/volumes`.
    pub fn plugin(more: &[&str]) -> Self {
        fs::write("rclone.conf", format!("[store]\ntype = webdav\nurl = http://{ADDRESS}\n"))
            .unwrap();
        let mut plugin = Command::new(env!("CARGO_BIN_EXE_nodekit-rclone"));
        plugin.args(["--endpoint", &endpoint(), "--node-id=n1", "--remote=store:volumes"]);
        plugin.args(["--cache-dir=cache", "--config"]).arg(at("rclone.conf")).args(more);
        let plugin = Self::start(&mut plugin, "plugin.log");
        wait_until("the plugin listens", || UnixStream::connect(at("csi.sock")).is_ok());
        plugin
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn endpoint() -> String {
    format!("unix://{}", at("csi.sock").display())
}

pub fn call<T>(call: impl AsyncFnOnce(Client) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        call(Client::connect(&endpoint().parse().unwrap()).await.unwrap()).await
    })
}

/// The processes that serve a mount. The test has a PID namespace of its own.
pub fn daemons() -> Vec<i32> {
    let is_daemon = |pid: &i32| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.starts_with("rclone\0") && line.contains("\0mount\0")
    };
    let names = fs::read_dir("/proc").unwrap().map(|it| it.unwrap().file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_daemon).collect()
}

#[track_caller]
pub fn assert_nothing_is_left() {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!table.contains("fuse.rclone"), "{table}");
    wait_until("the daemons have exited", || daemons().is_empty());
    assert_eq!(testkit::sh("find cache server/volumes -mindepth 1"), "");
}
