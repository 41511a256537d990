//! The `nodekit` command: it reads its input, calls the libraries, and prints the results.

mod commands;
mod input;
mod output;
mod pasted;
mod sys;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::oci::Wrapper;
use crate::output::{Output, Status};

/// Find and fix mount propagation, cgroup delegation and CSI faults on a container node.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  sudo nodekit doctor
  nodekit reach /local/csi/volume --from 4242 --to 1
  nodekit oci check config.json

Exit status:
  0  Success, and no problem was found.
  1  A warning or an error was found, or the answer is \"no\".
  2  The input was invalid, or the operation failed.";

#[derive(Subcommand)]
enum Command {
    Doctor(commands::doctor::Command),
    Repair(commands::repair::Command),
    Mounts(commands::mounts::Command),
    Reach(commands::reach::Command),
    Bind(commands::bind_unmount::Bind),
    Unmount(commands::bind_unmount::Unmount),
    Health(commands::health::Command),
    /// Check cgroup v2 delegation, prepare a container for nested cgroups, or print statistics
    #[command(subcommand)]
    Cgroup(commands::cgroup::Command),
    /// Check or fix an OCI runtime config, or wrap a runtime
    #[command(subcommand)]
    Oci(commands::oci::Command),
    /// Explain CSI paths, and check Docker Swarm cluster volumes
    #[command(subcommand)]
    Csi(commands::csi::Command),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(nodekit completions bash)")]
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

fn run(command: Command, out: &mut Output) -> anyhow::Result<Status> {
    match command {
        Command::Doctor(command) => command.run(out),
        Command::Repair(command) => command.run(out),
        Command::Mounts(command) => command.run(out),
        Command::Reach(command) => command.run(out),
        Command::Bind(command) => command.run(out),
        Command::Unmount(command) => command.run(out),
        Command::Health(command) => command.run(out),
        Command::Cgroup(command) => command.run(out),
        Command::Oci(command) => command.run(out),
        Command::Csi(command) => command.run(out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodekit", &mut script);
            out.raw(&script);
            Ok(Status::Success)
        }
    }
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    if let Some(wrapper) = Wrapper::requested_by(&words) {
        return Output::new(false).finish(Err(wrapper.exec()));
    }
    let cli = Cli::parse_from(words);
    let mut out = Output::new(cli.json);
    let result = run(cli.command, &mut out);
    out.finish(result)
}
