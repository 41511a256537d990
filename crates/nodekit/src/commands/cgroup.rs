//! `nodekit cgroup`.

mod nest;
mod stats;

use std::path::PathBuf;

use cgroupv2::Controllers;

use crate::output::{Output, Status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether this process can give controllers to child cgroups, and if not, why
    #[command(after_help = "Example:\n  nodekit cgroup check --require cpu,cpuset,io,memory,pids")]
    Check {
        /// Controllers that must be available
        #[arg(long, value_name = "CONTROLLER,...")]
        require: Vec<Controllers>,
    },
    /// Empty the cgroup namespace's root into a leaf, enable its controllers, and run a command
    #[command(after_help = "Example, as a container's entrypoint:\n  \
                            nodekit cgroup nest -- nomad agent -config /etc/nomad.d")]
    Nest(nest::Arguments),
    /// Print the statistics of a cgroup, or of a copy of its directory
    #[command(after_help = "Example:\n  nodekit cgroup stats /sys/fs/cgroup/system.slice --json")]
    Stats {
        /// The directory
        path: PathBuf,
    },
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        match self {
            Self::Check { require } => {
                let report = cgroupv2::check(require.into_iter().collect::<Controllers>());
                Ok(out.report(&report, "This process can give controllers to child cgroups."))
            }
            Self::Nest(arguments) => match arguments.exec(out)? {},
            Self::Stats { path } => stats::run(&path, out),
        }
    }
}
