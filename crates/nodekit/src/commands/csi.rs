//! `nodekit csi`.

mod flags;
mod path;
mod schedule;
mod volumes;

use crate::output::{Output, Status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whose CSI path this is, and which volume, plugin and pod or allocation it holds
    Path(path::Args),
    /// Give the Swarm cluster volumes of a compose file, and what keeps them from working
    Volumes(volumes::Args),
    /// Check the flags of `docker volume create`, and give the Engine API body
    Flags(flags::Args),
    /// Say which rule is behind "cannot fulfill requested CSI volume mounts" on each node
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
