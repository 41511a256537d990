//! Timing with criterion, in rounds, so that a change in the machine's load hits every side.

use std::ops::Range;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use nodekit_benches::is_quick;
use nodekit_benches::results::{Measure, record};

/// The turns that the sides of a comparison take.
pub fn rounds() -> Range<u32> {
    0..if is_quick() { 1 } else { 9 }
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

/// One round of work that times itself.
pub fn time_by(measure: Measure, mut work: impl FnMut() -> Duration) {
    time_steps([measure], || [work()]);
}

/// One round of work that times each of its steps. The time of every call is kept, and not only
/// criterion's mean of a batch, so that slow and fast work are summed up alike.
pub fn time_steps<const N: usize>(measures: [Measure; N], mut work: impl FnMut() -> [Duration; N]) {
    const SAMPLES: u32 = 10;
    let length = Duration::from_millis(if is_quick() { 100 } else { 200 });
    let mut seconds = [const { Vec::new() }; N];
    let mut call = || {
        let times = work();
        seconds.iter_mut().zip(times).for_each(|(all, time)| all.push(time.as_secs_f64()));
        times.into_iter().sum::<Duration>()
    };
    let first = call();
    if first > length / SAMPLES {
        // criterion's fewest samples would overrun the round.
        (0..length.div_duration_f64(first).max(2.0) as u32).for_each(|_| _ = call());
    } else {
        let mut criterion = Criterion::default()
            .without_plots()
            .sample_size(SAMPLES as usize)
            .nresamples(1_001)
            .warm_up_time(length / 8)
            .measurement_time(length);
        let mut group = criterion.benchmark_group("nodekit");
        group.sampling_mode(SamplingMode::Flat).bench_function(
            format!("{:?}", measures[0]),
            |it| {
                it.iter_custom(|calls| (0..calls).map(|_| call()).sum());
            },
        );
        group.finish();
    }
    measures.into_iter().zip(seconds).for_each(|(measure, all)| record(measure, Ok(all)));
}
