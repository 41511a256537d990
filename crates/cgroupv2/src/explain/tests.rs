//! The refusals that need a kernel, a boot option or a mount option that tests cannot choose.

use rstest::rstest;
use rustix::io::Errno;

use super::controllers::KernelControllers;
use crate::cgroup::failure::Attempt::{self, *};
use crate::cgroup::tests::fake;
use crate::{ErrorKind, Rule};

#[rstest]
#[case(Move(7), Errno::NOENT, Rule::OutsideNamespace, "nsdelegate")]
#[case(Spawn, Errno::NOSPC, Rule::EmptyCpuset, "no effective CPU")]
#[case(Write("cpu.weight", "0"), Errno::RANGE, Rule::BadValue, "1 to 10000")]
#[case(Write("io.bfq.weight", "1001"), Errno::RANGE, Rule::BadValue, "1 to 1000")]
#[case(Write("cpu.max", "500"), Errno::INVAL, Rule::BadValue, "at least 1000")]
#[case(Write("cpu.max.burst", "9"), Errno::INVAL, Rule::BadValue, "at most the quota")]
#[case(Write("io.max", "8:0 rbps=0"), Errno::RANGE, Rule::BadValue, "at least 2")]
#[case(Write("io.max", "8:0 rbps=1"), Errno::INVAL, Rule::BadValue, "at least 2")]
#[case(
    Write("io.max", "4000:1 rbps=9"),
    Errno::NODEV,
    Rule::NotADisk,
    "4000:1 is not a whole disk"
)]
#[case(Write("cpuset.cpus", ""), Errno::NOSPC, Rule::EmptyCpuset, "parent's effective list")]
#[case(Write("cpuset.cpus", "9999"), Errno::RANGE, Rule::BadValue, "can have cpus")]
#[case(Write("hugetlb.2MB.max", "0"), Errno::BUSY, Rule::BelowUsage, "in use")]
#[case(Write("cgroup.freeze", "1"), Errno::NOENT, Rule::FileMissing, "Linux 5.2")]
fn an_errno_gets_its_rule(
    #[case] attempt: Attempt<'_>,
    #[case] errno: Errno,
    #[case] rule: Rule,
    #[case] words: &str,
) {
    let (_directory, cgroup) = fake(&[("cgroup.controllers", "cpu cpuset io hugetlb")]);
    let error = cgroup.failure(attempt, errno);
    assert_eq!((error.rule(), error.errno()), (Some(rule), Some(errno.raw_os_error())), "{error}");
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.finding().unwrap().paths().next(), Some(cgroup.path()));
}

#[test]
fn an_errno_with_no_rule_gets_none() {
    let (_directory, cgroup) = fake(&[]);
    let error = cgroup.failure(Write("pids.max", "1"), Errno::NOMEM);
    assert_eq!((error.rule(), error.kind()), (None, ErrorKind::Other));
}

#[test]
fn a_kernel_thread_is_named_as_one() {
    let (_directory, cgroup) = fake(&[]);
    let own = cgroup.failure(Move(std::process::id()), Errno::INVAL);
    assert_eq!(own.rule(), None);
    let is_kthreadd = std::fs::read("/proc/2/comm").is_ok_and(|name| name == b"kthreadd\n");
    assert_eq!(
        cgroup.failure(Move(2), Errno::INVAL).rule() == Some(Rule::KernelThread),
        is_kthreadd
    );
}

#[rstest]
#[case("io", Rule::ControllerOnV1)]
#[case("cpuacct", Rule::ControllerOnV1)]
#[case("memory", Rule::ControllerMissing)]
#[case("rdma", Rule::ControllerMissing)]
#[case("pids", Rule::ControllerNotDelegated)]
fn an_absent_controller_has_one_of_three_reasons(#[case] name: &str, #[case] rule: Rule) {
    let own = "3:name=systemd:/\n2:cpu,cpuacct:/a:b\n1:blkio:/\n0::/\n";
    let cgroups = "#subsys_name\thierarchy\tnum_cgroups\tenabled\nmemory\t0\t9\t0\npids\t0\t9\t1\n";
    let stat = "nr_descendants 0\nnr_subsys_memory 1\nnr_subsys_pids 0\n";
    assert_eq!(KernelControllers::parse(own, cgroups, stat).rule_for(name), rule);
}

#[test]
fn every_code_is_unique() {
    let codes: std::collections::HashSet<_> = Rule::ALL.iter().map(|rule| rule.code()).collect();
    assert_eq!(codes.len(), Rule::ALL.len());
}

#[test]
fn a_tasks_policy_is_found_whatever_its_name() {
    use super::processes::{FLAGS, POLICY, field_of};
    let stat = "3089 (a) 1 b) R 3084 2966 6736 0 -1 4194560 151 0 0 0 0 0 0 0 -6 0 1 0 \
        390523 3133440 390 18446744073709551615 94811588911104 94811588930985 140731149486640 0 0 0 0 0 0 0 0 \
        0 17 1 5 1 0";
    assert_eq!([FLAGS, POLICY].map(|field| field_of(stat, field)), [Some(4194560), Some(1)]);
}

#[test]
fn a_limit_on_the_namespace_root_is_distinguished_from_others() {
    let (directory, below) = fake(&[]);
    assert_eq!(below.failure(Write("pids.max", "1"), Errno::PERM).rule(), None);
    let fd = std::fs::File::open(directory.path()).unwrap().into();
    let top = crate::Cgroup::new_unchecked(fd, "/".into());
    assert_eq!(top.failure(Write("pids.max", "1"), Errno::PERM).rule(), Some(Rule::NamespaceRoot));
}
