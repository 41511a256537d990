//! Controllers, and sets of them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::error::quoted;
use crate::{Error, Result};

/// A resource controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Controller {
    /// CPU weight and bandwidth. Linux 4.15.
    Cpu,
    /// Placement on CPUs and memory nodes. Linux 5.0.
    Cpuset,
    /// Device memory. Linux 6.14.
    Dmem,
    /// Huge pages. Linux 5.6.
    Hugetlb,
    /// Block I/O. Linux 4.5.
    Io,
    /// Memory and swap. Linux 4.5.
    Memory,
    /// Scalar resources, such as encryption keys. Linux 5.13.
    Misc,
    /// The number of tasks. Linux 4.5.
    Pids,
    /// RDMA handles and objects. Linux 4.11.
    Rdma,
}

impl Controller {
    const ALL: [Self; 9] = {
        use Controller::*;
        [Cpu, Cpuset, Dmem, Hugetlb, Io, Memory, Misc, Pids, Rdma]
    };

    /// The kernel's name for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cpuset => "cpuset",
            Self::Dmem => "dmem",
            Self::Hugetlb => "hugetlb",
            Self::Io => "io",
            Self::Memory => "memory",
            Self::Misc => "misc",
            Self::Pids => "pids",
            Self::Rdma => "rdma",
        }
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Reads the kernel's name, in either letter case.
impl FromStr for Controller {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim();
        Self::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let hint = match name.to_ascii_lowercase().as_str() {
                    "blkio" => "cgroup v2 calls it io".to_owned(),
                    "cpuacct" => "cgroup v2 accounts for CPU time without one".to_owned(),
                    "devices" | "freezer" => "cgroup v2 does that without one".to_owned(),
                    _ => format!("they are {}", Controllers::from(Self::ALL)),
                };
                Error::invalid(format!("{} is not a cgroup v2 controller: {hint}", quoted(name)))
            },
        )
    }
}

/// A set of controllers. One read from the kernel also keeps names that [`Controller`] lacks.
///
/// ```
/// use cgroupv2::{Controller, Controllers};
///
/// let wanted: Controllers = "memory, cpu".parse()?;
/// assert_eq!(wanted, [Controller::Cpu, Controller::Memory].into());
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Controllers(BTreeSet<String>);

impl Controllers {
    /// The empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether `controller` is in it.
    pub fn contains(&self, controller: Controller) -> bool {
        self.has(controller.as_str())
    }

    /// True if there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The kernel's names, in alphabetical order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Those that are not in `other`.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    pub(crate) fn from_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_owned).collect())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub(crate) fn with(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// Those that cannot work on threads.
    pub(crate) fn domain(&self) -> Self {
        self.without(&Self::from_names(["cpu", "cpuset", "perf_event", "pids"]))
    }

    /// The command for `cgroup.subtree_control`, with `sign` before each name.
    pub(crate) fn command(&self, sign: char) -> String {
        self.names().map(|name| format!("{sign}{name}")).collect::<Vec<_>>().join(" ")
    }
}

impl FromIterator<Controller> for Controllers {
    fn from_iter<I: IntoIterator<Item = Controller>>(controllers: I) -> Self {
        Self::from_names(controllers.into_iter().map(Controller::as_str))
    }
}

/// The union.
impl FromIterator<Controllers> for Controllers {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        Self(sets.into_iter().flat_map(|set| set.0).collect())
    }
}

impl<const N: usize> From<[Controller; N]> for Controllers {
    fn from(controllers: [Controller; N]) -> Self {
        controllers.into_iter().collect()
    }
}

impl From<Controller> for Controllers {
    fn from(controller: Controller) -> Self {
        [controller].into()
    }
}

impl From<&Controllers> for Controllers {
    fn from(controllers: &Self) -> Self {
        controllers.clone()
    }
}

/// Reads names that are parted by commas or spaces.
impl FromStr for Controllers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let names = text.split(|c: char| c == ',' || c.is_whitespace());
        names.filter(|name| !name.is_empty()).map(Controller::from_str).collect()
    }
}

/// The names, parted by commas.
impl fmt::Display for Controllers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.names().collect::<Vec<_>>().join(", "))
    }
}
