//! Times nodekit beside its peers. Each suite runs in namespaces of its own, as a testkit test.

mod calls;
mod cgroups;
mod clock;
mod doctor;
mod driver;
mod heap;
mod mounts;
mod runtime;
mod tables;
mod wrap;

use nodekit_benches::live::SAMPLING;
use nodekit_benches::results::Suite;
use testkit::runtime::Runtime;
use testkit::{Need, Test};

fn suite(suite: Suite, body: fn(), needs: &[Need]) -> Test {
    needs.iter().copied().fold(Test::new(suite.name(), body), Test::needs)
}

fn main() {
    testkit::main([
        suite(Suite::Tables, tables::parse, &[]),
        suite(Suite::Tree, tables::tree, &[Need::Program("findmnt")]),
        suite(Suite::Mounts, mounts::one_volume, &[mounts::MOUNT_SETATTR, Need::Program("mount")]),
        suite(Suite::Sampling, cgroups::sampling, &[Need::Container, SAMPLING]),
        suite(Suite::Jobs, cgroups::jobs, &[Need::Container]),
        suite(Suite::Heap, heap::small_and_large, &[Need::Container]),
        suite(Suite::Doctor, doctor::live, &[Need::PidNamespace]),
        suite(Suite::Saved, doctor::saved, &[]),
        suite(Suite::Calls, calls::beside_probe, &[]),
        suite(
            Suite::Hostpath,
            calls::beside_hostpath,
            &[Need::Container, Need::Env(calls::HOSTPATH)],
        ),
        suite(
            Suite::Crowd,
            calls::among_many_mounts,
            &[Need::PidNamespace, Need::Loop, Need::Program("mkfs.ext4")],
        ),
        suite(Suite::Wrap, wrap::left_alone, &Runtime::Runc.needs()),
        suite(Suite::Runtime, runtime::run_true, &nodekit_benches::containers::needs()),
    ]);
}
