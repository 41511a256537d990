//! Configs under real runtimes, and on the real kernel.

mod apply;
mod common;
mod differential;
mod edits;
mod faults;
mod limits;
mod runtimes;
mod starting;
mod systemd;

fn main() {
    let topics = [
        apply::tests(),
        differential::tests(),
        edits::tests(),
        faults::tests(),
        limits::tests(),
        runtimes::tests(),
        starting::tests(),
        systemd::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
