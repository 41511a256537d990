//! A simulated node never touches the real machine.
//!
//! A seccomp filter kills the test at any system call that is not about memory, threads or time.
//! Unlike an error, that cannot be ignored by the code under test.

use std::thread;
use std::time::Instant;

use csinode::*;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use testkit::{Test, after};

pub fn tests() -> Vec<Test> {
    testkit::tests![
        a_simulator_makes_no_system_call_on_the_machine,
        a_simulator_without_threads_reads_no_mount_table,
    ]
}

const HARMLESS: &[i64] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_exit,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
    // For the message of a failed assertion.
    libc::SYS_write,
];

fn allow_only_harmless_system_calls() {
    let rules = HARMLESS.iter().map(|number| (*number, Vec::new())).collect();
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::KillProcess, SeccompAction::Allow, arch);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// A driver whose only volume is always at this source.
struct Always(Source);

impl Driver for Always {
    fn attach(&self, _: &Request, _: Instant) -> Result<Source> {
        Ok(self.0.clone())
    }

    fn locate(&self, _: &str, _: Instant) -> Result<Location> {
        Ok(Location::Attached(self.0.clone()))
    }
}

fn make_every_call(source: Source, is_block: bool, staging: bool) {
    // An ID this long, and Swarm's paths, turn on further lookups on a real machine.
    let (id, staged, target) = ("0123456789abcdef", "/data/staged/v", "/data/published/v");
    let machine = Simulator::new();
    let node = machine.node(Always(source.clone())).staging(staging);
    let node = node.host(Host::Process(1)).refuse_unknown_reach(true).lock_directory("/run");
    let in_mode = |mode| {
        let options = MountVolume::new().mount_flags(["noatime"]).mount_group("1000");
        let mount = Capability::new(AccessType::Mount, mode, options).unwrap();
        let capability = if is_block { Capability::block(mode) } else { mount };
        Request::new(id, capability).staging_path(staged).secrets([("key", "hunter2")])
    };
    let request = in_mode(AccessMode::SingleNodeWriter);
    let deadline = after(60.0);
    let set_up = || {
        if staging {
            node.stage(&request, staged, deadline)?;
        }
        node.publish(&request, target, deadline)
    };

    assert!(node.check(&["/data/published".as_ref()]).is_clean());
    machine.fail_next_mount(ErrorKind::Other);
    set_up().unwrap_err();
    set_up().unwrap();
    node.publish(&in_mode(AccessMode::SingleNodeSingleWriter), "/second", deadline).unwrap_err();
    machine.kill(&source);
    assert!(node.stats(id, target, deadline).unwrap().finding().is_some());
    set_up().unwrap();
    assert!(node.stats(id, target, deadline).unwrap().finding().is_none());
    node.expand(&ExpandRequest::new(id), target, deadline).unwrap();
    node.delete(id, deadline, || Ok(())).unwrap_err();
    node.unpublish(id, target, deadline).unwrap();
    assert_eq!(node.unstage(id, staged, deadline).is_ok(), staging);
    node.delete(id, deadline, || Ok(())).unwrap();
    assert!(machine.mounts().is_empty());
}

fn run_filtered(restrict: fn()) {
    let filtered = move || {
        restrict();
        allow_only_harmless_system_calls();
        for staging in [true, false] {
            make_every_call(Source::device("/dev/loop0"), true, staging);
            make_every_call(Source::device("/dev/loop0"), false, staging);
            make_every_call(Source::Directory("/srv/v".into()), false, staging);
            make_every_call(Source::Share(Share::new("nfs", "filer:/v")), false, staging);
        }
    };
    thread::spawn(filtered).join().unwrap();
}

fn a_simulator_makes_no_system_call_on_the_machine() {
    run_filtered(|| ());
}

fn a_simulator_without_threads_reads_no_mount_table() {
    run_filtered(|| testkit::deny_syscalls(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN));
}
