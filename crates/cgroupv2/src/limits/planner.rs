//! Turning limits into writes, without a system call: format the values, check them, adapt them to
//! the kernel and the cgroup, and order them.

use std::ops::RangeInclusive;

use nodekit_types::{Finding, Report, Severity};

use crate::error::Cause;
use crate::text::{number, quoted};
use crate::{
    DeviceRules, Error, ErrorKind, FileWrite, KernelFeatures, Limit, Limits, Plan, Result, Rule,
};

/// The kernel accepts one page in a write, including the newline.
const MAX_WRITE: usize = 4095;
/// The largest quota that the kernel accepts, in microseconds.
const MAX_QUOTA: u64 = (1 << 44) - 1;
/// `PID_MAX_LIMIT`.
const MAX_PIDS: u64 = 4 << 20;

/// The current values of a cgroup that affect a plan. The default describes a new cgroup.
#[derive(Clone, Debug)]
pub(super) struct Current {
    pub(super) quota: Limit<u64>,
    pub(super) period: u64,
    pub(super) burst: u64,
    pub(super) idle: bool,
    pub(super) memory: Option<u64>,
    /// For each cpuset file that the kernel would refuse to empty, the parent's list.
    pub(super) inherited: Vec<(&'static str, String)>,
}

impl Default for Current {
    fn default() -> Self {
        let inherited = Vec::new();
        Self { quota: Limit::Max, period: 100_000, burst: 0, idle: false, memory: None, inherited }
    }
}

impl Limits {
    /// Returns the writes that set these limits on a new cgroup of `kernel`. It makes no system
    /// call. See [`Plan`] for an example.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if a value is out of range, or a [`raw`](Self::raw) file is not a limit.
    /// `Unsupported` if `kernel` lacks a required file. `TooLarge` if a write is longer than 4095
    /// bytes, or there are more than [`DeviceRules::MAX_RULES`] device rules.
    pub fn plan(&self, kernel: &KernelFeatures) -> Result<Plan> {
        plan(self, kernel, &Current::default())
    }
}

pub(super) fn plan(limits: &Limits, kernel: &KernelFeatures, current: &Current) -> Result<Plan> {
    let mut writes = typed_writes(limits, kernel, current)?;
    writes.retain(|write| is_keyed(&write.file) || !limits.raw.contains_key(&write.file));
    for (file, value) in &limits.raw {
        writes.extend(raw_writes(file, value)?);
    }
    writes.iter().try_for_each(check)?;
    let count = limits.devices.as_ref().map_or(0, |devices| devices.rules().len());
    if count > DeviceRules::MAX_RULES {
        let why = format!("{count} device rules exceed the limit of {}", DeviceRules::MAX_RULES);
        return Err(Error::new(ErrorKind::TooLarge, why));
    }

    let mut plan = Plan { writes, devices: limits.devices.clone(), report: Report::new() };
    adapt_to_kernel(&mut plan, kernel)?;
    adapt_to_cgroup(&mut plan, current)?;
    if limits.refuse_below_usage {
        check_usage(&plan, current)?;
    }
    let burst_first = check_burst(&plan, current)?;
    plan.writes.sort_by_key(|write| rank(write, burst_first));
    Ok(plan)
}

/// Returns whether `file` has a line for each device or resource, so that a write changes only one.
pub(super) fn is_keyed(file: &str) -> bool {
    let keyed = ["io.max", "io.weight", "io.bfq.weight", "io.latency", "rdma.max", "misc.max"];
    keyed.contains(&file) || file.starts_with("dmem.")
}

fn typed_writes(
    limits: &Limits,
    kernel: &KernelFeatures,
    current: &Current,
) -> Result<Vec<FileWrite>> {
    let mut writes = Vec::new();
    let mut add = |file: &str, value: String| writes.push(FileWrite::new(file, value));
    limits.single.iter().for_each(|(file, value)| add(file, value.clone()));
    if limits.cpu_quota.is_some() || limits.cpu_period.is_some() {
        let quota = limits.cpu_quota.map(|quota| quota.map(|time| time.as_micros()));
        let quota = quota.unwrap_or(current.quota.map(u128::from));
        let period = limits.cpu_period.map_or(current.period.into(), |time| time.as_micros());
        add("cpu.max", format!("{quota} {period}"));
    }
    for ((file, disk), weight) in &limits.io_weights {
        let value = disk.map_or_else(|| weight.to_string(), |disk| format!("{disk} {weight}"));
        add(file, value);
    }
    for ((disk, rate), limit) in &limits.io_max {
        add("io.max", format!("{disk} {}={limit}", rate.key()));
    }
    for (size, limit) in &limits.hugetlb {
        add(&format!("hugetlb.{size}.max"), limit.to_string());
        if kernel.has_hugetlb_rsvd() {
            add(&format!("hugetlb.{size}.rsvd.max"), limit.to_string());
        }
    }
    for (device, keys) in &limits.rdma {
        // The kernel holds these as an `int`, whose largest value means no limit.
        let capped = |limit: Limit<u32>| limit.map(|count| count.min(i32::MAX.unsigned_abs()));
        let pairs: String = keys.iter().map(|(key, n)| format!(" {key}={}", capped(*n))).collect();
        check_key("rdma.max", device)?;
        add("rdma.max", format!("{device}{pairs}"));
    }
    for (resource, limit) in &limits.misc {
        check_key("misc.max", resource)?;
        add("misc.max", format!("{resource} {limit}"));
    }
    Ok(writes)
}

/// Checks that the name of a device or resource cannot be parsed as anything more than a name.
fn check_key(file: &str, name: &str) -> Result<()> {
    if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    Err(bad_value(file, name, "the name must be one word of ASCII"))
}

fn raw_writes(file: &str, value: &str) -> Result<Vec<FileWrite>> {
    let refuse = |why| Err(Error::invalid(format!("cannot set {}: {why}", quoted(file))));
    let plain = file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let (prefix, name) = file.split_once('.').unwrap_or_default();
    if !plain || prefix.is_empty() || name.is_empty() || file.len() > 255 {
        return refuse("it must be the plain name of an interface file, such as memory.high");
    }
    let actions: &[_] = match prefix {
        "cgroup" => &["procs", "threads", "kill", "freeze", "type", "subtree_control"],
        _ => &["reclaim", "pressure"],
    };
    if actions.contains(&name) {
        return refuse("writing to that file is an action, not a limit");
    }
    let lines = value.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut writes: Vec<_> =
        lines.map(|line| FileWrite::new(file, line.replace('\t', " "))).collect();
    if writes.is_empty() {
        // Most files would read an empty line as zero, which is never what the caller intends.
        if !file.starts_with("cpuset.") {
            return refuse("its value is empty");
        }
        writes.push(FileWrite::new(file, ""));
    }
    Ok(writes)
}

fn cannot_set(file: &str, value: &str, cause: Cause) -> Error {
    Error::invalid(format!("cannot set {file} to {}", quoted(value))).because(cause)
}

fn bad_value(file: &str, value: &str, why: impl Into<String>) -> Error {
    cannot_set(file, value, Cause::new(Rule::BadValue, why, "choose a valid value"))
}

/// Refuses values that every kernel refuses. A value in an unknown format is left to the kernel.
fn check(write: &FileWrite) -> Result<()> {
    let FileWrite { file, value } = write;
    if value.len() > MAX_WRITE {
        let why = format!("one write can have at most {MAX_WRITE} bytes");
        return Err(bad_value(file, value, why).of_kind(ErrorKind::TooLarge));
    }
    if !value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err(bad_value(file, value, "the value must be printable ASCII"));
    }
    let within = |word: Option<&str>, range: RangeInclusive<u64>, what: &str| {
        let digits = word.filter(|word| word.bytes().all(|byte| byte.is_ascii_digit()));
        if digits.is_none_or(|d| number(d.as_bytes()).is_some_and(|n| range.contains(&n))) {
            return Ok(());
        }
        let why = match range.into_inner() {
            (start, u64::MAX) => format!("{what} must be at least {start}"),
            (start, end) => format!("{what} must be from {start} to {end}"),
        };
        Err(bad_value(file, value, why))
    };
    let mut words = value.split_whitespace();
    match file.as_str() {
        "cpu.weight" | "io.weight" => within(words.next_back(), 1..=10_000, "a weight"),
        "io.bfq.weight" => within(words.next_back(), 1..=1000, "a BFQ weight"),
        "cpu.max" => within(words.next(), 1000..=MAX_QUOTA, "the quota, in microseconds,")
            .and(within(words.next(), 1000..=1_000_000, "the period, in microseconds,")),
        "cpu.max.burst" => within(words.next(), 0..=MAX_QUOTA, "the burst, in microseconds,"),
        "pids.max" => within(words.next(), 0..=MAX_PIDS, "a limit other than max"),
        "cgroup.max.depth" | "cgroup.max.descendants" => {
            within(words.next(), 0..=i32::MAX.unsigned_abs().into(), "a limit other than max")
        }
        "io.max" => words.try_for_each(|pair| {
            within(pair.split_once('=').map(|(_, rate)| rate), 2..=u64::MAX, "a rate")
        }),
        _ => Ok(()),
    }
}

