//! The limits that the caller asks for.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use crate::{Bytes, Device, DeviceRules, IdSet, Limit, PageSize};

/// One of the keys of `io.max`.
///
/// ```
/// use cgroupv2::{Device, IoRate, KernelFeatures, Limits};
///
/// let limits = Limits::new().io_max(Device::new(8, 0), IoRate::WriteOps, 120);
/// assert_eq!(limits.plan(&KernelFeatures::new())?.to_string(), "io.max: 8:0 wiops=120\n");
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum IoRate {
    /// `rbps`: bytes read per second.
    ReadBytes,
    /// `wbps`: bytes written per second.
    WriteBytes,
    /// `riops`: reads per second.
    ReadOps,
    /// `wiops`: writes per second.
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
///
/// ```
/// use cgroupv2::{Limits, Partition};
///
/// let limits = Limits::new().cpuset_cpus("2-3".parse()?).cpuset_partition(Partition::Isolated);
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partition {
    /// The cgroup shares its CPUs with its siblings.
    Member,
    /// The cgroup is a partition root, and has exclusive use of its CPUs.
    Root,
    /// Like `Root`, but the scheduler does not balance load among the CPUs.
    Isolated,
}

/// The limits to set on a cgroup. A limit that is not set here keeps its current value.
///
/// The values are checked when a [`Plan`](crate::Plan) is made: by [`plan`](Self::plan) without a
/// cgroup, or by [`Cgroup::plan`](crate::Cgroup::plan) for a live one.
///
/// ```
/// use std::time::Duration;
/// use cgroupv2::{Bytes, KernelFeatures, Limit, Limits};
///
/// let limits = Limits::new()
///     .memory_max(Bytes::mib(256))
///     .cpu_quota(Duration::from_millis(50))
///     .pids_max(Limit::Max);
/// assert_eq!(
///     limits.plan(&KernelFeatures::new())?.to_string(),
///     "pids.max: max\ncpu.max: 50000 100000\nmemory.max: 268435456\n",
/// );
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias = "Resources")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Single-value files, whose text does not depend on the cgroup's current state.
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
    /// Creates an empty set of limits, which changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the requested value of a single-value file.
    pub(super) fn value_of(&self, file: &str) -> Option<&str> {
        self.raw.get(file).or(self.single.get(file)).map(|value| value.trim())
    }

    fn set(mut self, file: &'static str, value: impl Display) -> Self {
        self.single.insert(file, value.to_string());
        self
    }

    /// Sets `cpu.weight`, the share of CPU time under contention: from 1 to 10000, and 100 by
    /// default.
    #[doc(alias("cpu.weight", "CpuShares"))]
    #[must_use]
    pub fn cpu_weight(self, weight: u16) -> Self {
        self.set("cpu.weight", weight)
    }

    /// Sets the quota of `cpu.max`, the CPU time allowed in each period. It must be at least 1 ms.
    /// The period keeps its value.
    #[doc(alias = "cpu.max")]
    #[must_use]
    pub fn cpu_quota(mut self, quota: impl Into<Limit<Duration>>) -> Self {
        self.cpu_quota = Some(quota.into());
        self
    }

    /// Sets the period of `cpu.max`, from 1 ms to 1 s. The quota keeps its value.
    #[must_use]
    pub fn cpu_period(mut self, period: Duration) -> Self {
        self.cpu_period = Some(period);
        self
    }

    /// Sets `cpu.max.burst`, the unused quota that may accumulate. It must not exceed the quota.
    /// Requires Linux 5.14.
    #[doc(alias = "cpu.max.burst")]
    #[must_use]
    pub fn cpu_burst(self, burst: Duration) -> Self {
        self.set("cpu.max.burst", burst.as_micros())
    }

    /// Sets `cpu.idle`. An idle cgroup runs only when its siblings do not need the CPU. Requires
    /// Linux 5.15.
    #[doc(alias = "cpu.idle")]
    #[must_use]
    pub fn cpu_idle(self, idle: bool) -> Self {
        self.set("cpu.idle", u8::from(idle))
    }

    /// Sets `cpuset.cpus`. The empty set means the parent's CPUs.
    #[doc(alias = "cpuset.cpus")]
    #[must_use]
    pub fn cpuset_cpus(self, cpus: IdSet) -> Self {
        self.set("cpuset.cpus", cpus)
    }

    /// Sets `cpuset.mems`. The empty set means the parent's memory nodes.
    #[doc(alias = "cpuset.mems")]
    #[must_use]
    pub fn cpuset_mems(self, nodes: IdSet) -> Self {
        self.set("cpuset.mems", nodes)
    }

    /// Sets `cpuset.cpus.partition`. Applying it fails if the kernel marks the partition invalid.
    #[doc(alias = "cpuset.cpus.partition")]
    #[must_use]
    pub fn cpuset_partition(self, partition: Partition) -> Self {
        let value = match partition {
            Partition::Member => "member",
            Partition::Root => "root",
            Partition::Isolated => "isolated",
        };
        self.set("cpuset.cpus.partition", value)
    }

    /// Sets `memory.min`, the memory that is never reclaimed.
    #[doc(alias = "memory.min")]
    #[must_use]
    pub fn memory_min(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.min", bytes.into())
    }

    /// Sets `memory.low`, the memory that is reclaimed only if no unprotected memory is left.
    #[doc(alias("memory.low", "MemoryReservation"))]
    #[must_use]
    pub fn memory_low(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.low", bytes.into())
    }

    /// Sets `memory.high`. Above it, processes are throttled and their memory is reclaimed, but
    /// they are not killed.
    #[doc(alias = "memory.high")]
    #[must_use]
    pub fn memory_high(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.high", bytes.into())
    }

    /// Sets `memory.max`. If usage cannot be kept below it, the OOM killer runs. It is written
    /// after all other limits.
    #[doc(alias("memory.max", "memory.limit_in_bytes"))]
    #[must_use]
    pub fn memory_max(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.max", bytes.into())
    }

    /// Sets `memory.swap.max`, which limits swap alone, not memory plus swap as in cgroup v1.
    ///
    /// On a kernel without swap accounting, zero and `Max` are omitted with a finding, and any
    /// other value is an error.
    #[doc(alias = "memory.swap.max")]
    #[must_use]
    pub fn memory_swap_max(self, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.set("memory.swap.max", bytes.into())
    }

    /// Sets `memory.oom.group`, which makes the OOM killer kill all processes together.
    #[doc(alias = "memory.oom.group")]
    #[must_use]
    pub fn memory_oom_group(self, together: bool) -> Self {
        self.set("memory.oom.group", u8::from(together))
    }

    /// Makes planning fail if `memory.max` is not above `memory.current`. Otherwise the kernel
    /// would reclaim memory and kill processes to meet the limit.
    #[doc(alias = "MemoryCheckBeforeUpdate")]
    #[must_use]
    pub fn refuse_below_usage(mut self, refuse: bool) -> Self {
        self.refuse_below_usage = refuse;
        self
    }

    /// Sets `io.weight`, from 1 to 10000, for one disk. With `None` it sets the default weight.
    #[doc(alias("io.weight", "BlkioWeight"))]
    #[must_use]
    pub fn io_weight(mut self, disk: impl Into<Option<Device>>, weight: u16) -> Self {
        self.io_weights.insert(("io.weight", disk.into()), weight);
        self
    }

    /// Sets `io.bfq.weight`, from 1 to 1000, for one disk. With `None` it sets the default weight.
    #[doc(alias = "io.bfq.weight")]
    #[must_use]
    pub fn io_bfq_weight(mut self, disk: impl Into<Option<Device>>, weight: u16) -> Self {
        self.io_weights.insert(("io.bfq.weight", disk.into()), weight);
        self
    }

    /// Sets one key of `io.max` for a whole disk. The limit must be at least 2.
    #[doc(alias = "io.max")]
    #[must_use]
    pub fn io_max(mut self, disk: Device, rate: IoRate, limit: impl Into<Limit<u64>>) -> Self {
        self.io_max.insert((disk, rate), limit.into());
        self
    }

    /// Sets `pids.max`, the number of processes and threads at which `fork(2)` starts to fail.
    #[doc(alias("pids.max", "PidsLimit"))]
    #[must_use]
    pub fn pids_max(self, tasks: impl Into<Limit<u64>>) -> Self {
        self.set("pids.max", tasks.into())
    }

    /// Sets `hugetlb.SIZE.max`. It also sets `hugetlb.SIZE.rsvd.max` if the kernel has that file,
    /// so that a process over the limit fails in `mmap(2)` instead of getting `SIGBUS` later.
    #[doc(alias = "HugetlbLimit")]
    #[must_use]
    pub fn hugetlb_max(mut self, size: PageSize, bytes: impl Into<Limit<Bytes>>) -> Self {
        self.hugetlb.insert(size, bytes.into());
        self
    }

    /// Sets `hca_handle` for one device in `rdma.max`.
    #[doc(alias = "rdma.max")]
    #[must_use]
    pub fn rdma_handles(mut self, device: impl Into<String>, limit: impl Into<Limit<u32>>) -> Self {
        self.rdma.entry(device.into()).or_default().insert("hca_handle", limit.into());
        self
    }

    /// Sets `hca_object` for one device in `rdma.max`.
    #[must_use]
    pub fn rdma_objects(mut self, device: impl Into<String>, limit: impl Into<Limit<u32>>) -> Self {
        self.rdma.entry(device.into()).or_default().insert("hca_object", limit.into());
        self
    }

    /// Sets the limit of one resource in `misc.max`, such as `sev`.
    #[doc(alias = "misc.max")]
    #[must_use]
    pub fn misc_max(mut self, resource: impl Into<String>, limit: impl Into<Limit<u64>>) -> Self {
        self.misc.insert(resource.into(), limit.into());
        self
    }

    /// Sets `cgroup.max.depth`, the number of levels allowed below the cgroup.
    #[doc(alias = "cgroup.max.depth")]
    #[must_use]
    pub fn max_depth(self, levels: impl Into<Limit<u32>>) -> Self {
        self.set("cgroup.max.depth", levels.into())
    }

    /// Sets `cgroup.max.descendants`, the number of cgroups allowed below the cgroup.
    #[doc(alias = "cgroup.max.descendants")]
    #[must_use]
    pub fn max_descendants(self, cgroups: impl Into<Limit<u32>>) -> Self {
        self.set("cgroup.max.descendants", cgroups.into())
    }

    /// Sets the device rules, which replace any that this crate set before. Requires
    /// `CAP_SYS_ADMIN`.
    #[must_use]
    pub fn devices(mut self, rules: DeviceRules) -> Self {
        self.devices = Some(rules);
        self
    }

    /// Sets any interface file. Each line of `value` is one write.
    ///
    /// It overrides the other setters. In a single-value file it replaces their value, and in a
    /// file with a line for each device it is written after theirs. Files that perform an action,
    /// such as `cgroup.procs` and `cgroup.kill`, are refused.
    #[doc(alias("Unified", "write_cgroup_file"))]
    #[must_use]
    pub fn raw(mut self, file: impl Into<String>, value: impl Into<String>) -> Self {
        self.raw.insert(file.into(), value.into());
        self
    }
}
