//! `nodekit csi volumes`.

use std::path::PathBuf;

use anyhow::ensure;
use csiswarm::{Compose, Plan, Volume};
use nodekit_types::text::printable;

use crate::input;
use crate::output::{Output, Status};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit csi volumes compose.yml --stack web
  nodekit csi volumes compose.yml --stack web --commands > create-volumes.sh

${VAR} is replaced from the environment, as in `docker stack deploy`.")]
pub struct Args {
    /// The compose file, or - for standard input
    compose: PathBuf,
    /// The stack's name, which prefixes the names of its volumes
    #[arg(long, value_name = "NAME")]
    stack: Option<String>,
    /// Print only a shell script that creates the volumes. Passwords in it are not masked
    #[arg(long)]
    commands: bool,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        ensure!(!(self.commands && out.is_json()), "--commands cannot be used with --json");
        let plan = input::parse(&self.compose, Compose::MAX_BYTES, |bytes| self.plan(bytes))?;
        let print = if self.commands { print_commands } else { print_summary };
        out.json_or(&plan, |out| print(&plan, out));
        Ok(Status::success_if(plan.report().is_clean()))
    }

    fn plan(&self, bytes: &[u8]) -> csiswarm::Result<Plan> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let compose = Compose::parse(bytes)?.variables(variables);
        match &self.stack {
            Some(stack) => compose.stack(stack).plan(),
            None => compose.plan(),
        }
    }
}

fn print_commands(plan: &Plan, out: &mut Output) {
    for finding in plan.report().findings() {
        let (severity, code) = (finding.severity(), finding.code());
        out.line(format_args!("# {severity}[{code}]: {}", printable(finding.message())));
    }
    let commands = Vec::from_iter(plan.volumes().iter().map(Volume::to_command));
    // A shell without $'...', such as dash, would pass on other text and report no error.
    if commands.iter().any(|command| command.contains("$'")) {
        out.line("[ $'a' = a ] || { echo 'run this script with bash' >&2; exit 2; }");
    }
    if let [command] = &commands[..] {
        out.line(command);
    } else if !commands.is_empty() {
        // A volume that already exists must not stop the others, and a failure must not be lost.
        out.line("failed=0");
        commands.iter().for_each(|command| out.line(format_args!("{command} || failed=1")));
        out.line("[ $failed = 0 ]");
    }
}

fn print_summary(plan: &Plan, out: &mut Output) {
    plan.volumes().iter().for_each(|volume| out.line(summary(volume)));
    let if_clean = match plan.mounts() {
        [] => "The file mounts no cluster volumes.",
        _ => "The cluster mounts are valid, provided that their volumes exist.",
    };
    out.report(plan.report(), if_clean);
}

/// Describes a volume in one line. It leaves out anything that could be a password.
pub fn summary(volume: &Volume) -> String {
    let capability = volume.capability();
    let parts = [
        Some(format!("driver {}", volume.driver())),
        Some(format!("type {}", capability.access_type())),
        volume.group().map(|group| format!("group {group}")),
        Some(format!("scope {}, sharing {}", volume.scope(), volume.sharing())),
        Some(format!("CSI mode {}", capability.access_mode())),
        volume.required_bytes().map(|bytes| format!("at least {bytes} bytes")),
        volume.limit_bytes().map(|bytes| format!("at most {bytes} bytes")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    format!("volume {}: {}", printable(volume.name()), printable(&parts.join(", ")))
}