/// Returns the last value that the plan writes to `file`.
fn last<'a>(plan: &'a Plan, file: &str) -> Option<&'a str> {
    plan.writes.iter().rfind(|write| write.file == file).map(FileWrite::value)
}

/// Drops the writes to `file`, and reports why.
fn omit(plan: &mut Plan, file: &str, why: &str) {
    let message = format!("{file} is not set to {}: {why}", last(plan, file).unwrap_or_default());
    plan.report.push(Finding::new(Severity::Info, "limit-omitted", message));
    plan.writes.retain(|write| write.file != file);
}

fn adapt_to_kernel(plan: &mut Plan, kernel: &KernelFeatures) -> Result<()> {
    if let Some(value) = last(plan, "io.bfq.weight").filter(|_| !kernel.has_bfq()) {
        let fix = "load the bfq module, or set io.weight";
        let cause = Cause::new(Rule::FileMissing, "this kernel has no BFQ scheduler", fix);
        return Err(cannot_set("io.bfq.weight", value, cause));
    }
    if let Some(value) = last(plan, "memory.swap.max").filter(|_| !kernel.has_swap()) {
        let why = "this kernel does not account for swap";
        if value != "0" && value != "max" {
            let fix = "remove the swap limit, or boot with swap accounting (swapaccount=1)";
            let cause = Cause::new(Rule::FileMissing, why, fix);
            return Err(cannot_set("memory.swap.max", value, cause));
        }
        omit(plan, "memory.swap.max", why);
    }
    if last(plan, "pids.max") == Some("0") {
        let message = "pids.max is 0, so no process in the cgroup can fork or start a thread";
        let finding = Finding::new(Severity::Warning, "limit-pids-zero", message);
        plan.report.push(finding.with_fix("if no limit was intended, use max"));
    }
    Ok(())
}

