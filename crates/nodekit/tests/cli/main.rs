//! The command's contract, on the real kernel.

mod cgroup;
mod csi;
mod cures;
mod doctor;
mod doctor_nodes;
mod general;
mod mounts;
mod oci;
mod released;
mod repair;
mod run;
mod stand_ins;
mod wrap;

fn main() {
    let areas = [
        general::tests(),
        mounts::tests(),
        doctor::tests(),
        released::tests(),
        repair::tests(),
        doctor_nodes::tests(),
        cgroup::tests(),
        oci::tests(),
        wrap::tests(),
        cures::tests(),
        csi::tests(),
    ];
    testkit::main(areas.into_iter().flatten());
}
