//! `nodekit cgroup`.

mod nest;
mod stats;

use std::path::PathBuf;

use cgroupv2::Controllers;

use crate::output::{Output, Status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check whether this process can enable controllers for child cgroups, and if not, why
    #[command(after_help = "Example:\n  nodekit cgroup check --require cpu,cpuset,io,memory,pids")]
    Check {
        /// Controllers that must be available
        #[arg(long, value_name = "CONTROLLER,...")]
        require: Vec<Controllers>,
    },
    /// Move the processes of the cgroup namespace's root into a child cgroup, enable controllers in
    /// cgroup.subtree_control, and run a command
    #[command(after_help = "Example, as a container's entrypoint:\n  \
                            nodekit cgroup nest -- nomad agent -config /etc/nomad.d")]
    Nest(nest::Args),
    /// Print the statistics of a cgroup, or of a copy of its directory
    #[command(after_help = "Example:\n  nodekit cgroup stats /sys/fs/cgroup/system.slice --json")]
    Stats {
        /// The cgroup's directory, or a copy of it
        path: PathBuf,
    },
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        match self {
            Self::Check { require } => {
                let report = cgroupv2::check(require.into_iter().collect::<Controllers>());
                Ok(out.report(&report, "This process can enable controllers for child cgroups."))
            }
            Self::Nest(args) => match args.exec()? {},
            Self::Stats { path } => stats::run(&path, out),
        }
    }
}
