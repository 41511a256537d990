//! Live cgroups. The peers see only the scratch cgroup, which is all of `/sys/fs/cgroup` here.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use cgroupfs::CgroupReader;
use cgroupv2::Cgroup;
use libcgroups::common::CgroupManager;
use libcgroups::v2::manager::Manager;
use nodekit_benches::results::Measure;
use nodekit_benches::{live, work};

use crate::clock::{rounds, time};

/// One `pread` of each file, which is already open, and no parsing.
fn time_bare_reads(cgroups: &[Cgroup]) {
    let names = ["cpu.stat", "cpu.pressure", "memory.pressure", "io.pressure"];
    let open = |cgroup: &Cgroup| names.map(|name| File::open(cgroup.path().join(name)).unwrap());
    let (files, mut text): (Vec<_>, _) = (cgroups.iter().flat_map(open).collect(), [0; 4096]);
    time(Measure::SampleBare, || {
        files.iter().for_each(|file| assert!(file.read_at(&mut text, 0).unwrap() > 0));
    });
}

/// The fewest calls that start a `Command` inside a new cgroup and end both.
fn run_job_by_bare_calls(job: &Path) {
    fs::create_dir(job).unwrap();
    let mut procs = File::options().write(true).open(job.join("cgroup.procs")).unwrap();
    let mut command = work::sleeper();
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || procs.write_all(b"0")) };
    let mut child = command.spawn().unwrap();
    fs::write(job.join("cgroup.kill"), "1").unwrap();
    assert!(!child.wait().unwrap().success());
    fs::remove_dir(job).unwrap();
}

/// Less than any job can cost: the process is started by posix_spawn(3), and never enters the cgroup.
fn run_job_outside_its_cgroup(job: &Path) {
    fs::create_dir(job).unwrap();
    let mut child = work::sleeper().spawn().unwrap();
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    fs::remove_dir(job).unwrap();
}

pub fn sampling() {
    let cgroups = live::cgroups(&live::cgroup_root(), 1_000);
    let readers: Vec<_> =
        cgroups.iter().map(|cgroup| CgroupReader::new(cgroup.path().into()).unwrap()).collect();
    // A new sampler each time, because files that one holds open are cheaper for all to open.
    let time_sampler = |measure, descriptors| {
        let mut sampler = work::sampler(descriptors);
        work::sample(&mut sampler, &cgroups);
        time(measure, || work::sample(&mut sampler, &cgroups));
    };
    for _ in rounds() {
        time_bare_reads(&cgroups);
        time_sampler(Measure::SampleKept, 5_000);
        time(Measure::SampleCgroupfs, || {
            for reader in &readers {
                assert!(reader.read_cpu_stat().unwrap().usage_usec.is_some());
                black_box(reader.read_pressure().unwrap());
            }
        });
        time_sampler(Measure::SampleUnkept, 0);
    }
}

pub fn jobs() {
    let root = live::cgroup_root();
    for _ in rounds() {
        time(Measure::JobBare, || run_job_by_bare_calls(&root.path().join("job")));
        time(Measure::JobFloor, || run_job_outside_its_cgroup(&root.path().join("job")));
        time(Measure::Job, || work::run_job(&root));
        time(Measure::JobCommand, || work::run_job_by_command(&root));
        time(Measure::JobLibcgroups, || {
            let manager = Manager::new(root.path().into(), "job".into()).unwrap();
            let mut child = work::sleeper().spawn().unwrap();
            manager.add_task(nix::unistd::Pid::from_raw(child.id().cast_signed())).unwrap();
            manager.remove().unwrap();
            assert!(!child.wait().unwrap().success());
        });
    }
}
