//! `nodekit oci`.

mod inputs;
mod replace;
mod wrap;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use ocispec_helpers::cgroupv2::KernelFeatures;
use ocispec_helpers::{
    Changes, Check, Document, Finding, Fix, MountPropagation, Resources, SharesFormula,
};

use self::inputs::{InputArgs, read_config};
use self::replace::replace;
pub use self::wrap::Wrapper;
use crate::output::{Output, Status, write_report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find what keeps a container from starting, and mounts that are covered, leak or do not propagate
    #[command(after_help = "\
Examples:
  nodekit oci check config.json
  crictl inspect ID | nodekit oci check -
  nodekit oci check /run/bundles/web --host 1 --runtime crun --cgroup-driver systemd")]
    Check(InputArgs),
    /// Print the fixed config. The changes and any remaining problems go to standard error
    #[command(after_help = "\
The exit status is 1 if the fixed config still has a warning or an error.

Examples:
  nodekit oci fix config.json --bidirectional /local/csi > fixed.json
  nodekit oci fix /run/bundles/plugin --csi-plugin --in-place")]
    Fix(FixArgs),
    /// Fix the bundle's config if it is a Nomad CSI node plugin's, then execute the runtime
    #[command(after_help = "\
Every other container and subcommand is passed through untouched. The changes go to the runtime's
log, and the exit status is the runtime's. Through a link named runc or crun, nodekit does the same
with the next program of that name on the PATH.

Examples:
  nodekit oci wrap runc run --bundle /run/bundles/plugin plugin
  ln -s \"$(command -v nodekit)\" /usr/local/sbin/runc")]
    Wrap {
        /// The runtime, and its arguments
        #[arg(value_name = "RUNTIME", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Show the cgroup v2 files and values that linux.resources converts to
    #[command(after_help = "Example:\n  nodekit oci resources config.json --shares-formula linear")]
    Resources(ResourcesArgs),
}

#[derive(clap::Args)]
pub struct FixArgs {
    /// A bind mount that must propagate mounts to and from the host (rshared), as a CSI plugin needs
    #[arg(long, value_name = "DEST")]
    bidirectional: Vec<PathBuf>,
    /// A bind mount that must receive new mounts from the host (rslave)
    #[arg(long, value_name = "DEST")]
    host_to_container: Vec<PathBuf>,
    /// A bind mount that must not propagate mounts in either direction (rprivate)
    #[arg(long, value_name = "DEST")]
    private: Vec<PathBuf>,
    /// Find the directory that Nomad or Swarm gives a CSI node plugin, and make its bind bidirectional
    #[arg(long)]
    csi_plugin: bool,
    /// Replace the file atomically instead of printing it. Its mode and owner stay
    #[arg(long)]
    in_place: bool,
    /// Give the container a cgroup namespace and a writable cgroup mount
    #[arg(long)]
    writable_cgroup: bool,
    #[command(flatten)]
    inputs: InputArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Formula {
    /// Used from runc 1.3.2 and crun 1.23: 1024 shares become a weight of 100
    Quadratic,
    /// Used by older runtimes: 1024 shares become a weight of 39
    Linear,
}

#[derive(clap::Args)]
pub struct ResourcesArgs {
    /// A config.json, its bundle directory, or - for standard input
    config: PathBuf,
    /// The formula that converts cpu.shares to cpu.weight
    #[arg(long, value_name = "FORMULA", default_value = "quadratic")]
    shares_formula: Formula,
    /// Skip and list the settings that cgroup v2 does not support, instead of failing
    #[arg(long)]
    omit_unsupported: bool,
    /// Assume a host without swap accounting
    #[arg(long)]
    no_swap: bool,
    /// Assume a host with the BFQ I/O scheduler
    #[arg(long)]
    bfq: bool,
}

impl Command {
    pub fn run(self, out: &mut Output) -> Result<Status> {
        match self {
            Self::Check(inputs) => inputs.load(|config, check| {
                let report = check.run(&config)?;
                let scope =
                    if report.unchecked().is_empty() { "" } else { " in what could be checked" };
                Ok(out.report(&report, &format!("No faults found{scope}.")))
            }),
            Self::Fix(args) => {
                let file = args.in_place.then(|| args.inputs.file_to_replace()).transpose()?;
                args.inputs.load(|config, check| fix(&args, file.as_deref(), config, check, out))
            }
            Self::Wrap { command } => Err(Wrapper::of(&command).exec()),
            Self::Resources(args) => resources(&args, out),
        }
    }
}

fn fix(
    args: &FixArgs,
    file: Option<&Path>,
    mut config: Document,
    check: Check<'_>,
    out: &mut Output,
) -> Result<Status> {
    let mut fix =
        Fix::new().check(check).csi_plugin(args.csi_plugin).writable_cgroup(args.writable_cgroup);
    for (destinations, propagation) in [
        (&args.bidirectional, MountPropagation::Bidirectional),
        (&args.host_to_container, MountPropagation::HostToContainer),
        (&args.private, MountPropagation::None),
    ] {
        for destination in destinations {
            fix = fix.propagation(destination, propagation);
        }
    }
    let changes = fix.apply(&mut config)?;
    match file {
        Some(file) if changes.outcome().is_changed() => replace(file, config.as_str().as_bytes())?,
        Some(_) => {}
        None => _ = out.raw(config.as_str()),
    }
    // A closed or full standard error must not fail the command.
    let _ = write_changes(&changes, &mut io::BufWriter::new(io::stderr().lock()));
    Ok(Status::success_if(changes.remaining().is_clean()))
}

fn write_changes(changes: &Changes, to: &mut impl Write) -> io::Result<()> {
    for change in changes.list() {
        writeln!(to, "changed: {change}")?;
    }
    write_report(to, changes.remaining(), false)?;
    if !changes.remaining().is_clean() {
        writeln!(to, "the config still has faults")?;
    } else if changes.list().is_empty() {
        writeln!(to, "nothing to change")?;
    }
    to.flush()
}

#[derive(serde::Serialize)]
struct ResourcesJson<'a> {
    files: BTreeMap<&'a str, String>,
    writes: &'a [cgroupv2::Write],
    devices: Option<Vec<String>>,
    findings: &'a [Finding],
}

fn resources(args: &ResourcesArgs, out: &mut Output) -> Result<Status> {
    let (config, _) = read_config(&args.config)?;
    let formula = match args.shares_formula {
        Formula::Quadratic => SharesFormula::Quadratic,
        Formula::Linear => SharesFormula::Linear,
    };
    let kernel = KernelFeatures::new().swap(!args.no_swap).bfq(args.bfq);
    let resources =
        Resources::new().shares_formula(formula).omit_unsupported(args.omit_unsupported);
    let converted = resources.convert(&config, &kernel)?;
    let (plan, report) = (converted.plan(), converted.report());
    let devices = plan.devices().map(|it| it.rules().iter().map(ToString::to_string).collect());
    let findings = report.findings();
    let json = ResourcesJson { files: plan.files(), writes: plan.writes(), devices, findings };
    out.json_or(&json, |out| {
        let steps = plan.to_string();
        out.line(if steps.is_empty() { "no limits" } else { steps.trim_end() });
        findings.iter().for_each(|finding| out.finding(finding));
    });
    Ok(Status::success_if(report.is_clean()))
}
