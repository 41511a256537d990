//! The public entry point to the conversion.

use cgroupv2::{Kernel, Limits, Plan};
use nodekit_types::{Finding, Report, Severity};

use super::{SharesFormula, reader};
use crate::json::Source;
use crate::{Config, Error, ErrorKind, Result};

/// Turns a config's `linux.resources` into cgroup v2 limits, with no system call.
///
/// Values mean what they mean to runc: 0 is unset, -1 is no limit, and `memory.swap` is memory plus
/// swap. Unlike runc, it drops no request silently.
///
/// ```
/// use ocispec_helpers::cgroupv2::Kernel;
/// use ocispec_helpers::{Document, Resources};
///
/// let config = Document::parse(br#"{"linux": {"resources": {"cpu": {"shares": 1024}}}}"#)?;
/// let converted = Resources::new().convert(&config, &Kernel::new())?;
/// assert_eq!(converted.plan().files()["cpu.weight"], "100");
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    formula: SharesFormula,
    omit_unsupported: bool,
    standard_devices: bool,
}

/// The limits that a config asks for.
#[derive(Clone, Debug)]
pub struct Converted {
    limits: Limits,
    plan: Plan,
    report: Report,
}

impl Converted {
    /// The limits, to apply to a cgroup. On one that is in use, what the config leaves out stays.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The writes that they come to on a new cgroup.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The plan's report, and a `resource-omitted` with the detail `field` for each that
    /// [`Resources::omit_unsupported`] left out.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl Default for Resources {
    fn default() -> Self {
        Self::new()
    }
}

impl Resources {
    /// A strict conversion, with the newer formula for shares.
    pub fn new() -> Self {
        Self { formula: SharesFormula::default(), omit_unsupported: false, standard_devices: true }
    }

    /// Chooses how `cpu.shares` becomes `cpu.weight`.
    #[must_use]
    pub fn shares_formula(self, formula: SharesFormula) -> Self {
        Self { formula, ..self }
    }

    /// Lists what cgroup v2 or the kernel cannot express, instead of failing.
    #[must_use]
    pub fn omit_unsupported(self, omit_unsupported: bool) -> Self {
        Self { omit_unsupported, ..self }
    }

    /// Whether a list of device rules is followed by rules that allow `/dev/null` and the other
    /// devices that the specification promises every container. It is, unless turned off.
    #[must_use]
    pub fn standard_devices(self, standard_devices: bool) -> Self {
        Self { standard_devices, ..self }
    }

    /// Converts the resources of `config` for a kernel with these interface files.
    ///
    /// # Errors
    ///
    /// `Unsupported` names every field that cgroup v2 cannot express. `InvalidInput` is for a value
    /// that the kernel would refuse, and `Malformed` for a field of the wrong type.
    pub fn convert(&self, config: &(impl Config + ?Sized), kernel: &Kernel) -> Result<Converted> {
        let text = config.resources_json()?;
        let source = Source::parse(text.as_bytes())?;
        let resources = source.root().object()?.section("linux")?.section("resources")?;
        let (limits, omitted) =
            reader::read(&resources, self.formula, self.standard_devices, kernel)?;
        if !self.omit_unsupported && !omitted.is_empty() {
            let list: Vec<_> =
                omitted.iter().map(|(field, why)| format!("{field} {why}")).collect();
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("linux.resources: {}", list.join("; ")),
            ));
        }
        let plan = limits.plan(kernel).map_err(Error::from_cgroup)?;
        let omission = |(field, why)| {
            let message = format!("linux.resources.{field} is left out: it {why}");
            Finding::new(Severity::Warning, "resource-omitted", message).with_detail("field", field)
        };
        let mut report: Report = omitted.into_iter().map(omission).collect();
        report.merge(plan.report().clone());
        Ok(Converted { limits, plan, report })
    }
}
