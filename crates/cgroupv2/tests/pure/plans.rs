use std::time::Duration;

use cgroupv2::{
    Bytes, Controller, Device, DeviceRules, ErrorKind, IdSet, IoRate, Kernel, Limit, Limits,
    PageSize, Partition, Rule,
};
use proptest::prelude::*;
use rstest::rstest;

const DISK: Device = Device::new(8, 0);

fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

#[test]
fn every_setter_is_formatted_and_ordered() {
    let limits = Limits::new()
        .memory_max(Bytes::gib(1))
        .memory_high(Bytes::mib(900))
        .memory_swap_max(Bytes::new(0))
        .memory_low(Limit::Max)
        .memory_min(Bytes::kib(4))
        .memory_oom_group(true)
        .hugetlb_max(PageSize::GIB_1, Bytes::new(0))
        .devices(DeviceRules::new().rule("allow c 1:* rw".parse().unwrap()))
        .cpu_idle(true)
        .cpu_weight(17)
        .cpu_burst(micros(2000))
        .cpu_quota(micros(5000))
        .cpuset_partition(Partition::Isolated)
        .cpuset_cpus("3,0-1".parse().unwrap())
        .cpuset_mems(IdSet::new())
        .io_weight(DISK, 10_000)
        .io_weight(None, 4950)
        .io_bfq_weight(None, 500)
        .io_max(DISK, IoRate::WriteOps, Limit::Max)
        .io_max(DISK, IoRate::ReadBytes, 2)
        .pids_max(64)
        .rdma_objects("mlx5_1", u32::MAX)
        .rdma_handles("mlx5_1", 3)
        .misc_max("sev", 1)
        .max_depth(2)
        .max_descendants(Limit::Max);
    let plan = limits.plan(&Kernel::new().bfq(true)).unwrap();
    let expected = "\
        cpu.max.burst: 2000\n\
        cgroup.max.depth: 2\n\
        cgroup.max.descendants: max\n\
        cpu.weight: 17\n\
        cpuset.cpus: 0-1,3\n\
        cpuset.mems: \n\
        memory.low: max\n\
        memory.min: 4096\n\
        memory.oom.group: 1\n\
        pids.max: 64\n\
        cpu.max: 5000 100000\n\
        io.bfq.weight: 500\n\
        io.weight: 4950\n\
        io.weight: 8:0 10000\n\
        io.max: 8:0 rbps=2\n\
        io.max: 8:0 wiops=max\n\
        rdma.max: mlx5_1 hca_handle=3 hca_object=2147483647\n\
        misc.max: sev 1\n\
        cpu.idle: 1\n\
        cpuset.cpus.partition: isolated\n\
        memory.swap.max: 0\n\
        memory.high: 943718400\n\
        devices: deny all that is not allowed\n\
        devices: allow c 1:* rw\n\
        hugetlb.1GB.max: 0\n\
        hugetlb.1GB.rsvd.max: 0\n\
        memory.max: 1073741824\n";
    assert_eq!(plan.to_string(), expected);
    assert_eq!(
        plan.controllers().to_string(),
        "cpu, cpuset, hugetlb, io, memory, misc, pids, rdma"
    );
    assert!(plan.report().findings().is_empty() && !plan.controllers().contains(Controller::Dmem));
}

#[test]
fn raw_keys_win_and_keep_the_safe_order() {
    let limits = Limits::new()
        .memory_max(Bytes::mib(1))
        .io_max(DISK, IoRate::ReadOps, 5)
        .raw("memory.max", " 2G\r\n")
        .raw("io.max", "8:0\twiops=9\r\n\r\n8:16 rbps=7")
        .raw("zzz.future", "1");
    let expected = "io.max: 8:0 riops=5\nio.max: 8:0 wiops=9\nio.max: 8:16 rbps=7\nzzz.future: 1\nmemory.max: 2G\n";
    assert_eq!(limits.plan(&Kernel::new()).unwrap().to_string(), expected);
}

