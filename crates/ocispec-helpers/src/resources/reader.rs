//! What each field of `linux.resources` means.

use std::str::FromStr;
use std::time::Duration;

use cgroupv2::{
    Bytes, Device, DeviceAccess, DeviceKind, DeviceRule, DeviceRules, IdSet, IoRate,
    KernelFeatures, Limit, Limits,
};
use nodekit_types::text::printable;

use super::SharesFormula;
use crate::json::{Node, Object};
use crate::{ErrorKind, Result};

/// Which device rules a cgroup gets besides those that the config lists.
#[derive(Clone, Copy, Debug)]
pub(super) struct DevicePolicy {
    /// Whether runc's default rules are appended.
    pub(super) standard: bool,
    /// Whether it gets none at all.
    pub(super) rootless: bool,
    /// Whether an empty list means that the present rules stay.
    pub(super) is_update: bool,
}

/// The rules that runc appends to every config's.
fn default_device_rules() -> DeviceRules {
    let mknod = DeviceRule::allow(DeviceAccess::MKNOD);
    let tun = DeviceRule::allow(DeviceAccess::all()).kind(DeviceKind::Char).major(10).minor(200);
    DeviceRules::standard()
        .rule(tun)
        .rule(mknod.kind(DeviceKind::Char))
        .rule(mknod.kind(DeviceKind::Block))
}

struct Reader<'a> {
    formula: SharesFormula,
    devices: DevicePolicy,
    kernel: &'a KernelFeatures,
    limits: Limits,
    omitted: Vec<Omitted>,
}

/// A field that cannot be honoured, and why.
type Omitted = (&'static str, &'static str);

pub(super) fn read(
    resources: &Object,
    formula: SharesFormula,
    devices: DevicePolicy,
    kernel: &KernelFeatures,
) -> Result<(Limits, Vec<Omitted>)> {
    let mut reader =
        Reader { formula, devices, kernel, limits: Limits::new(), omitted: Vec::new() };
    reader.cpu(&resources.section("cpu")?)?;
    reader.memory(&resources.section("memory")?)?;
    reader.block_io(&resources.section("blockIO")?)?;
    reader.counts(resources)?;
    reader.devices(resources)?;
    reader.others(resources)?;
    Ok((reader.limits, reader.omitted))
}

fn invalid<T>(field: &str, why: &str) -> Result<T> {
    ErrorKind::InvalidInput.fail(format!("linux.resources.{field}: {why}"))
}

/// Reads a number for which 0 means unset.
fn nonzero<T: FromStr + Default + PartialEq>(object: &Object, key: &str) -> Result<Option<T>> {
    Ok(object.optional(key, Node::integer)?.filter(|number| *number != T::default()))
}

/// Reads a size for which 0 means unset, and -1 means no limit.
fn memory_size(memory: &Object, key: &str) -> Result<Option<Limit<Bytes>>> {
    match nonzero::<i64>(memory, key)? {
        None => Ok(None),
        Some(-1) => Ok(Some(Limit::Max)),
        Some(bytes @ 0..) => Ok(Some(Limit::Value(Bytes::new(bytes.unsigned_abs())))),
        Some(_) => invalid(&format!("memory.{key}"), "the only negative value is -1, for no limit"),
    }
}

/// The limit for swap alone. The config's `memory.swap` is for memory and swap together.
fn swap_limit(memory: &Object, limit: Option<Limit<Bytes>>) -> Result<Option<Limit<Bytes>>> {
    let refuse = |why| invalid("memory.swap", &format!("it is memory plus swap, so it {why}"));
    match (limit, memory_size(memory, "swap")?) {
        (Some(Limit::Max), swap) => Ok(swap.or(Some(Limit::Max))),
        (_, swap @ (None | Some(Limit::Max))) => Ok(swap),
        (None, Some(_)) => refuse("requires memory.limit"),
        (Some(Limit::Value(limit)), Some(Limit::Value(total))) if total.get() >= limit.get() => {
            Ok(Some(Bytes::new(total.get() - limit.get()).into()))
        }
        _ => refuse("cannot be below memory.limit"),
    }
}

fn disk(entry: &Object) -> Result<Device> {
    let number = |key| entry.required(key, Node::integer);
    Ok(Device::new(number("major")?, number("minor")?))
}

