//! Device rules, on real device nodes.

use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use cgroupv2::{
    Cgroup, Device, DeviceAccess, DeviceKind, DeviceRule, DeviceRules, ErrorKind, Limits, Outcome,
    Rule,
};
use rustix::fs::{Access, CWD, FileType, Mode};
use testkit::{Rng, Test};

use crate::common::*;
use crate::sys;

pub fn tests() -> Vec<Test> {
    let mut tests = contained(testkit::tests![
        the_kernel_agrees_with_random_rules,
        the_longest_list_loads,
        others_programs_stay,
        too_many_programs_are_reported,
    ]);
    tests.extend(each_way(
        module_path!(),
        named![rules_bind_and_are_replaced, no_moment_lacks_rules],
    ));
    tests
}

pub fn opens(path: &str) -> bool {
    File::open(path)
        .inspect_err(|error| assert_eq!(error.raw_os_error(), Some(libc::EPERM)))
        .is_ok()
}

pub fn only_null() -> DeviceRules {
    DeviceRules::new().rule("allow c 1:3 rw".parse().unwrap())
}

fn set(job: &Cgroup, rules: DeviceRules) -> Outcome {
    job.apply(&Limits::new().devices(rules)).unwrap()
}

fn joined() -> Cgroup {
    let job = root().child("job").unwrap();
    job.add_process(me()).unwrap();
    job
}

fn rules_bind_and_are_replaced(job: Cgroup) {
    let runs = |script| job.spawn(shell(script)).unwrap().wait().unwrap().success();
    let descriptors = testkit::open_descriptors();
    assert_eq!(set(&job, only_null()), Outcome::Changed);
    assert_eq!(set(&job, only_null()), Outcome::Unchanged);
    assert!(
        runs("echo > /dev/null")
            && !runs("head -c 1 /dev/zero > /dev/null")
            && !runs("mknod n c 1 3")
    );
    assert!(opens("/dev/zero"), "the caller is outside");

    assert_eq!(set(&job, DeviceRules::standard()), Outcome::Changed);
    assert!(
        runs("head -c 1 /dev/zero > /dev/null") && runs("mknod n c 1 3") && !runs("mknod b b 1 3")
    );
    assert_eq!(testkit::open_descriptors(), descriptors);
}

fn no_moment_lacks_rules(job: Cgroup) {
    job.add_process(me()).unwrap();
    set(&job, only_null());
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                assert!(opens("/dev/null") && !opens("/dev/zero"));
            }
        });
        // More than a cgroup could hold, and from two writers at once.
        let writers = [100, 200].map(|major| {
            let job = &job;
            let rule = move |minor| DeviceRule::allow(DeviceAccess::READ).major(major).minor(minor);
            scope.spawn(move || {
                (0..80).for_each(|minor| _ = set(job, only_null().rule(rule(minor))))
            })
        });
        let results = writers.map(|writer| writer.join());
        done.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
    set(&job, DeviceRules::standard());
    assert!(opens("/dev/zero"), "an old program is still there");
}

fn mknod(path: &str, kind: DeviceKind, device: Device) -> bool {
    let kind =
        if kind == DeviceKind::Block { FileType::BlockDevice } else { FileType::CharacterDevice };
    let number = rustix::fs::makedev(device.major(), device.minor());
    rustix::fs::mknodat(CWD, path, kind, Mode::from_raw_mode(0o666), number).is_ok()
}

