//! Timing with criterion, in rounds, so that a change in the machine's load hits every side.

use std::ops::Range;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use nodekit_benches::results::{Measure, record};

pub fn is_quick() -> bool {
    std::env::var_os("NODEKIT_BENCH_QUICK").is_some()
}

/// The turns that the sides of a comparison take.
pub fn rounds() -> Range<u32> {
    0..if is_quick() { 3 } else { 15 }
}

pub fn elapsed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// One round of `work`.
pub fn time(measure: Measure, mut work: impl FnMut()) {
    time_by(measure, || elapsed(&mut work));
}

/// One round of work that times itself. The time of every call is kept, and not only criterion's
/// mean of a batch, so that slow and fast work are summed up alike.
pub fn time_by(measure: Measure, mut work: impl FnMut() -> Duration) {
    let length = Duration::from_millis(if is_quick() { 130 } else { 200 });
    let mut criterion = Criterion::default()
        .without_plots()
        .sample_size(10)
        .nresamples(2_000)
        .warm_up_time(length / 8)
        .measurement_time(length);
    let mut seconds = Vec::new();
    let mut group = criterion.benchmark_group("nodekit");
    group.sampling_mode(SamplingMode::Flat).bench_function(format!("{measure:?}"), |bencher| {
        bencher.iter_custom(|calls| {
            (0..calls).map(|_| work()).inspect(|time| seconds.push(time.as_secs_f64())).sum()
        });
    });
    group.finish();
    record(measure, Ok(seconds));
}
