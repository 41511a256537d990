//! The plugin as a process, driven over its socket.

mod client;
mod container;
mod controller;
mod fault;
#[allow(dead_code, reason = "the tests send only some of them")]
#[path = "../../src/messages.rs"]
mod messages;
mod nomad;
mod plugin;
mod sanity;
mod serving;

fn main() {
    let topics = [
        container::tests(),
        controller::tests(),
        fault::tests(),
        nomad::tests(),
        sanity::tests(),
        serving::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
