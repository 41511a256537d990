//! The node against the real kernel and the real tools.

mod dead;
mod disks;
mod loops;
mod paths;
mod raw;
mod rig;
mod sight;
mod sweep;
mod volumes;

fn main() {
    let topics = [
        dead::tests(),
        disks::tests(),
        loops::tests(),
        paths::tests(),
        raw::tests(),
        sight::tests(),
        volumes::tests(),
    ];
    testkit::main(topics.into_iter().flatten());
}
