//! Times nodekit beside its peers. Each suite runs in namespaces of its own, as a testkit test.

mod cgroups;
mod clock;
mod driver;
mod heap;
mod mounts;
mod tables;

use nodekit_benches::live::SAMPLING;
use nodekit_benches::results::Suite;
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
        suite(Suite::Doctor, mounts::doctor, &[Need::PidNamespace]),
    ]);
}
