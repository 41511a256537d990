//! An example OCI runtime. It is not for production: `docs/runtime.md` lists what it leaves out.

mod config;
mod container;
mod create;
mod error;
mod foreground;
mod init;
mod sys;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use nix::sys::signal::Signal;

use crate::container::Container;
use crate::create::{Options, create};

/// An example OCI runtime. It is not for production: it has no seccomp, AppArmor, SELinux process
/// label or hooks.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The directory for the containers' state [default: /run/nodekit-runtime, or
    /// $XDG_RUNTIME_DIR/nodekit-runtime for other users than root]
    #[arg(long, value_name = "DIR", global = true)]
    root: Option<PathBuf>,
    /// Go on, with a warning, if the config has a setting that this runtime does not apply
    #[arg(long, global = true)]
    ignore_unsupported: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create and start a container, wait for it, and delete it
    Run(Options),
    /// Set a container up, without running its program
    Create(Options),
    /// Run the program of a container that has been created
    Start { id: String },
    /// Print a container's state as JSON
    State { id: String },
    /// Send a signal to a container's first process
    Kill {
        id: String,
        #[arg(default_value = "TERM", value_parser = parse_signal)]
        signal: Signal,
    },
    /// Remove a container that is not running
    Delete {
        /// Kill it first if it is running
        #[arg(long, short)]
        force: bool,
        id: String,
    },
}

fn parse_signal(text: &str) -> Result<Signal> {
    let name = text.to_uppercase();
    let by_name = || format!("SIG{}", name.trim_start_matches("SIG")).parse();
    text.parse::<i32>().map_or_else(|_| by_name(), Signal::try_from).context("no such signal")
}

fn default_root() -> PathBuf {
    let own = std::env::var_os("XDG_RUNTIME_DIR").filter(|_| create::is_rootless());
    own.map_or_else(|| "/run".into(), PathBuf::from).join("nodekit-runtime")
}

fn run(Arguments { root, ignore_unsupported, command }: Arguments) -> Result<ExitCode> {
    let root = root.unwrap_or_else(default_root);
    match command {
        Command::Run(options) => return foreground::run(&root, &options, ignore_unsupported),
        Command::Create(options) => drop(create(&root, &options, ignore_unsupported, None)?),
        Command::Start { id } => Container::load(&root, &id)?.start()?,
        Command::State { id } => println!("{:#}", Container::load(&root, &id)?.state()?),
        Command::Kill { id, signal } => Container::load(&root, &id)?.kill(signal)?,
        Command::Delete { id, force } => Container::load(&root, &id)?.delete(force)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("nodekit-runtime: {}", error::describe(&error));
        ExitCode::FAILURE
    })
}
