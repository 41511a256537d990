//! The unit properties of systemd.resource-control(5) that stand for a plan's writes.
//!
//! systemd rewrites these files from the unit's properties whenever it reloads, so a limit that is
//! only written to the cgroup would not last.

use zbus::zvariant::Value;

use crate::text::quoted;
use crate::{Error, FileWrite, IdSet, Plan, Result};

pub(super) type Property = (&'static str, Value<'static>);

const INFINITY: u64 = u64::MAX;
/// No kernel has more CPUs or memory nodes.
const MAX_ID: u32 = 8191;

pub(super) fn of_plan(plan: &Plan) -> Result<Vec<Property>> {
    let mut all = Vec::new();
    // An idle cgroup has no weight, so that comes last.
    let (idle, others): (Vec<_>, Vec<_>) =
        plan.writes().iter().partition(|it| it.file() == "cpu.idle");
    for write in others.into_iter().chain(idle) {
        let is_weighted = all.iter().any(|(name, _)| *name == "CPUWeight");
        all.extend(of_write(write, is_weighted).ok_or_else(|| {
            let (file, value) = (write.file(), quoted(write.value()));
            Error::invalid(format!("{value} for {file} cannot be passed to systemd"))
                .reason("write it in plain numbers, as the file shows it")
        })?);
    }
    Ok(all)
}

fn limit(word: &str) -> Option<u64> {
    if word == "max" { Some(INFINITY) } else { word.parse().ok() }
}

/// Returns no property for a file that systemd leaves alone, and `None` for a value that is not
/// understood.
fn of_write(write: &FileWrite, is_weighted: bool) -> Option<Vec<Property>> {
    let number = |name, word| Some(vec![(name, Value::from(limit(word)?))]);
    let words: Vec<_> = write.value().split_whitespace().collect();
    match (write.file(), &words[..]) {
        ("memory.min", _) => number("MemoryMin", write.value()),
        ("memory.low", _) => number("MemoryLow", write.value()),
        ("memory.high", _) => number("MemoryHigh", write.value()),
        ("memory.max", _) => number("MemoryMax", write.value()),
        ("memory.swap.max", _) => number("MemorySwapMax", write.value()),
        ("pids.max", _) => number("TasksMax", write.value()),
        ("cpu.weight", _) => number("CPUWeight", write.value()),
        ("cpu.idle", ["1"]) => number("CPUWeight", "0"),
        ("cpu.idle", _) if !is_weighted => number("CPUWeight", "100"),
        ("cpu.max", [quota]) => cpu_quota(limit(quota)?, 100_000),
        ("cpu.max", [quota, period]) => cpu_quota(limit(quota)?, period.parse().ok()?),
        ("cpuset.cpus", _) => Some(vec![("AllowedCPUs", bit_mask(write.value())?.into())]),
        ("cpuset.mems", _) => Some(vec![("AllowedMemoryNodes", bit_mask(write.value())?.into())]),
        ("io.weight", [weight] | ["default", weight]) => number("IOWeight", weight),
        ("io.weight", [disk, weight]) => Some(vec![for_disk("IODeviceWeight", disk, weight)?]),
        ("io.max", [disk, rates @ ..]) => rates.iter().map(|rate| io_rate(disk, rate)).collect(),
        ("cpu.max" | "io.weight" | "io.max", _) => None,
        _ => Some(Vec::new()),
    }
}

/// systemd saves the quota as a whole percentage, so it is rounded up to one.
fn cpu_quota(quota: u64, period: u64) -> Option<Vec<Property>> {
    let per_second = match quota {
        INFINITY => INFINITY,
        _ if period == 0 => return None,
        _ => quota.checked_mul(100)?.div_ceil(period).checked_mul(10_000)?,
    };
    Some(vec![("CPUQuotaPerSecUSec", per_second.into()), ("CPUQuotaPeriodUSec", period.into())])
}

/// The lowest bit of the first byte is number 0.
fn bit_mask(list: &str) -> Option<Vec<u8>> {
    let mut mask = Vec::new();
    for id in list.parse::<IdSet>().ok()?.iter() {
        let byte = (id <= MAX_ID).then_some(id as usize / 8)?;
        mask.resize(mask.len().max(byte + 1), 0);
        mask[byte] |= 1 << (id % 8);
    }
    Some(mask)
}

fn for_disk(name: &'static str, disk: &str, value: &str) -> Option<Property> {
    Some((name, vec![(format!("/dev/block/{disk}"), limit(value)?)].into()))
}

fn io_rate(disk: &str, rate: &str) -> Option<Property> {
    let (key, value) = rate.split_once('=')?;
    let name = match key {
        "rbps" => "IOReadBandwidthMax",
        "wbps" => "IOWriteBandwidthMax",
        "riops" => "IOReadIOPSMax",
        "wiops" => "IOWriteIOPSMax",
        _ => return None,
    };
    for_disk(name, disk, value)
}