#[rstest]
#[case(Limits::new().cpu_weight(0), "1 to 10000")]
#[case(Limits::new().cpu_weight(11_443), "1 to 10000")]
#[case(Limits::new().cpu_quota(micros(999)), "quota")]
#[case(Limits::new().cpu_quota(Duration::MAX), "quota")]
#[case(Limits::new().cpu_period(micros(1_000_001)), "period")]
#[case(Limits::new().cpu_quota(micros(1000)).cpu_burst(micros(1001)), "larger than the quota")]
#[case(Limits::new().io_bfq_weight(DISK, 1001), "1 to 1000")]
#[case(Limits::new().io_max(DISK, IoRate::ReadBytes, 1), "at least 2")]
#[case(Limits::new().pids_max(u64::MAX), "other than max")]
#[case(Limits::new().misc_max("sev 1\nx", 1), "one word")]
#[case(Limits::new().rdma_handles("", 1), "one word")]
#[case(Limits::new().raw("cpu.weight", "0"), "1 to 10000")]
#[case(Limits::new().raw("../memory.max", "1"), "plain name")]
#[case(Limits::new().raw("..", "1"), "plain name")]
#[case(Limits::new().raw("cgroup.procs", "1"), "an action")]
#[case(Limits::new().raw("cgroup.kill", "1"), "an action")]
#[case(Limits::new().raw("memory.reclaim", "1G"), "an action")]
#[case(Limits::new().raw("cpu.pressure", "some 1 2"), "an action")]
#[case(Limits::new().raw("memory.max", "\n"), "empty")]
#[case(Limits::new().raw("memory.max", "1\0\x1b[2J"), r"1\x00\x1b[2J")]
fn a_bad_value_is_refused_with_its_cause(#[case] limits: Limits, #[case] words: &str) {
    let error = limits.plan(&Kernel::new().bfq(true)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn the_switch_for_pressure_is_a_setting() {
    let plan = Limits::new().raw("cgroup.pressure", "0").plan(&Kernel::new()).unwrap();
    assert!(plan.controllers().is_empty() && plan.writes().len() == 1);
}

#[test]
fn one_write_holds_a_page() {
    let plan = |length| Limits::new().raw("a.b", "x".repeat(length)).plan(&Kernel::new());
    assert!(plan(4095).is_ok());
    let error = plan(4096).unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.to_string().len() < 300);
}

#[test]
fn a_host_without_a_file_drops_only_what_changes_nothing() {
    let host = Kernel::new().swap(false).hugetlb_rsvd(false);
    for harmless in [Limit::Max, Bytes::new(0).into()] {
        let plan = Limits::new().memory_swap_max(harmless).plan(&host).unwrap();
        assert!(plan.writes().is_empty() && plan.report().findings()[0].code() == "limit-omitted");
    }
    for limits in
        [Limits::new().memory_swap_max(Bytes::new(1)), Limits::new().io_bfq_weight(None, 1)]
    {
        assert_eq!(limits.plan(&host).unwrap_err().rule(), Some(Rule::FileMissing));
    }
    let plan = Limits::new().hugetlb_max(PageSize::MIB_2, Limit::Max).plan(&host).unwrap();
    assert_eq!(plan.to_string(), "hugetlb.2MB.max: max\n");
}

#[test]
fn no_pids_is_a_limit_and_a_warning() {
    let plan = Limits::new().pids_max(0).plan(&Kernel::new()).unwrap();
    assert_eq!(
        (plan.files()["pids.max"].as_str(), plan.report().findings()[0].code()),
        ("0", "limit-pids-zero")
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn writes_that_can_kill_come_last(
        keys in prop::collection::vec(
            ("(memory|hugetlb\\.2MB|pids|cpu)\\.(max|high|idle|swap\\.max)", "max|4096"),
            0..8,
        ),
    ) {
        let limits = keys.iter().fold(Limits::new(), |limits, (file, value)| limits.raw(file, value));
        let plan = limits.plan(&Kernel::new()).unwrap();
        prop_assert!(plan.writes().is_sorted_by_key(|write| write.can_kill()), "{plan}");
        prop_assert!(keys.iter().all(|(file, _)| plan.files().contains_key(file.as_str())));
    }
}
