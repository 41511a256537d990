//! The whole `run` of a container, under the example runtime, under crun and by bare calls.

use std::process::Command;

use nodekit_benches::containers::{self, Extra};
use nodekit_benches::results::Measure;
use nodekit_benches::{nodekit_runtime, sibling};
use testkit::runtime::Runtime;

use crate::clock::{rounds, time};

pub fn run_true() {
    let cases = [
        (Extra::Nothing, Measure::Run, Measure::RunCrun),
        (Extra::Binds, Measure::RunBinds, Measure::RunBindsCrun),
        (Extra::Tmpfs, Measure::RunTmpfs, Measure::RunTmpfsCrun),
    ];
    let cases = cases.map(|(extra, ours, crun)| (containers::bundle(extra), ours, crun));
    for _ in rounds() {
        for (bundle, ours, crun) in &cases {
            time(*ours, || containers::run(Command::new(nodekit_runtime()), bundle));
            time(*crun, || containers::run(Runtime::Crun.command(), bundle));
        }
        let (stock, bare) = (&cases[0].0, sibling("bare-runtime"));
        time(Measure::RunFloor, || containers::run(Command::new(&bare), stock));
    }
}
