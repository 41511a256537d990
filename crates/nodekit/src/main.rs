//! The `nodekit` command: it gathers, calls the crates, and prints.

mod commands;
mod deputy;
mod input;
mod output;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::output::{Output, Status};

/// Find and fix mount propagation, cgroup delegation and CSI faults on a container node.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    /// Print JSON for programs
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

Exit status: 0 all is well; 1 a warning, an error finding or a \"no\"; 2 bad input or a failed operation.";

#[derive(Subcommand)]
enum Command {
    Doctor(commands::doctor::Command),
    Mounts(commands::mounts::Command),
    Reach(commands::reach::Command),
    Bind(commands::mounting::Bind),
    Unmount(commands::mounting::Unmount),
    Health(commands::mounting::Health),
    /// Check, prepare and read cgroup v2
    #[command(subcommand)]
    Cgroup(commands::cgroup::Command),
    /// Check and mend an OCI runtime config
    #[command(subcommand)]
    Oci(commands::oci::Command),
    /// Read CSI paths and Swarm cluster volumes
    #[command(subcommand)]
    Csi(commands::csi::Command),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(nodekit completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn run(command: Command, out: &mut Output) -> anyhow::Result<Status> {
    match command {
        Command::Doctor(command) => command.run(out),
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
            Ok(Status::Well)
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut out = Output::new(cli.json);
    let result = run(cli.command, &mut out);
    out.finish(result)
}
