//! `nodekit cgroup nest`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use cgroupv2::{Controllers, Hierarchy, Nest};
use nodekit_types::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The child cgroup that the processes are moved into
    #[arg(long, value_name = "NAME", default_value = "init")]
    leaf: OsString,
    /// Enable only these controllers, and fail if one is not available [default: all available]
    #[arg(long, value_name = "CONTROLLER,...")]
    controllers: Option<Controllers>,
    /// How long to retry while new processes keep appearing in the root cgroup
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// Continue even if systemd manages the root cgroup
    #[arg(long)]
    ignore_systemd: bool,
    // This replaces the global option, so that the help does not list it.
    #[arg(long, hide = true)]
    json: bool,
    /// The command to run. It replaces this process
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Args {
    /// Returns only if it fails.
    pub fn exec(self) -> anyhow::Result<Infallible> {
        ensure!(!self.json, "cgroup nest prints nothing, so it has no --json option");
        let deadline = Instant::now().checked_add(self.timeout).context("--timeout is too long")?;
        let mut nest = Nest::new(self.leaf).ignore_systemd(self.ignore_systemd);
        if let Some(controllers) = self.controllers {
            nest = nest.controllers(controllers);
        }
        Hierarchy::discover()?.root()?.nest(&nest, deadline)?;

        let (program, arguments) = self.command.split_first().context("no command was given")?;
        let error = Command::new(program).args(arguments).exec();
        Err(error).with_context(|| format!("cannot run {}", printable(program)))
    }
}
