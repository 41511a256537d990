//! Delegating a subtree to a user.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use cgroupv2::{
    Bytes, Cgroup, Controller, DeviceRules, Hierarchy, Limits, Nest, Outcome, PageSize, Rule,
};
use testkit::{Test, sh};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        only_the_delegatable_files_change_owner,
        a_user_manages_the_subtree_and_cannot_leave: [HUGETLB, HUGE_2MB],
        a_failed_delegation_is_undone,
    ])
}

fn owned_by_nobody(cgroup: &Cgroup) -> BTreeSet<String> {
    let entries = fs::read_dir(cgroup.path()).unwrap().map(Result::unwrap);
    let owned = entries.filter(|entry| entry.metadata().unwrap().uid() == NOBODY);
    owned.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

fn only_the_delegatable_files_change_owner() {
    let given = nested().child("given").unwrap();
    let below = given.child("below").unwrap();
    assert_eq!(given.delegate(NOBODY, NOBODY).unwrap(), Outcome::Changed);
    assert_eq!(given.delegate(NOBODY, NOBODY).unwrap(), Outcome::Unchanged);

    let list = fs::read_to_string("/sys/kernel/cgroup/delegate").unwrap();
    let present = list.lines().chain(["below"]).filter(|file| given.path().join(file).exists());
    assert_eq!(owned_by_nobody(&given), present.map(str::to_owned).collect());
    assert_eq!(owned_by_nobody(&below).len(), fs::read_dir(below.path()).unwrap().count());
}

fn a_user_manages_the_subtree_and_cannot_leave() {
    let root = nested();
    let [given, also_given] = ["given", "also-given"].map(|name| root.child(name).unwrap());
    given.delegate(NOBODY, NOBODY).unwrap();
    also_given.delegate(NOBODY, NOBODY).unwrap();
    given.add_process(me()).unwrap();
    become_nobody();

    assert_eq!(cgroupv2::check([]).findings()[0].paths().next(), Some(given.path()));
    let ours = Hierarchy::discover().unwrap().nest_current(&Nest::new("main"), soon()).unwrap();
    assert!(cgroupv2::check([Controller::Hugetlb]).is_clean());
    let limits = Limits::new().hugetlb_max(PageSize::MIB_2, Bytes::mib(4));
    let job = ours.child("job").unwrap();
    job.apply(&limits).unwrap();
    let mut child = sleeper(&job);
    job.freeze(soon()).unwrap();
    job.kill(soon()).unwrap();
    child.wait().unwrap();
    refused(
        job.apply(&Limits::new().devices(DeviceRules::new())),
        Rule::DeviceProgram,
        libc::EPERM,
    );
    job.remove().unwrap();

    refused(also_given.add_process(me()), Rule::Containment, libc::EACCES);
    refused(also_given.spawn(sleep()), Rule::Containment, libc::EACCES);
    refused(
        root.open_descendant("init").unwrap().add_process(me()),
        Rule::NotWritable,
        libc::EACCES,
    );
    says(&refused(given.apply(&limits), Rule::NotWritable, libc::EACCES), "whoever delegated it");
    refused(root.child("new"), Rule::NotWritable, libc::EACCES);
    refused(also_given.remove(), Rule::NotWritable, libc::EACCES);
    assert!(root.check([]).find("cgroup-not-writable").is_some());
    assert_eq!(Hierarchy::discover().unwrap().current().unwrap().path(), given.path().join("main"));
}

fn a_failed_delegation_is_undone() {
    let given = root().child("given").unwrap();
    let below = given.child("below").unwrap();
    sh("mount --bind /dev/null /sys/fs/cgroup/given/cgroup.subtree_control");
    let error = given.delegate(NOBODY, NOBODY).unwrap_err();
    assert!(error.not_undone().is_empty(), "{error}");
    assert!(owned_by_nobody(&given).is_empty() && owned_by_nobody(&below).is_empty());
}
