//! The public entry point to the conversion.

use cgroupv2::{KernelFeatures, Limits, Plan};
use nodekit_types::{Finding, Report, Severity};

use super::reader::{self, DevicePolicy};
use super::{ResourceSource, SharesFormula};
use crate::json::Source;
use crate::{Error, ErrorKind, Result};

/// Turns a config's `linux.resources` into a ready cgroup, with [`create_cgroup`](Self::create_cgroup),
/// or into cgroup v2 limits with no system call.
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
    pub(super) formula: SharesFormula,
    pub(super) omit_unsupported: bool,
    pub(super) devices: DevicePolicy,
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
        let devices = DevicePolicy { standard: true, rootless: false, is_update: false };
        Self { formula: SharesFormula::default(), omit_unsupported: false, devices }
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

    /// Appends the device rules that runc gives every container. This is on by default.
    ///
    /// They allow `/dev/null` and the other devices that the specification promises, `/dev/net/tun`,
    /// and mknod(2) of any device. A config with no rules of its own can then open only those. With
    /// `false`, such a config gets no device program, and can open every device.
    #[must_use]
    pub fn standard_devices(self, standard_devices: bool) -> Self {
        Self { devices: DevicePolicy { standard: standard_devices, ..self.devices }, ..self }
    }

    /// Leaves out all device rules, which require `CAP_SYS_ADMIN` outside any user namespace. If the
    /// config lists some, the report has a `resource-omitted` finding.
    #[must_use]
    pub fn rootless(self, rootless: bool) -> Self {
        Self { devices: DevicePolicy { rootless, ..self.devices }, ..self }
    }

    /// Converts the resources of `config` for a kernel with these interface files.
    ///
    /// # Errors
    ///
    /// `Unsupported` names every field that cgroup v2 cannot express. `InvalidInput` is for a value
    /// that the kernel would refuse, and `Malformed` for a field of the wrong type.
    pub fn convert(
        &self,
        config: &(impl ResourceSource + ?Sized),
        kernel: &KernelFeatures,
    ) -> Result<ConvertedResources> {
        let (limits, mut report) = self.read(config, kernel)?;
        let plan = limits.plan(kernel).map_err(Error::from_cgroup)?;
        report.merge(plan.report().clone());
        Ok(ConvertedResources { limits, plan, report })
    }

    /// Returns the limits, and a finding for each field that is left out.
    pub(super) fn read(
        &self,
        config: &(impl ResourceSource + ?Sized),
        kernel: &KernelFeatures,
    ) -> Result<(Limits, Report)> {
        let text = config.json()?;
        let source = Source::of_valid(&text)?;
        let resources = source.root().object()?.section("linux")?.section("resources")?;
        let (limits, mut omitted) = reader::read(&resources, self.formula, self.devices, kernel)?;
        if !self.omit_unsupported && !omitted.is_empty() {
            let list: Vec<_> =
                omitted.iter().map(|(field, why)| format!("{field} {why}")).collect();
            return ErrorKind::Unsupported.fail(format!("linux.resources: {}", list.join("; ")));
        }
        if self.devices.rootless && !resources.list("devices", |_| Ok(()))?.is_empty() {
            omitted.push(("devices", "needs a privilege that a rootless runtime lacks"));
        }
        let omission = |(field, why)| {
            let message = format!("linux.resources.{field} is left out: it {why}");
            Finding::new(Severity::Warning, "resource-omitted", message).with_detail("field", field)
        };
        Ok((limits, omitted.into_iter().map(omission).collect()))
    }
}
