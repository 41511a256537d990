//! Controllers, and sets of them.

use std::collections::BTreeSet;
use std::fmt;

/// A cgroup v2 resource controller, with the kernel version that added it.
///
/// ```
/// use cgroupv2::Controller;
///
/// assert_eq!("memory".parse::<Controller>()?, Controller::Memory);
/// assert_eq!(Controller::Io.as_str(), "io");
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias = "subsystem", alias = "ControllerType")]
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
    pub(crate) const ALL: [Self; 9] = {
        use Controller::*;
        [Cpu, Cpuset, Dmem, Hugetlb, Io, Memory, Misc, Pids, Rdma]
    };

    /// Returns the controller's name, as in `cgroup.controllers`.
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

/// Returns the name of the controller that provides `file`, or `None` if every cgroup has the file.
pub(crate) fn controller_of(file: &str) -> Option<&str> {
    let (prefix, rest) = file.split_once('.')?;
    (prefix != "cgroup" && rest != "pressure" && file != "cpu.stat").then_some(prefix)
}

/// A set of controllers.
///
/// A set that was read from the kernel also keeps the names that [`Controller`] has no variant for.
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
    /// Creates an empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns whether `controller` is in the set.
    pub fn contains(&self, controller: Controller) -> bool {
        self.has(controller.as_str())
    }

    /// Returns whether the set is empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the controllers' names, in alphabetical order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Returns the controllers of this set that are not in `other`.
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

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub(crate) fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    /// Returns the domain controllers, which are those that cannot be used in a threaded subtree.
    pub(crate) fn domain(&self) -> Self {
        self.without(&Self::from_names(["cpu", "cpuset", "perf_event", "pids"]))
    }

    /// Returns the text to write to `cgroup.subtree_control`, with `sign` before each name.
    pub(crate) fn command(&self, sign: char) -> String {
        self.names().map(|name| format!("{sign}{name}")).collect::<Vec<_>>().join(" ")
    }
}

impl FromIterator<Controller> for Controllers {
    fn from_iter<I: IntoIterator<Item = Controller>>(controllers: I) -> Self {
        Self::from_names(controllers.into_iter().map(Controller::as_str))
    }
}

/// Collects the union of the sets.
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

/// Writes the names, separated by commas.
impl fmt::Display for Controllers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.names().collect::<Vec<_>>().join(", "))
    }
}