fn device_rule(node: &Node) -> Result<DeviceRule> {
    let entry = node.object()?;
    let access = match entry.text("access")?.as_str() {
        "" => DeviceAccess::all(),
        letters => letters.parse().map_err(|error| node.invalid(error))?,
    };
    let allow = entry.optional("allow", Node::boolean)?.unwrap_or(false);
    let mut rule = if allow { DeviceRule::allow(access) } else { DeviceRule::deny(access) };
    rule = match entry.text("type")?.as_str() {
        "" | "a" => rule,
        "b" => rule.kind(DeviceKind::Block),
        "c" => rule.kind(DeviceKind::Char),
        other => {
            return Err(node.invalid(format!("type \"{}\" is not a, b or c", printable(other))));
        }
    };
    let number = |key| match entry.optional(key, Node::integer::<i64>)? {
        None | Some(-1) => Ok(None),
        Some(number @ 0..=0xFFFF_FFFF) => Ok(Some(number as u32)),
        Some(_) => Err(node.invalid(format!("{key} is out of range"))),
    };
    rule = number("major")?.map_or(rule, |major| rule.major(major));
    Ok(number("minor")?.map_or(rule, |minor| rule.minor(minor)))
}

impl Reader<'_> {
    /// Sets a limit, if there is a value for it.
    fn set<T>(&mut self, value: Option<T>, setter: impl FnOnce(Limits, T) -> Limits) {
        if let Some(value) = value {
            self.limits = setter(std::mem::take(&mut self.limits), value);
        }
    }

    /// Records that `field` cannot be honoured, if the config sets it.
    fn omit_if(&mut self, is_set: bool, field: &'static str, why: &'static str) {
        self.omitted.extend(is_set.then_some((field, why)));
    }

    /// Records that only cgroup v1 has `field`, if the config gives it a value.
    fn v1_only<T>(&mut self, field: &'static str, value: Option<T>) {
        self.omit_if(value.is_some(), field, "has no cgroup v2 equivalent");
    }

    fn cpu(&mut self, cpu: &Object) -> Result<()> {
        let weight = nonzero(cpu, "shares")?.map(|shares| self.formula.weight(shares));
        self.set(weight, Limits::cpu_weight);
        let quota = nonzero::<i64>(cpu, "quota")?.map(|micros| match u64::try_from(micros) {
            Ok(micros) => Limit::Value(Duration::from_micros(micros)),
            Err(_) => Limit::Max,
        });
        self.set(quota, Limits::cpu_quota);
        self.set(nonzero(cpu, "period")?.map(Duration::from_micros), Limits::cpu_period);
        let burst = cpu.optional("burst", Node::integer)?;
        self.set(burst.map(Duration::from_micros), Limits::cpu_burst);
        match cpu.optional("idle", Node::integer::<i64>)? {
            idle @ (None | Some(0 | 1)) => self.set(idle.map(|idle| idle == 1), Limits::cpu_idle),
            Some(_) => return invalid("cpu.idle", "it must be 0 or 1"),
        }
        let not_empty = |ids: &IdSet| !ids.is_empty();
        self.set(cpu.optional("cpus", Node::parsed)?.filter(not_empty), Limits::cpuset_cpus);
        self.set(cpu.optional("mems", Node::parsed)?.filter(not_empty), Limits::cpuset_mems);
        self.v1_only("cpu.realtimeRuntime", nonzero::<i64>(cpu, "realtimeRuntime")?);
        self.v1_only("cpu.realtimePeriod", nonzero::<u64>(cpu, "realtimePeriod")?);
        Ok(())
    }

    fn memory(&mut self, memory: &Object) -> Result<()> {
        let limit = memory_size(memory, "limit")?;
        let swap = swap_limit(memory, limit)?;
        let allows_swap = swap.and_then(Limit::value).is_some_and(|bytes| bytes.get() > 0);
        let is_lost = allows_swap && !self.kernel.has_swap();
        self.omit_if(is_lost, "memory.swap", "needs swap accounting, which the kernel lacks");
        self.set(swap.filter(|_| !is_lost), Limits::memory_swap_max);
        self.set(limit, Limits::memory_max);
        self.set(memory_size(memory, "reservation")?, Limits::memory_low);
        self.set(memory.optional("checkBeforeUpdate", Node::boolean)?, Limits::refuse_below_usage);
        self.v1_only("memory.kernel", memory_size(memory, "kernel")?.and_then(Limit::value));
        self.v1_only("memory.kernelTCP", memory_size(memory, "kernelTCP")?.and_then(Limit::value));
        // Engines write "unset" as -1, or as the same bits unsigned.
        let swappiness = memory.optional("swappiness", Node::integer::<i128>)?;
        let is_set = |number: &i128| *number != -1 && *number != u64::MAX.into();
        self.v1_only("memory.swappiness", swappiness.filter(is_set));
        let oom_killer_off = memory.optional("disableOOMKiller", Node::boolean)?;
        self.v1_only("memory.disableOOMKiller", oom_killer_off.filter(|off| *off));
        let is_flat = memory.optional("useHierarchy", Node::boolean)? == Some(false);
        self.omit_if(is_flat, "memory.useHierarchy", "is false, but cgroup v2 is hierarchical");
        Ok(())
    }

    fn block_io(&mut self, io: &Object) -> Result<()> {
        let has_bfq = self.kernel.has_bfq();
        match nonzero::<u16>(io, "weight")? {
            weight if has_bfq => self.set(weight, |limits, it| limits.io_bfq_weight(None, it)),
            None => {}
            Some(weight @ 10..=1000) => {
                let scaled = 1 + (u32::from(weight) - 10) * 9999 / 990;
                self.set(Some(scaled as u16), |limits, weight| limits.io_weight(None, weight));
            }
            Some(it) => return invalid("blockIO.weight", &format!("{it} is not from 10 to 1000")),
        }
        self.v1_only("blockIO.leafWeight", nonzero::<u16>(io, "leafWeight")?);
        let (mut leaf_weight, mut is_lost) = (None, false);
        for entry in io.list("weightDevice", Node::object)? {
            let (disk, weight) = (disk(&entry)?, nonzero(&entry, "weight")?);
            leaf_weight = leaf_weight.or(nonzero::<u16>(&entry, "leafWeight")?);
            is_lost |= weight.is_some() && !has_bfq;
            self.set(weight.filter(|_| has_bfq), |limits, it| limits.io_bfq_weight(disk, it));
        }
        self.v1_only("blockIO.weightDevice.leafWeight", leaf_weight);
        let why = "needs the BFQ scheduler, which the kernel lacks";
        self.omit_if(is_lost, "blockIO.weightDevice", why);
        for (key, rate) in [
            ("throttleReadBpsDevice", IoRate::ReadBytes),
            ("throttleWriteBpsDevice", IoRate::WriteBytes),
            ("throttleReadIOPSDevice", IoRate::ReadOps),
            ("throttleWriteIOPSDevice", IoRate::WriteOps),
        ] {
            for entry in io.list(key, Node::object)? {
                let (disk, max) = (disk(&entry)?, entry.required("rate", Node::integer::<u64>)?);
                self.set(Some(max), |limits, max| limits.io_max(disk, rate, max));
            }
        }
        Ok(())
    }

    /// Tasks, huge pages and RDMA.
    fn counts(&mut self, resources: &Object) -> Result<()> {
        // A limit of 0 would keep the first process out, and is as strict as 1 after that.
        let tasks = |limit: i64| {
            u64::try_from(limit).map_or(Limit::Max, |limit| Limit::Value(limit.max(1)))
        };
        let pids = resources.section("pids")?.optional("limit", Node::integer)?;
        self.set(pids.map(tasks), Limits::pids_max);
        for entry in resources.list("hugepageLimits", Node::object)? {
            let size = entry.required("pageSize", Node::parsed)?;
            let limit = match entry.required("limit", Node::integer::<u64>)? {
                u64::MAX => Limit::Max,
                bytes => Limit::Value(Bytes::new(bytes)),
            };
            self.set(Some(limit), |limits, limit| limits.hugetlb_max(size, limit));
        }
        for (device, node) in resources.section("rdma")?.entries() {
            let entry = node.object()?;
            let max = |key| entry.optional(key, Node::integer::<u32>);
            self.set(max("hcaHandles")?, |limits, max| limits.rdma_handles(device, max));
            self.set(max("hcaObjects")?, |limits, max| limits.rdma_objects(device, max));
        }
        Ok(())
    }

    fn devices(&mut self, resources: &Object) -> Result<()> {
        let mut rules: DeviceRules = resources.list("devices", device_rule)?.into_iter().collect();
        let DevicePolicy { standard, rootless, is_update } = self.devices;
        if standard && !(is_update && rules.rules().is_empty()) {
            rules.extend(default_device_rules().rules().iter().copied());
        }
        self.set(Some(rules).filter(|it| !rootless && !it.rules().is_empty()), Limits::devices);
        Ok(())
    }

    fn others(&mut self, resources: &Object) -> Result<()> {
        let network = resources.section("network")?;
        self.v1_only("network.classID", nonzero::<u32>(&network, "classID")?);
        self.v1_only("network.priorities", network.list("priorities", |_| Ok(()))?.first());
        for (file, node) in resources.section("unified")?.entries() {
            let value = Some(node.string()?).filter(|value| !value.is_empty());
            self.set(value, |limits, value| limits.raw(file, value));
        }
        Ok(())
    }
}
