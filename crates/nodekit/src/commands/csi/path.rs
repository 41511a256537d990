//! `nodekit csi path`.

use std::path::PathBuf;

use anyhow::Context;
use csipath::kubelet::VolData;
use csipath::{HostPath, Orchestrator, ParsedPath, Verdict};
use nodekit_types::text::printable;
use serde::Serialize;

use crate::input;
use crate::output::{Output, Status};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit csi path /local/csi/staging/prod/db/rw-file-system-single-node-writer
  nodekit csi path \"$STAGING_PATH\" --handle vol-0123456789

The path does not have to exist.
The exit status is 1 if it is not a CSI path, or does not match --handle.")]
pub struct Args {
    /// An absolute path that Nomad, kubelet or Docker Swarm uses, on the host or inside a plugin
    path: PathBuf,
    /// Check that the path belongs to the volume with this volumeHandle
    #[arg(long)]
    handle: Option<String>,
    /// Also read kubelet's vol_data.json for the path, which names the driver and the handle
    #[arg(long)]
    vol_data: bool,
}

#[derive(Serialize)]
struct PathInfo<'a> {
    #[serde(flatten)]
    parsed: &'a ParsedPath,
    #[serde(rename = "other_readings")]
    alternatives: &'a [ParsedPath],
    #[serde(skip_serializing_if = "Option::is_none")]
    matches_handle: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vol_data: Option<VolData>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let path = HostPath::new(&self.path)?;
        let mut candidates = csipath::parse(&path);
        if let Some(handle) = &self.handle {
            // If a path can be parsed in several ways, the one that matches the handle comes first.
            candidates.sort_by_key(|parsed| parsed.matches_handle(handle) != Verdict::Yes);
        }
        let Some((parsed, alternatives)) = candidates.split_first() else {
            let message = format!("{path} is not a CSI path of Nomad, kubelet or Swarm");
            out.json_or(&serde_json::json!({"orchestrator": null}), |out| out.line(message));
            return Ok(Status::Problem);
        };
        let vol_data = self.vol_data.then(|| read_vol_data(parsed)).transpose()?;
        let matches_handle = self.handle.map(|handle| match &vol_data {
            Some(data) => (data.volume_handle() == handle).into(),
            None => parsed.matches_handle(&handle),
        });
        let info = PathInfo { parsed, alternatives, matches_handle, vol_data };
        out.json_or(&info, |out| info.print(out));
        Ok(Status::success_if(matches_handle != Some(Verdict::No)))
    }
}

fn read_vol_data(parsed: &ParsedPath) -> anyhow::Result<VolData> {
    let file = parsed.vol_data().context("only kubelet's volumes have a vol_data.json")?;
    input::parse(file.as_path(), VolData::MAX_BYTES, VolData::parse)
}

fn row(out: &mut Output, name: &str, value: Option<impl ToString>) {
    if let Some(value) = value {
        out.line(format_args!("  {name:14} {}", printable(&value.to_string())));
    }
}

impl PathInfo<'_> {
    fn print(&self, out: &mut Output) {
        print_parsed(out, self.parsed);
        row(out, "driver", self.vol_data.as_ref().map(VolData::driver));
        row(out, "volume handle", self.vol_data.as_ref().map(VolData::volume_handle));
        row(out, "handle matches", self.matches_handle);
        for parsed in self.alternatives {
            out.line("\nor, less likely:");
            print_parsed(out, parsed);
        }
    }
}

fn print_parsed(out: &mut Output, parsed: &ParsedPath) {
    let is_nomad = parsed.orchestrator() == Orchestrator::Nomad;
    out.line(format_args!("{} {}", parsed.orchestrator(), parsed.role()));
    row(out, "seen by", Some(parsed.side()));
    row(out, "root", parsed.root().map(printable));
    row(out, "plugin", parsed.plugin());
    row(out, "plugin type", parsed.plugin_type());
    row(out, "namespace", parsed.namespace());
    row(out, "volume", parsed.volume());
    row(out, "handle hash", parsed.handle_hash());
    row(out, if is_nomad { "allocation" } else { "pod" }, parsed.workload());
    row(out, "container", parsed.container());
    row(out, "mount index", parsed.mount_index());
    row(out, "access type", parsed.access_type());
    row(out, "access mode", parsed.usage().map(|usage| usage.access_mode()));
    row(out, "read-only", parsed.usage().map(|usage| Verdict::from(usage.is_read_only())));
    row(out, "remainder", parsed.remainder().map(printable));
}
