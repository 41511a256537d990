//! Applying a plan, with the files that a hybrid host has too.

use cgroupv2::{Api, Bytes, Cgroup, DeviceRules, Kernel, Limit, Limits, Outcome, PageSize, Rule};
use testkit::Test;

use crate::common::*;
use crate::{devices, sys};

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![
        limits_are_shown_then_set_once,
        a_failed_write_undoes_the_earlier_ones,
        a_failed_attachment_undoes_the_writes,
        nothing_is_written_if_a_file_is_missing,
    ];
    tests.into_iter().map(|test| test.needs(HUGETLB).needs(HUGE_2MB)).collect()
}

fn files(job: &Cgroup) -> [String; 3] {
    ["cgroup.max.depth", "hugetlb.2MB.max", "hugetlb.2MB.rsvd.max"]
        .map(|file| job.read(file).unwrap())
}

fn limits_are_shown_then_set_once() {
    let job = nested().child("job").unwrap();
    let before = files(&job);
    let limits = Limits::new().hugetlb_max(PageSize::MIB_2, Bytes::mib(5)).max_depth(3);
    let plan = job.plan(&limits).unwrap();
    let shown = "cgroup.max.depth: 3\nhugetlb.2MB.max: 5242880\nhugetlb.2MB.rsvd.max: 5242880\n";
    assert_eq!((plan.to_string().as_str(), files(&job)), (shown, before));

    assert_eq!(plan.apply(&job).unwrap(), Outcome::Changed);
    assert_eq!(files(&job), ["3", "4194304", "4194304"], "rounded down to whole pages");
    assert_eq!(job.apply(&limits).unwrap(), Outcome::Unchanged);

    job.apply(&Limits::new().hugetlb_max(PageSize::MIB_2, Limit::Max)).unwrap();
    let stats = job.stats().unwrap();
    let pages = stats.hugetlb().find(|pages| pages.size() == PageSize::MIB_2).unwrap();
    assert_eq!((pages.max(), pages.rsvd_max()), (Some(Limit::Max), Some(Limit::Max)));
}

fn a_failed_write_undoes_the_earlier_ones() {
    let job = nested().child("job").unwrap();
    job.add_process(me()).unwrap();
    job.apply(&Limits::new().hugetlb_max(PageSize::MIB_2, Bytes::mib(8))).unwrap();
    let before = files(&job);
    let failing = Limits::new()
        .max_depth(3)
        .devices(DeviceRules::new())
        .hugetlb_max(PageSize::MIB_2, Bytes::mib(2))
        .raw("hugetlb.2MB.rsvd.max", "plenty");

    for job in [job.clone(), job.clone().api(Api::Classic)] {
        let error = refused(job.apply(&failing), Rule::BadValue, libc::EINVAL);
        says(&error, "write \"plenty\" to hugetlb.2MB.rsvd.max");
        assert_eq!((error.not_undone(), files(&job)), (&[][..], before.clone()));
        assert!(devices::opens("/dev/null"));
        // The next round has earlier rules to put back.
        job.apply(&Limits::new().devices(devices::only_null())).unwrap();
        job.apply(&failing).unwrap_err();
        assert!(devices::opens("/dev/null") && !devices::opens("/dev/zero"));
    }
}

fn a_failed_attachment_undoes_the_writes() {
    let job = nested().child("job").unwrap();
    sys::attach_foreign_program(&job, true, true);
    let before = files(&job);
    let limits = Limits::new().max_depth(3).devices(DeviceRules::standard());
    refused(job.apply(&limits), Rule::DeviceProgram, libc::EPERM);
    assert_eq!(files(&job), before);
}

fn nothing_is_written_if_a_file_is_missing() {
    let job = nested().child("job").unwrap();
    let before = files(&job);
    let limits = Limits::new().max_depth(3).hugetlb_max("3MB".parse().unwrap(), Bytes::new(0));
    says(&refused(job.plan(&limits), Rule::FileMissing, libc::ENOENT), "/sys/kernel/mm/hugepages");
    refused(limits.plan(&Kernel::new()).unwrap().apply(&job), Rule::FileMissing, libc::ENOENT);
    assert_eq!(files(&job), before);
}
