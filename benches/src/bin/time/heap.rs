//! The calls that start a process, from a small program and from one with a large heap.

use std::hint::black_box;

use cgroupv2::Program;
use mountns::Health;
use nodekit_benches::live;
use nodekit_benches::results::Measure;
use testkit::after;

use crate::clock::{rounds, time};

pub fn small_and_large() {
    // A heap that has grown bit by bit has small pages, whose tables are what a fork copies.
    rustix::thread::disable_transparent_huge_pages(true).unwrap();
    let (job, volume) = (live::cgroup_root().child("job").unwrap(), testkit::tmpfs("volume"));
    let program = Program::new("/bin/true");
    let time_both = |start, probe| {
        time(start, || assert!(job.start(&program).unwrap().wait(after(30.0)).unwrap().success()));
        time(probe, || assert_eq!(Health::probe(&volume, after(30.0)).unwrap(), Health::Healthy));
    };
    for _ in rounds() {
        time_both(Measure::StartSmall, Measure::ProbeSmall);
        let heap = black_box(vec![1u8; 1 << 30]);
        time_both(Measure::StartLarge, Measure::ProbeLarge);
        drop(heap);
    }
}
