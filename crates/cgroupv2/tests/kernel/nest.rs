//! Preparing a populated cgroup for nesting.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use cgroupv2::{
    Controller, Controllers, ErrorKind, Hierarchy, Limits, Nest, Outcome, Rule, Verdict,
};
use rustix::fs::XattrFlags;
use testkit::{Need, Test, sh};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        the_busy_root_is_emptied_once: [HUGETLB],
        the_current_cgroup_is_nested_once: [HUGETLB],
        it_outruns_processes_that_fork_and_join: [HUGETLB],
        several_can_nest_at_once: [HUGETLB],
        a_timeout_counts_processes_in_other_pid_namespaces: [HUGETLB, Need::PidNamespace],
        a_timeout_names_the_remaining_processes: [HUGETLB],
        a_frozen_leaf_is_refused,
        a_missing_controller_changes_nothing: [HUGETLB],
        with_no_controller_it_still_empties,
        a_threaded_child_is_not_an_accident,
        a_cgroup_that_systemd_manages_is_refused: [HUGETLB],
        a_chain_gets_its_controllers_top_down: [HUGETLB],
        a_failed_chain_is_removed: [HUGETLB],
    ])
}

fn the_busy_root_is_emptied_once() {
    let root = root();
    let other = occupy(&root);
    assert_eq!(plain_write(&root, "cgroup.subtree_control", "+hugetlb"), Err(libc::EBUSY));
    let error = refused(root.enable(Controller::Hugetlb), Rule::HasProcesses, libc::EBUSY);
    assert_eq!(error.processes().unwrap(), &root.processes().unwrap());
    assert_eq!(error.controllers(), Some(&Controller::Hugetlb.into()));
    let report = cgroupv2::check([Controller::Hugetlb]);
    assert_eq!(report.findings()[0].message(), error.finding().unwrap().message());
    assert!(root.child_names().unwrap().is_empty(), "the check changed something");

    assert_eq!(root.nest(&Nest::new("init"), soon()).unwrap(), Outcome::Changed);
    let moved = root.open_descendant("init").unwrap().processes().unwrap();
    assert!(moved.len() == 2 && moved.pids().contains(&other) && moved.pids().contains(&me()));
    assert_eq!(root.enabled().unwrap(), root.controllers().unwrap());
    assert_eq!(plain_write(&root, "cgroup.subtree_control", "+hugetlb"), Ok(()));
    assert!(cgroupv2::check([Controller::Hugetlb]).is_clean());

    assert_eq!(crate::common::root().nest(&Nest::new("init"), soon()).unwrap(), Outcome::Unchanged);
    assert_eq!(root.nest(&Nest::new("another"), soon()).unwrap(), Outcome::Unchanged);
    assert_eq!(root.child_names().unwrap(), ["init"]);
}

fn the_current_cgroup_is_nested_once() {
    let service = nested().child("a.service").unwrap();
    service.add_process(me()).unwrap();
    let hierarchy = Hierarchy::discover().unwrap();
    for _ in 0..3 {
        assert_eq!(
            hierarchy.nest_current(&Nest::new("main"), soon()).unwrap().path(),
            service.path()
        );
        assert_eq!(hierarchy.current().unwrap().path(), service.path().join("main"));
    }
    assert!(service.enabled().unwrap().contains(Controller::Hugetlb));
}

fn it_outruns_processes_that_fork_and_join() {
    let root = nested();
    for _ in 0..testkit::count_from_env("NODEKIT_NEST_ROUNDS", 20) {
        let busy = root.create_child("busy").unwrap();
        let mut forker = busy.spawn(shell("while :; do sleep 0.01 & true & wait; done")).unwrap();
        let mut joiner = sleeper(&busy);
        let (stop, joins) = (AtomicBool::new(false), AtomicU64::new(0));
        let nested = thread::scope(|scope| {
            // It puts the process back as fast as the kernel lets it.
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    joins.fetch_add(busy.add_process(joiner.id()).is_ok().into(), Relaxed);
                }
            });
            testkit::wait_until("the joiner runs", || joins.load(Relaxed) > 2);
            let nested = busy.nest(&Nest::new("init"), soon());
            stop.store(true, Relaxed);
            nested
        });
        assert_eq!(nested.unwrap(), Outcome::Changed);
        assert!(busy.enabled().unwrap().contains(Controller::Hugetlb));
        busy.kill(soon()).unwrap();
        forker.wait().and(joiner.wait()).unwrap();
        busy.remove_tree().unwrap();
    }
}

fn several_can_nest_at_once() {
    let root = root();
    (0..20).for_each(|_| _ = occupy(&root));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| root.nest(&Nest::new("init"), soon()).unwrap());
        }
    });
    assert_eq!(root.open_descendant("init").unwrap().processes().unwrap().len(), 21);
}

fn a_timeout_counts_processes_in_other_pid_namespaces() {
    // The process that made this PID namespace is in the root too.
    let root = root();
    let predicted = cgroupv2::check([]);
    assert_eq!(predicted.find("process-unseen").unwrap().detail("unseen"), Some("1"));

    let error =
        refused(root.nest(&Nest::new("init"), testkit::after(0.2)), Rule::UnseenProcesses, None);
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    let left = error.processes().unwrap();
    assert_eq!((left.pids(), left.unseen()), (&[][..], 1));
    assert_eq!(error.not_undone(), ["processes were moved into /sys/fs/cgroup/init"]);
    assert!(root.enabled().unwrap().is_empty());
}

