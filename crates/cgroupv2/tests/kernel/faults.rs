//! Fault sweeps: each system call of a call fails in turn.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cgroupv2::{
    Api, Bytes, Cgroup, Controller, DeviceRules, Error, Event, Hierarchy, Limits, Nest, Outcome,
    PageSize, Program, Result, Rule, Watcher,
};
use rustix::process::{Pid, Signal, WaitOptions};
use testkit::{Test, Trial, sweep_faults};

use crate::common::*;
use crate::devices::opens;

pub fn tests() -> Vec<Test> {
    let sweeps: &[Named] =
        named![apply, create, nest, kill, freeze_and_thaw, remove, delegate, start, fork];
    let mut tests = testkit::tests![discover, check, watch, watch_a_finished_job];
    for &(name, sweep) in sweeps {
        for (way, api) in [("auto", Api::Auto), ("classic", Api::Classic)] {
            let name = Test::name_in(module_path!(), &format!("{name}::{way}"));
            tests.push(Test::new(name, move || sweep(with_a_bystander().api(api))));
        }
    }
    tests.into_iter().map(|test| test.needs(HUGETLB).needs(HUGE_2MB)).collect()
}

/// The nested root, with a cgroup and a process that no call may touch.
fn with_a_bystander() -> Cgroup {
    let root = nested();
    occupy(&root.descendant("bystander/task", Controller::Hugetlb).unwrap());
    root
}

/// The owner and the text of the files that the calls change, in every cgroup.
#[derive(Debug, Default, PartialEq)]
struct Snapshot(BTreeMap<PathBuf, (u32, String)>);

impl Snapshot {
    const FILES: [&str; 6] = [
        "cgroup.procs",
        "cgroup.subtree_control",
        "cgroup.freeze",
        "cgroup.max.depth",
        "hugetlb.2MB.max",
        "hugetlb.2MB.rsvd.max",
    ];

    fn take() -> Self {
        let (mut snapshot, mut pending) = (Self::default(), vec![PathBuf::from("/sys/fs/cgroup")]);
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap()) {
                let mut text = String::new();
                if entry.file_type().unwrap().is_dir() {
                    pending.push(entry.path());
                } else if Self::FILES.iter().any(|file| entry.file_name() == *file) {
                    text = fs::read_to_string(entry.path()).unwrap();
                } else {
                    continue;
                }
                snapshot.0.insert(entry.path(), (entry.metadata().unwrap().uid(), text));
            }
        }
        snapshot
    }

    /// The paths that have changed, come or gone since it was taken.
    fn changes(&self) -> Vec<PathBuf> {
        let now = Self::take();
        let gone = self.0.keys().filter(|path| !now.0.contains_key(*path));
        let changed = now.0.keys().filter(|path| self.0.get(*path) != now.0.get(*path));
        gone.chain(changed).cloned().collect()
    }
}

/// Asserts that `error` is the injected one, and blames no rule for it.
#[track_caller]
fn assert_is_injected(error: &Error, trial: &Trial) {
    assert!(trial.was_disturbed(), "{error}");
    assert_eq!(error.errno(), trial.errno(), "{error}");
    // The kernel refuses a move with ENOSPC for this one reason.
    let is_a_move = error.rule() == Some(Rule::EmptyCpuset) && error.to_string().contains("move");
    assert!(error.rule().is_none() || is_a_move, "{error}");
}

/// Makes the call, and asserts that it stays inside `scope` and lists what it leaves behind.
/// Gives the result, and the paths that changed.
#[track_caller]
fn disturb<T: Send>(
    trial: &Trial,
    scope: &Path,
    call: impl FnOnce() -> Result<T> + Send,
) -> (Result<T>, Vec<PathBuf>) {
    let before = Snapshot::take();
    let result = trial.run(call);
    let changes = before.changes();
    assert!(changes.iter().all(|path| path.starts_with(scope)), "{changes:?}");
    if let Err(error) = &result {
        assert_is_injected(error, trial);
        assert!(changes.is_empty() || !error.not_undone().is_empty(), "{error}: {changes:?}");
    }
    (result, changes)
}

fn lists(error: &Error, words: &str) -> bool {
    error.not_undone().iter().any(|change| change.contains(words))
}

fn clear(job: &Cgroup) {
    job.kill(soon()).unwrap();
    job.remove_tree().unwrap();
}

