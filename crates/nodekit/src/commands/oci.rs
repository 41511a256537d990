//! `nodekit oci`.

mod subject;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use nodekit_types::text::printable;
use ocispec_helpers::cgroupv2::Kernel;
use ocispec_helpers::{Changes, Finding, Fix, Flow, Resources, SharesFormula};

use self::subject::{Subject, read_config};
use crate::output::{Output, Status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find mounts that are hidden, do not propagate or leak, and faulty cgroup settings
    #[command(after_help = "\
Examples:
  nodekit oci check config.json
  nodekit oci check /run/bundles/web --host 1 --runtime crun --cgroup-driver systemd")]
    Check(Subject),
    /// Print the config mended, and on standard error what changed and what is still wrong
    #[command(after_help = "\
The exit status is 1 if the mended config still has a warning or an error.

Example:
  nodekit oci fix config.json --bidirectional /local/csi > mended.json")]
    Fix(FixArguments),
    /// Show the cgroup v2 files that linux.resources comes to
    #[command(after_help = "Example:\n  nodekit oci resources config.json --shares-formula linear")]
    Resources(ResourcesArguments),
}

#[derive(clap::Args)]
pub struct FixArguments {
    /// A bind whose mounts must reach the host, and the reverse, as a CSI plugin's must
    #[arg(long, value_name = "DEST")]
    bidirectional: Vec<PathBuf>,
    /// A bind that must see the host's later mounts
    #[arg(long, value_name = "DEST")]
    host_to_container: Vec<PathBuf>,
    /// A bind that no later mount may cross
    #[arg(long, value_name = "DEST")]
    private: Vec<PathBuf>,
    /// Give the container a cgroup namespace and a writable cgroup mount
    #[arg(long)]
    writable_cgroup: bool,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Formula {
    /// As runc from 1.3.2 and crun from 1.23: 1024 shares are a weight of 100
    Quadratic,
    /// As older runtimes: 1024 shares are a weight of 39
    Linear,
}

#[derive(clap::Args)]
pub struct ResourcesArguments {
    /// A config.json, its bundle directory, or - for standard input
    config: PathBuf,
    /// How cpu.shares becomes cpu.weight
    #[arg(long, value_name = "FORMULA", default_value = "quadratic")]
    shares_formula: Formula,
    /// List what cgroup v2 cannot express, instead of failing
    #[arg(long)]
    omit_unsupported: bool,
    /// Plan for a host without swap accounting
    #[arg(long)]
    no_swap: bool,
    /// Plan for a host with the BFQ scheduler
    #[arg(long)]
    bfq: bool,
}

impl Command {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        match self {
            Self::Check(subject) => {
                let (config, surroundings) = subject.load()?;
                Ok(out.report(&surroundings.check().run(&config)?, "no fault found"))
            }
            Self::Fix(arguments) => fix(arguments, out),
            Self::Resources(arguments) => resources(&arguments, out),
        }
    }
}

fn fix(arguments: FixArguments, out: &mut Output) -> anyhow::Result<Status> {
    let (mut config, surroundings) = arguments.subject.load()?;
    let mut fix = Fix::new().check(surroundings.check()).writable_cgroup(arguments.writable_cgroup);
    for (destinations, flow) in [
        (arguments.bidirectional, Flow::Bidirectional),
        (arguments.host_to_container, Flow::HostToContainer),
        (arguments.private, Flow::None),
    ] {
        fix = destinations.iter().fold(fix, |fix, destination| fix.flow(destination, flow));
    }
    let changes = fix.apply(&mut config)?;
    out.raw(config.as_str().as_bytes());
    // The config and the exit status stand even if nobody reads this.
    let _ = tell(&changes, &mut io::BufWriter::new(io::stderr().lock()));
    Ok(Status::well_if(changes.remaining().is_clean()))
}

fn tell(changes: &Changes, to: &mut impl Write) -> io::Result<()> {
    for change in changes.list() {
        writeln!(to, "changed: {change}")?;
    }
    for line in changes.remaining().to_string().lines() {
        writeln!(to, "{}", printable(line))?;
    }
    match changes.remaining().is_clean() {
        false => writeln!(to, "the config still has faults")?,
        true if changes.list().is_empty() => writeln!(to, "nothing to change")?,
        true => {}
    }
    to.flush()
}

#[derive(serde::Serialize)]
struct Planned<'a> {
    files: BTreeMap<&'a str, String>,
    writes: &'a [cgroupv2::Write],
    devices: Option<Vec<String>>,
    findings: &'a [Finding],
}

fn resources(arguments: &ResourcesArguments, out: &mut Output) -> anyhow::Result<Status> {
    let (config, _) = read_config(&arguments.config)?;
    let formula = match arguments.shares_formula {
        Formula::Quadratic => SharesFormula::Quadratic,
        Formula::Linear => SharesFormula::Linear,
    };
    let kernel = Kernel::new().swap(!arguments.no_swap).bfq(arguments.bfq);
    let resources =
        Resources::new().shares_formula(formula).omit_unsupported(arguments.omit_unsupported);
    let converted = resources.convert(&config, &kernel)?;
    let (plan, report) = (converted.plan(), converted.report());
    if out.is_json() {
        let rules = plan.devices().map(|devices| devices.rules().iter().map(ToString::to_string));
        let (devices, findings) = (rules.map(Vec::from_iter), report.findings());
        out.json(&Planned { files: plan.files(), writes: plan.writes(), devices, findings });
    } else {
        let steps = plan.to_string();
        out.line(if steps.is_empty() { "no limits" } else { steps.trim_end() });
        report.findings().iter().for_each(|finding| out.finding(finding));
    }
    Ok(Status::well_if(report.is_clean()))
}
