//! nodekit and the example plugins under real orchestrators.

mod broken_nomad;
mod broken_swarm;
mod busy_cgroup;
mod deployment;
mod kubernetes;
mod missing_volume;
mod node;
mod nomad;
mod scheduler;
mod swarm;

fn main() {
    let topics = [
        kubernetes::tests(),
        broken_nomad::tests(),
        broken_swarm::tests(),
        busy_cgroup::tests(),
        node::tests(), //
        nomad::tests(),
        scheduler::tests(),
        missing_volume::tests(),
        swarm::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
