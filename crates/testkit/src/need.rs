//! What a test needs of the machine, and the probes for it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use crate::{cgroup, runner};

/// Something that a test cannot run without.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// `namespaces`: a private mount namespace. Every test needs it.
    Namespaces,
    /// `root`: real root, outside any user namespace.
    Root,
    /// `userns`: making a user namespace.
    UserNamespace,
    /// `pidns`: the test runs as process 1 of a PID namespace, with a `/proc` of its own.
    /// Whatever it leaves running is killed.
    PidNamespace,
    /// `container`: the test runs as root where a privileged container's first process would. A
    /// scratch cgroup is the root of its cgroup namespace, `/sys/fs/cgroup` is cgroup2 alone,
    /// `/run` is empty and the network is loopback. What it leaves in that cgroup is killed.
    Container,
    /// The controller's name: it is available in the cgroup of [`Need::Container`], which this
    /// implies.
    Controller(&'static str),
    /// `loop`: loop devices, which take root.
    Loop,
    /// `fuse`: `/dev/fuse`, as root.
    Fuse,
    /// The filesystem's name: the kernel has it.
    Filesystem(&'static str),
    /// The call's name, with its number: the kernel has it.
    Syscall(&'static str, u32),
    /// The program's name: it is on `PATH`.
    Program(&'static str),
    /// The variable's name: it is set in the environment.
    Env(&'static str),
    /// The given name: a probe of the test's own, which runs outside the test's namespaces.
    Probe(&'static str, fn() -> Result<(), String>),
}

impl Need {
    /// Its name in `NODEKIT_REQUIRE`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Root => "root",
            Self::UserNamespace => "userns",
            Self::PidNamespace => "pidns",
            Self::Container => "container",
            Self::Loop => "loop",
            Self::Fuse => "fuse",
            Self::Controller(name)
            | Self::Filesystem(name)
            | Self::Syscall(name, _)
            | Self::Program(name)
            | Self::Env(name)
            | Self::Probe(name, _) => name,
        }
    }

    pub(crate) fn is_required(self) -> bool {
        let list = env::var("NODEKIT_REQUIRE").unwrap_or_default();
        list.split(',').any(|name| name.trim() == self.name())
    }

    /// Whether the machine has it, and the reason if not. Each is probed once.
    pub(crate) fn check(self) -> Result<(), String> {
        type Answers = HashMap<&'static str, Result<(), String>>;
        static KNOWN: LazyLock<Mutex<Answers>> = LazyLock::new(Mutex::default);
        if let Some(known) = KNOWN.lock().unwrap().get(self.name()) {
            return known.clone();
        }
        let answer = self.probe();
        KNOWN.lock().unwrap().insert(self.name(), answer.clone());
        answer
    }

    fn probe(self) -> Result<(), String> {
        let unless = |met: bool, reason: &str| if met { Ok(()) } else { Err(reason.to_owned()) };
        let device = |path: &str| {
            Self::Root.check()?;
            let opened = fs::File::options().read(true).write(true).open(path);
            opened.map(drop).map_err(|error| format!("{path}: {error}"))
        };
        match self {
            Self::Namespaces | Self::UserNamespace | Self::PidNamespace => runner::try_out(self),
            Self::Root => {
                let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
                let outermost = map.split_whitespace().eq(["0", "0", "4294967295"]);
                unless(rustix::process::geteuid().is_root() && outermost, "not root")
            }
            Self::Container => Self::Root.check().and_then(|()| cgroup::probe()),
            Self::Controller(name) => {
                Self::Container.check()?;
                unless(cgroup::offers(name), "cgroup v2 does not offer it here")
            }
            Self::Loop => device("/dev/loop-control"),
            Self::Fuse => device("/dev/fuse"),
            Self::Filesystem(name) => {
                let list = fs::read_to_string("/proc/filesystems").unwrap_or_default();
                unless(list.split_whitespace().any(|word| word == name), "not in this kernel")
            }
            Self::Syscall(_, number) => {
                unless(crate::sys::has_syscall(number), "not in this kernel")
            }
            Self::Program(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                unless(env::split_paths(&path).any(|dir| dir.join(name).is_file()), "not on PATH")
            }
            Self::Env(name) => unless(env::var_os(name).is_some(), "not set"),
            Self::Probe(_, probe) => probe(),
        }
    }
}
