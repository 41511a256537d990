//! The guard against regressions. It counts allocations, system calls and instructions, which do
//! not depend on the machine's load, and fails where a count is over its budget.

use std::alloc::System;
use std::process::{Command, Stdio};
use std::{env, fs};

use nodekit_benches::busy_node::BusyNode;
use nodekit_benches::containers::{self, Extra};
use nodekit_benches::node::saved_table;
use nodekit_benches::plugin::{self, Plugin};
use nodekit_benches::results::{Call, Kind};
use nodekit_benches::work::{self, Volume};
use nodekit_benches::{crowd, is_quick, live, nodekit, nodekit_runtime, saved_node, sibling};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use testkit::{Need, Test, linux_at_least};

use self::Count::*;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Names the case in the process that strace starts.
const TRACED: &str = "NODEKIT_GUARD_CASE";
/// A path that is looked up just before and just after the work, to mark it in the trace.
const MARK: &str = "/nodekit-guard-mark";
const STATMOUNT: Need = Need::Syscall("statmount", 457);

const MOUNT_EVENTS: Need = Need::Probe("mount-events", || linux_at_least(6, 15));
/// The life cycles that a plugin is taken through, so that starting one more thread hardly counts.
const CYCLES: u64 = 20;
const SAVED_NODE_ALLOCATIONS: u64 = 55_000;

#[derive(Clone, Copy, Debug)]
enum Count {
    Allocations,
    SystemCalls,
    /// The system calls of one life cycle, without those whose number depends on timing.
    CallsPerCycle,
    TablesRead,
}

struct Case {
    name: &'static str,
    needs: &'static [Need],
    /// Sets up, and calls [`counted`] once.
    body: fn(),
    budgets: &'static [(Count, u64)],
}

const CASES: &[Case] = &[
    Case {
        name: "table",
        needs: &[],
        body: || {
            let table = saved_table(10_000);
            counted(|| work::read_table(&table, 10_000));
        },
        budgets: &[(Allocations, 8), (SystemCalls, 20)],
    },
    Case {
        name: "holder",
        needs: &[STATMOUNT],
        body: || {
            let mount_point = live::fill(1_000);
            counted(|| work::find_holder(&mount_point, &mount_point));
        },
        budgets: &[(Allocations, 6), (SystemCalls, 2)],
    },
    Case {
        name: "publish",
        needs: &[STATMOUNT],
        body: || {
            let volume = Volume::stage();
            live::fill(1_000);
            counted(|| volume.publish_and_unpublish());
        },
        budgets: &[(Allocations, 14), (SystemCalls, 24)],
    },
    Case {
        name: "sample_kept",
        needs: &[Need::Container, live::SAMPLING],
        body: || sample(500),
        budgets: &[(Allocations, 0), (SystemCalls, 400)],
    },
    Case {
        name: "sample_unkept",
        needs: &[Need::Container, live::SAMPLING],
        body: || sample(0),
        budgets: &[(Allocations, 0), (SystemCalls, 1_200)],
    },
    Case {
        name: "doctor",
        needs: &[Need::PidNamespace],
        body: || {
            let _node = BusyNode::build();
            counted(|| drop(work::check_node()));
        },
        budgets: &[(Allocations, 145_000), (SystemCalls, 13_000)],
    },
    Case {
        name: "doctor_saved",
        needs: &[],
        body: || check_saved_node(1),
        budgets: &[(Allocations, SAVED_NODE_ALLOCATIONS)],
    },
    Case {
        name: "doctor_saved_larger",
        needs: &[],
        body: || check_saved_node(4),
        budgets: &[(Allocations, 4 * SAVED_NODE_ALLOCATIONS)],
    },
    Case {
        name: "node_calls",
        needs: &[STATMOUNT],
        body: || cycle(&Plugin::example(), Kind::Directory, CYCLES),
        budgets: &[(CallsPerCycle, 250), (TablesRead, 0)],
    },
    Case {
        name: "node_calls_crowded",
        needs: &[Need::PidNamespace, MOUNT_EVENTS],
        body: || cycle_in_crowd(Kind::Directory, CYCLES),
        budgets: &[(CallsPerCycle, 440), (TablesRead, 0)],
    },
    Case {
        name: "ext4_crowded",
        needs: &[Need::PidNamespace, MOUNT_EVENTS, Need::Loop, Need::Program("mkfs.ext4")],
        body: || cycle_in_crowd(Kind::Ext4, 1),
        budgets: &[(TablesRead, 0)],
    },
    Case {
        name: "block_crowded",
        needs: &[Need::PidNamespace, MOUNT_EVENTS, Need::Loop],
        body: || cycle_in_crowd(Kind::Block, 1),
        budgets: &[(TablesRead, 0)],
    },
];

