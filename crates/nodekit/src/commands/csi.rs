//! `nodekit csi`.

mod docker;
mod flags;
mod path;
mod schedule;
mod volumes;

use crate::output::{Output, Status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the orchestrator, plugin, volume and pod or allocation that a CSI path belongs to
    Path(path::Args),
    /// List the Swarm cluster volumes of a compose file, and find why they would not work
    Volumes(volumes::Args),
    /// Check the flags of `docker volume create`, and convert them to an Engine API request body
    Flags(flags::Args),
    /// Explain "cannot fulfill requested CSI volume mounts" for each node of a swarm
    Schedule(schedule::Args),
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        match self {
            Self::Path(args) => args.run(out),
            Self::Volumes(args) => args.run(out),
            Self::Flags(args) => args.run(out),
            Self::Schedule(args) => args.run(out),
        }
    }
}
