//! Fault sweeps: run a call again and again, and each time disturb another of its system calls.
//!
//! A seccomp filter hands each system call of the call under test to a supervisor, which lets it
//! through or answers it with an error. That covers the threads and the child processes that the
//! call starts, until such a child executes another program.
//!
//! ```ignore
//! testkit::sweep_faults(|trial| {
//!     set_up();
//!     let result = trial.run(|| the_call());
//!     check(result);
//!     the_call().unwrap();
//!     tear_down();
//! });
//! ```
//!
//! `NODEKIT_FAULTS` is `all`, or the number of points that each sweep tries. `NODEKIT_SEED` chooses
//! them.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, mpsc};
use std::{env, fmt, fs, io, thread};

use libc::{EAGAIN, EINTR, EIO, EMFILE, ENOMEM, ENOSPC};
use rustix::event::{PollFd, PollFlags, poll};

use crate::syscalls::{self, Syscall};
use crate::{Rng, count_from_env, sys};

/// The `repeat`th time that the call under test makes one kind of system call. Counting each kind
/// apart keeps a point in its place when a polling loop takes more or fewer turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Point {
    name: &'static str,
    repeat: usize,
}

#[derive(Clone, Copy, Debug)]
struct Fault {
    errno: i32,
    /// Whether every later system call that can give this error gives it too.
    lasts: bool,
}

type Action = Box<dyn FnOnce() + Send>;

/// What the supervisor is to do, and what it has seen.
#[derive(Default)]
struct Script {
    point: Option<Point>,
    fault: Option<Fault>,
    action: Option<Action>,
    is_reached: bool,
    is_over: bool,
    counts: HashMap<&'static str, usize>,
    seen: Vec<(Point, &'static [i32])>,
}

impl Script {
    /// The error to answer a system call with, if any.
    fn answer(&mut self, call: Syscall) -> Option<i32> {
        if self.is_over {
            return None;
        }
        let count = self.counts.entry(call.name).or_default();
        *count += 1;
        let point = Point { name: call.name, repeat: *count };
        self.seen.push((point, call.errors));
        let is_the_point = self.point == Some(point);
        self.is_reached |= is_the_point;
        if let Some(action) = self.action.take_if(|_| is_the_point) {
            action();
        }
        let fault = self.fault.filter(|fault| call.errors.contains(&fault.errno))?;
        // A lock that stays taken would only make the call wait for its deadline.
        let goes_on =
            self.is_reached && fault.lasts && (call.name, fault.errno) != ("flock", EAGAIN);
        (is_the_point || goes_on).then_some(fault.errno)
    }
}

/// Answers system calls until no thread or process has the filter any more.
fn supervise(listener: OwnedFd, script: &Mutex<Script>) {
    let program = fs::read_link("/proc/self/exe").unwrap();
    loop {
        let mut ready = [PollFd::new(&listener, PollFlags::IN)];
        if poll(&mut ready, None).is_ok() && !ready[0].revents().contains(PollFlags::IN) {
            return;
        }
        // This fails if the caller was killed or interrupted meanwhile.
        let Ok(request) = sys::receive_syscall(listener.as_fd()) else { continue };
        let is_ours =
            fs::read_link(format!("/proc/{}/exe", request.pid)).is_ok_and(|it| it == program);
        let call =
            syscalls::describe(request.data.nr.into(), request.data.args).filter(|_| is_ours);
        let errno = call.and_then(|call| script.lock().unwrap().answer(call));
        sys::answer_syscall(listener.as_fd(), request.id, errno);
    }
}

/// One run of a sweep's body.
pub struct Trial(Arc<Mutex<Script>>);

impl Trial {
    fn new(point: Option<Point>, fault: Option<Fault>) -> Self {
        Self(Arc::new(Mutex::new(Script { point, fault, ..Script::default() })))
    }

