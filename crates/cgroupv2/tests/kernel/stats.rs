//! Statistics of live cgroups.

use std::time::Duration;

use cgroupv2::{Bytes, Cgroup, Controller, Resource, Rule, Sampler, Sources, Stats};
use testkit::{Test, open_descriptors, sh};

use crate::common::*;
use crate::sys;

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        a_copy_reads_as_the_cgroup_did: [HUGETLB],
        the_sampler_keeps_to_its_budget: [PSI],
        the_sampler_does_not_allocate: [HUGETLB],
        the_sampler_follows_controllers_and_removal: [HUGETLB],
        pressure_that_is_off_is_none: [PSI],
    ])
}

fn work(job: &Cgroup) {
    job.spawn(shell("i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done")).unwrap().wait().unwrap();
    job.wait_empty(soon()).unwrap();
}

fn a_copy_reads_as_the_cgroup_did() {
    let job = nested().child("job").unwrap();
    work(&job);
    // The averages of pressure decay, so the copy may fall between two different readings.
    testkit::wait_until("a copy equals the cgroup", || {
        sh("rm -rf copy; cp -r /sys/fs/cgroup/job copy 2>/dev/null || true");
        Stats::from_directory("copy").unwrap() == job.stats().unwrap()
    });
    let stats = Stats::from_directory(job.path()).unwrap();
    let usage = stats.cpu().unwrap().usage().unwrap();
    assert!(usage > Duration::ZERO && stats.skipped().len() == 0, "{stats:?}");
    assert!(
        job.read("cpu.stat").unwrap().starts_with(&format!("usage_usec {}\n", usage.as_micros()))
    );
    assert_eq!(stats.hugetlb().next().unwrap().current(), Some(Bytes::new(0)));
    assert_eq!(stats.memory().is_some(), job.controllers().unwrap().contains(Controller::Memory));
}

fn jobs(root: &Cgroup) -> Vec<Cgroup> {
    (0..10).map(|n| root.child(n.to_string()).unwrap()).collect()
}

fn the_sampler_keeps_to_its_budget() {
    let jobs = jobs(&root());
    let before = open_descriptors();
    for (budget, kept) in [(0, 0), (7, 7), (40, 40), (999, 40)] {
        let mut sampler = Sampler::new(Sources::CPU | Sources::PRESSURE).descriptors(budget);
        for busy in [0, 9] {
            work(&jobs[busy]);
            for job in &jobs {
                let stats = sampler.sample(job).unwrap();
                assert_eq!(
                    stats.cpu().unwrap().usage(),
                    job.stats().unwrap().cpu().unwrap().usage()
                );
                assert!(stats.pressure(Resource::Io).is_some() && stats.hugetlb().next().is_none());
            }
            assert_eq!(open_descriptors(), before + kept);
        }
        jobs.iter().for_each(|job| sampler.forget(job));
        assert_eq!(open_descriptors(), before);
    }
}

fn the_sampler_does_not_allocate() {
    let jobs = jobs(&nested());
    for budget in [0, 500] {
        let mut sampler = Sampler::new(Sources::all()).descriptors(budget);
        let mut round = || {
            let before = sys::allocations();
            jobs.iter().for_each(|job| assert!(sampler.sample(job).unwrap().cpu().is_some()));
            sys::allocations() - before
        };
        assert!(round() > 0);
        assert_eq!(round(), 0);
    }
}

fn the_sampler_follows_controllers_and_removal() {
    let top = nested().child("top").unwrap();
    let job = top.child("job").unwrap();
    let before = open_descriptors();
    let mut sampler = Sampler::new(Sources::CPU | Sources::HUGETLB).descriptors(99);
    for _ in 0..2 {
        assert!(sampler.sample(&job).unwrap().hugetlb().next().is_none());
        top.enable(Controller::Hugetlb).unwrap();
        let pages = sampler.sample(&job).unwrap().hugetlb().next().unwrap();
        assert_eq!((pages.current(), pages.max()), (Some(Bytes::new(0)), None));
        top.disable(Controller::Hugetlb).unwrap();
    }
    job.remove().unwrap();
    refused(sampler.sample(&job), Rule::Removed, libc::ENOENT);
    refused(job.stats(), Rule::Removed, libc::ENOENT);
    assert_eq!(open_descriptors(), before);
}

fn pressure_that_is_off_is_none() {
    let job = root().child("job").unwrap();
    let mut sampler = Sampler::new(Sources::PRESSURE).descriptors(9);
    assert!(sampler.sample(&job).unwrap().pressure(Resource::Cpu).is_some());
    plain_write(&job, "cgroup.pressure", "0").unwrap();
    assert!(sampler.sample(&job).unwrap().pressure(Resource::Cpu).is_none());
}
