//! The node against the real kernel and the real tools.

mod dead;
mod disks;
mod failing;
mod freeze;
mod guest;
mod heal;
mod host_visibility;
mod hung;
mod locks;
mod loops;
mod lost;
mod messages;
mod ownership;
mod paths;
mod raw;
mod rig;
mod scene;
mod shares;
mod simulator;
mod volumes;
mod writes;

fn main() {
    let topics = [
        dead::tests(),
        disks::tests(),
        failing::tests(),
        freeze::tests(),
        guest::tests(),
        heal::tests(),
        host_visibility::tests(),
        hung::tests(),
        locks::tests(),
        loops::tests(),
        lost::tests(),
        messages::tests(),
        ownership::tests(),
        paths::tests(),
        raw::tests(),
        shares::tests(),
        simulator::tests(),
        volumes::tests(),
        writes::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