fn apply(root: Cgroup) {
    let job = root.child("job").unwrap();
    job.add_process(me()).unwrap();
    let limits = |depth, mib, device: &str| {
        let rules = DeviceRules::new().rule(format!("allow c {device} rw").parse().unwrap());
        Limits::new().max_depth(depth).hugetlb_max(PageSize::MIB_2, Bytes::mib(mib)).devices(rules)
    };
    let (old, new) = (limits(5, 8, "1:3"), limits(3, 2, "1:5"));
    let devices = || ["/dev/null", "/dev/zero"].map(opens);
    let assert_is_new = || {
        let files = ["cgroup.max.depth", "hugetlb.2MB.max", "hugetlb.2MB.rsvd.max"];
        assert_eq!(files.map(|file| job.read(file).unwrap()), ["3", "2097152", "2097152"]);
        assert_eq!(devices(), [false, true]);
    };
    sweep_faults(|trial| {
        job.apply(&old).unwrap();
        match disturb(trial, job.path(), || job.apply(&new)) {
            (Ok(outcome), _) => {
                assert_eq!(outcome, Outcome::Changed);
                assert_is_new();
            }
            (Err(error), changes) => {
                let rules_stay = devices() != [true, false];
                assert_eq!(lists(&error, "device rules"), rules_stay, "{error}");
                assert_eq!(error.not_undone().len(), changes.len() + usize::from(rules_stay));
                for path in &changes {
                    assert!(lists(&error, path.file_name().unwrap().to_str().unwrap()), "{error}");
                }
                assert!(error.not_undone().is_empty() || trial.fault_lasted(), "{error}");
            }
        }
        job.apply(&new).unwrap();
        assert_is_new();
        assert_eq!(job.apply(&new).unwrap(), Outcome::Unchanged);
    });
}

fn create(root: Cgroup) {
    sweep_faults(|trial| {
        let job = root.create_child("job").unwrap();
        let call = || job.descendant("a/b/task", Controller::Hugetlb);
        let assert_is_made = |task: Cgroup| {
            assert_eq!(task.path(), job.path().join("a/b/task"));
            assert!(task.path().join("hugetlb.2MB.max").exists());
        };
        match disturb(trial, job.path(), call).0 {
            Ok(task) => assert_is_made(task),
            Err(error) => {
                for path in ["a", "a/b", "a/b/task"].map(|path| job.path().join(path)) {
                    let is_listed = lists(&error, &format!("{} was created", path.display()));
                    assert_eq!(is_listed, path.exists(), "{error}");
                    assert!(!is_listed || trial.fault_lasted(), "{error}");
                }
                assert_eq!(lists(&error, "job enables"), !job.enabled().unwrap().is_empty());
            }
        }
        assert_is_made(call().unwrap());
        clear(&job);
    });
}

fn nest(root: Cgroup) {
    let parked = root.child("parked").unwrap();
    let pids = [occupy(&parked), occupy(&parked)];
    sweep_faults(|trial| {
        let job = root.create_child("job").unwrap();
        pids.iter().for_each(|pid| job.add_process(*pid).unwrap());
        let call = || job.nest(&Nest::new("init"), soon());
        let assert_is_nested = || {
            assert!(job.enabled().unwrap().contains(Controller::Hugetlb));
            assert_eq!(job.open_descendant("init").unwrap().processes().unwrap().len(), 2);
        };
        match disturb(trial, job.path(), call) {
            (Ok(_), _) => assert_is_nested(),
            (Err(error), changes) => {
                assert_eq!(error.not_undone().len(), usize::from(!changes.is_empty()), "{error}");
                assert_eq!(lists(&error, "were moved"), job.processes().unwrap().len() < 2);
            }
        }
        call().unwrap();
        assert_is_nested();
        pids.iter().for_each(|pid| parked.add_process(*pid).unwrap());
        job.remove_tree().unwrap();
    });
}

fn kill(root: Cgroup) {
    sweep_faults(|trial| {
        let job = root.create_child("job").unwrap();
        let children = [sleeper(&job), sleeper(&job.child("below").unwrap())];
        match disturb(trial, job.path(), || job.kill(soon())).0 {
            Ok(outcome) => {
                assert!(outcome.is_changed() && !job.is_populated().unwrap());
                assert_eq!(job.read("cgroup.freeze").unwrap(), "0");
            }
            Err(error) => {
                let is_frozen = job.read("cgroup.freeze").unwrap() == "1";
                assert_eq!(lists(&error, "cgroup.freeze is 1"), is_frozen, "{error}");
                assert!(!is_frozen || trial.errno() != Some(libc::EMFILE), "{error}");
                match lists(&error, "SIGKILL") {
                    true => job.wait_empty(soon()).unwrap(),
                    false => assert_eq!(job.processes_in_tree().unwrap().len(), 2, "{error}"),
                }
            }
        }
        clear(&job);
        children.into_iter().for_each(|mut child| assert!(!child.wait().unwrap().success()));
    });
}

fn freeze_and_thaw(root: Cgroup) {
    let job = root.child("job").unwrap();
    occupy(&job);
    for freeze in [true, false] {
        let set = |frozen| if frozen { job.freeze(soon()) } else { job.thaw(soon()) };
        sweep_faults(|trial| {
            set(!freeze).unwrap();
            match disturb(trial, job.path(), || set(freeze)) {
                (Ok(outcome), _) => {
                    assert!(outcome.is_changed() && job.is_frozen().unwrap() == freeze)
                }
                (Err(error), changes) => assert_eq!(error.not_undone().len(), changes.len()),
            }
            set(freeze).unwrap();
            assert_eq!(job.is_frozen().unwrap(), freeze);
        });
    }
}

