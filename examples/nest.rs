//! Runs a command in a cgroup of its own, from inside a container whose cgroup is busy.
//!
//! As root in a privileged container: `cargo run --example nest -- sh -c 'cat /proc/self/cgroup'`.

use std::error::Error;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use cgroupv2::{Bytes, Controller, Hierarchy, Limits, NestOptions, PageSize};

fn run() -> Result<bool, Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let mut command = Command::new(arguments.next().ok_or("usage: nest COMMAND [ARGUMENT]...")?);
    command.args(arguments);
    let soon = || Instant::now() + Duration::from_secs(10);

    // Move the container's processes, including this one, to /init. The root cgroup can then
    // enable controllers for its children.
    let root = Hierarchy::discover()?.root()?;
    root.nest(&NestOptions::new("init"), soon())?;

    let job = root.child(format!("job-{}", std::process::id()))?;
    let controllers = job.controllers()?;
    println!("{} has: {controllers}", job.path().display());
    let mut limits = Limits::new();
    if controllers.contains(Controller::Memory) {
        limits = limits.memory_max(Bytes::mib(256));
    }
    if job.stats()?.hugetlb().any(|pages| pages.size() == PageSize::MIB_2) {
        limits = limits.hugetlb_max(PageSize::MIB_2, Bytes::mib(64));
    }

    let work = || -> Result<bool, Box<dyn Error>> {
        let plan = job.plan(&limits)?;
        print!("{plan}");
        plan.apply(&job)?;
        let status = job.spawn(command)?.wait()?;
        if let Some(used) = job.stats()?.cpu().and_then(|cpu| cpu.usage()) {
            println!("it used {used:?} of CPU time");
        }
        Ok(status.success())
    };
    let result = work();
    // Kill any process that the command left running, even if the work failed.
    job.kill(soon())?;
    job.remove_tree()?;
    result
}

fn main() -> ExitCode {
    match run() {
        Ok(succeeded) => ExitCode::from(u8::from(!succeeded)),
        Err(error) => {
            eprintln!("nest: {error}");
            ExitCode::from(2)
        }
    }
}
