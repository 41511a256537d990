//! What a test needs of the machine.

use std::{env, fs};

/// A probe for [`Need::Probe`] that passes on this version of Linux and on later ones.
///
/// # Errors
///
/// Fails, with the reason for skipping the test, on an earlier version.
pub fn linux_at_least(major: u32, minor: u32) -> Result<(), String> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|it| it.parse().ok()).collect();
    let is_recent = version >= vec![major, minor];
    is_recent.then_some(()).ok_or_else(|| format!("Linux is older than {major}.{minor}"))
}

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
    /// `node`: the test may start an orchestrator. It has all that [`Need::Container`] gives, and
    /// PID, UTS and IPC namespaces, a process 1 that reaps orphans, and shared mounts that are cut
    /// off from the machine's. `/sys` and every sysctl but the network's are read-only. `/var/lib`,
    /// `/var/log`, `/var/tmp` and `/usr/local/sbin` are empty. When the test ends, its processes
    /// are killed and its loop devices are detached.
    Node,
    /// The controller's name: it is available in the cgroup of [`Need::Container`], which this
    /// implies.
    Controller(&'static str),
    /// `loop`: loop devices, which require root.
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
    /// `ext4-shutdown`: ext4 lists `shutdown` among its options once it has been shut down.
    pub const EXT4_SHUTDOWN: Self = Self::Probe("ext4-shutdown", || linux_at_least(6, 15));

    /// `x86-64`: the processor, for code that has assembly for it alone.
    pub const X86_64: Self = Self::Probe("x86-64", || {
        cfg!(target_arch = "x86_64").then_some(()).ok_or("this is another processor".to_owned())
    });

    /// The name of this need in `NODEKIT_REQUIRE`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Root => "root",
            Self::UserNamespace => "userns",
            Self::PidNamespace => "pidns",
            Self::Container => "container",
            Self::Node => "node",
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
}
