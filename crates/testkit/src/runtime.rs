//! Containers under runc and crun, on a rootfs made of busybox.
//!
//! The runtimes are those on `PATH`. Start them only from a test made by [`under_each`], or one
//! with the needs of [`Runtime::needs`]: anywhere else they would meet the machine's own cgroups.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fmt};

use serde_json::{Value, json};

use crate::{Need, Test, sandbox};

/// An OCI runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// runc, with its cgroupfs driver.
    Runc,
    /// crun, which leaves the container in the test's cgroup.
    Crun,
}

impl Runtime {
    /// The program's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Runc => "runc",
            Self::Crun => "crun",
        }
    }

    /// What a test that starts it needs.
    pub fn needs(self) -> [Need; 3] {
        [
            Need::Container,
            Need::Program(self.name()),
            Need::Probe("busybox", || busybox().map(drop)),
        ]
    }

    /// Its major and minor version.
    pub fn version(self) -> (u32, u32) {
        let text = finish(Command::new(self.name()).arg("--version")).unwrap();
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
        (numbers.next().unwrap(), numbers.next().unwrap())
    }

    /// The program, with the global options that it needs here.
    pub fn command(self) -> Command {
        assert!(env::var_os(sandbox::CGROUP).is_some(), "a runtime needs Need::Container");
        let mut command = Command::new(self.name());
        if self == Self::Crun {
            // It would enable controllers in the test's cgroup, which holds processes.
            command.arg("--cgroup-manager=disabled");
        }
        command
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The test `body` under each runtime, as `name::runc` and `name::crun`.
pub fn under_each(name: &str, body: fn(Runtime)) -> [Test; 2] {
    [Runtime::Runc, Runtime::Crun].map(|runtime| {
        let test = Test::new(format!("{name}::{runtime}"), move || body(runtime));
        runtime.needs().into_iter().fold(test, Test::needs)
    })
}

/// The statically linked busybox on `PATH`.
///
/// # Errors
///
/// The reason why there is none.
pub fn busybox() -> Result<PathBuf, String> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|dir| dir.join("busybox")).find(|file| file.is_file());
    let program = found.ok_or("not on PATH")?;
    let bytes = fs::read(&program).map_err(|error| error.to_string())?;
    let names_a_loader = bytes.windows(4).take(4096).any(|window| window == b"/ld-");
    if names_a_loader { Err("not linked statically".to_owned()) } else { Ok(program) }
}

/// A config that runs a shell script as root with the right to mount. It has `/proc` and `/dev`.
pub fn config(script: &str) -> Value {
    let capabilities =
        ["CAP_SYS_ADMIN", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_MKNOD"];
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {
            "user": {"uid": 0, "gid": 0},
            "args": ["sh", "-ec", script],
            "env": ["PATH=/bin"],
            "cwd": "/",
            "capabilities": {
                "bounding": capabilities, "effective": capabilities, "permitted": capabilities,
            },
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
        ],
        "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}]},
    })
}

/// Runs a command to its end, and gives its standard output, or all its output if it failed.
fn finish(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().expect("start the runtime");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stdout) + &text(&output.stderr)),
    }
}

fn fresh_id() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("c{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A directory with a `config.json` and a `rootfs`.
#[derive(Debug)]
pub struct Bundle {
    dir: PathBuf,
}

impl Bundle {
    /// Makes one at `path`, relative to [`scratch`](crate::scratch). The rootfs is a tmpfs.
    pub fn new(path: impl AsRef<Path>) -> Self {
        crate::tmpfs(path.as_ref().join("rootfs"));
        Self::unmounted(path)
    }

    /// The same, but the rootfs is a plain directory.
    pub fn unmounted(path: impl AsRef<Path>) -> Self {
        let bundle = Self { dir: crate::scratch().join(path) };
        let bin = bundle.rootfs().join("bin");
        fs::create_dir_all(&bin).unwrap();
        fs::copy(busybox().unwrap(), bin.join("busybox")).unwrap();
        let applets =
            "sh cat echo grep ls mkdir mknod mount readlink rmdir sleep stat touch umount";
        for applet in applets.split(' ') {
            std::os::unix::fs::symlink("busybox", bin.join(applet)).unwrap();
        }
        bundle
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.dir
    }

    /// Its `rootfs`.
    pub fn rootfs(&self) -> PathBuf {
        self.dir.join("rootfs")
    }

    /// Writes its `config.json`, and gives that file's path.
    pub fn configure(&self, config: impl fmt::Display) -> PathBuf {
        let path = self.dir.join("config.json");
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// Runs a container to its end, and returns its standard output.
    ///
    /// # Errors
    ///
    /// Returns all of its output if it failed.
    pub fn run(&self, runtime: Runtime) -> Result<String, String> {
        finish(runtime.command().current_dir(&self.dir).args(["run", &fresh_id()]))
    }

    /// Starts a container and leaves it running.
    ///
    /// # Errors
    ///
    /// Returns the runtime's message if the container did not start.
    pub fn start(&self, runtime: Runtime) -> Result<Container, String> {
        let id = fresh_id();
        let (log, pid_file) = (self.dir.join(format!("{id}.log")), self.dir.join("pid"));
        let output = File::create(&log).unwrap();
        let mut command = runtime.command();
        command.current_dir(&self.dir).args(["run", "--detach", "--pid-file"]);
        command.arg(&pid_file).arg(&id).stdin(Stdio::null());
        command.stdout(output.try_clone().unwrap()).stderr(output);
        if !command.status().expect("start the runtime").success() {
            return Err(fs::read_to_string(log).unwrap());
        }
        let pid = fs::read_to_string(pid_file).unwrap().trim().parse().unwrap();
        Ok(Container { runtime, id, pid, log })
    }
}

/// A running container, which is killed and deleted when dropped.
#[derive(Debug)]
pub struct Container {
    runtime: Runtime,
    id: String,
    pid: u32,
    log: PathBuf,
}

impl Container {
    /// Its first process.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// What its first process has printed so far.
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Runs a shell script in the container, and returns its standard output.
    ///
    /// # Errors
    ///
    /// Returns all of its output if it failed.
    pub fn sh(&self, script: &str) -> Result<String, String> {
        finish(self.runtime.command().args(["exec", &self.id, "sh", "-ec", script]))
    }

    /// Runs `work` on a thread in its mount namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        crate::namespace::enter(self.pid, work)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // Whatever survives this goes with the test's cgroup.
        let _ = finish(self.runtime.command().args(["delete", "--force", &self.id]));
    }
}
