//! Threads that wait for another call when theirs has ended.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::Result;

/// How long a thread waits for more work before it ends.
const MAX_IDLE: Duration = Duration::from_secs(10);

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Waiting {
    threads: usize,
    /// There is a thread for each, so work never waits for other work to end.
    work: VecDeque<Work>,
}

#[derive(Default)]
pub(super) struct Pool {
    waiting: Mutex<Waiting>,
    has_work: Condvar,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives `work` to an idle thread. Without one, it does as [`mountns::shared::spawn`] does.
    pub(super) fn spawn(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut waiting = self.lock();
        if waiting.threads > waiting.work.len() {
            waiting.work.push_back(Box::new(work));
            drop(waiting);
            self.has_work.notify_one();
            return Ok(());
        }
        drop(waiting);
        let (pool, caller) = (self.clone(), thread::current().id());
        Ok(mountns::shared::spawn(move || {
            work();
            // If no thread could be started, this is the caller's, which must not be kept.
            if thread::current().id() != caller {
                std::iter::from_fn(|| pool.next()).for_each(|work| work());
            }
        })?)
    }

    fn next(&self) -> Option<Work> {
        let mut waiting = self.lock();
        waiting.threads += 1;
        let waited = self.has_work.wait_timeout_while(waiting, MAX_IDLE, |it| it.work.is_empty());
        let (mut waiting, _) = waited.unwrap_or_else(PoisonError::into_inner);
        waiting.threads -= 1;
        waiting.work.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    fn wait_until_idle(pool: &Pool, threads: usize) {
        while pool.lock().threads < threads {
            thread::yield_now();
        }
    }

    #[test]
    fn an_idle_thread_is_used_again() {
        let (pool, (sender, ids)) = (Arc::<Pool>::default(), mpsc::channel());
        let report = move || sender.send(thread::current().id()).unwrap();
        pool.spawn(report.clone()).unwrap();
        wait_until_idle(&pool, 1);
        pool.spawn(report).unwrap();
        assert_eq!(ids.recv().unwrap(), ids.recv().unwrap());
    }

    #[test]
    fn work_never_waits_for_other_work() {
        let pool = Arc::<Pool>::default();
        for count in [1, 4, 2, 9] {
            let all_running = Arc::new(Barrier::new(count + 1));
            for all_running in vec![all_running.clone(); count] {
                pool.spawn(move || _ = all_running.wait()).unwrap();
            }
            all_running.wait();
            wait_until_idle(&pool, count);
        }
    }
}
