//! The guard against regressions. It counts allocations, system calls and instructions, which do
//! not depend on the machine's load, and fails where a count is over its budget.

use std::alloc::System;
use std::process::{Command, Stdio};
use std::{env, fs};

use nodekit_benches::node::saved_table;
use nodekit_benches::work::{self, Volume};
use nodekit_benches::{live, nodekit, sibling};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use testkit::{Need, Test};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Names the case in the process that strace starts.
const TRACED: &str = "NODEKIT_GUARD_CASE";
/// A path that is looked up just before and just after the work, to mark it in the trace.
const MARK: &str = "/nodekit-guard-mark";
const STATMOUNT: Need = Need::Syscall("statmount", 457);

struct Case {
    name: &'static str,
    needs: &'static [Need],
    /// Sets up, and calls [`counted`] once.
    body: fn(),
    allocations: u64,
    system_calls: u64,
}

const CASES: &[Case] = &[
    Case {
        name: "table",
        needs: &[],
        body: || {
            let table = saved_table(10_000);
            counted(|| work::read_table(&table, 10_000));
        },
        allocations: 8,
        system_calls: 20,
    },
    Case {
        name: "holder",
        needs: &[STATMOUNT],
        body: || {
            let mount_point = live::fill(1_000);
            counted(|| work::find_holder(&mount_point, &mount_point));
        },
        allocations: 6,
        system_calls: 2,
    },
    Case {
        name: "publish",
        needs: &[STATMOUNT],
        body: || {
            let volume = Volume::stage();
            live::fill(1_000);
            counted(|| volume.publish_and_unpublish());
        },
        allocations: 14,
        system_calls: 24,
    },
    Case {
        name: "sample_kept",
        needs: &[Need::Container, live::SAMPLING],
        body: || sample(500),
        allocations: 0,
        system_calls: 400,
    },
    Case {
        name: "sample_unkept",
        needs: &[Need::Container, live::SAMPLING],
        body: || sample(0),
        allocations: 0,
        system_calls: 1_200,
    },
    Case {
        name: "doctor",
        needs: &[Need::PidNamespace],
        body: || {
            let _containers = live::busy_node();
            counted(|| drop(work::check_node()));
        },
        allocations: 75_000,
        system_calls: 8_000,
    },
];

fn sample(descriptors: usize) {
    let cgroups = live::cgroups(&live::cgroup_root(), 100);
    let mut sampler = work::sampler(descriptors);
    counted(|| work::sample(&mut sampler, &cgroups));
}

/// Does `work` once to warm it up, and again between the marks. Prints its allocations.
fn counted(mut work: impl FnMut()) {
    work();
    let _ = fs::metadata(MARK);
    let region = Region::new(ALLOCATOR);
    work();
    let change = region.change();
    let _ = fs::metadata(MARK);
    println!("{}", change.allocations + change.reallocations);
}

fn hold(name: &str, what: &str, count: u64, budget: u64) {
    println!("{name}: {count} {what} of {budget} allowed");
    assert!(count <= budget, "{name} is over its budget of {what}");
}

impl Case {
    fn check(&self) {
        let mut strace = Command::new("strace");
        strace.args(["-f", "-qq", "-e", "signal=none", "-o", "trace"]);
        strace.arg(env::current_exe().unwrap()).env(TRACED, self.name).stderr(Stdio::inherit());
        let output = strace.output().unwrap();
        assert!(output.status.success());
        let allocations = String::from_utf8(output.stdout).unwrap().trim().parse().unwrap();
        let trace = fs::read_to_string("trace").unwrap();
        let [_, between, _] = trace.split(MARK).collect::<Vec<_>>()[..] else { panic!("no marks") };
        // A call that another thread interrupts takes two lines. Each mark leaves part of one.
        let calls = between.lines().filter(|line| !line.contains(" resumed>")).count() as u64 - 2;
        hold(self.name, "allocations", allocations, self.allocations);
        hold(self.name, "system calls", calls, self.system_calls);
    }
}

fn instructions(command: &Command) -> u64 {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts"]);
    let output = valgrind.arg(command.get_program()).args(command.get_args()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let counts = fs::read_to_string("counts").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("summary:")?.trim().parse().ok()).unwrap()
}

fn table_instructions() {
    for lines in [10_000, 100_000] {
        let mut command = Command::new(sibling("read-table"));
        let count = instructions(command.arg(saved_table(lines)).arg(lines.to_string()));
        hold(&format!("table of {lines}"), "instructions a line", count / lines as u64, 1_600);
    }
}

fn tree_instructions() {
    let count = instructions(Command::new(nodekit()).arg("mounts").arg(saved_table(10_000)));
    hold("tree", "instructions a line", count / 10_000, 6_300);
}

fn main() {
    if let Ok(name) = env::var(TRACED) {
        return (CASES.iter().find(|case| case.name == name).unwrap().body)();
    }
    let traced = CASES.iter().map(|case| {
        let test = Test::new(case.name, || case.check()).needs(Need::Program("strace"));
        case.needs.iter().copied().fold(test, Test::needs)
    });
    const VALGRIND: Need = Need::Program("valgrind");
    let simulated = testkit::tests![table_instructions: [VALGRIND], tree_instructions: [VALGRIND]];
    testkit::main(traced.chain(simulated));
}
