//! Running programs on a test's node.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use testkit::{Need, Test, scratch};

/// The config of each container as the engine wrote it, in a file named `ID.json`.
pub const CONFIGS: &str = "/run/node/configs";

/// Adds to `test` what every test on a node needs, and `programs`.
pub fn needing(test: Test, programs: &[&'static str]) -> Test {
    let built = Need::Probe("built", || {
        let missing = ["nodekit", "nodekit-csi"].into_iter().find(|name| !built(name).is_file());
        missing.map_or(Ok(()), |name| Err(format!("run `cargo build --bin {name}`")))
    });
    let busybox = Need::Probe("busybox", || testkit::runtime::busybox().map(drop));
    let programs = programs.iter().chain(&["runc", "jq"]).map(|name| Need::Program(name));
    programs.chain([Need::Node, busybox, built]).fold(test, Test::needs)
}

/// A program of this workspace, which cargo has built beside the test.
pub fn built(name: &str) -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name)
}

/// A file of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// The program `name` on the test's own `PATH`.
#[track_caller]
pub fn which(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap();
    let found = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH"))
}

/// The node's `PATH`: `/usr/local/sbin`, the guard around runc, the workspace's programs, the rest.
static PATH: LazyLock<String> = LazyLock::new(|| {
    let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let sysctls = testkit::sh("findmnt --noheadings --output OPTIONS /proc/sys");
    assert!(hostname == "node\n" && sysctls.starts_with("ro,"), "the test needs Need::Node");
    fs::create_dir_all(CONFIGS).unwrap();
    fs::create_dir("/run/node/bin").unwrap();
    symlink(which("runc"), "/run/node/runc").unwrap();
    fs::write("/run/node/bin/runc", include_str!("runc.sh")).unwrap();
    fs::set_permissions("/run/node/bin/runc", PermissionsExt::from_mode(0o755)).unwrap();
    format!("/usr/local/sbin:/run/node/bin:{}:{}", built("").display(), env::var("PATH").unwrap())
});

/// `program` with an environment that names no proxy, engine or cluster of the machine's.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", &*PATH).env("HOME", scratch()).env("LANG", "C.UTF-8");
    command.stdin(Stdio::null());
    command
}

/// A shell script that stops at the first failure, with the environment of [`command`].
pub fn shell(script: &str) -> Command {
    let mut command = command("bash");
    command.args(["-ec", script]);
    command
}

/// Ways to run a [`Command`] in a test.
pub trait Run {
    /// Its standard output, or all its output if it fails.
    ///
    /// # Errors
    ///
    /// If it does not exit with status 0.
    fn attempt(&mut self) -> Result<String, String>;

    /// Its standard output. It must succeed.
    #[track_caller]
    fn run(&mut self) -> String {
        self.attempt().unwrap_or_else(|output| panic!("{output}"))
    }

    /// Starts it, with its output added to `/var/log/NAME.log`.
    fn start(&mut self, name: &str) -> Child;
}

impl Run for Command {
    fn attempt(&mut self) -> Result<String, String> {
        let Output { status, stdout, stderr } = self.output().map_err(|it| it.to_string())?;
        let [stdout, stderr] = [&stdout, &stderr].map(|it| String::from_utf8_lossy(it));
        if status.success() {
            return Ok(stdout.into_owned());
        }
        let words: Vec<_> = [self.get_program()].into_iter().chain(self.get_args()).collect();
        Err(format!("{words:?}: {status}\n{stdout}{stderr}"))
    }

    fn start(&mut self, name: &str) -> Child {
        let log = File::options().create(true).append(true).open(format!("/var/log/{name}.log"));
        let log = log.unwrap();
        self.stdout(log.try_clone().unwrap()).stderr(log).spawn().expect(name)
    }
}

/// Repeats `attempt` until it succeeds. After three minutes, or `NODEKIT_WAIT_SECONDS`, it prints
/// the end of each log, and panics with `what` and the last error.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let (started, limit) = (Instant::now(), testkit::count_from_env("NODEKIT_WAIT_SECONDS", 180));
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if started.elapsed() > Duration::from_secs(limit) => {
                eprintln!("{}", shell("tail -n 20 /var/log/*.log || true").run());
                panic!("gave up waiting until {what}: {error}");
            }
            Err(_) => thread::sleep(Duration::from_millis(200).max(started.elapsed() / 10)),
        }
    }
}
