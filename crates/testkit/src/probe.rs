//! Finds out whether the machine has what a test needs.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use crate::{Need, cgroup, child};

impl Need {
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
            Self::Namespaces | Self::UserNamespace | Self::PidNamespace => child::try_out(self),
            Self::Root => {
                let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
                let outermost = map.split_whitespace().eq(["0", "0", "4294967295"]);
                unless(rustix::process::geteuid().is_root() && outermost, "not root")
            }
            Self::Container => Self::Root.check().and_then(|()| cgroup::probe()),
            Self::Node => {
                [Self::Container, Self::PidNamespace, Self::Loop, Self::Program("losetup")]
                    .into_iter()
                    .try_for_each(Self::check)
            }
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