fn remove(root: Cgroup) {
    sweep_faults(|trial| {
        let job = root.create_child("job").unwrap();
        ["a/b", "c"].into_iter().for_each(|path| drop(job.descendant(path, []).unwrap()));
        match disturb(trial, job.path(), || job.remove_tree()) {
            (Ok(outcome), _) => assert!(outcome.is_changed() && !job.path().exists()),
            (Err(error), changes) => assert_eq!(error.not_undone().is_empty(), changes.is_empty()),
        }
        job.remove_tree().unwrap();
        assert!(!job.path().exists());
    });
}

fn delegate(root: Cgroup) {
    sweep_faults(|trial| {
        let job = root.create_child("job").unwrap();
        job.child("below").unwrap();
        let call = || job.delegate(NOBODY, NOBODY);
        let (result, _) = disturb(trial, job.path(), call);
        if let Err(error) = &result {
            assert!(error.not_undone().is_empty() || trial.fault_lasted(), "{error}");
        }
        let retried = call().unwrap();
        assert!(result.is_err() || retried == Outcome::Unchanged);
        for path in ["", "cgroup.procs", "below", "below/cgroup.freeze"] {
            assert_eq!(fs::metadata(job.path().join(path)).unwrap().uid(), NOBODY);
        }
        clear(&job);
    });
}

/// Sweeps a call that starts a process in `job` and returns its id. The process must keep running.
fn sweep_a_start(root: &Cgroup, call: impl Fn(&Cgroup) -> Result<u32> + Sync) {
    let job = root.child("job").unwrap();
    let (before, descriptors) = (children(), testkit::open_descriptors());
    sweep_faults(|trial| {
        match trial.run(|| call(&job)) {
            Ok(pid) => {
                assert_eq!(job.processes().unwrap().pids(), [pid]);
                let pid = Pid::from_raw(pid.cast_signed()).unwrap();
                rustix::process::kill_process(pid, Signal::KILL).unwrap();
                rustix::process::waitpid(Some(pid), WaitOptions::empty()).unwrap();
            }
            // A child that cannot write its report can only exit.
            Err(error) if error.errno().is_none() => assert!(trial.was_disturbed(), "{error}"),
            Err(error) => assert_eq!(error.errno(), trial.errno(), "{error}"),
        }
        assert_eq!(children(), before);
        job.wait_empty(soon()).unwrap();
        testkit::wait_until("all is closed", || testkit::open_descriptors() == descriptors);
    });
}

fn start(root: Cgroup) {
    let null = || fs::File::open("/dev/null").unwrap();
    let program = Program::new("sleep").arg("600").stdin(null()).current_dir("/");
    sweep_a_start(&root, |job| job.start(&program).map(|process| process.id()));
}

fn fork(root: Cgroup) {
    let idle = || loop {
        rustix::event::pause();
    };
    sweep_a_start(&root, |job| Ok(crate::sys::fork_into(job, libc::CLONE_NEWCGROUP, idle)?.id()));
}

fn discover() {
    let own = nested().open_descendant("init").unwrap();
    sweep_faults(|trial| match trial.run(|| Hierarchy::discover()?.current()) {
        Ok(found) => assert_eq!(found.path(), own.path()),
        Err(error) => assert!(trial.was_disturbed() && error.rule().is_none(), "{error}"),
    });
}

/// A check that is disturbed finds the fault or admits that it could not look, and invents none.
fn check() {
    let codes = ["cgroup-has-processes", "cgroup-unreadable", "controllers-available"];
    sweep_faults(|trial| {
        let report = trial.run(|| cgroupv2::check([Controller::Hugetlb]));
        assert!(!report.is_clean(), "{report}");
        assert!(
            report.findings().iter().all(|finding| codes.contains(&finding.code())),
            "{report}"
        );
    });
}

fn watch() {
    let job = root().child("job").unwrap();
    occupy(&job);
    sweep_faults(|trial| {
        let mut watcher = Watcher::new().unwrap();
        let id = watcher.watch(&job).unwrap();
        let events = trial.run(|| watcher.wait(soon())).or_else(|_| watcher.wait(soon()));
        assert_eq!(events.unwrap(), [(id, Event::Populated(true)), (id, Event::Frozen(false))]);
    });
}

fn watch_a_finished_job() {
    let job = root().child("job").unwrap();
    sweep_faults(|trial| {
        let mut watcher = Watcher::new().unwrap();
        watcher.watch(&job).unwrap();
        job.start(&Program::new("true")).unwrap().wait(soon()).unwrap();
        job.wait_empty(soon()).unwrap();
        let events = trial.run(|| watcher.wait(soon())).or_else(|_| watcher.wait(soon()));
        let events: Vec<_> = events.unwrap().into_iter().map(|(_, event)| event).collect();
        assert_eq!(events, [Event::Populated(true), Event::Populated(false), Event::Frozen(false)]);
    });
}
