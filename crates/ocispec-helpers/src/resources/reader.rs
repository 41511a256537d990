//! What each field of `linux.resources` means.

use std::fmt::Display;
use std::time::Duration;

use cgroupv2::{
    Bytes, Device, DeviceAccess, DeviceKind, DeviceRule, DeviceRules, IoRate, Kernel, Limit, Limits,
};
use nodekit_types::text::printable;

use super::SharesFormula;
use crate::json::{Node, Object};
use crate::{Error, ErrorKind, Result};

const NOT_IN_V2: &str = "has no cgroup v2 equivalent";

struct Reader<'a> {
    formula: SharesFormula,
    standard_devices: bool,
    kernel: &'a Kernel,
    limits: Limits,
    omitted: Vec<Omitted>,
}

/// A field that cannot be honoured, and why.
type Omitted = (&'static str, &'static str);

pub(super) fn read(
    resources: &Object,
    formula: SharesFormula,
    standard_devices: bool,
    kernel: &Kernel,
) -> Result<(Limits, Vec<Omitted>)> {
    let mut reader =
        Reader { formula, standard_devices, kernel, limits: Limits::new(), omitted: Vec::new() };
    reader.cpu(&resources.section("cpu")?)?;
    reader.memory(&resources.section("memory")?)?;
    reader.block_io(&resources.section("blockIO")?)?;
    reader.counts(resources)?;
    reader.devices(resources)?;
    reader.others(resources)?;
    Ok((reader.limits, reader.omitted))
}

fn invalid(field: &str, why: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("linux.resources.{field}: {why}"))
}

/// A number for which 0 means unset.
fn nonzero<T: std::str::FromStr + Default + PartialEq>(
    object: &Object,
    key: &str,
) -> Result<Option<T>> {
    Ok(object.optional(key, Node::integer)?.filter(|number| *number != T::default()))
}

/// A size for which 0 means unset, and -1 no limit.
fn memory_size(memory: &Object, key: &str) -> Result<Option<Limit<Bytes>>> {
    let size = |number: i64| match u64::try_from(number) {
        Ok(bytes) => Ok(Limit::Value(Bytes::new(bytes))),
        Err(_) if number == -1 => Ok(Limit::Max),
        Err(_) => {
            Err(invalid(&format!("memory.{key}"), "the only negative value is -1, for no limit"))
        }
    };
    nonzero(memory, key)?.map(size).transpose()
}

fn disk(entry: &Object) -> Result<Device> {
    Ok(Device::new(
        entry.required("major", Node::integer)?,
        entry.required("minor", Node::integer)?,
    ))
}

