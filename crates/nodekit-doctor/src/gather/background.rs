//! Gathering on a thread of its own, since any file may be on a disk or a server that hangs.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Instant;
use std::{io, thread};

/// Work in named steps, of which the finished ones count even if a later one hangs.
pub(super) struct Background<T> {
    steps: Vec<&'static str>,
    results: io::Result<Receiver<T>>,
}

impl<T: Send + 'static> Background<T> {
    /// Starts `work`, which must report all that it has gathered after each of `steps`.
    pub(super) fn start(
        steps: Vec<&'static str>,
        work: impl FnOnce(&dyn Fn(T)) + Send + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel();
        let started =
            thread::Builder::new().spawn(move || work(&|result| drop(sender.send(result))));
        Self { steps, results: started.map(|_| receiver) }
    }

    /// Returns the latest result by the deadline, and a line about the steps that it lacks.
    pub(super) fn finish(self, deadline: Instant) -> (Option<T>, Option<String>) {
        let mut latest = None;
        for done in 0..self.steps.len() {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let reason = match self.results.as_ref().map(|it| it.recv_timeout(time_left)) {
                Ok(Ok(result)) => {
                    latest = Some(result);
                    continue;
                }
                Ok(Err(RecvTimeoutError::Timeout)) => {
                    "the search did not finish in time".to_owned()
                }
                Ok(Err(RecvTimeoutError::Disconnected)) => "the search has failed".to_owned(),
                Err(error) => format!("no thread could be started for the search: {error}"),
            };
            return (latest, Some(format!("{}: {reason}", self.steps[done..].join("; "))));
        }
        (latest, None)
    }
}
