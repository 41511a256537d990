//! What needs no kernel: plans, values and the formats of files.

mod plans;
mod stats;
mod values;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}
