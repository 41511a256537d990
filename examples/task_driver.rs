//! The core of a task driver: it starts a task in a cgroup, watches it from tokio, samples it and
//! kills it on SIGTERM. The cgroup is its only state, so after a crash it finds the task again.
//!
//! As root: `cargo run --example task_driver -- web '{"pids": {"limit": 64}}' sleep 600`.

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cgroupv2::{Cgroup, ErrorKind, Event, Hierarchy, Process, Program, Sampler, Sources, Watcher};
use ocispec_helpers::Resources;
use ocispec_helpers::oci_spec::runtime::LinuxResources;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: task_driver NAME RESOURCES_JSON COMMAND [ARGUMENT]...";

struct Task {
    cgroup: Cgroup,
    /// `None` after a restart. Only a process's parent can wait for it.
    process: Option<Process>,
}

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(30)
}

/// A driver that was killed between creating the cgroup and starting the task leaves it unused.
fn has_run(cgroup: &Cgroup) -> Result<bool> {
    if cgroup.is_populated()? {
        return Ok(true);
    }
    let used = Sampler::new(Sources::CPU).sample(cgroup)?.cpu().and_then(|cpu| cpu.usage());
    Ok(!used.ok_or("cpu.stat has no usage_usec")?.is_zero())
}

impl Task {
    fn start(
        root: &Cgroup,
        path: &str,
        resources: &LinuxResources,
        program: &Program,
    ) -> Result<Self> {
        let (cgroup, report) = Resources::new().create_cgroup(resources, root, path)?;
        report.findings().iter().for_each(|finding| eprintln!("{finding}"));
        match cgroup.start(program) {
            Ok(process) => {
                println!("started process {}", process.id());
                Ok(Self { cgroup, process: Some(process) })
            }
            Err(error) => cgroup.remove().and(Err(error)).map_err(Into::into),
        }
    }

    /// Finds the task of an earlier run. It may have ended since, and must not run twice.
    fn recover(root: &Cgroup, path: &str) -> Result<Option<Self>> {
        match root.open_descendant(path) {
            Ok(cgroup) if !has_run(&cgroup)? => Ok(None),
            Ok(cgroup) => {
                println!("recovered a task with {}", cgroup.processes_in_tree()?);
                Ok(Some(Self { cgroup, process: None }))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns when the task's last process has exited, including any that it left behind.
    async fn ended(&self) -> Result<()> {
        let mut watcher = Watcher::new()?;
        watcher.watch(&self.cgroup)?;
        #[allow(unsafe_code)]
        // SAFETY: a watcher owns its descriptor, and keeps the same one until it is dropped.
        let mut watcher = unsafe { AsyncFd::register_with_interest(watcher, Interest::READABLE) }?;
        loop {
            let mut ready = watcher.readable_mut().await?;
            let events = ready.get_inner_mut().events()?;
            if events.iter().any(|(_, event)| *event == Event::Populated(false)) {
                return Ok(());
            }
            if events.is_empty() {
                ready.clear_ready();
            }
        }
    }

    async fn sample_forever(&self) -> Result<()> {
        let mut sampler = Sampler::new(Sources::CPU);
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        loop {
            ticks.tick().await;
            if let Some(used) = sampler.sample(&self.cgroup)?.cpu().and_then(|cpu| cpu.usage()) {
                println!("used {used:?} of CPU time");
            }
        }
    }

    /// Kills whatever is left, and removes the cgroup. It blocks.
    fn destroy(self) -> cgroupv2::Result<()> {
        self.cgroup.kill(soon())?;
        match self.process {
            Some(mut process) => println!("ended with {}", process.wait(soon())?),
            None => println!("ended"),
        }
        self.cgroup.remove_tree().map(drop)
    }
}

/// Refuses an unknown key, because a misspelt limit would leave the task unlimited.
fn parse_resources(json: &str) -> Result<LinuxResources> {
    let (json, mut unknown) = (serde_json::from_str::<serde_json::Value>(json)?, None);
    let resources = serde_ignored::deserialize(json, |key| unknown = Some(key.to_string()))?;
    unknown.map_or(Ok(resources), |key| Err(format!("there is no resource {key:?}").into()))
}

async fn run() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let mut text =
        || arguments.next().map(OsString::into_string).and_then(|it| it.ok()).ok_or(USAGE);
    let (name, resources) = (text()?, parse_resources(&text()?)?);
    if name.contains('/') {
        return Err("NAME cannot contain a slash, which would lead into another task".into());
    }
    let path = format!("task-driver/task-{name}");
    // In a session of its own, the task outlives the driver and its terminal.
    let program = Program::new(arguments.next().ok_or(USAGE)?).args(arguments).new_session(true);

    let mut terminate = signal(SignalKind::terminate())?;
    let root = Hierarchy::discover()?.root()?;
    let task = match Task::recover(&root, &path)? {
        Some(task) => task,
        None => Task::start(&root, &path, &resources, &program)?,
    };
    tokio::select! {
        ended = task.ended() => ended?,
        failed = task.sample_forever() => failed?,
        _ = terminate.recv() => println!("killing the task"),
    }
    Ok(tokio::task::spawn_blocking(|| task.destroy()).await??)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("task_driver: {error}");
        ExitCode::from(2)
    })
}
