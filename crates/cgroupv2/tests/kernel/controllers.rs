//! cpu, cpuset, memory, io and pids, wherever cgroup v2 has them.

use std::process::Command;
use std::time::Duration;

use cgroupv2::{
    Bytes, Cgroup, CgroupType, Controller, Device, DeviceRules, Event, IdSet, IoRate, Limit,
    Limits, Nest, Outcome, Partition, Rule, Watcher,
};
use testkit::{Need, Test, sh, wait_until};

use crate::common::*;

const CPU: Need = Need::Controller("cpu");
const CPUSET: Need = Need::Controller("cpuset");
const IO: Need = Need::Controller("io");
const MEMORY: Need = Need::Controller("memory");
const PIDS: Need = Need::Controller("pids");

pub fn tests() -> Vec<Test> {
    testkit::tests![
        an_accidental_thread_root_is_undone: [PIDS, MEMORY],
        threaded_controllers_alone_make_no_thread_root: [PIDS],
        a_quota_throttles_and_keeps_its_period: [CPU],
        burst_and_idle_go_in_an_order_that_works: [CPU],
        a_cpuset_binds_and_can_be_emptied: [CPUSET],
        a_cpuset_with_processes_is_undone: [CPUSET],
        an_invalid_partition_is_an_error: [CPUSET],
        an_oom_kill_below_the_limit_is_reported: [MEMORY],
        a_failed_memory_limit_undoes_the_rest: [MEMORY, PIDS],
        pids_max_stops_a_fork: [PIDS],
        io_is_limited_and_counted: [IO, Need::Loop, Need::Program("losetup")],
    ]
}

