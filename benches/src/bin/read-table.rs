//! Reads one saved table in a fresh process. Prints the seconds taken and the peak of resident bytes.

use std::time::Instant;
use std::{env, fs};

fn main() {
    let [_, path, lines] = &env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: read-table FILE LINES");
    };
    let started = Instant::now();
    nodekit_benches::work::read_table(path.as_ref(), lines.parse().unwrap());
    let seconds = started.elapsed().as_secs_f64();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap();
    println!("{seconds} {}", peak.parse::<u64>().unwrap() * 1024);
}
