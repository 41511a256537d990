//! Runs one test in a child process, and cleans up after it.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use crate::cgroup::ScratchCgroup;
use crate::{Need, sandbox};

/// The first argument of a child, followed by the test's name.
pub(crate) const ENTER: &str = "--testkit-enter";

pub(crate) fn try_out(need: Need) -> Result<(), String> {
    supervise(need.name(), &[], false)
        .map_err(|output| output.lines().last().unwrap_or_default().to_owned())
}

/// How long one test may take.
pub(crate) fn time_limit() -> Duration {
    Duration::from_secs(crate::count_from_env("NODEKIT_TEST_SECONDS", 300))
}

pub(crate) fn supervise(name: &str, needs: &[Need], nocapture: bool) -> Result<(), String> {
    let node = needs.iter().any(|need| matches!(need, Need::Node));
    let contained =
        node || needs.iter().any(|need| matches!(need, Need::Container | Need::Controller(_)));
    // A node keeps the limit itself, and then has its loop devices to detach.
    let limit = time_limit() + Duration::from_secs(if node { 60 } else { 0 });
    let cgroup = contained.then(ScratchCgroup::create).transpose();
    let cgroup = cgroup.map_err(|error| format!("cannot make a scratch cgroup: {error}"))?;
    let result = run_child(name, cgroup.as_ref(), limit, nocapture);
    let removed = cgroup.map_or(Ok(()), ScratchCgroup::remove);
    result.map_err(|error| format!("cannot run the test: {error}"))??;
    removed.map_err(|error| format!("cannot remove the scratch cgroup: {error}"))
}

fn run_child(
    name: &str,
    cgroup: Option<&ScratchCgroup>,
    limit: Duration,
    nocapture: bool,
) -> io::Result<Result<(), String>> {
    let scratch = tempfile::Builder::new().prefix("nk").tempdir()?;
    let mut log = tempfile::tempfile()?;
    let mut command = Command::new(env::current_exe()?);
    command.args([ENTER, name]).stdin(Stdio::null());
    command.env(sandbox::SCRATCH, scratch.path().canonicalize()?);
    command.envs(cgroup.map(|cgroup| (sandbox::CGROUP, &cgroup.path)));
    if !nocapture {
        command.stdout(log.try_clone()?).stderr(log.try_clone()?);
    }
    let mut child = command.spawn()?;
    let started = Instant::now();
    let ending = loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(Ok(())),
            Some(status) => break status.to_string(),
            None if started.elapsed() > limit => {
                child.kill()?;
                break format!("killed after {limit:?} (NODEKIT_TEST_SECONDS)");
            }
            None => thread::sleep((started.elapsed() / 8).min(Duration::from_millis(100))),
        }
    };
    let mut output = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut output)?;
    Ok(Err(format!("{ending}\n{}", String::from_utf8_lossy(&output))))
}
