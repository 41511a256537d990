//! Starting and stopping the plugin.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use csinode::{Driver, Node, Request, Source};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use testkit::{after, scratch, wait_until};

use crate::client::Client;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_nodekit-csi");

pub fn socket() -> PathBuf {
    scratch().join("csi.sock")
}

pub fn log() -> String {
    fs::read_to_string(scratch().join("plugin.log")).unwrap()
}

pub fn wait_for(socket: &Path) -> Client {
    wait_until("the plugin listens", || UnixStream::connect(socket).is_ok());
    Client::new(socket)
}

pub fn command(more: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.arg("--endpoint").arg(format!("unix://{}", socket().display()));
    command.args(["--data-dir", "data", "--node-id", "n1"]).args(more).stdin(Stdio::null());
    command
}

/// Runs `work` while this process has the lock on `id`, as another process of the plugin can.
pub fn while_locked<T>(id: &str, work: impl FnOnce() -> T) -> T {
    struct NoVolumes;
    impl Driver for NoVolumes {
        fn attach(&self, _: &Request, _: Instant) -> csinode::Result<Source> {
            unreachable!("it only locks")
        }
    }
    let node = Node::new(NoVolumes).lock_directory(scratch().join("data"));
    thread::scope(|scope| {
        let ((locks, locked), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let hold = move || Ok(locks.send(()).map(|()| released.recv()));
        scope.spawn(|| node.while_locked(id, after(600.0), hold).map(drop).unwrap());
        locked.recv().unwrap();
        work()
    })
}

/// A running plugin, which is killed when dropped.
pub struct Plugin(Child);

impl Plugin {
    pub fn start(more: &[&str]) -> Self {
        Self::spawn(&mut command(more))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let log = File::options().create(true).append(true).open(scratch().join("plugin.log"));
        let plugin = Self(command.stderr(log.unwrap()).spawn().unwrap());
        // A socket that a killed plugin's child still holds takes connections, and answers none.
        let client = Client::new(socket());
        wait_until("the plugin answers", || client.probe().is_ok());
        plugin
    }

    pub fn with_client(more: &[&str]) -> (Self, Client) {
        (Self::start(more), Client::new(socket()))
    }

    /// Waits for a plugin that was killed, and starts another.
    pub fn restart(&mut self) {
        self.0.wait().unwrap();
        *self = Self::start(&[]);
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub fn descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap().count() as u64
    }

    pub fn limit_descriptors(&self, most: u64) {
        let limit = Rlimit { current: Some(most), ..getrlimit(Resource::Nofile) };
        prlimit(Some(self.pid()), Resource::Nofile, limit).unwrap();
    }

    pub fn terminate(mut self) -> ExitStatus {
        kill_process(self.pid(), Signal::TERM).unwrap();
        self.0.wait().unwrap()
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
