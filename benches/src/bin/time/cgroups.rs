//! Live cgroups. The peers see only the scratch cgroup, which is all of `/sys/fs/cgroup` here.

use std::hint::black_box;

use cgroupfs::CgroupReader;
use libcgroups::common::CgroupManager;
use libcgroups::v2::manager::Manager;
use nodekit_benches::results::Measure;
use nodekit_benches::{live, work};

use crate::clock::{rounds, time};

pub fn sampling() {
    let cgroups = live::cgroups(&live::cgroup_root(), 1_000);
    let readers: Vec<_> =
        cgroups.iter().map(|cgroup| CgroupReader::new(cgroup.path().into()).unwrap()).collect();
    for _ in rounds() {
        // A new sampler each time, because files that one holds open are cheaper for all to open.
        for (measure, descriptors) in [(Measure::SampleKept, 5_000), (Measure::SampleUnkept, 0)] {
            let mut sampler = work::sampler(descriptors);
            work::sample(&mut sampler, &cgroups);
            time(measure, || work::sample(&mut sampler, &cgroups));
        }
        time(Measure::SampleCgroupfs, || {
            for reader in &readers {
                assert!(reader.read_cpu_stat().unwrap().usage_usec.is_some());
                black_box(reader.read_pressure().unwrap());
            }
        });
    }
}

pub fn jobs() {
    let root = live::cgroup_root();
    for _ in rounds() {
        time(Measure::Job, || work::run_job(&root));
        time(Measure::JobLibcgroups, || {
            let manager = Manager::new(root.path().into(), "job".into()).unwrap();
            let mut child = work::sleeper().spawn().unwrap();
            manager.add_task(nix::unistd::Pid::from_raw(child.id().cast_signed())).unwrap();
            manager.remove().unwrap();
            assert!(!child.wait().unwrap().success());
        });
    }
}
