//! The public entry point to the conversion.

use cgroupv2::{KernelFeatures, Limits, Plan};
use nodekit_types::{Finding, Report, Severity};

use super::{SharesFormula, reader};
use crate::json::Source;
use crate::{Config, Error, ErrorKind, Result};

/// Turns a config's `linux.resources` into cgroup v2 limits, with no system call.
///
/// Values mean what they mean to runc: 0 is unset, -1 is no limit, and `memory.swap` is memory plus
/// swap. Unlike runc, it never ignores a field silently.
///
/// ```
/// use ocispec_helpers::cgroupv2::KernelFeatures;
/// use ocispec_helpers::{Document, Resources};
///
/// let config = Document::parse(br#"{"linux": {"resources": {"cpu": {"shares": 1024}}}}"#)?;
/// let converted = Resources::new().convert(&config, &KernelFeatures::new())?;
/// assert_eq!(converted.plan().files()["cpu.weight"], "100");
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[doc(alias = "LinuxResources")]
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    formula: SharesFormula,
    omit_unsupported: bool,
    standard_devices: bool,
}

/// The cgroup v2 limits that a config asks for. See [`Resources`] for an example.
#[derive(Clone, Debug)]
pub struct ConvertedResources {
    limits: Limits,
    plan: Plan,
    report: Report,
}

impl ConvertedResources {
    /// Returns the limits to apply. Applying them does not reset a limit that the config omits.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Returns the writes that would set these limits on a new cgroup.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Returns the plan's report, and a `resource-omitted` finding for each field that
    /// [`Resources::omit_unsupported`] left out. Its detail `field` names the field.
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
    /// Returns a conversion that fails on an unsupported field, and uses the newer shares formula.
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

    /// Appends rules that allow `/dev/null` and the other devices that the specification promises
    /// every container, if the config has device rules. This is on by default.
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
    pub fn convert(
        &self,
        config: &(impl Config + ?Sized),
        kernel: &KernelFeatures,
    ) -> Result<ConvertedResources> {
        let text = config.resources_json()?;
        let source = Source::parse(text.as_bytes())?;
        let resources = source.root().object()?.section("linux")?.section("resources")?;
        let (limits, omitted) =
            reader::read(&resources, self.formula, self.standard_devices, kernel)?;
        if !self.omit_unsupported && !omitted.is_empty() {
            let list: Vec<_> =
                omitted.iter().map(|(field, why)| format!("{field} {why}")).collect();
            return ErrorKind::Unsupported.fail(format!("linux.resources: {}", list.join("; ")));
        }
        let plan = limits.plan(kernel).map_err(Error::from_cgroup)?;
        let omission = |(field, why)| {
            let message = format!("linux.resources.{field} is left out: it {why}");
            Finding::new(Severity::Warning, "resource-omitted", message).with_detail("field", field)
        };
        let mut report: Report = omitted.into_iter().map(omission).collect();
        report.merge(plan.report().clone());
        Ok(ConvertedResources { limits, plan, report })
    }
}
