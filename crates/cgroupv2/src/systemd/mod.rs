//! Getting a delegated cgroup from systemd, over D-Bus. See [`Scope`].

mod bus;
mod properties;
mod request;

use std::time::Instant;

use zbus::Connection;
use zbus::zvariant::Value;

use self::properties::Property;
pub use self::request::Manager;
use self::request::Request;
use crate::text::quoted;
use crate::{Cgroup, ErrorKind, Hierarchy, KernelFeatures, Limits, Outcome, Result};

/// A transient scope unit with `Delegate=yes`. systemd removes it when its last process ends.
///
/// The scope's controllers are available but not enabled, and systemd still manages the scope's own
/// limits. So set those with [`limits`](Self::limits) and [`update`](Self::update), which tell
/// systemd about them. Or [nest](Cgroup::nest) the scope, and set limits on its children.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use cgroupv2::NestOptions;
/// use cgroupv2::systemd::{Manager, Scope};
///
/// let deadline = Instant::now() + Duration::from_secs(10);
/// let scope = Scope::new(Manager::User, "my-runtime.scope").start(deadline)?;
/// scope.nest(&NestOptions::new("supervisor"), deadline)?;
/// let job = scope.child("job-1")?;
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias("StartTransientUnit", "systemd-run", "Delegate"))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    manager: Manager,
    name: String,
    slice: Option<String>,
    description: Option<String>,
    process: Option<u32>,
    limits: Option<Limits>,
}

impl Scope {
    /// Describes a scope for the calling process. `.scope` is appended if `name` lacks it.
    pub fn new(manager: Manager, name: impl Into<String>) -> Self {
        let name = with_suffix(name.into(), ".scope");
        Self { manager, name, slice: None, description: None, process: None, limits: None }
    }

    /// Sets `Slice=`, instead of the manager's default. `.slice` is appended if the name lacks it.
    #[must_use]
    pub fn slice(self, slice: impl Into<String>) -> Self {
        Self { slice: Some(with_suffix(slice.into(), ".slice")), ..self }
    }

