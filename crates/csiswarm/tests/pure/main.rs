//! The crate through its public API.

mod compose;
mod flags;
mod hostile;
mod recorded;
mod schedule;
mod vectors;

use csiswarm::{Compose, Plan, Report};

fn json(text: impl AsRef<str>) -> serde_json::Value {
    serde_json::from_str(text.as_ref()).unwrap()
}

fn codes(report: &Report) -> Vec<&str> {
    assert!(report.findings().iter().all(|it| it.fix().is_some() && !it.message().contains('\n')));
    report.findings().iter().map(|finding| finding.code()).collect()
}

fn plan(file: impl AsRef<[u8]>) -> csiswarm::Result<Plan> {
    let variables = [("PREFIX", "prod"), ("EMPTY", ""), ("PASSWORD", "hunter2")];
    Compose::parse(file.as_ref())?.stack("web").variables(variables).plan()
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(6);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