fn adapt_to_cgroup(plan: &mut Plan, current: &Current) -> Result<()> {
    if let Some(weight) = last(plan, "cpu.weight").filter(|_| current.idle) {
        let why = "the cgroup is idle, and an idle cgroup has no weight";
        match last(plan, "cpu.idle") {
            Some("0") => {}
            Some(_) => omit(plan, "cpu.weight", why),
            None => {
                let cause = Cause::new(Rule::BadValue, why, "set cpu.idle to 0 as well");
                return Err(cannot_set("cpu.weight", weight, cause));
            }
        }
    }
    for (file, list) in &current.inherited {
        for write in plan.writes.iter_mut().filter(|w| w.file == *file && w.value.is_empty()) {
            write.value.clone_from(list);
            let why = "it cannot be emptied while the cgroup has processes";
            let message = format!("{file} is set to the parent's list, {list}, because {why}");
            plan.report.push(Finding::new(Severity::Info, "limit-parent-cpuset", message));
        }
    }
    Ok(())
}

/// Parses a size as the kernel does, with an optional binary suffix.
fn parse_size(value: &str) -> Option<u64> {
    let suffix = value.bytes().next_back()?.to_ascii_lowercase();
    match b"kmgtpe".iter().position(|unit| *unit == suffix) {
        Some(at) => number(&value.as_bytes()[..value.len() - 1])?.checked_mul(1024 << (10 * at)),
        None => number(value.as_bytes()),
    }
}

fn check_usage(plan: &Plan, current: &Current) -> Result<()> {
    match last(plan, "memory.max").zip(current.memory) {
        Some((value, used)) if parse_size(value).is_some_and(|limit| limit <= used) => {
            let why = format!("{used} bytes are in use");
            let cause = Cause::new(Rule::BelowUsage, why, "choose a higher limit, or free memory");
            Err(cannot_set("memory.max", value, cause))
        }
        _ => Ok(()),
    }
}