    /// Sets `Description=`, which `systemctl` shows.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: Some(description.into()), ..self }
    }

    /// Moves the process `pid` into the scope, instead of the caller.
    #[must_use]
    pub fn process(self, pid: u32) -> Self {
        Self { process: Some(pid), ..self }
    }

    /// Sets the limits that [`start`](Self::start) gives the scope.
    ///
    /// They are written to its cgroup. Those for memory, CPU time, cpusets, I/O and processes also
    /// become properties of the unit, so that they survive a reload of systemd. systemd rounds a CPU
    /// quota up to a whole percent, and may reset `memory.oom.group` and `io.bfq.weight`.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    /// use cgroupv2::systemd::{Manager, Scope};
    /// use cgroupv2::{Bytes, Limits};
    ///
    /// let soon = || Instant::now() + Duration::from_secs(10);
    /// let scope = Scope::new(Manager::System, "web").process(4242);
    /// scope.clone().limits(Limits::new().memory_max(Bytes::mib(256))).start(soon())?;
    /// scope.update(&Limits::new().pids_max(64), soon())?;
    /// scope.stop(soon())?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// Asks systemd to create the scope and move the process into it, and opens the scope's cgroup.
    ///
    /// If a delegated scope of that name already holds the process, it opens that scope and sets
    /// the limits. The caller must be in systemd's PID namespace.
    ///
    /// # Errors
    ///
    /// - `InvalidInput` if a unit name, the process id or the description is not valid.
    /// - `Unsupported` if the bus cannot be reached, or systemd is not on it.
    /// - `PermissionDenied` if systemd or polkit denies the request.
    /// - `NotFound` if the process does not exist.
    /// - `Conflict` if any other unit has that name.
    /// - At the deadline, `StillRunning` if the request was sent, and `TimedOut` if it was not.
    /// - `Other` if systemd's job fails.
    /// - The errors of [`Cgroup::apply`]. The scope then stays, because stopping it would kill the
    ///   process, and [`Error::not_undone`](crate::Error::not_undone) says so.
    pub fn start(&self, deadline: Instant) -> Result<Cgroup> {
        let request = self.request("start")?;
        let mut properties = vec![
            ("PIDs", Value::from(vec![self.pid()])),
            ("Delegate", true.into()),
            // Without this, a scope that failed would keep its name in use.
            ("CollectMode", "inactive-or-failed".into()),
        ];
        properties.extend(self.slice.clone().map(|slice| ("Slice", slice.into())));
        properties.extend(self.description.clone().map(|text| ("Description", text.into())));
        if let Some(limits) = &self.limits {
            properties
                .extend(properties::of_plan(&limits.plan(&KernelFeatures::new().bfq(true))?)?);
        }
        let hierarchy = Hierarchy::discover()?;
        request.run(deadline, async |bus| {
            let auxiliary: Vec<(&str, Vec<Property>)> = Vec::new();
            let body = (&self.name, "fail", properties, auxiliary);
            if !request.run_job(bus, "StartTransientUnit", &body, "UnitExists").await? {
                return self.adopt(&request, bus, &hierarchy).await;
            }
            let outside =
                || request.error(ErrorKind::Other, format!("process {} is not in it", self.pid()));
            let scope = self.find(&hierarchy).and_then(|scope| scope.ok_or_else(outside));
            let limited = scope.and_then(|scope| {
                self.limits.as_ref().map(|limits| scope.apply(limits)).transpose().map(|_| scope)
            });
            limited.map_err(|error| error.leaving([format!("{} was started", self.name)]))
        })
    }

    /// Opens a scope that exists already, if it is the one that `start` would have made.
    async fn adopt(
        &self,
        request: &Request<'_>,
        bus: &Connection,
        hierarchy: &Hierarchy,
    ) -> Result<Cgroup> {
        match self.find(hierarchy)? {
            Some(scope) if request.property(bus, "Delegate").await? == Some(true) => {
                if let Some(limits) = &self.limits {
                    self.set_limits(request, bus, &scope, limits).await?;
                }
                Ok(scope)
            }
            _ => {
                let pid = self.pid();
                let why = format!("that unit exists, and is not delegated or lacks process {pid}");
                Err(request.error(ErrorKind::Conflict, why))
            }
        }
    }

    /// Changes the limits of the running scope, in its cgroup and in systemd. Returns `Unchanged` if
    /// the cgroup had them already. [`limits`](Self::limits) has an example.
    ///
    /// Only the manager and the name have to match those that it was started with.
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such scope, and the errors of [`Cgroup::apply`] and
    /// [`start`](Self::start). If systemd refuses a limit that the kernel has accepted,
    /// [`Error::not_undone`](crate::Error::not_undone) says that the cgroup has the new limits.
    #[doc(alias("SetUnitProperties", "set-property"))]
    pub fn update(&self, limits: &Limits, deadline: Instant) -> Result<Outcome> {
        let (request, hierarchy) = (self.request("update")?, Hierarchy::discover()?);
        request.run(deadline, async |bus| {
            let missing = || request.error(ErrorKind::NotFound, "it is not running");
            let scope = self.open(&request, bus, &hierarchy).await?.ok_or_else(missing)?;
            self.set_limits(&request, bus, &scope, limits).await
        })
    }

    async fn set_limits(
        &self,
        request: &Request<'_>,
        bus: &Connection,
        scope: &Cgroup,
        limits: &Limits,
    ) -> Result<Outcome> {
        let plan = scope.plan(limits)?;
        let until_reboot = true;
        let body = (&self.name, until_reboot, properties::of_plan(&plan)?);
        // The cgroup comes first, because a plan can be refused or undone, and systemd's writes cannot.
        let outcome = plan.apply(scope)?;
        let left = || "the cgroup has the new limits, which systemd may reset".to_owned();
        let told = request.call_manager(bus, "SetUnitProperties", &body).await;
        told.map(|()| outcome).map_err(|error| error.leaving(outcome.is_changed().then(left)))
    }

    /// Stops the scope, and waits until systemd has ended its processes. Returns `Unchanged` if there
    /// is no such scope. [`limits`](Self::limits) has an example.
    ///
    /// systemd sends `SIGTERM`, and `SIGKILL` after its stop timeout, which is 90 seconds by default.
    /// To skip that wait, call [`Cgroup::kill`] first.
    ///
    /// # Errors
    ///
    /// `Conflict` if the caller is in the scope. Otherwise it fails like [`start`](Self::start).
    #[doc(alias = "StopUnit")]
    pub fn stop(&self, deadline: Instant) -> Result<Outcome> {
        let (request, hierarchy) = (self.request("stop")?, Hierarchy::discover()?);
        request.run(deadline, async |bus| {
            if let Some(scope) = self.open(&request, bus, &hierarchy).await? {
                scope.processes_without_caller("stop")?;
            }
            let body = (&self.name, "replace");
            request.run_job(bus, "StopUnit", &body, "NoSuchUnit").await.map(Outcome::changed_if)
        })
    }

    fn pid(&self) -> u32 {
        self.process.unwrap_or_else(std::process::id)
    }

    /// Checks the names and the other settings.
    fn request(&self, verb: &'static str) -> Result<Request<'_>> {
        let request = Request { manager: self.manager, verb, unit: &self.name };
        for name in [Some(&self.name), self.slice.as_ref()].into_iter().flatten() {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || br":-_.\".contains(&byte);
            if !(".scope".len() + 1..=255).contains(&name.len()) || !name.bytes().all(is_allowed) {
                let why =
                    r"a unit name has up to 255 ASCII letters, digits and characters of :-_.\";
                return Err(
                    request.error(ErrorKind::InvalidInput, format!("{}: {why}", quoted(name)))
                );
            }
        }
        let has_nul = self.description.as_ref().is_some_and(|text| text.contains('\0'));
        if self.process == Some(0) || has_nul {
            let why = "the process id is 0, or the description contains a NUL";
            return Err(request.error(ErrorKind::InvalidInput, why));
        }
        Ok(request)
    }

    /// Opens the scope's cgroup. Returns `None` if the scope is not running.
    async fn open(
        &self,
        request: &Request<'_>,
        bus: &Connection,
        hierarchy: &Hierarchy,
    ) -> Result<Option<Cgroup>> {
        let path: Option<String> = request.property(bus, "ControlGroup").await?;
        match path.filter(|path| !path.is_empty()).map(|path| hierarchy.open(path)).transpose() {
            // The caller is in another cgroup namespace than systemd, or the scope has just ended.
            Err(error) if error.kind() == ErrorKind::NotFound => match self.find(hierarchy) {
                Err(gone) if gone.kind() == ErrorKind::NotFound => Ok(None),
                found => found,
            },
            opened => opened,
        }
    }

    /// Finds the scope among the ancestors of the process's cgroup. Unlike the path that systemd
    /// reports, this works inside a cgroup namespace.
    fn find(&self, hierarchy: &Hierarchy) -> Result<Option<Cgroup>> {
        let is_scope = |cgroup: &Cgroup| {
            let name = cgroup.path().file_name().and_then(|name| name.to_str());
            name.is_some_and(|name| name == self.name || name.strip_prefix('_') == Some(&self.name))
        };
        let mut ancestors = hierarchy.of_process(self.pid())?.visible_ancestors();
        ancestors.find(|above| above.as_ref().map_or(true, is_scope)).transpose()
    }
}

fn with_suffix(name: String, suffix: &str) -> String {
    if name.ends_with(suffix) { name } else { name + suffix }
}
