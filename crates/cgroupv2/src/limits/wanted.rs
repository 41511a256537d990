//! What the caller wants.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use super::{Kernel, Plan, planner};
use crate::{Bytes, Device, DeviceRules, IdSet, Limit, PageSize, Result};

/// One of the rates in `io.max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum IoRate {
    /// `rbps`: bytes read in a second.
    ReadBytes,
    /// `wbps`: bytes written in a second.
    WriteBytes,
    /// `riops`: reads in a second.
    ReadOps,
    /// `wiops`: writes in a second.
    WriteOps,
}

impl IoRate {
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::ReadBytes => "rbps",
            Self::WriteBytes => "wbps",
            Self::ReadOps => "riops",
            Self::WriteOps => "wiops",
        }
    }
}

/// A value of `cpuset.cpus.partition`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partition {
    /// Shares its CPUs with its siblings.
    Member,
    /// Has its CPUs to itself.
    Root,
    /// As `Root`, with no load balancing among them.
    Isolated,
}

/// The limits to set on a cgroup. What is not set stays as it is.
///
/// Values are checked when a [`Plan`] is made, by [`plan`](Self::plan) for a stated kernel or by
/// [`Cgroup::plan`](crate::Cgroup::plan) for a live cgroup.
///
/// ```
/// use std::time::Duration;
/// use cgroupv2::{Bytes, Kernel, Limit, Limits};
///
/// let limits = Limits::new()
///     .memory_max(Bytes::mib(256))
///     .cpu_quota(Duration::from_millis(50))
///     .pids_max(Limit::Max);
/// assert_eq!(
///     limits.plan(&Kernel::new())?.to_string(),
///     "pids.max: max\ncpu.max: 50000 100000\nmemory.max: 268435456\n",
/// );
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Files of one value, which can be spelt without looking at the cgroup.
    pub(super) single: BTreeMap<&'static str, String>,
    pub(super) cpu_quota: Option<Limit<Duration>>,
    pub(super) cpu_period: Option<Duration>,
    /// `None` is the default weight, and sorts first.
    pub(super) io_weights: BTreeMap<(&'static str, Option<Device>), u16>,
    pub(super) io_max: BTreeMap<(Device, IoRate), Limit<u64>>,
    pub(super) hugetlb: BTreeMap<PageSize, Limit<Bytes>>,
    pub(super) rdma: BTreeMap<String, BTreeMap<&'static str, Limit<u32>>>,
    pub(super) misc: BTreeMap<String, Limit<u64>>,
    pub(super) raw: BTreeMap<String, String>,
    pub(super) devices: Option<DeviceRules>,
    pub(super) refuse_below_usage: bool,
}

impl Limits {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The writes that set these limits on a new cgroup of `kernel`. It makes no system call.
    pub fn plan(&self, kernel: &Kernel) -> Result<Plan> {
        planner::plan(self, kernel, &planner::Current::default())
    }

    /// What is asked for in a file of one value.
    pub(super) fn value_of(&self, file: &str) -> Option<&str> {
        self.raw.get(file).or(self.single.get(file)).map(|value| value.trim())
    }

    fn set(mut self, file: &'static str, value: impl Display) -> Self {
        self.single.insert(file, value.to_string());
        self
    }

    /// `cpu.weight`: the share of contended CPU time, from 1 to 10000. The default is 100.
    #[must_use]
    pub fn cpu_weight(self, weight: u16) -> Self {
        self.set("cpu.weight", weight)
    }

    /// The CPU time that may be used in each period: 1 ms or more. The period is kept.
    #[must_use]
    pub fn cpu_quota(mut self, quota: impl Into<Limit<Duration>>) -> Self {
        self.cpu_quota = Some(quota.into());
        self
    }

    /// The period of `cpu.max`, from 1 ms to 1 s. The quota is kept.
    #[must_use]
    pub fn cpu_period(mut self, period: Duration) -> Self {
        self.cpu_period = Some(period);
        self
    }

    /// `cpu.max.burst`: how much unused quota may be saved up, at most the quota. Linux 5.14.
    #[must_use]
    pub fn cpu_burst(self, burst: Duration) -> Self {
        self.set("cpu.max.burst", burst.as_micros())
    }

    /// `cpu.idle`: run only when siblings do not want to. Linux 5.15.
    #[must_use]
    pub fn cpu_idle(self, idle: bool) -> Self {
        self.set("cpu.idle", u8::from(idle))
    }

    /// `cpuset.cpus`. The empty set means the parent's CPUs.
    #[must_use]
    pub fn cpuset_cpus(self, cpus: IdSet) -> Self {
        self.set("cpuset.cpus", cpus)
    }

    /// `cpuset.mems`. The empty set means the parent's memory nodes.
    #[must_use]
    pub fn cpuset_mems(self, nodes: IdSet) -> Self {
        self.set("cpuset.mems", nodes)
    }

    /// `cpuset.cpus.partition`. It is read back, and one that the kernel marks invalid is an error.
    #[must_use]
    pub fn cpuset_partition(self, partition: Partition) -> Self {
        let word = match partition {
            Partition::Member => "member",
            Partition::Root => "root",
            Partition::Isolated => "isolated",
        };
        self.set("cpuset.cpus.partition", word)
    }

