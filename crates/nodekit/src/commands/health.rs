//! `nodekit health`.

use std::path::PathBuf;

use mountns::Health;

use crate::input::Seconds;
use crate::output::{Output, Status};

/// Check whether the mount at PATH is healthy, unmounted, broken or hung
#[derive(clap::Args)]
#[command(after_help = "Example:
  nodekit health /mnt/share --timeout 1

The exit status is 0 only if the mount is healthy.")]
pub struct Command {
    /// The mount point
    path: PathBuf,
    /// Report the mount as hung if it has not answered after this long
    #[arg(long, value_name = "SECONDS", default_value = "5")]
    timeout: Seconds,
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let health = Health::probe(&self.path, self.timeout.deadline())?;
        out.json_or(&health, |out| out.line(health));
        Ok(Status::success_if(health == Health::Healthy))
    }
}
