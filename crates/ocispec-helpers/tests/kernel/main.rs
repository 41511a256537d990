//! Configs under real runtimes, and on the real kernel.

mod apply;
mod common;
mod differential;
mod edits;
mod faults;
mod limits;
mod races;
mod rootfs;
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
        races::tests(),
        rootfs::tests(),
        runtimes::tests(),
        starting::tests(),
        systemd::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
