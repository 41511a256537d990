//! Each refusal that the core files and one domain controller can show.

use cgroupv2::{Api, CgroupType, Controller, ErrorKind, Limits, Nest, Outcome, Rule};
use libc::{EAGAIN, EBUSY, EEXIST, ENOENT, ENOTDIR, EOPNOTSUPP, EROFS, ESRCH};
use testkit::{Test, sh};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        a_controller_comes_from_the_parent: [HUGETLB],
        an_absent_controller_gets_its_true_reason,
        a_controller_in_use_names_the_child: [HUGETLB],
        an_inner_node_accepts_no_process: [HUGETLB],
        a_threaded_subtree_has_its_own_rules: [HUGETLB],
        not_every_cgroup_can_be_threaded: [HUGETLB],
        a_missing_process_is_named,
        the_limit_on_the_tree_is_found,
        names_clash_with_files: [HUGETLB, HUGE_2MB],
        removal_names_what_prevents_it,
        a_read_only_mount_is_reported,
    ])
}

fn a_controller_comes_from_the_parent() {
    let leaf = nested().descendant("a/b/leaf", []).unwrap();
    let error = refused(leaf.enable(Controller::Hugetlb), Rule::ControllerNotDelegated, ENOENT);
    says(&error, "which /sys/fs/cgroup/a does not pass on");
    assert_eq!(Some(&leaf.check(Controller::Hugetlb).findings()[0]), error.finding());

    // With O_CREAT this would read "permission denied".
    let limits = Limits::new().raw("hugetlb.2MB.max", "0");
    let error = refused(leaf.apply(&limits), Rule::ControllerNotDelegated, ENOENT);
    assert_eq!(error.controllers(), Some(&Controller::Hugetlb.into()));
}