    /// Makes the call under test, on a thread of its own. A body does this once.
    pub fn run<T: Send>(&self, call: impl FnOnce() -> T + Send) -> T {
        let (sender, receiver) = mpsc::channel();
        let script = Arc::clone(&self.0);
        thread::spawn(move || supervise(receiver.recv().unwrap(), &script));
        let filtered = move || {
            sender.send(sys::filter_syscalls(&syscalls::numbers()).unwrap()).unwrap();
            call()
        };
        let result = thread::scope(|scope| scope.spawn(filtered).join());
        self.0.lock().unwrap().is_over = true;
        result.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    /// As [`run`](Self::run), for [`sweep_moments`]: `action` happens just before this trial's
    /// system call.
    pub fn run_with<T: Send>(
        &self,
        action: impl FnOnce() + Send + 'static,
        call: impl FnOnce() -> T + Send,
    ) -> T {
        self.0.lock().unwrap().action = Some(Box::new(action));
        self.run(call)
    }

    /// Whether the call under test was disturbed. The first trials of a sweep are not.
    pub fn was_disturbed(&self) -> bool {
        self.0.lock().unwrap().is_reached
    }

    /// Whether the error went on until the call ended, so that undoing could fail too.
    pub fn fault_lasted(&self) -> bool {
        self.0.lock().unwrap().fault.is_some_and(|fault| fault.lasts)
    }

    /// The error that this trial injects.
    pub fn errno(&self) -> Option<i32> {
        self.0.lock().unwrap().fault.map(|fault| fault.errno)
    }
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let script = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let Some(point) = script.point else { return f.write_str("no fault") };
        write!(f, "{} number {}", point.name, point.repeat)?;
        let Some(Fault { errno, lasts }) = script.fault else { return Ok(()) };
        let how_long = if lasts { "from then on" } else { "once" };
        write!(f, " failing {how_long} with {}", io::Error::from_raw_os_error(errno))
    }
}

fn attempt(body: &mut impl FnMut(&Trial), trial: &Trial) {
    if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| body(trial))) {
        eprintln!("the sweep failed at: {trial:?}");
        panic::resume_unwind(panic);
    }
}

fn sweep(mut body: impl FnMut(&Trial), faults_of: fn(&[i32]) -> Vec<Option<Fault>>, sample: u64) {
    // The first run fills caches, so the second is the one that later runs resemble.
    attempt(&mut body, &Trial::new(None, None));
    let undisturbed = Trial::new(None, None);
    attempt(&mut body, &undisturbed);
    let seen = std::mem::take(&mut undisturbed.0.lock().unwrap().seen);
    let mut plan = Vec::new();
    for (point, errors) in &seen {
        plan.extend(faults_of(errors).into_iter().map(|fault| (*point, fault)));
    }
    let planned = plan.len();
    if env::var("NODEKIT_FAULTS").as_deref() != Ok("all") {
        Rng::with_seed(count_from_env("NODEKIT_SEED", 13)).shuffle(&mut plan);
        plan.truncate(count_from_env("NODEKIT_FAULTS", sample) as usize);
    }
    let mut reached = 0;
    for (point, fault) in plan {
        let trial = Trial::new(Some(point), fault);
        attempt(&mut body, &trial);
        reached += usize::from(trial.was_disturbed());
    }
    println!("sweep: {reached} of {planned} fault points tried, in {} system calls", seen.len());
    assert!(reached > 0, "the sweep disturbed nothing");
}

/// Runs `body` for each system call that its call under test makes, and each error that this system
/// call can give: once with that one failure, and once with the error going on from there.
pub fn sweep_faults(body: impl FnMut(&Trial)) {
    let faults_of = |errors: &[i32]| {
        let mut faults = Vec::new();
        for &errno in errors {
            faults.push(Some(Fault { errno, lasts: false }));
            // Retrying after EINTR is right, and would never end.
            if [EMFILE, ENOMEM, ENOSPC, EIO, EAGAIN].contains(&errno) {
                faults.push(Some(Fault { errno, lasts: true }));
            } else {
                assert_eq!(errno, EINTR);
            }
        }
        faults
    };
    sweep(body, faults_of, 24);
}

/// Runs `body` for each system call that its call under test makes. No error is injected: the body
/// gives [`Trial::run_with`] something to do at that moment, such as stopping a server.
pub fn sweep_moments(body: impl FnMut(&Trial)) {
    sweep(body, |_| vec![None], 3);
}

/// As [`sweep_moments`], but by default it tries every one, for a body that is quick.
pub fn sweep_every_moment(body: impl FnMut(&Trial)) {
    sweep(body, |_| vec![None], u64::MAX);
}
