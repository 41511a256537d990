//! The plugin as a process, driven over its socket.

mod client;
mod clients;
mod container;
mod controller;
mod documented;
mod fault;
mod nomad;
mod plugin;
mod released;
mod sanity;
mod serving;
mod snapshots;

fn main() {
    let topics = [
        clients::tests(),
        container::tests(),
        controller::tests(),
        documented::tests(),
        fault::tests(),
        nomad::tests(),
        released::tests(),
        sanity::tests(),
        serving::tests(),
        snapshots::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
