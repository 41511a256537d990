use std::fmt;
use std::path::{Path, PathBuf};

/// How serious a [`Finding`] is. A more serious severity compares as greater.
///
/// ```
/// use nodekit_types::Severity;
///
/// assert!(Severity::Error > Severity::Warning && Severity::Warning > Severity::Info);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum Severity {
    /// Nothing is wrong, but this is worth knowing.
    Info,
    /// Something may fail, or may not do what was intended.
    Warning,
    /// Something fails, or loses data.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// A problem that a check found, with its cause and its fix.
///
/// Programs should match on [`code`](Self::code), which is stable. The wording of the message and
/// of the fix may change. A finding is serialized as `{code, severity, message, fix, paths,
/// details}`.
///
/// ```
/// use nodekit_types::{Finding, Severity};
///
/// let finding = Finding::new(Severity::Error, "disk-full", "/data has no free space")
///     .with_fix("delete old snapshots")
///     .with_path("/data")
///     .with_detail("free", 0);
/// assert_eq!(finding.to_string(), "/data has no free space. Fix: delete old snapshots");
/// assert_eq!((finding.code(), finding.detail("free")), ("disk-full", Some("0")));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    code: &'static str,
    severity: Severity,
    message: String,
    fix: Option<String>,
    paths: Vec<PathBuf>,
    details: Vec<(&'static str, String)>,
}

impl Finding {
    /// Creates a finding with a kebab-case `code` and a one-line `message`.
    pub fn new(severity: Severity, code: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, severity, message, fix: None, paths: Vec::new(), details: Vec::new() }
    }

    /// Sets the advice on how to fix the problem. It may have several lines.
    #[must_use]
    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// Adds the path of a mount, file or cgroup that is involved.
    #[must_use]
    pub fn with_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Sets a value for programs to read, under a key such as `"volume"` or `"pid"`.
    #[must_use]
    pub fn with_detail(mut self, key: &'static str, value: impl fmt::Display) -> Self {
        self.details.retain(|(other, _)| *other != key);
        self.details.push((key, value.to_string()));
        self
    }

    /// Returns the stable code that identifies this kind of finding.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// Returns how serious the finding is.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// Returns the description of what is wrong and why.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns the advice on how to fix the problem, if there is any.
    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }

    /// Returns the paths of the mounts, files or cgroups involved. The problem is at the first.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.paths.iter().map(PathBuf::as_path)
    }

    /// Returns the value that [`with_detail`](Self::with_detail) set for `key`.
    pub fn detail(&self, key: &str) -> Option<&str> {
        self.details.iter().find(|(other, _)| *other == key).map(|(_, value)| value.as_str())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(f, "{}. Fix: {fix}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Finding {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let details: std::collections::BTreeMap<_, _> =
            self.details.iter().map(|(key, value)| (key, value)).collect();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("code", self.code)?;
        map.serialize_entry("severity", &self.severity)?;
        map.serialize_entry("message", &self.message)?;
        map.serialize_entry("fix", &self.fix)?;
        crate::shared::serialize_paths(&mut map, "paths", &self.paths)?;
        map.serialize_entry("details", &details)?;
        map.end()
    }
}

/// The result of a check: its findings, most severe first, and a list of what it could not check.
///
/// It is serialized as `{findings, unchecked}`.
///
/// ```
/// use nodekit_types::{Finding, Report, Severity};
///
/// let mut report = Report::new();
/// report.push(Finding::new(Severity::Info, "old-kernel", "the kernel is old"));
/// report.push_unchecked("the disks, because /sys is not mounted");
/// assert!(report.is_clean());
///
/// report.push(Finding::new(Severity::Error, "disk-full", "/data has no free space"));
/// assert!(!report.is_clean());
/// assert_eq!(report.findings()[0].code(), "disk-full");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Report {
    findings: Vec<Finding>,
    unchecked: Vec<String>,
}

impl Report {
    /// Creates an empty report.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a finding after those that are at least as severe.
    pub fn push(&mut self, finding: Finding) {
        let index = self.findings.partition_point(|other| other.severity >= finding.severity);
        self.findings.insert(index, finding);
    }

    /// Records something that could not be checked. `what` should include the reason.
    pub fn push_unchecked(&mut self, what: impl Into<String>) {
        self.unchecked.push(what.into());
    }

    /// Adds the findings and the unchecked items of `other`.
    pub fn merge(&mut self, other: Self) {
        self.extend(other.findings);
        self.unchecked.extend(other.unchecked);
    }

    /// Returns the findings, most severe first.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Returns a description of each thing that could not be checked.
    pub fn unchecked(&self) -> &[String] {
        &self.unchecked
    }

    /// Returns the first finding that has this code.
    pub fn find(&self, code: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.code == code)
    }

    /// Returns true if the report has no warning and no error.
    pub fn is_clean(&self) -> bool {
        self.findings.first().is_none_or(|worst| worst.severity == Severity::Info)
    }
}

impl Extend<Finding> for Report {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        self.findings.extend(findings);
        self.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    }
}

impl FromIterator<Finding> for Report {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        let mut report = Self::new();
        report.extend(findings);
        report
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "{}[{}]: {finding}", finding.severity, finding.code)?;
        }
        self.unchecked.iter().try_for_each(|what| writeln!(f, "not checked: {what}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_comes_first_and_ties_keep_their_order() {
        let mut report: Report = [Finding::new(Severity::Info, "i", "")].into_iter().collect();
        assert!(report.is_clean());
        report.push(Finding::new(Severity::Warning, "w1", ""));
        report.push(Finding::new(Severity::Warning, "w2", ""));
        report.extend([Finding::new(Severity::Error, "e", "")]);
        let codes: Vec<_> = report.findings().iter().map(Finding::code).collect();
        assert_eq!(codes, ["e", "w1", "w2", "i"]);
        assert!(!report.is_clean());
    }

    #[cfg(all(unix, feature = "serde"))]
    #[test]
    fn a_path_that_is_not_utf8_keeps_its_bytes() {
        use std::os::unix::ffi::OsStrExt;
        let finding = Finding::new(Severity::Error, "c", "m")
            .with_path(std::ffi::OsStr::from_bytes(b"/\xff"))
            .with_detail("pid", 7);
        let expected = serde_json::json!({
            "code": "c", "severity": "error", "message": "m", "fix": null,
            "paths": ["/\u{fffd}"], "paths_bytes": [[47, 255]], "details": {"pid": "7"},
        });
        assert_eq!(serde_json::to_value(finding).unwrap(), expected);
    }
}
