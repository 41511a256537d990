//! The crate against the real kernel, where a privileged container's first process would be.

mod common;
mod controllers;
mod deep;
mod delegate;
mod devices;
mod embedding;
mod events;
mod faults;
mod hierarchy;
mod limits;
mod nest;
mod processes;
mod refusals;
mod start;
mod stats;
mod sys;
#[cfg(feature = "systemd")]
mod systemd;

fn main() {
    let topics = [
        controllers::tests(),
        deep::tests(),
        delegate::tests(),
        devices::tests(),
        events::tests(),
        faults::tests(),
        embedding::tests(),
        processes::tests(),
        limits::tests(),
        nest::tests(),
        hierarchy::tests(),
        refusals::tests(),
        start::tests(),
        stats::tests(),
        #[cfg(feature = "systemd")]
        systemd::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
