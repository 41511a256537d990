//! Getting a delegated cgroup from systemd, over D-Bus. See [`Scope`].

mod bus;

use std::error::Error as StdError;
use std::fmt;
use std::time::Instant;

use futures_lite::StreamExt;
use nodekit_types::text::printable;
use rustix::io::Errno;
use zbus::message::Type;
use zbus::zvariant::{DynamicType, OwnedObjectPath, OwnedValue, Value};
use zbus::{Address, Connection, Message, MessageStream};

use self::bus::Executor;
use crate::sys::errno_of;
use crate::text::quoted;
use crate::{Cgroup, Error, ErrorKind, Hierarchy, Result};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";

/// The service manager to ask. See [`Scope`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Manager {
    /// The system manager. Requires root or polkit authorization.
    System,
    /// The calling user's manager, found through `DBUS_SESSION_BUS_ADDRESS` or `XDG_RUNTIME_DIR`.
    User,
}

/// A transient scope unit with `Delegate=yes`. systemd removes it when its last process ends.
///
/// The scope's controllers are available but not enabled, and systemd still manages the scope's own
/// limits. So [nest](Cgroup::nest) it, and set limits on its children.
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
}

impl Scope {
    /// Describes a scope for the calling process. `.scope` is appended if `name` lacks it.
    pub fn new(manager: Manager, name: impl Into<String>) -> Self {
        let name = with_suffix(name.into(), ".scope");
        Self { manager, name, slice: None, description: None, process: None }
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

    /// Asks systemd to create the scope and move the process into it, and opens the scope's cgroup.
    ///
    /// If a delegated scope of that name already holds the process, it opens that scope. The caller
    /// must be in systemd's PID namespace.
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
    pub fn start(&self, deadline: Instant) -> Result<Cgroup> {
        for name in [Some(&self.name), self.slice.as_ref()].into_iter().flatten() {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || br":-_.\".contains(&byte);
            if !(".scope".len() + 1..=255).contains(&name.len()) || !name.bytes().all(is_allowed) {
                let why =
                    r"a unit name has up to 255 ASCII letters, digits and characters of :-_.\";
                return Err(self.error(ErrorKind::InvalidInput, format!("{}: {why}", quoted(name))));
            }
        }
        let has_nul = self.description.as_ref().is_some_and(|text| text.contains('\0'));
        if self.process == Some(0) || has_nul {
            let why = "the process id is 0, or the description contains a NUL";
            return Err(self.error(ErrorKind::InvalidInput, why));
        }
        let hierarchy = Hierarchy::discover()?;
        let late = |kind| self.error(kind, "systemd had not answered by the deadline");
        let executor = Executor::new(deadline).map_err(|e| self.caused_by(ErrorKind::Other, e))?;
        let bus = self.connect(&executor)?.ok_or_else(|| late(ErrorKind::TimedOut))?;
        match executor.run(&bus, self.request(&bus, &hierarchy)) {
            Ok(Some(result)) => result,
            Ok(None) => Err(late(ErrorKind::StillRunning)),
            Err(error) => Err(self.caused_by(ErrorKind::StillRunning, error)),
        }
    }

    fn error(&self, kind: ErrorKind, why: impl fmt::Display) -> Error {
        let error = Error::new(kind, format!("cannot start the scope {}", quoted(&self.name)));
        error.reason(printable(&why.to_string()))
    }

    fn caused_by(&self, kind: ErrorKind, source: impl StdError + Send + Sync + 'static) -> Error {
        self.error(kind, &source).with_source(source)
    }

    fn refusal(&self, error: zbus::Error) -> Error {
        let kind = match error_name(&error) {
            Some("AccessDenied" | "InteractiveAuthorizationRequired") => {
                ErrorKind::PermissionDenied
            }
            Some("InvalidArgs") => ErrorKind::InvalidInput,
            Some("UnixProcessIdUnknown" | "NoSuchUnit") => ErrorKind::NotFound,
            Some("ServiceUnknown" | "PropertyReadOnly") => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        self.caused_by(kind, error)
    }

    /// Connects to the bus. The manager's private socket cannot replace a missing bus: the sender
    /// of its signals is not a unique name, and zbus panics on that.
    fn connect(&self, executor: &Executor) -> Result<Option<Connection>> {
        let (address, fix) = match self.manager {
            Manager::System => (Address::system(), "start dbus.service"),
            Manager::User => {
                (Address::session(), "install dbus-user-session and set XDG_RUNTIME_DIR")
            }
        };
        address.and_then(|address| executor.connect(address)).map_err(|error| {
            if let zbus::Error::Connection(cause, _) | zbus::Error::InputOutput(cause) = &error
                && matches!(errno_of(cause), Errno::MFILE | Errno::NFILE | Errno::NOMEM)
            {
                return self.caused_by(ErrorKind::Other, error);
            }
            let why = format!("its bus cannot be reached: {error}. Fix: {fix}");
            let why = format!("{why}; if systemd does not run here, no scope is needed");
            self.error(ErrorKind::Unsupported, why).with_source(error)
        })
    }

    async fn request(&self, bus: &Connection, hierarchy: &Hierarchy) -> Result<Cgroup> {
        let pid = self.process.unwrap_or_else(std::process::id);
        let is_new = match self.run_job(bus, pid).await {
            Ok(result) if result == "done" => true,
            Ok(result) => {
                let why = format!("its job ended as {}; the journal says why", quoted(&result));
                return Err(self.error(ErrorKind::Other, why));
            }
            Err(error) if error_name(&error) == Some("UnitExists") => false,
            Err(error) => return Err(self.refusal(error)),
        };
        let found = self.find(hierarchy, pid);
        if is_new {
            let outside = || self.error(ErrorKind::Other, format!("process {pid} is not in it"));
            let scope = found.and_then(|scope| scope.ok_or_else(outside));
            return scope.map_err(|error| error.leaving([format!("{} was started", self.name)]));
        }
        match found? {
            Some(scope) if self.is_delegated(bus).await.map_err(|e| self.refusal(e))? => Ok(scope),
            _ => {
                let why = format!("that unit exists, and is not delegated or lacks process {pid}");
                Err(self.error(ErrorKind::Conflict, why))
            }
        }
    }

    /// Finds the scope among the ancestors of the process's cgroup. Unlike the path that systemd
    /// reports, this works inside a cgroup namespace.
    fn find(&self, hierarchy: &Hierarchy, pid: u32) -> Result<Option<Cgroup>> {
        let is_scope = |cgroup: &Cgroup| {
            let name = cgroup.path().file_name().and_then(|name| name.to_str());
            name.is_some_and(|name| name == self.name || name.strip_prefix('_') == Some(&self.name))
        };
        let mut ancestors = hierarchy.of_process(pid)?.visible_ancestors();
        ancestors.find(|above| above.as_ref().map_or(true, is_scope)).transpose()
    }

    /// Starts the unit, and returns the result of its job.
    async fn run_job(&self, bus: &Connection, pid: u32) -> zbus::Result<String> {
        let rule =
            format!("type='signal',sender='{SYSTEMD}',interface='{MANAGER}',member='JobRemoved'");
        let daemon = Some("org.freedesktop.DBus");
        bus.call_method(daemon, "/org/freedesktop/DBus", daemon, "AddMatch", &rule).await?;
        let mut properties = vec![
            ("PIDs", Value::from(vec![pid])),
            ("Delegate", true.into()),
            // Without this, a scope that failed would keep its name in use.
            ("CollectMode", "inactive-or-failed".into()),
        ];
        properties.extend(self.slice.as_deref().map(|slice| ("Slice", slice.into())));
        properties.extend(self.description.as_deref().map(|text| ("Description", text.into())));
        let auxiliary: Vec<(&str, Vec<(&str, Value)>)> = Vec::new();
        let call = Message::method_call(MANAGER_PATH, "StartTransientUnit")?
            .destination(SYSTEMD)?
            .interface(MANAGER)?
            .build(&(&self.name, "fail", properties, auxiliary))?;

        // One stream has the reply and the signals, in order, so neither can block the other.
        let mut messages = MessageStream::from(bus);
        bus.send(&call).await?;
        let mut job = None;
        while let Some(message) = messages.try_next().await? {
            let header = message.header();
            if header.reply_serial() == Some(call.primary_header().serial_num()) {
                if message.message_type() == Type::Error {
                    return Err(message.into());
                }
                job = Some(message.body().deserialize::<OwnedObjectPath>()?);
            } else if header.member().is_some_and(|member| member == "JobRemoved") {
                let (_, ended, _, result): (u32, OwnedObjectPath, String, String) =
                    message.body().deserialize()?;
                if Some(ended) == job {
                    return Ok(result);
                }
            }
        }
        Err(zbus::Error::Failure("the connection was closed".into()))
    }

    async fn is_delegated(&self, bus: &Connection) -> zbus::Result<bool> {
        let unit = call(bus, MANAGER_PATH, MANAGER, "GetUnit", &self.name).await?;
        let unit: OwnedObjectPath = unit.body().deserialize()?;
        let property = ("org.freedesktop.systemd1.Scope", "Delegate");
        let reply = call(bus, &unit, "org.freedesktop.DBus.Properties", "Get", &property).await?;
        Ok(reply.body().deserialize::<OwnedValue>()?.try_into()?)
    }
}

async fn call(
    bus: &Connection,
    path: &str,
    interface: &str,
    method: &str,
    body: &(impl zbus::export::serde::Serialize + DynamicType),
) -> zbus::Result<Message> {
    bus.call_method(Some(SYSTEMD), path, Some(interface), method, body).await
}

/// Returns the last component of the name of a D-Bus error.
fn error_name(error: &zbus::Error) -> Option<&str> {
    match error {
        zbus::Error::MethodError(name, ..) => name.rsplit('.').next(),
        _ => None,
    }
}

fn with_suffix(name: String, suffix: &str) -> String {
    if name.ends_with(suffix) { name } else { name + suffix }
}