    /// `memory.min`: memory that is never reclaimed.
    #[must_use]
    pub fn memory_min(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.min", bytes.into())
    }

    /// `memory.low`: memory that is reclaimed only when no other can be.
    #[must_use]
    pub fn memory_low(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.low", bytes.into())
    }

    /// `memory.high`: above this, processes are slowed and reclaimed from, but not killed.
    #[must_use]
    pub fn memory_high(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.high", bytes.into())
    }

    /// `memory.max`: above this, processes are killed. It is written last.
    #[must_use]
    pub fn memory_max(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.max", bytes.into())
    }

    /// `memory.swap.max`: swap alone, not memory plus swap.
    ///
    /// On a kernel without swap accounting, zero and `Max` are left out with a finding, and any other
    /// value is an error.
    #[must_use]
    pub fn memory_swap_max(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.swap.max", bytes.into())
    }

    /// `memory.oom.group`: when one process is killed for lack of memory, kill them all.
    #[must_use]
    pub fn memory_oom_group(self, together: bool) -> Self {
        self.set("memory.oom.group", u8::from(together))
    }

    /// Refuses a `memory.max` that is not above `memory.current`, rather than reclaim and kill.
    #[must_use]
    pub fn refuse_below_usage(mut self, refuse: bool) -> Self {
        self.refuse_below_usage = refuse;
        self
    }

    /// `io.weight`, from 1 to 10000, for one disk or, with `None`, as the default.
    #[must_use]
    pub fn io_weight(mut self, disk: impl Into<Option<Device>>, weight: u16) -> Self {
        self.io_weights.insert(("io.weight", disk.into()), weight);
        self
    }

    /// `io.bfq.weight`, from 1 to 1000, for one disk or, with `None`, as the default.
    #[must_use]
    pub fn io_bfq_weight(mut self, disk: impl Into<Option<Device>>, weight: u16) -> Self {
        self.io_weights.insert(("io.bfq.weight", disk.into()), weight);
        self
    }

    /// One rate of `io.max`, 2 or more, for a whole disk.
    #[must_use]
    pub fn io_max(mut self, disk: Device, rate: IoRate, limit: impl Into<Limit<u64>>) -> Self {
        self.io_max.insert((disk, rate), limit.into());
        self
    }

    /// `pids.max`: how many tasks there may be before `fork` fails.
    #[must_use]
    pub fn pids_max(self, tasks: impl Into<Limit<u64>>) -> Self {
        self.set("pids.max", tasks.into())
    }

    /// `hugetlb.SIZE.max`, and `hugetlb.SIZE.rsvd.max` where the kernel has it, so that a process
    /// over the limit fails in `mmap` instead of getting `SIGBUS` later.
    #[must_use]
    pub fn hugetlb_max(mut self, size: PageSize, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.hugetlb.insert(size, bytes.into());
        self
    }

    /// `hca_handle` of one device in `rdma.max`.
    #[must_use]
    pub fn rdma_handles(mut self, device: impl Into<String>, most: impl Into<Limit<u32>>) -> Self {
        self.rdma.entry(device.into()).or_default().insert("hca_handle", most.into());
        self
    }

    /// `hca_object` of one device in `rdma.max`.
    #[must_use]
    pub fn rdma_objects(mut self, device: impl Into<String>, most: impl Into<Limit<u32>>) -> Self {
        self.rdma.entry(device.into()).or_default().insert("hca_object", most.into());
        self
    }

    /// One resource of `misc.max`, such as `sev`.
    #[must_use]
    pub fn misc_max(mut self, resource: impl Into<String>, most: impl Into<Limit<u64>>) -> Self {
        self.misc.insert(resource.into(), most.into());
        self
    }

    /// `cgroup.max.depth`: how many levels there may be below the cgroup.
    #[must_use]
    pub fn max_depth(self, levels: impl Into<Limit<u32>>) -> Self {
        self.set("cgroup.max.depth", levels.into())
    }

    /// `cgroup.max.descendants`: how many cgroups there may be below it.
    #[must_use]
    pub fn max_descendants(self, cgroups: impl Into<Limit<u32>>) -> Self {
        self.set("cgroup.max.descendants", cgroups.into())
    }

    /// The device rules, which replace any that this crate set before. Needs `CAP_SYS_ADMIN`.
    #[must_use]
    pub fn devices(mut self, rules: DeviceRules) -> Self {
        self.devices = Some(rules);
        self
    }

    /// Any other interface file. Each line of `value` is one write.
    ///
    /// It overrides a typed setter: it takes its place in a file of one value, and is written after
    /// it in a file with a line for each device. Files that act rather than limit, such as
    /// `cgroup.procs` and `cgroup.kill`, are refused.
    #[must_use]
    pub fn raw(mut self, file: impl Into<String>, value: impl Into<String>) -> Self {
        self.raw.insert(file.into(), value.into());
        self
    }
}
