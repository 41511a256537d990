//! What mountns works out from text alone.

mod fs_types;
mod options;
mod reach;
mod tables;

/// The same cases on every run.
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
