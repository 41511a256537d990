//! The command's contract, on the real kernel.

mod cgroup;
mod csi;
mod doctor;
mod general;
mod mounts;
mod oci;
mod run;

fn main() {
    let areas = [
        general::tests(),
        mounts::tests(),
        doctor::tests(),
        cgroup::tests(),
        oci::tests(),
        csi::tests(),
    ];
    testkit::main(areas.into_iter().flatten());
}
