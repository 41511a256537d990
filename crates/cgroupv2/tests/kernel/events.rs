//! Events through a watcher.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use cgroupv2::{Cgroup, Event, Resource, Rule, Trigger, WatchId, Watcher};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Rlimit, getrlimit, setrlimit};
use testkit::{Test, after};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        each_change_is_reported_once,
        a_job_between_two_reads_is_reported,
        a_quick_removal_loses_nothing,
        thousands_are_watched_on_one_thread,
        a_trigger_fires_under_pressure: [PSI],
        a_trigger_fires_through_an_outer_poll: [PSI],
        old_stalls_do_not_fire_a_new_trigger: [PSI],
        bad_triggers_are_refused: [PSI],
    ])
}

fn is_readable(watcher: &Watcher, seconds: i64) -> bool {
    let timeout = Timespec { tv_sec: seconds, tv_nsec: 0 };
    assert_eq!(watcher.as_raw_fd(), watcher.as_fd().as_raw_fd());
    poll(&mut [PollFd::new(watcher, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

fn next(watcher: &mut Watcher) -> Vec<Event> {
    watcher.wait(soon()).unwrap().into_iter().map(|(_, event)| event).collect()
}

fn each_change_is_reported_once() {
    let job = root().child("job").unwrap();
    let descriptors = testkit::open_descriptors();
    let mut watcher = Watcher::new().unwrap();
    let id = watcher.watch(&job).unwrap();
    assert_eq!(next(&mut watcher), [Event::Populated(false), Event::Frozen(false)]);
    assert!(!is_readable(&watcher, 0) && watcher.wait(after(0.05)).unwrap().is_empty());

    occupy(&job.child("below").unwrap());
    assert!(is_readable(&watcher, 60));
    assert_eq!(watcher.events().unwrap(), [(id, Event::Populated(true))]);
    job.freeze(soon()).unwrap();
    assert_eq!(next(&mut watcher), [Event::Frozen(true)]);
    job.thaw(soon()).unwrap();
    assert_eq!(next(&mut watcher), [Event::Frozen(false)]);
    job.kill(soon()).unwrap();
    assert_eq!(next(&mut watcher), [Event::Populated(false)]);
    job.remove_tree().unwrap();
    assert_eq!(next(&mut watcher), [Event::Removed]);
    assert!(!watcher.unwatch(id));
    drop(watcher);
    assert_eq!(testkit::open_descriptors(), descriptors);
}

fn a_job_between_two_reads_is_reported() {
    use Event::{Frozen, Populated};
    let job = root().child("job").unwrap();
    let run = || {
        job.spawn(shell("true")).unwrap().wait().unwrap();
        job.wait_empty(soon()).unwrap();
    };
    let mut watcher = Watcher::new().unwrap();
    watcher.watch(&job).unwrap();
    run();
    assert_eq!(next(&mut watcher), [Populated(true), Populated(false), Frozen(false)]);
    for _ in 0..3 {
        run();
        assert_eq!(next(&mut watcher), [Populated(true), Populated(false)]);
    }

    let unused = root().child("unused").unwrap();
    let mut watcher = Watcher::new().unwrap();
    watcher.watch(&unused).unwrap();
    assert_eq!(next(&mut watcher), [Populated(false), Frozen(false)]);
    unused.freeze(soon()).unwrap();
    unused.thaw(soon()).unwrap();
    assert!(watcher.wait(after(0.1)).unwrap().is_empty(), "a notification alone is not a job");
}

fn a_quick_removal_loses_nothing() {
    let root = root();
    let pid = occupy(&root);
    let mut watcher = Watcher::new().unwrap();
    for _ in 0..20 {
        let job = root.create_child("job").unwrap();
        job.add_process(pid).unwrap();
        watcher.watch(&job).unwrap();
        assert_eq!(next(&mut watcher), [Event::Populated(true), Event::Frozen(false)]);
        root.add_process(pid).unwrap();
        job.remove().unwrap();
        assert_eq!(next(&mut watcher), [Event::Populated(false), Event::Removed]);
    }
}

fn thousands_are_watched_on_one_thread() {
    const COUNT: usize = 2000;
    let limit = getrlimit(rustix::process::Resource::Nofile);
    setrlimit(rustix::process::Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .unwrap();
    let top = root().child("top").unwrap();
    let mut watcher = Watcher::new().unwrap();
    let descriptors = testkit::open_descriptors();
    let watch = |n: usize| (watcher.watch(&top.child(n.to_string()).unwrap()).unwrap(), n);
    let numbers: HashMap<WatchId, usize> = (0..COUNT).map(watch).collect();
    assert_eq!(testkit::open_descriptors(), descriptors + COUNT);
    let mut collect = |wanted: Event, count: usize| {
        let mut seen = HashSet::new();
        while seen.len() < count {
            let events = watcher.wait(soon()).unwrap();
            assert!(!events.is_empty(), "only {} got {wanted:?}", seen.len());
            seen.extend(
                events.iter().filter(|(_, event)| *event == wanted).map(|(id, _)| numbers[id]),
            );
        }
        seen
    };
    collect(Event::Frozen(false), COUNT);
    occupy(&top.child("1234").unwrap());
    assert_eq!(collect(Event::Populated(true), 1), HashSet::from([1234]));
    top.freeze(soon()).unwrap();
    collect(Event::Frozen(true), COUNT);
    top.kill(soon()).unwrap();
    top.remove_tree().unwrap();
    collect(Event::Removed, COUNT);
    assert_eq!(testkit::open_descriptors(), descriptors);
}

const STALL: Duration = Duration::from_millis(20);
const WINDOW: Duration = Duration::from_secs(2);

/// Has two processes compete for one CPU.
fn contend(job: &Cgroup) {
    let mut one = rustix::thread::CpuSet::new();
    one.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one).unwrap();
    (0..2).for_each(|_| background(job, "while :; do :; done"));
}

fn a_trigger_fires_under_pressure() {
    let [job, idle] = ["job", "idle"].map(|name| root().child(name).unwrap());
    let mut watcher = Watcher::new().unwrap();
    let id = watcher.watch_pressure(&job, Trigger::some(Resource::Cpu, STALL, WINDOW)).unwrap();
    watcher.watch_pressure(&idle, Trigger::some(Resource::Cpu, STALL, WINDOW)).unwrap();
    contend(&job);
    let events = watcher.wait(soon()).unwrap();
    assert!(
        matches!(events[..], [(from, Event::Pressure(stalled))] if from == id && stalled >= STALL)
    );
    job.kill(soon()).unwrap();
    job.remove().unwrap();
    assert_eq!(next(&mut watcher), [Event::Removed]);
}

fn a_trigger_fires_through_an_outer_poll() {
    let job = root().child("job").unwrap();
    let mut watcher = Watcher::new().unwrap();
    watcher.watch_pressure(&job, Trigger::some(Resource::Cpu, STALL, WINDOW)).unwrap();
    assert!(watcher.events().unwrap().is_empty());
    contend(&job);
    let events = loop {
        assert!(is_readable(&watcher, 60));
        let events = watcher.events().unwrap();
        if !events.is_empty() {
            break events;
        }
    };
    assert!(matches!(events[..], [(_, Event::Pressure(_))]));
}

fn old_stalls_do_not_fire_a_new_trigger() {
    let job = root().child("job").unwrap();
    contend(&job);
    let total =
        || job.stats().unwrap().pressure(Resource::Cpu).unwrap().some().unwrap().total().unwrap();
    let stall = Duration::from_millis(400);
    testkit::wait_until("it has stalled", || total() > stall);
    job.kill(soon()).unwrap();

    let before = total();
    let mut watcher = Watcher::new().unwrap();
    watcher.watch_pressure(&job, Trigger::some(Resource::Cpu, stall, WINDOW)).unwrap();
    job.spawn(shell("true & true & wait")).unwrap().wait().unwrap();
    let events = watcher.wait(after(2.5)).unwrap();
    assert!(events.is_empty() || total() - before >= stall, "{events:?}");
}

fn bad_triggers_are_refused() {
    let job = root().child("job").unwrap();
    let mut watcher = Watcher::new().unwrap();
    let seconds = Duration::from_secs;
    for (stall, window) in [(0, 2), (3, 2), (1, 12)] {
        let trigger = Trigger::full(Resource::Io, seconds(stall), seconds(window));
        refused(watcher.watch_pressure(&job, trigger), Rule::BadValue, None);
    }
    let error = watcher.watch_oom_kills(&job).unwrap_err();
    assert_eq!(error.controllers(), Some(&cgroupv2::Controller::Memory.into()), "{error}");

    let given = root().child("given").unwrap();
    let below = given.child("below").unwrap();
    given.delegate(NOBODY, NOBODY).unwrap();
    become_nobody();
    let odd = Trigger::some(Resource::Cpu, STALL, seconds(1));
    says(
        &refused(watcher.watch_pressure(&below, odd), Rule::BadValue, libc::EINVAL),
        "multiple of 2",
    );
}