fn job() -> Cgroup {
    nested().child("job").unwrap()
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn an_accidental_thread_root_is_undone() {
    let root = root();
    plain_write(&root, "cgroup.subtree_control", "+pids").unwrap();
    assert_eq!(root.cgroup_type().unwrap(), CgroupType::DomainThreaded);
    says(
        &refused(root.enable(Controller::Memory), Rule::Threaded, libc::EOPNOTSUPP),
        "undoes that",
    );
    assert!(cgroupv2::check([]).find("cgroup-threaded").is_some());

    root.nest(&Nest::new("init").controllers([Controller::Memory]), soon()).unwrap();
    assert_eq!(root.cgroup_type().unwrap(), CgroupType::Domain);
    assert_eq!(root.enabled().unwrap(), [Controller::Memory, Controller::Pids].into());
}

fn threaded_controllers_alone_make_no_thread_root() {
    let root = root();
    refused(root.enable(Controller::Pids), Rule::HasProcesses, None);
    root.nest(&Nest::new("init").controllers([Controller::Pids]), soon()).unwrap();
    assert_eq!(root.cgroup_type().unwrap(), CgroupType::Domain);
}

fn a_quota_throttles_and_keeps_its_period() {
    let job = job();
    job.apply(&Limits::new().cpu_weight(7).cpu_period(ms(250))).unwrap();
    job.apply(&Limits::new().cpu_quota(ms(2))).unwrap();
    background(&job, "while :; do :; done");
    wait_until("it is throttled", || {
        job.stats().unwrap().cpu().unwrap().throttled_periods() > Some(0)
    });
    let stats = job.stats().unwrap();
    let cpu = stats.cpu().unwrap();
    assert_eq!(
        (cpu.quota(), cpu.period(), cpu.weight()),
        (Some(ms(2).into()), Some(ms(250)), Some(7))
    );
}

fn burst_and_idle_go_in_an_order_that_works() {
    let job = job();
    for (quota, burst) in [(20, 15), (90, 80), (10, 5)] {
        job.apply(&Limits::new().cpu_quota(ms(quota)).cpu_burst(ms(burst))).unwrap();
    }
    let idle = Limits::new().cpu_weight(50).cpu_idle(true);
    assert_eq!(job.apply(&idle).unwrap(), Outcome::Changed);
    assert_eq!(job.apply(&idle).unwrap(), Outcome::Unchanged);
    job.apply(&idle.cpu_idle(false)).unwrap();
    assert_eq!(job.read("cpu.weight").unwrap(), "50");
}

fn a_cpuset_binds_and_can_be_emptied() {
    let job = job();
    let all = job.effective_cpus().unwrap();
    assert!(!job.effective_mems().unwrap().is_empty());
    let first: IdSet = all.iter().take(1).collect();
    job.apply(&Limits::new().cpuset_cpus(first.clone())).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", occupy(&job))).unwrap();
    assert!(status.contains(&format!("Cpus_allowed_list:\t{first}\n")));

    job.apply(&Limits::new().cpuset_cpus(IdSet::new())).unwrap();
    assert_eq!(job.effective_cpus().unwrap(), all);
    let absent = Limits::new().cpuset_cpus([99_999].into_iter().collect());
    assert_eq!(job.apply(&absent).unwrap_err().rule(), Some(Rule::BadValue));
}

fn a_cpuset_with_processes_is_undone() {
    let job = job();
    occupy(&job);
    let all = job.effective_cpus().unwrap();
    let limits = Limits::new().cpuset_cpus(all.iter().take(1).collect());
    let failing = limits.raw("cpuset.cpus.partition", "plenty");
    let error = refused(job.apply(&failing), Rule::BadValue, libc::EINVAL);
    assert_eq!(job.effective_cpus().unwrap(), all);
    let is_empty_again = job.read("cpuset.cpus").unwrap().is_empty();
    assert_eq!(error.not_undone().is_empty(), is_empty_again, "{error}");
}

fn an_invalid_partition_is_an_error() {
    let job = job();
    let limits = Limits::new().cpuset_partition(Partition::Root);
    refused(job.apply(&limits), Rule::InvalidPartition, None);
    assert_eq!(job.read("cpuset.cpus.partition").unwrap(), "member");
}

fn an_oom_kill_below_the_limit_is_reported() {
    let job = job();
    job.apply(&Limits::new().memory_max(Bytes::mib(16)).memory_swap_max(Bytes::new(0))).unwrap();
    // The limit that is hit is the parent's, so the task's own `oom` stays zero.
    let task = job.descendant("task", Controller::Memory).unwrap();
    let mut watcher = Watcher::new().unwrap();
    let id = watcher.watch_oom_kills(&task).unwrap();
    let mut hog = Command::new("dd");
    hog.args(["if=/dev/zero", "of=/dev/null", "bs=128M", "count=1"]);
    assert!(!task.spawn(hog).unwrap().wait().unwrap().success());
    assert_eq!(watcher.wait(soon()).unwrap(), [(id, Event::OomKills(1))]);
    let stats = job.stats().unwrap();
    let memory = stats.memory().unwrap();
    assert_eq!((memory.oom_kills(), memory.max()), (Some(1), Some(Bytes::mib(16).into())));
}

fn a_failed_memory_limit_undoes_the_rest() {
    let job = job();
    occupy(&job);
    let tiny = Limits::new().memory_max(Bytes::new(0)).refuse_below_usage(true);
    refused(job.apply(&tiny), Rule::BelowUsage, None);
    let limits = Limits::new().pids_max(5).memory_low(Bytes::mib(1)).devices(DeviceRules::new());
    refused(job.apply(&limits.raw("memory.max", "plenty")), Rule::BadValue, libc::EINVAL);
    assert_eq!(["pids.max", "memory.low"].map(|file| job.read(file).unwrap()), ["max", "0"]);
}

fn pids_max_stops_a_fork() {
    let job = job();
    let forks = || job.spawn(shell("true & wait")).unwrap().wait().unwrap().success();
    job.apply(&Limits::new().pids_max(1)).unwrap();
    assert!(!forks());
    assert!(job.stats().unwrap().pids().unwrap().refused() > Some(0));
    job.apply(&Limits::new().pids_max(Limit::Max)).unwrap();
    assert!(forks());
}

fn io_is_limited_and_counted() {
    let job = job();
    let path = sh("truncate -s 8M disk; losetup --find --show disk").trim().to_owned();
    // It is detached once this is closed.
    let held = std::fs::File::open(&path).unwrap();
    sh(&format!("losetup --detach {path}"));
    let number = rustix::fs::fstat(&held).unwrap().st_rdev;
    let disk = Device::new(rustix::fs::major(number), rustix::fs::minor(number));

    let limits = Limits::new().io_max(disk, IoRate::ReadOps, 5000);
    let absent = limits.clone().io_max(Device::new(4000, 1), IoRate::ReadOps, 9);
    refused(job.apply(&absent), Rule::NotADisk, libc::ENODEV);
    assert_eq!(job.read("io.max").unwrap(), "");
    job.apply(&limits).unwrap();
    assert!(job.read("io.max").unwrap().contains("riops=5000"));

    let read = format!("dd if={path} of=/dev/null bs=4k count=16 iflag=direct");
    assert!(job.spawn(shell(&read)).unwrap().wait().unwrap().success());
    let stats = job.stats().unwrap();
    let counted =
        stats.io().unwrap().devices().iter().find(|stats| stats.device() == disk).unwrap();
    assert_eq!(counted.read_bytes(), Some(Bytes::kib(64)));
}
