//! `nodekit csi path`.

use std::path::PathBuf;

use anyhow::Context;
use csipath::kubelet::VolData;
use csipath::{HostPath, Orchestrator, Reading, Verdict};
use nodekit_types::text::printable;
use serde::Serialize;

use crate::input;
use crate::output::{Output, Status};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodekit csi path /local/csi/staging/prod/db/rw-file-system-single-node-writer
  nodekit csi path \"$STAGING_PATH\" --handle vol-0123456789

The path need not exist. Exit status 1 means that it is no CSI path, or not that handle's.")]
pub struct Args {
    /// An absolute path of Nomad, kubelet or Docker Swarm, on the host or in a plugin
    path: PathBuf,
    /// Check that the path belongs to the volume with this volumeHandle
    #[arg(long)]
    handle: Option<String>,
    /// Also read kubelet's vol_data.json for the path, which names the driver and the handle
    #[arg(long)]
    vol_data: bool,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    reading: &'a Reading,
    other_readings: &'a [Reading],
    #[serde(skip_serializing_if = "Option::is_none")]
    matches_handle: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vol_data: Option<VolData>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> anyhow::Result<Status> {
        let path = HostPath::new(&self.path)?;
        let mut readings = csipath::parse(&path);
        if let Some(handle) = &self.handle {
            // A hash that matches settles which reading is the true one.
            readings.sort_by_key(|reading| reading.matches_handle(handle) != Verdict::Yes);
        }
        let Some((reading, other_readings)) = readings.split_first() else {
            if out.is_json() {
                out.json(&serde_json::json!({"orchestrator": null}));
            } else {
                out.line(format_args!("{path} is no CSI path of Nomad, kubelet or Swarm"));
            }
            return Ok(Status::Unwell);
        };
        let vol_data = self.vol_data.then(|| read_vol_data(reading)).transpose()?;
        let matches_handle = self.handle.map(|handle| match &vol_data {
            Some(data) => (data.volume_handle() == handle).into(),
            None => reading.matches_handle(&handle),
        });
        let answer = Answer { reading, other_readings, matches_handle, vol_data };
        if out.is_json() {
            out.json(&answer);
        } else {
            answer.print(out);
        }
        Ok(Status::well_if(matches_handle != Some(Verdict::No)))
    }
}

fn read_vol_data(reading: &Reading) -> anyhow::Result<VolData> {
    let file = reading.vol_data().context("only kubelet's volumes have a vol_data.json")?;
    let bytes = input::read(file.as_path(), VolData::MAX_BYTES)?;
    VolData::parse(&bytes).with_context(|| format!("cannot read {file}"))
}

fn row(out: &mut Output, name: &str, value: Option<impl ToString>) {
    if let Some(value) = value {
        out.line(format_args!("  {name:14} {}", printable(&value.to_string())));
    }
}

impl Answer<'_> {
    fn print(&self, out: &mut Output) {
        print_reading(out, self.reading);
        row(out, "driver", self.vol_data.as_ref().map(VolData::driver));
        row(out, "volume handle", self.vol_data.as_ref().map(VolData::volume_handle));
        row(out, "handle matches", self.matches_handle);
        for reading in self.other_readings {
            out.line("\nor, less likely:");
            print_reading(out, reading);
        }
    }
}

fn print_reading(out: &mut Output, reading: &Reading) {
    let is_nomad = reading.orchestrator() == Orchestrator::Nomad;
    out.line(format_args!("{} {}", reading.orchestrator(), reading.role()));
    row(out, "seen by", Some(reading.side()));
    row(out, "root", reading.root().map(printable));
    row(out, "plugin", reading.plugin());
    row(out, "plugin type", reading.plugin_type());
    row(out, "namespace", reading.namespace());
    row(out, "volume", reading.volume());
    row(out, "handle hash", reading.handle_hash());
    row(out, if is_nomad { "allocation" } else { "pod" }, reading.workload());
    row(out, "container", reading.container());
    row(out, "mount index", reading.mount_index());
    row(out, "access type", reading.access_type());
    row(out, "access mode", reading.usage().map(|usage| usage.access_mode()));
    row(out, "read-only", reading.usage().map(|usage| Verdict::from(usage.is_read_only())));
    row(out, "remainder", reading.remainder().map(printable));
}