fn check_saved_node(scale: usize) {
    let node = saved_node::save(scale);
    counted(|| work::check_saved_node(&node));
}

fn cycle(plugin: &Plugin, kind: Kind, times: u64) {
    let runtime = plugin::runtime();
    let volume = runtime.block_on(plugin::Volume::create(plugin, "volume", kind));
    counted(|| (0..times).for_each(|_| _ = runtime.block_on(volume.call(Call::CYCLE))));
}

fn cycle_in_crowd(kind: Kind, times: u64) {
    let _detach = testkit::loops::Detach;
    let (plugin, _container) = crowd::small_node();
    crowd::among(2_000, || cycle(&plugin, kind, times));
}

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

/// Whether a line of the trace is a call other than those that wait, wake or carry messages.
fn is_steady(line: &str) -> bool {
    let names = [
        "epoll_wait",
        "epoll_pwait",
        "futex",
        "recvfrom",
        "sched_yield",
        "sendto",
        "write",
        "writev",
    ];
    !line
        .split([' ', '('])
        .filter(|word| !word.is_empty())
        .nth(1)
        .is_some_and(|it| names.contains(&it))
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
        let calls: Vec<_> = between.lines().filter(|line| !line.contains(" resumed>")).collect();
        let calls = &calls[1..calls.len() - 1];
        let count =
            |is_counted: fn(&str) -> bool| calls.iter().filter(|it| is_counted(it)).count() as u64;
        for &(what, budget) in self.budgets {
            let (what, count) = match what {
                Allocations => ("allocations", allocations),
                SystemCalls => ("system calls", count(|_| true)),
                CallsPerCycle => ("system calls a cycle", count(is_steady) / CYCLES),
                TablesRead => ("mount tables read", count(|it| it.contains("/mountinfo\""))),
            };
            hold(self.name, what, count, budget);
        }
    }
}

fn instructions(command: &Command, exit_code: i32) -> u64 {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts"]);
    let output = valgrind.arg(command.get_program()).args(command.get_args()).output().unwrap();
    assert_eq!(
        output.status.code(),
        Some(exit_code),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let counts = fs::read_to_string("counts").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("summary:")?.trim().parse().ok()).unwrap()
}

fn table_instructions() {
    for lines in [10_000, 100_000] {
        let mut command = Command::new(sibling("read-table"));
        let count = instructions(command.arg(saved_table(lines)).arg(lines.to_string()), 0);
        hold(&format!("table of {lines}"), "instructions a line", count / lines as u64, 1_600);
    }
}

fn tree_instructions() {
    let count = instructions(Command::new(nodekit()).arg("mounts").arg(saved_table(10_000)), 0);
    hold("tree", "instructions a line", count / 10_000, 6_300);
}

/// The doctor's time also grows because a large node does not fit in the processor's caches. Its
/// instructions show whether the work itself is linear.
fn doctor_instructions() {
    let scale = if is_quick() { 2 } else { 10 };
    let [small, large] = [1, scale].map(|scale| {
        let mut doctor = Command::new(nodekit());
        instructions(doctor.args(["doctor", "--from"]).arg(saved_node::save(scale)), 1)
    });
    let name = format!("doctor at {scale} times the size");
    hold(&name, "percent of linear instructions", 100 * large / (small * scale as u64), 110);
}

/// The system calls of the example runtime for each further mount in a config.
fn container_mounts() {
    let calls = |extra| {
        let bundle = containers::bundle(extra);
        // The first run creates the mount points.
        containers::run(Command::new(nodekit_runtime()), &bundle);
        let mut strace = Command::new("strace");
        strace.args(["-f", "-qq", "-e", "signal=none", "-o", "trace"]).arg(nodekit_runtime());
        containers::run(strace, &bundle);
        let trace = fs::read_to_string("trace").unwrap();
        trace.lines().filter(|line| !line.contains(" resumed>")).count()
    };
    let stock = calls(Extra::Nothing);
    for (name, extra, budget) in [("bind", Extra::Binds, 7), ("tmpfs", Extra::Tmpfs, 6)] {
        let each = (calls(extra) - stock + containers::MORE / 2) / containers::MORE;
        hold(&format!("a container's {name}"), "system calls", each as u64, budget);
    }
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
    let simulated = testkit::tests![table_instructions: [VALGRIND], tree_instructions: [VALGRIND], doctor_instructions: [VALGRIND]];
    let runtime = Test::new("container_mounts", container_mounts).needs(Need::Program("strace"));
    let runtime = containers::needs().into_iter().fold(runtime, Test::needs);
    testkit::main(traced.chain(simulated).chain([runtime]));
}
