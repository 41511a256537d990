//! What is measured, and the file that carries the results from each suite to the report.

use std::fs::{self, File};
use std::io::Write;

use serde::{Deserialize, Serialize};

/// Measurements that share a set-up. Each runs as one testkit test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    Tables,
    Tree,
    Mounts,
    Sampling,
    Jobs,
    Heap,
    Doctor,
    Saved,
    Calls,
    Hostpath,
    Crowd,
    Wrap,
    Runtime,
}

impl Suite {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A call of CSI's node service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    Stage,
    Publish,
    Stats,
    Expand,
    Unpublish,
    Unstage,
}

impl Call {
    /// What a pod's volume usually goes through.
    pub const CYCLE: [Self; 5] =
        [Self::Stage, Self::Publish, Self::Stats, Self::Unpublish, Self::Unstage];
    pub const ALL: [Self; 6] =
        [Self::Stage, Self::Publish, Self::Stats, Self::Expand, Self::Unpublish, Self::Unstage];
}

/// A kind of volume of the example plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Directory,
    /// A filesystem on a loop device.
    Ext4,
    /// A loop device as a block volume.
    Block,
}

/// A plugin that serves the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Server {
    Example,
    Hostpath,
    Bare,
    BareOnThread,
}

/// One thing that is measured, in seconds unless it says bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    Parse,
    ParseMoby,
    ParseLibmount,
    ParseProcfs,
    ParseFloor,
    FreshSmall,
    FreshLarge,
    PeakBytes,
    TextBytes,
    Tree,
    TreeFindmnt,
    TreeFloor,
    Holder,
    HolderLibmount,
    Publish,
    PublishCommands,
    PublishBare,
    PublishCrowded,
    SampleKept,
    SampleUnkept,
    SampleCgroupfs,
    SampleBare,
    Job,
    JobLibcgroups,
    JobBare,
    JobCommand,
    JobFloor,
    StartSmall,
    StartLarge,
    ProbeSmall,
    ProbeLarge,
    Doctor,
    DoctorReading,
    SavedSmall,
    SavedLarge,
    Probe,
    /// One call on a directory volume.
    Call(Server, Call),
    /// The calls of [`Call::CYCLE`], by each of this many clients at once.
    Cycle(Server, usize),
    /// One call while the host has this many mounts.
    Among(usize, Kind, Call),
    /// resize2fs on a mounted filesystem that already fills its device, among 10,000 mounts.
    Resize,
    Wrap,
    WrapRunc,
    WrapFloor,
    Run,
    RunCrun,
    RunFloor,
    RunBinds,
    RunBindsCrun,
    RunTmpfs,
    RunTmpfsCrun,
}

/// One round's values of a measure, or the reason why it could not be taken.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub measure: Measure,
    pub values: Result<Vec<f64>, String>,
}

const FILE: &str = "results.jsonl";

pub fn record(measure: Measure, values: Result<Vec<f64>, String>) {
    let line = serde_json::to_string(&Record { measure, values }).unwrap() + "\n";
    let file = File::options().append(true).create(true).open(crate::run_directory().join(FILE));
    file.unwrap().write_all(line.as_bytes()).unwrap();
}

/// All that this run has recorded.
pub fn records() -> Vec<Record> {
    let text = fs::read_to_string(crate::run_directory().join(FILE)).unwrap_or_default();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