fn a_timeout_names_the_remaining_processes() {
    let root = nested();
    let pids: Vec<_> = (0..50).map(|_| occupy(&root.child("init").unwrap())).collect();
    let (busy, first) = (root.child("busy").unwrap(), *pids.iter().min().unwrap());
    // With one try, it loses if the first process is back before the last has been moved.
    testkit::wait_until("it loses the race", || {
        busy.disable(busy.enabled().unwrap()).unwrap();
        pids.iter().for_each(|pid| busy.add_process(*pid).unwrap());
        let nested = thread::scope(|scope| {
            let nesting = scope.spawn(|| busy.nest(&Nest::new("init"), testkit::after(0.0)));
            while !nesting.is_finished() && busy.add_process(first).is_ok() {}
            nesting.join().unwrap()
        });
        nested.is_err() && {
            let error = refused(nested, Rule::HasProcesses, None);
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            assert_eq!(error.processes().unwrap().pids(), [first]);
            says(&error, &format!("holds 1 process ({first})"));
            true
        }
    });
}

fn a_frozen_leaf_is_refused() {
    root().child("init").unwrap().freeze(soon()).unwrap();
    refused(root().nest(&Nest::new("init"), soon()), Rule::Frozen, None);
}

fn a_missing_controller_changes_nothing() {
    let job = root().child("job").unwrap();
    let pid = occupy(&job);
    let nest = Nest::new("init").controllers([Controller::Hugetlb]);
    let error = refused(job.nest(&nest, soon()), Rule::ControllerNotDelegated, None);
    says(&error, "echo +hugetlb > /sys/fs/cgroup/cgroup.subtree_control");
    assert_eq!(job.nest(&Nest::new("../x"), soon()).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(job.child_names().unwrap().is_empty() && job.processes().unwrap().pids() == [pid]);
}

fn with_no_controller_it_still_empties() {
    let job = root().child("job").unwrap();
    occupy(&job);
    let report = job.check([]);
    assert!(report.find("controllers-none").unwrap().fix().unwrap().contains("check --require"));
    // A deadline that has passed still allows one try.
    assert_eq!(job.nest(&Nest::new("init"), testkit::after(0.0)).unwrap(), Outcome::Changed);
    assert!(job.processes().unwrap().is_empty() && job.is_populated().unwrap());
}

fn a_threaded_child_is_not_an_accident() {
    let root = root();
    root.child("workers").unwrap().make_threaded().unwrap();
    let error = refused(root.nest(&Nest::new("init"), soon()), Rule::Threaded, None);
    says(&error, "remove the threaded cgroup /sys/fs/cgroup/workers");
    assert_eq!(root.child_names().unwrap(), ["workers"]);
}

fn a_cgroup_that_systemd_manages_is_refused() {
    let root = root();
    let mark = |path, name| {
        let unit = root.descendant(path, []).unwrap();
        rustix::fs::fsetxattr(&unit, name, b"1", XattrFlags::empty()).unwrap();
        unit
    };
    let plain = mark("system.slice/a.service", "user.invocation_id");
    let delegated = mark("system.slice/b.service", "user.delegate").child("below").unwrap();
    let unmarked = root.descendant("system.slice/c.scope", []).unwrap();
    assert_eq!(plain.systemd_owns(), Verdict::No);
    root.child("init.scope").unwrap();
    assert_eq!(root.systemd_owns(), Verdict::Unknown);
    sh("mkdir -p /run/systemd/system");
    let verdicts = [&root, &plain, &delegated, &unmarked].map(|cgroup| cgroup.systemd_owns());
    assert_eq!(verdicts, [Verdict::Yes, Verdict::Yes, Verdict::No, Verdict::Unknown]);

    refused(root.nest(&Nest::new("init"), soon()), Rule::SystemdOwned, None);
    assert!(cgroupv2::check([]).find("cgroup-systemd-owned").is_some());
    let gpu = Limits::new().devices(cgroupv2::DeviceRules::standard());
    assert_eq!(plain.plan(&gpu).unwrap().report().findings()[0].code(), "cgroup-systemd-owned");
    assert!(delegated.plan(&gpu).unwrap().report().findings().is_empty());
    root.nest(&Nest::new("init").ignore_systemd(true), soon()).unwrap();

    delegated.add_process(me()).unwrap();
    let report = cgroupv2::check([]);
    assert!(report.find("cgroup-systemd-owned").is_none(), "{report}");
    let checked = report.find("controllers-none").unwrap().paths().next();
    assert_eq!(checked, Some(Path::new("/sys/fs/cgroup/system.slice/b.service")));
}

fn a_chain_gets_its_controllers_top_down() {
    let root = root();
    root.nest(&Nest::new("init").controllers([]), soon()).unwrap();
    let hugetlb = Controllers::from(Controller::Hugetlb);
    let task = root.descendant("a/b/task", &hugetlb).unwrap();
    assert_eq!(task.controllers().unwrap(), hugetlb);
    assert!(task.enabled().unwrap().is_empty());
    occupy(&task);
    assert_eq!(root.descendant("a/b/task", &hugetlb).unwrap().id().unwrap(), task.id().unwrap());
    let error =
        refused(root.descendant("a/b/task/deeper", &hugetlb), Rule::HasProcesses, libc::EBUSY);
    assert_eq!(error.path(), Some(task.path()));
}

fn a_failed_chain_is_removed() {
    let top = nested().child("top").unwrap();
    top.apply(&Limits::new().max_depth(2)).unwrap();
    let error =
        refused(top.descendant("a/b/c", Controller::Hugetlb), Rule::TreeLimit, libc::EAGAIN);
    assert!(top.child_names().unwrap().is_empty());
    assert_eq!(error.not_undone(), ["/sys/fs/cgroup/top enables hugetlb"]);
}
