//! Waiting for things that the kernel gives no descriptor for.

use std::thread;
use std::time::{Duration, Instant};

/// Asks `answer` until it has one or the deadline passes, with pauses that grow to 20 ms.
pub(crate) fn until<T>(deadline: Instant, mut answer: impl FnMut() -> Option<T>) -> Option<T> {
    let mut pause = Duration::from_micros(100);
    loop {
        if let Some(answer) = answer() {
            return Some(answer);
        }
        thread::sleep(pause.min(deadline.checked_duration_since(Instant::now())?));
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

pub(crate) fn in_millis(millis: u64) -> Instant {
    Instant::now() + Duration::from_millis(millis)
}