fn device_rule(node: &Node) -> Result<DeviceRule> {
    let entry = node.object()?;
    let text = |key| entry.optional(key, Node::string).map(Option::unwrap_or_default);
    let access = match text("access")?.as_str() {
        "" => DeviceAccess::all(),
        letters => letters.parse().map_err(|error| node.invalid(error))?,
    };
    let allow = entry.optional("allow", Node::boolean)?.unwrap_or(false);
    let mut rule = if allow { DeviceRule::allow(access) } else { DeviceRule::deny(access) };
    rule = match text("type")?.as_str() {
        "" | "a" => rule,
        "b" => rule.kind(DeviceKind::Block),
        "c" => rule.kind(DeviceKind::Char),
        other => {
            return Err(
                node.invalid(format_args!("the type \"{}\" is not a, b or c", printable(other)))
            );
        }
    };
    let number = |key| match entry.optional(key, Node::integer::<i64>)? {
        None | Some(-1) => Ok(None),
        Some(number) => u32::try_from(number)
            .map(Some)
            .map_err(|_| node.invalid(format_args!("{key} is out of range"))),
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

    fn omit_if(&mut self, asked: bool, field: &'static str, why: &'static str) {
        self.omitted.extend(asked.then_some((field, why)));
    }

    fn cpu(&mut self, cpu: &Object) -> Result<()> {
        let formula = self.formula;
        self.set(nonzero(cpu, "shares")?.map(|shares| formula.weight(shares)), Limits::cpu_weight);
        let quota = |micros: i64| {
            u64::try_from(micros)
                .map_or(Limit::Max, |micros| Limit::Value(Duration::from_micros(micros)))
        };
        self.set(nonzero(cpu, "quota")?.map(quota), Limits::cpu_quota);
        self.set(nonzero(cpu, "period")?.map(Duration::from_micros), Limits::cpu_period);
        self.set(
            cpu.optional("burst", Node::integer)?.map(Duration::from_micros),
            Limits::cpu_burst,
        );
        match cpu.optional("idle", Node::integer::<i64>)? {
            idle @ (None | Some(0 | 1)) => self.set(idle.map(|idle| idle == 1), Limits::cpu_idle),
            Some(_) => return Err(invalid("cpu.idle", "it is 0 or 1")),
        }
        let ids = |key| {
            let parse = |node: &Node| {
                node.string()?.parse::<cgroupv2::IdSet>().map_err(|error| node.invalid(error))
            };
            cpu.optional(key, parse).map(|ids| ids.filter(|ids| !ids.is_empty()))
        };
        self.set(ids("cpus")?, Limits::cpuset_cpus);
        self.set(ids("mems")?, Limits::cpuset_mems);
        self.omit_if(
            nonzero::<i64>(cpu, "realtimeRuntime")?.is_some(),
            "cpu.realtimeRuntime",
            NOT_IN_V2,
        );
        self.omit_if(
            nonzero::<u64>(cpu, "realtimePeriod")?.is_some(),
            "cpu.realtimePeriod",
            NOT_IN_V2,
        );
        Ok(())
    }

    fn memory(&mut self, memory: &Object) -> Result<()> {
        let limit = memory_size(memory, "limit")?;
        let swap = match (limit, memory_size(memory, "swap")?) {
            (Some(Limit::Max), swap) => swap.or(Some(Limit::Max)),
            (_, swap @ (None | Some(Limit::Max))) => swap,
            (None, Some(_)) => {
                return Err(invalid(
                    "memory.swap",
                    "it is memory plus swap, so it needs memory.limit",
                ));
            }
            (Some(Limit::Value(limit)), Some(Limit::Value(total))) => {
                let below = || {
                    invalid(
                        "memory.swap",
                        "it is memory plus swap, so it cannot be below memory.limit",
                    )
                };
                Some(Bytes::new(total.get().checked_sub(limit.get()).ok_or_else(below)?).into())
            }
        };
        let is_lost = !self.kernel.has_swap()
            && swap.and_then(Limit::value).is_some_and(|bytes| bytes.get() > 0);
        self.omit_if(is_lost, "memory.swap", "needs swap accounting, which the kernel lacks");
        self.set(swap.filter(|_| !is_lost), Limits::memory_swap_max);
        self.set(limit, Limits::memory_max);
        self.set(memory_size(memory, "reservation")?, Limits::memory_low);
        self.set(memory.optional("checkBeforeUpdate", Node::boolean)?, Limits::refuse_below_usage);
        for (key, field) in [("kernel", "memory.kernel"), ("kernelTCP", "memory.kernelTCP")] {
            self.omit_if(
                memory_size(memory, key)?.and_then(Limit::value).is_some(),
                field,
                NOT_IN_V2,
            );
        }
        // Engines write "unset" as -1, or as the same bits unsigned.
        let swappiness = memory.optional("swappiness", Node::integer::<i128>)?;
        let is_set = swappiness.is_some_and(|number| number != -1 && number != u64::MAX.into());
        self.omit_if(is_set, "memory.swappiness", NOT_IN_V2);
        let spares = memory.optional("disableOOMKiller", Node::boolean)? == Some(true);
        self.omit_if(spares, "memory.disableOOMKiller", NOT_IN_V2);
        let is_flat = memory.optional("useHierarchy", Node::boolean)? == Some(false);
        self.omit_if(
            is_flat,
            "memory.useHierarchy",
            "is false, but cgroup v2 always counts by hierarchy",
        );
        Ok(())
    }

    fn block_io(&mut self, io: &Object) -> Result<()> {
        let has_bfq = self.kernel.has_bfq();
        match nonzero::<u16>(io, "weight")? {
            weight if has_bfq => {
                self.set(weight, |limits, weight| limits.io_bfq_weight(None, weight))
            }
            None => {}
            Some(weight @ 10..=1000) => {
                let scaled = 1 + (u32::from(weight) - 10) * 9999 / 990;
                self.set(Some(scaled as u16), |limits, weight| limits.io_weight(None, weight));
            }
            Some(weight) => {
                return Err(invalid(
                    "blockIO.weight",
                    format_args!("{weight} is not from 10 to 1000"),
                ));
            }
        }
        self.omit_if(nonzero::<u16>(io, "leafWeight")?.is_some(), "blockIO.leafWeight", NOT_IN_V2);
        let (mut has_leaf, mut has_weight) = (false, false);
        for entry in io.list("weightDevice", Node::object)? {
            let (disk, weight) = (disk(&entry)?, nonzero(&entry, "weight")?);
            has_leaf |= nonzero::<u16>(&entry, "leafWeight")?.is_some();
            has_weight |= weight.is_some();
            self.set(weight.filter(|_| has_bfq), |limits, weight| {
                limits.io_bfq_weight(disk, weight)
            });
        }
        self.omit_if(has_leaf, "blockIO.weightDevice.leafWeight", NOT_IN_V2);
        self.omit_if(
            has_weight && !has_bfq,
            "blockIO.weightDevice",
            "needs the BFQ scheduler, which the kernel lacks",
        );
        for (key, rate) in [
            ("throttleReadBpsDevice", IoRate::ReadBytes),
            ("throttleWriteBpsDevice", IoRate::WriteBytes),
            ("throttleReadIOPSDevice", IoRate::ReadOps),
            ("throttleWriteIOPSDevice", IoRate::WriteOps),
        ] {
            for entry in io.list(key, Node::object)? {
                let (disk, most) = (disk(&entry)?, entry.required("rate", Node::integer::<u64>)?);
                self.set(Some(most), |limits, most| limits.io_max(disk, rate, most));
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
        self.set(
            resources.section("pids")?.optional("limit", Node::integer)?.map(tasks),
            Limits::pids_max,
        );
        for entry in resources.list("hugepageLimits", Node::object)? {
            let size = entry.required("pageSize", |node| {
                node.string()?.parse().map_err(|error| node.invalid(error))
            })?;
            let limit = match entry.required("limit", Node::integer::<u64>)? {
                u64::MAX => Limit::Max,
                bytes => Limit::Value(Bytes::new(bytes)),
            };
            self.set(Some(limit), |limits, limit| limits.hugetlb_max(size, limit));
        }
        for (device, node) in resources.section("rdma")?.entries() {
            let entry = node.object()?;
            let most = |key| entry.optional(key, Node::integer::<u32>);
            self.set(most("hcaHandles")?, |limits, most| limits.rdma_handles(device, most));
            self.set(most("hcaObjects")?, |limits, most| limits.rdma_objects(device, most));
        }
        Ok(())
    }

    fn devices(&mut self, resources: &Object) -> Result<()> {
        let mut rules: DeviceRules = resources.list("devices", device_rule)?.into_iter().collect();
        if !rules.rules().is_empty() {
            if self.standard_devices {
                rules.extend(DeviceRules::standard().rules().iter().copied());
            }
            self.set(Some(rules), Limits::devices);
        }
        Ok(())
    }

    fn others(&mut self, resources: &Object) -> Result<()> {
        let network = resources.section("network")?;
        self.omit_if(nonzero::<u32>(&network, "classID")?.is_some(), "network.classID", NOT_IN_V2);
        let priorities = network.list("priorities", |_| Ok(()))?;
        self.omit_if(!priorities.is_empty(), "network.priorities", NOT_IN_V2);
        for (file, node) in resources.section("unified")?.entries() {
            let value = Some(node.string()?).filter(|value| !value.is_empty());
            self.set(value, |limits, value| limits.raw(file, value));
        }
        Ok(())
    }
}
