//! From `linux.resources` to a live cgroup.

use std::path::Path;

use cgroupv2::shared::{NewCgroup, union};
use cgroupv2::{Cgroup, KernelFeatures};
use nodekit_types::Report;
use nodekit_types::text::printable;

use super::reader::DevicePolicy;
use super::{ResourceSource, Resources};
use crate::{Error, ErrorKind, Result};

impl Resources {
    /// Creates a container's cgroup, with its controllers, limits and device rules. Returns it with
    /// the findings about what was left out or changed.
    ///
    /// The cgroup is at `linux.cgroupsPath` below `root`, whether that path is absolute or relative.
    /// If there is none, it is at `default_path` below `root`. It has the controllers that `root`
    /// enables and those that the limits need. An existing cgroup is used if it has no process, and
    /// keeps the limits that `source` omits.
    ///
    /// ```no_run
    /// use ocispec_helpers::cgroupv2::{Hierarchy, Program};
    /// use ocispec_helpers::{Document, Resources};
    ///
    /// let config = Document::parse(&std::fs::read("config.json")?)?;
    /// let root = Hierarchy::discover()?.root()?;
    /// let (cgroup, report) = Resources::new().create_cgroup(&config, &root, "my-runtime/web")?;
    /// eprint!("{report}");
    /// cgroup.start(&Program::new("worker"))?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - The errors of [`convert`](Self::convert).
    /// - `InvalidInput` if the path names no cgroup below `root`, or is in the systemd driver's form.
    /// - `Conflict` if the cgroup has processes, or a cgroup above it has some and so cannot enable
    ///   controllers. [`Cgroup::nest`] cures the second.
    /// - `Unsupported` if a controller is not available.
    /// - `PermissionDenied` without write access, or for device rules without `CAP_SYS_ADMIN`; see
    ///   [`rootless`](Self::rootless).
    ///
    /// The cgroups that the call created are then removed. Controllers that it enabled in existing
    /// cgroups stay enabled, and [`Error::not_undone`] lists them.
    pub fn create_cgroup(
        &self,
        source: &(impl ResourceSource + ?Sized),
        root: &Cgroup,
        default_path: impl AsRef<Path>,
    ) -> Result<(Cgroup, Report)> {
        let configured = source.cgroupfs_path()?;
        let path = configured.as_ref().map_or(default_path.as_ref(), |it| it.as_str().as_ref());
        if path.file_name().is_none() {
            let (path, root) = (printable(path), printable(root.path()));
            return ErrorKind::InvalidInput
                .fail(format!("\"{path}\" names no cgroup below {root}"));
        }
        // Only a cgroup with the controllers shows which optional files the kernel has. So the
        // controllers are found first, and bad values refused, as if it had them all.
        let needed = self.convert(source, &KernelFeatures::new().bfq(true))?.plan().controllers();
        let enabled = root.enabled().map_err(Error::from_live_cgroup)?;
        let new = NewCgroup::create(root, path, &union(&needed, &enabled))
            .map_err(Error::from_live_cgroup)?;
        match self.fill(source, &new) {
            Ok(report) => Ok((new.cgroup, report)),
            Err(error) => Err(new.undo().into_iter().fold(error, Error::leaving)),
        }
    }

    fn fill(&self, source: &(impl ResourceSource + ?Sized), new: &NewCgroup) -> Result<Report> {
        if !new.is_new() && new.cgroup.is_populated().map_err(Error::from_live_cgroup)? {
            let path = new.cgroup.path();
            let message = format!(
                "the cgroup {} already has processes, which would share the container's limits \
                 and be killed with it",
                printable(path)
            );
            return Err(Error::new(ErrorKind::Conflict, message).at(path));
        }
        self.apply(source, &new.cgroup, self.devices)
    }

    /// Changes the limits of a running container, all of them or none, and returns the findings.
    ///
    /// A limit that `source` omits stays as it is. So do the device rules, if it lists none.
    ///
    /// ```no_run
    /// use ocispec_helpers::Resources;
    /// use ocispec_helpers::cgroupv2::Cgroup;
    /// use ocispec_helpers::oci_spec::runtime::LinuxResources;
    ///
    /// let more: LinuxResources = serde_json::from_str(r#"{"memory": {"limit": 1073741824}}"#)?;
    /// Resources::new().update_cgroup(&more, &Cgroup::open("/sys/fs/cgroup/my-runtime/web")?)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The errors of [`convert`](Self::convert) and [`Cgroup::apply`].
    pub fn update_cgroup(
        &self,
        source: &(impl ResourceSource + ?Sized),
        cgroup: &Cgroup,
    ) -> Result<Report> {
        self.apply(source, cgroup, DevicePolicy { is_update: true, ..self.devices })
    }

    fn apply(
        &self,
        source: &(impl ResourceSource + ?Sized),
        cgroup: &Cgroup,
        devices: DevicePolicy,
    ) -> Result<Report> {
        let kernel = cgroup.kernel().map_err(Error::from_live_cgroup)?;
        let (limits, mut report) = Self { devices, ..*self }.read(source, &kernel)?;
        let plan = cgroup.plan(&limits).map_err(Error::from_live_cgroup)?;
        plan.apply(cgroup).map_err(Error::from_live_cgroup)?;
        report.merge(plan.report().clone());
        Ok(report)
    }
}
