//! `nodekit csi volumes`.

use std::path::PathBuf;

use anyhow::{Context, bail};
use csiswarm::{Compose, Plan, Volume};
use nodekit_types::text::printable;

use crate::input;
use crate::output::{Output, Status};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit csi volumes compose.yml --stack web
  nodekit csi volumes compose.yml --stack web --commands > create-volumes.sh

${VAR} is filled in from the environment, as docker stack deploy does.")]
pub struct Args {
    /// The compose file, or - for standard input
    compose: PathBuf,
    /// The stack's name, which prefixes the names of its volumes
    #[arg(long, value_name = "NAME")]
    stack: Option<String>,
    /// Print only the commands that create the volumes, with any passwords in them
    #[arg(long)]
    commands: bool,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        if self.commands && out.is_json() {
            bail!("--commands prints a shell script, so it does not go with --json");
        }
        let bytes = input::read(&self.compose, Compose::MAX_BYTES)?;
        let plan = self.plan(&bytes).with_context(|| printable(&self.compose).to_string())?;
        let status = Status::well_if(plan.report().is_clean());
        if out.is_json() {
            out.json(&plan);
        } else if self.commands {
            for finding in plan.report().findings() {
                let (severity, code) = (finding.severity(), finding.code());
                out.line(format_args!("# {severity}[{code}]: {}", printable(finding.message())));
            }
            plan.volumes().iter().for_each(|volume| out.line(volume.to_command()));
        } else {
            plan.volumes().iter().for_each(|volume| out.line(summary(volume)));
            let all_well = match plan.mounts() {
                [] => "the file mounts no cluster volume",
                _ => "the cluster mounts are sound, provided that their volumes exist",
            };
            out.report(plan.report(), all_well);
        }
        Ok(status)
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

/// One line on a volume, with nothing in it that could be a password.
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
