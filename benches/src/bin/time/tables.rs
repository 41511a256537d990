//! Saved tables.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nodekit_benches::node::saved_table;
use nodekit_benches::results::{Measure, record};
use nodekit_benches::{nodekit, sibling, work};
use procfs_core::FromRead;
use procfs_core::process::MountInfos;

use crate::clock::{elapsed, rounds, time, time_by};
use crate::driver::Driver;

const LINES: usize = 10_000;

/// The time that a fresh process takes to read the table, and its peak of resident bytes.
fn read_afresh(table: &Path, lines: usize) -> (Duration, f64) {
    let output = Command::new(sibling("read-table")).arg(table).arg(lines.to_string()).output();
    let answer = String::from_utf8(output.unwrap().stdout).unwrap();
    let (seconds, peak) = answer.trim_end().split_once(' ').expect("an answer");
    (Duration::from_secs_f64(seconds.parse().unwrap()), peak.parse().unwrap())
}

pub fn parse() {
    let (table, large) = (saved_table(LINES), saved_table(10 * LINES));
    let mut drivers = [(Measure::ParseMoby, "moby"), (Measure::ParseLibmount, "libmount")]
        .map(|(measure, name)| Driver::start(measure, name, &[&table], LINES));
    for _ in rounds() {
        drivers.iter_mut().flatten().for_each(Driver::time);
        time(Measure::Parse, || work::read_table(&table, LINES));
        time(Measure::ParseProcfs, || {
            assert_eq!(MountInfos::from_file(&table).unwrap().0.len(), LINES);
        });
        time(Measure::ParseFloor, || {
            let text = fs::read(&table).unwrap();
            assert!(memchr::memchr2_iter(b' ', b'\n', &text).count() >= 10 * LINES);
        });
        time_by(Measure::FreshSmall, || read_afresh(&table, LINES).0);
        time_by(Measure::FreshLarge, || read_afresh(&large, 10 * LINES).0);
        record(Measure::PeakBytes, Ok(vec![read_afresh(&large, 10 * LINES).1]));
        record(Measure::TextBytes, Ok(vec![large.metadata().unwrap().len() as f64]));
    }
}

/// Runs a command that prints a line or more for each mount into a file.
fn print_tree(command: &mut Command) -> Duration {
    command.stdout(File::create("tree").unwrap());
    let time = elapsed(|| assert!(command.status().unwrap().success()));
    assert!(fs::read_to_string("tree").unwrap().lines().count() >= LINES);
    time
}

pub fn tree() {
    let table = saved_table(LINES);
    for round in rounds() {
        // One block holds the whole table, as it does for any program that sorts it into a tree.
        let copy = ["bs=16M", "status=none", &format!("if={}", table.display())].map(String::from);
        time_by(Measure::TreeFloor, || print_tree(Command::new("dd").args(&copy)));
        time_by(Measure::Tree, || print_tree(Command::new(nodekit()).arg("mounts").arg(&table)));
        // It takes seconds, so it runs once a round, and only in the first three.
        if round < 3 {
            let time = print_tree(Command::new("findmnt").arg("-F").arg(&table));
            record(Measure::TreeFindmnt, Ok(vec![time.as_secs_f64()]));
        }
    }
}