fn random_rule(rng: &mut Rng) -> DeviceRule {
    if rng.u8(0..4) == 0 {
        // Such a rule is compiled to one comparison. The last two are no device, but would be 1:3
        // if their numbers were packed into a `dev_t`.
        let numbers = [(1, 3), (1, 5), (4095, 3), (0, 1 << 20 | 3), (1 << 12 | 1, 3)];
        let (major, minor) = rng.choice(numbers).unwrap();
        let rule = DeviceRule::allow(DeviceAccess::all()).kind(DeviceKind::Char);
        return rule.major(major).minor(minor);
    }
    let access = DeviceAccess::from_bits_truncate(rng.u8(0..8));
    let mut rule =
        if rng.u8(0..3) > 0 { DeviceRule::allow(access) } else { DeviceRule::deny(access) };
    if let Some(kind) = [Some(DeviceKind::Block), Some(DeviceKind::Char), None][rng.usize(0..3)] {
        rule = rule.kind(kind);
    }
    if rng.bool() {
        rule = rule.major([1, 4095, u32::MAX][rng.usize(0..3)]);
    }
    if rng.bool() { rule.minor([3, 5, (1 << 20) - 1][rng.usize(0..3)]) } else { rule }
}

fn the_kernel_agrees_with_random_rules() {
    let job = joined();
    let numbers = [(1, 3), (1, 5), (4095, 3), (4095, (1 << 20) - 1)]
        .map(|(major, minor)| Device::new(major, minor));
    let nodes = [DeviceKind::Block, DeviceKind::Char]
        .map(|kind| numbers.map(|n| (format!("{kind:?}{n}"), kind, n)));
    let nodes = nodes.concat();
    assert!(nodes.iter().all(|(path, kind, device)| mknod(path, *kind, *device)));

    let mut rng = Rng::with_seed(4);
    let mut answers = [0; 2];
    for _ in 0..testkit::count_from_env("NODEKIT_DEVICE_ROUNDS", 200) {
        let rules: DeviceRules = (0..rng.usize(0..8)).map(|_| random_rule(&mut rng)).collect();
        set(&job, rules.clone());
        for (path, kind, device) in &nodes {
            let may = |mode| rustix::fs::access(path, mode).is_ok();
            let made = mknod("new", *kind, *device) && fs::remove_file("new").is_ok();
            for (access, found) in [
                (DeviceAccess::MKNOD, made),
                (DeviceAccess::empty(), may(Access::EXISTS)),
                (DeviceAccess::READ, may(Access::READ_OK)),
                (DeviceAccess::WRITE, may(Access::WRITE_OK)),
                (DeviceAccess::READ | DeviceAccess::WRITE, may(Access::READ_OK | Access::WRITE_OK)),
            ] {
                assert_eq!(
                    found,
                    rules.allows(*kind, *device, access),
                    "{path} {access} {rules:?}"
                );
                answers[usize::from(found)] += 1;
            }
        }
    }
    assert!(answers[0] < answers[1] * 9 && answers[1] < answers[0] * 9, "{answers:?}");
}

fn the_longest_list_loads() {
    let job = joined();
    let mut rng = Rng::with_seed(5);
    let mut rules = only_null();
    rules.extend((1..DeviceRules::MAX_RULES as u32).map(|n| {
        let access = DeviceAccess::from_bits_truncate(rng.u8(1..8));
        let rule = if rng.bool() { DeviceRule::allow(access) } else { DeviceRule::deny(access) };
        rule.kind(DeviceKind::Char).major(n + 1).minor(n)
    }));
    set(&job, rules.clone());
    assert!(opens("/dev/null") && !opens("/dev/zero"));
    let too_many = Limits::new().devices(rules.rule(DeviceRule::allow(DeviceAccess::all())));
    assert_eq!(job.apply(&too_many).unwrap_err().kind(), ErrorKind::TooLarge);
}

fn others_programs_stay() {
    let job = joined();
    sys::attach_foreign_program(&job, false, false);
    set(&job, only_null());
    set(&job, DeviceRules::standard());
    assert!(!opens("/dev/null"));
}

fn too_many_programs_are_reported() {
    let job = joined();
    (0..64).for_each(|_| sys::attach_foreign_program(&job, true, false));
    let error =
        refused(job.apply(&Limits::new().devices(only_null())), Rule::DeviceProgram, libc::E2BIG);
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}