fn an_absent_controller_gets_its_true_reason() {
    let job = root().child("job").unwrap();
    let bound = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    for (controller, v1_name) in [(Controller::Memory, "memory"), (Controller::Io, "blkio")] {
        let on_v1 = bound.contains(&format!(":{v1_name}:"));
        let error = job.enable(controller).unwrap_err();
        assert_eq!(error.rule() == Some(Rule::ControllerOnV1), on_v1, "{error}");
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    let error = job.apply(&Limits::new().raw("nosuch.max", "1")).unwrap_err();
    let kernel_lists_them = job.read("cgroup.stat").unwrap().contains("nr_subsys_");
    assert_eq!(error.rule() == Some(Rule::ControllerMissing), kernel_lists_them, "{error}");
}

fn a_controller_in_use_names_the_child() {
    let root = nested();
    root.descendant("a/b", Controller::Hugetlb).unwrap();
    says(
        &refused(root.disable(Controller::Hugetlb), Rule::ControllerInUse, EBUSY),
        "/sys/fs/cgroup/a still",
    );
    let a = root.child("a").unwrap();
    assert_eq!(a.disable(Controller::Hugetlb).unwrap(), Outcome::Changed);
    assert_eq!(a.disable(Controller::Hugetlb).unwrap(), Outcome::Unchanged);
    root.disable(Controller::Hugetlb).unwrap();
}

fn an_inner_node_accepts_no_process() {
    let root = nested();
    let error = refused(root.add_process(me()), Rule::InnerNode, EBUSY);
    says(&error, "the cgroup of its first process");
    assert_eq!(error.processes().unwrap().pids(), [me()]);
}

fn a_threaded_subtree_has_its_own_rules() {
    let top = nested().child("top").unwrap();
    let [workers, invalid] = ["workers", "invalid"].map(|name| top.child(name).unwrap());
    assert_eq!(workers.make_threaded().unwrap(), Outcome::Changed);
    assert_eq!(workers.make_threaded().unwrap(), Outcome::Unchanged);
    let types = [&top, &workers, &invalid].map(|cgroup| cgroup.cgroup_type().unwrap());
    assert_eq!(
        types,
        [CgroupType::DomainThreaded, CgroupType::Threaded, CgroupType::DomainInvalid]
    );

    refused(top.enable(Controller::Hugetlb), Rule::Threaded, EOPNOTSUPP);
    refused(workers.enable(Controller::Hugetlb), Rule::Threaded, ENOENT);
    refused(workers.processes(), Rule::Threaded, EOPNOTSUPP);
    says(&refused(invalid.add_process(me()), Rule::DomainInvalid, EOPNOTSUPP), "top/workers");
    refused(invalid.nest(&Nest::new("init"), soon()), Rule::DomainInvalid, None);
    assert!(invalid.check([]).find("cgroup-domain-invalid").is_some());
    refused(workers.add_thread(me()), Rule::ThreadOutsideDomain, EOPNOTSUPP);

    let pid = occupy(&top);
    workers.add_thread(pid).unwrap();
    assert_eq!(workers.threads().unwrap().pids(), [pid]);
    assert_eq!(top.processes_in_tree().unwrap().pids(), [pid]);
    refused(workers.kill(soon()), Rule::Threaded, EOPNOTSUPP);
    refused(workers.clone().api(Api::Classic).kill(soon()), Rule::Threaded, EOPNOTSUPP);
    top.kill(soon()).unwrap();
    top.remove_tree().unwrap();
}

fn not_every_cgroup_can_be_threaded() {
    let root = nested();
    let error =
        refused(root.child("a").unwrap().make_threaded(), Rule::CannotBeThreaded, EOPNOTSUPP);
    assert!(error.controllers().unwrap().contains(Controller::Hugetlb));
    let [busy, idle] = ["a/busy", "a/idle"].map(|path| root.descendant(path, []).unwrap());
    let pid = occupy(&busy);
    let error = refused(busy.make_threaded(), Rule::CannotBeThreaded, EOPNOTSUPP);
    assert_eq!(error.processes().unwrap().pids(), [pid]);
    says(&refused(idle.make_threaded(), Rule::CannotBeThreaded, EOPNOTSUPP), "another child");
}

fn a_missing_process_is_named() {
    let job = root().child("job").unwrap();
    refused(job.add_process(i32::MAX as u32), Rule::NoSuchProcess, ESRCH);
    for bad in [0, u32::MAX] {
        assert_eq!(job.add_process(bad).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert!(!job.is_populated().unwrap());
}

fn the_limit_on_the_tree_is_found() {
    let top = root().child("top").unwrap();
    top.apply(&Limits::new().max_descendants(2)).unwrap();
    let b = top.descendant("a/b", []).unwrap();
    let error = refused(b.child("c"), Rule::TreeLimit, EAGAIN);
    says(&error, "cgroup.max.descendants of /sys/fs/cgroup/top is 2");
    assert_eq!(b.check([]).find("cgroup-tree-limit"), error.finding());

    top.apply(&Limits::new().max_descendants(9).max_depth(2)).unwrap();
    says(&refused(b.child("c"), Rule::TreeLimit, EAGAIN), "cgroup.max.depth of /sys/fs/cgroup/top");
    assert!(top.child("a").unwrap().check([]).find("cgroup-tree-limit").is_none());
}

fn names_clash_with_files() {
    let top = nested().child("top").unwrap();
    refused(top.child("cpu.stat"), Rule::NameClash, ENOTDIR);
    refused(top.create_child("cpu.stat"), Rule::NameClash, EEXIST);
    let clash = top.descendant("a/hugetlb.2MB.max", []).unwrap();
    let error = refused(top.enable(Controller::Hugetlb), Rule::NameClash, EEXIST);
    assert_eq!(error.finding().unwrap().paths().next(), Some(clash.path()));
}

fn removal_names_what_prevents_it() {
    let top = root().child("top").unwrap();
    let [empty, busy] = ["empty", "busy"].map(|name| top.child(name).unwrap());
    says(&refused(top.remove(), Rule::NotEmpty, EBUSY), "such as busy");
    let pid = occupy(&busy);
    assert_eq!(
        refused(top.remove_tree(), Rule::NotEmpty, EBUSY).processes().unwrap().pids(),
        [pid]
    );
    assert!(empty.exists());
    assert_eq!(root().remove_tree().unwrap_err().rule(), Some(Rule::NotEmpty));
}

fn a_read_only_mount_is_reported() {
    sh("mount -o remount,bind,ro /sys/fs/cgroup");
    let error = refused(root().nest(&Nest::new("init"), soon()), Rule::ReadOnly, EROFS);
    assert_eq!(cgroupv2::check([]).find("cgroup-read-only"), error.finding());
}
