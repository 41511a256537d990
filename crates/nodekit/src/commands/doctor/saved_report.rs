//! Reading a report back from its JSON.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, ensure};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};
use serde::Deserialize;

#[derive(Default, Deserialize)]
pub(in crate::commands) struct SavedReport {
    findings: Vec<SavedFinding>,
    unchecked: Vec<String>,
}

#[derive(Deserialize)]
#[serde(remote = "Severity", rename_all = "lowercase")]
enum SavedSeverity {
    Info,
    Warning,
    Error,
}

#[derive(Deserialize)]
struct SavedFinding {
    code: String,
    #[serde(with = "SavedSeverity")]
    severity: Severity,
    message: String,
    fix: Option<String>,
    paths: Vec<String>,
    paths_bytes: Option<Vec<Vec<u8>>>,
    details: BTreeMap<String, String>,
}

impl SavedReport {
    /// Reads a file of at most 1 MiB. One that does not exist is an empty report.
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        const MAX_BYTES: usize = 1 << 20;
        let read = || match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            file => {
                let text = io::read_to_string(file?.take(MAX_BYTES as u64 + 1))?;
                ensure!(text.len() <= MAX_BYTES, "it is larger than the limit of 1 MiB");
                Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
            }
        };
        read().with_context(|| format!("cannot read {}", printable(path)))
    }
}

impl From<SavedFinding> for Finding {
    fn from(saved: SavedFinding) -> Self {
        // Codes and keys are static strings, and the command exits once it has printed them.
        let keep = |text: &str| &*printable(text).to_string().leak();
        let finding = Self::new(saved.severity, keep(&saved.code), saved.message);
        let finding = saved.fix.into_iter().fold(finding, Self::with_fix);
        let paths = saved
            .paths_bytes
            .unwrap_or_else(|| saved.paths.into_iter().map(String::into_bytes).collect());
        let finding = paths.into_iter().map(OsString::from_vec).fold(finding, Self::with_path);
        saved
            .details
            .iter()
            .fold(finding, |finding, (key, value)| finding.with_detail(keep(key), value))
    }
}

impl From<SavedReport> for Report {
    fn from(saved: SavedReport) -> Self {
        let mut report: Self = saved.findings.into_iter().map(Finding::from).collect();
        saved.unchecked.into_iter().for_each(|what| report.push_unchecked(what));
        report
    }
}
