//! Times nodekit beside its peers. Each suite runs in namespaces of its own, as a testkit test.

mod cgroups;
mod clock;
mod driver;
mod mounts;
mod tables;

use nodekit_benches::live::SAMPLING;
use nodekit_benches::results::Suite;
use testkit::{Need, Test};

fn main() {
    let suites: [(Suite, fn(), &[Need]); 6] = [
        (Suite::Tables, tables::parse, &[]),
        (Suite::Tree, tables::tree, &[Need::Program("findmnt")]),
        (Suite::Mounts, mounts::one_volume, &[mounts::MOUNT_SETATTR, Need::Program("mount")]),
        (Suite::Sampling, cgroups::sampling, &[Need::Container, SAMPLING]),
        (Suite::Jobs, cgroups::jobs, &[Need::Container]),
        (Suite::Doctor, mounts::doctor, &[Need::PidNamespace]),
    ];
    testkit::main(suites.map(|(suite, body, needs)| {
        needs.iter().copied().fold(Test::new(suite.name(), body), Test::needs)
    }));
}