/// Checks that the burst never exceeds the quota. Returns whether the burst can be written first.
fn check_burst(plan: &Plan, current: &Current) -> Result<bool> {
    let first = |file| Limit::parse(last(plan, file)?.split(' ').next()?.as_bytes());
    let burst = first("cpu.max.burst").unwrap_or(current.burst.into());
    let quota = first("cpu.max").unwrap_or(current.quota);
    if burst > quota {
        let why = format!("the burst, {burst}, is larger than the quota, {quota}");
        let file = if first("cpu.max.burst").is_some() { "cpu.max.burst" } else { "cpu.max" };
        let cause = Cause::new(Rule::BadValue, why, "lower the burst or raise the quota");
        return Err(cannot_set(file, last(plan, file).unwrap_or_default(), cause));
    }
    Ok(burst <= current.quota)
}

/// Returns the position of `write` in the order of a plan.
fn rank(write: &FileWrite, burst_first: bool) -> u8 {
    match (write.file.as_str(), write.value.as_str()) {
        // Each of these ends a state in which the kernel refuses or invalidates other writes.
        ("cpu.idle", "0") | ("cpuset.cpus.partition", "member") => 0,
        ("cpu.max.burst", _) if burst_first => 0,
        ("cpu.idle" | "cpuset.cpus.partition" | "cpu.max.burst", _) => 2,
        // Swap must be allowed before a lower limit pushes memory into it.
        ("memory.swap.max", _) => 3,
        ("memory.high", _) => 4,
        ("memory.max", _) if write.can_kill() => 6,
        _ if write.can_kill() => 5,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rstest::rstest;

    use super::*;
    use crate::{Bytes, IdSet};

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn shown(limits: Limits, current: Current) -> String {
        match plan(&limits, &KernelFeatures::new(), &current) {
            Ok(plan) => plan.to_string().trim_end().replace('\n', "; "),
            Err(error) => error.rule().unwrap().code().to_owned(),
        }
    }

    #[rstest]
    #[case::keeps_the_period(Limits::new().cpu_quota(ms(30)), "cpu.max: 30000 250000")]
    #[case::keeps_the_quota(Limits::new().cpu_period(ms(10)), "cpu.max: 50000 10000")]
    #[case::under_the_old_burst(Limits::new().cpu_quota(ms(10)), "limit-bad-value")]
    #[case::both_fall(
        Limits::new().cpu_quota(ms(10)).cpu_burst(ms(5)),
        "cpu.max.burst: 5000; cpu.max: 10000 250000"
    )]
    #[case::both_rise(
        Limits::new().cpu_quota(ms(90)).cpu_burst(ms(80)),
        "cpu.max: 90000 250000; cpu.max.burst: 80000"
    )]
    fn bandwidth_is_updated_from_where_it_is(#[case] limits: Limits, #[case] expected: &str) {
        let current =
            Current { quota: 50_000.into(), period: 250_000, burst: 20_000, ..Current::default() };
        assert_eq!(shown(limits, current), expected);
    }

    #[rstest]
    #[case(Limits::new().cpu_idle(false), "cpu.idle: 0; cpu.weight: 7")]
    #[case(Limits::new().cpu_idle(true), "cpu.idle: 1")]
    #[case(Limits::new(), "limit-bad-value")]
    fn an_idle_cgroup_takes_no_weight(#[case] limits: Limits, #[case] expected: &str) {
        let current = Current { idle: true, ..Current::default() };
        assert_eq!(shown(limits.cpu_weight(7), current), expected);
    }

    #[test]
    fn a_populated_cpuset_gets_its_parents_list_rather_than_none() {
        let current =
            Current { inherited: vec![("cpuset.cpus", "0-3".into())], ..Current::default() };
        assert_eq!(shown(Limits::new().cpuset_cpus(IdSet::new()), current), "cpuset.cpus: 0-3");
    }

    #[rstest]
    #[case(Limits::new().memory_max(Bytes::mib(2)), "limit-below-usage")]
    #[case(Limits::new().raw("memory.max", "1M"), "limit-below-usage")]
    #[case(Limits::new().raw("memory.max", "1g"), "memory.max: 1g")]
    #[case(Limits::new().memory_max(Limit::Max), "memory.max: max")]
    fn a_limit_below_usage_can_be_refused(#[case] limits: Limits, #[case] expected: &str) {
        let current = Current { memory: Some(2 << 20), ..Current::default() };
        assert_eq!(shown(limits.refuse_below_usage(true), current), expected);
    }
}
