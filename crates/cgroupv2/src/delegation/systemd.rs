//! Asking systemd, over D-Bus, for a cgroup that is the caller's to manage.

mod bus;

use std::fmt;
use std::time::Instant;

use futures_lite::StreamExt;
use nodekit_types::text::printable;
use rustix::io::Errno;
use zbus::message::Type;
use zbus::zvariant::{DynamicType, OwnedObjectPath, OwnedValue, Value};
use zbus::{Address, Connection, Message, MessageStream};

use self::bus::Driver;
use crate::cgroup::errno_of;
use crate::error::quoted;
use crate::{Cgroup, Error, ErrorKind, Hierarchy, Result};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";

/// Which systemd to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Manager {
    /// The machine's. It takes root, or the leave of polkit.
    System,
    /// The calling user's, found through `DBUS_SESSION_BUS_ADDRESS` or `XDG_RUNTIME_DIR`.
    User,
}

/// A transient scope unit with `Delegate=yes`. systemd removes it when its last process ends.
///
/// The scope's controllers are offered, not enabled, and its own limits stay systemd's:
/// [nest](Cgroup::nest) it, and use its children.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use cgroupv2::Nest;
/// use cgroupv2::systemd::{Manager, Scope};
///
/// let deadline = Instant::now() + Duration::from_secs(10);
/// let scope = Scope::new(Manager::User, "my-runtime.scope").start(deadline)?;
/// scope.nest(&Nest::new("supervisor"), deadline)?;
/// let job = scope.child("job-1")?;
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    manager: Manager,
    name: String,
    slice: Option<String>,
    description: Option<String>,
    process: Option<u32>,
}

impl Scope {
    /// A scope for the calling process. `.scope` is added to a name that lacks it.
    pub fn new(manager: Manager, name: impl Into<String>) -> Self {
        let name = with_suffix(name.into(), ".scope");
        Self { manager, name, slice: None, description: None, process: None }
    }

    /// The slice to put it in, in place of the manager's default. `.slice` is added if need be.
    #[must_use]
    pub fn slice(self, slice: impl Into<String>) -> Self {
        Self { slice: Some(with_suffix(slice.into(), ".slice")), ..self }
    }

    /// What `systemctl` shows beside it.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: Some(description.into()), ..self }
    }

    /// The process to move into it, in place of the caller.
    #[must_use]
    pub fn process(self, pid: u32) -> Self {
        Self { process: Some(pid), ..self }
    }

    /// Has systemd make the scope and move the process in, and opens its cgroup.
    ///
    /// If a delegated scope of that name already holds the process, that one is opened; any other
    /// unit of that name is a `Conflict`. At the deadline the kind is `StillRunning` if the request
    /// had been sent, and `TimedOut` if not. The caller must share systemd's PID namespace.
    pub fn start(&self, deadline: Instant) -> Result<Cgroup> {
        for name in [Some(&self.name), self.slice.as_ref()].into_iter().flatten() {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || br":-_.\".contains(&byte);
            if !(".scope".len() + 1..=255).contains(&name.len()) || !name.bytes().all(is_allowed) {
                let why = "a unit's name is up to 255 ASCII letters, digits and marks of :-_.\\";
                return Err(
                    self.failure(ErrorKind::InvalidInput, format!("{}: {why}", quoted(name)))
                );
            }
        }
        if self.process == Some(0)
            || self.description.as_ref().is_some_and(|text| text.contains('\0'))
        {
            let why = "the process id is 0, or the description holds a NUL";
            return Err(self.failure(ErrorKind::InvalidInput, why));
        }
        let hierarchy = Hierarchy::discover()?;
        let late = |kind| self.failure(kind, "systemd had not answered by the deadline");
        let driver =
            Driver::new(deadline).map_err(|error| self.failure(ErrorKind::Other, error))?;
        let bus = self.connect(&driver)?.ok_or_else(|| late(ErrorKind::TimedOut))?;
        match driver.run(&bus, self.request(&bus, &hierarchy)) {
            Ok(Some(result)) => result,
            Ok(None) => Err(late(ErrorKind::StillRunning)),
            Err(error) => Err(self.failure(ErrorKind::StillRunning, error)),
        }
    }

    fn failure(&self, kind: ErrorKind, why: impl fmt::Display) -> Error {
        let why = why.to_string();
        Error::new(
            kind,
            format!("cannot start the scope {}: {}", quoted(&self.name), printable(&why)),
        )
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
        self.failure(kind, error)
    }

    /// The manager's private socket is no way round a missing bus: its signals have a sender that
    /// is not a unique name, on which zbus panics.
    fn connect(&self, driver: &Driver) -> Result<Option<Connection>> {
        let (address, fix) = match self.manager {
            Manager::System => (Address::system(), "start dbus.service"),
            Manager::User => {
                (Address::session(), "install dbus-user-session and set XDG_RUNTIME_DIR")
            }
        };
        address.and_then(|address| driver.connect(address)).map_err(|error| {
            if let zbus::Error::Connection(cause, _) | zbus::Error::InputOutput(cause) = &error
                && matches!(errno_of(cause), Errno::MFILE | Errno::NFILE | Errno::NOMEM)
            {
                return self.failure(ErrorKind::Other, error);
            }
            let why = format!(
                "its bus cannot be reached: {error}. Fix: {fix}; where no systemd runs, \
                 Cgroup::nest needs no scope"
            );
            self.failure(ErrorKind::Unsupported, why)
        })
    }

    async fn request(&self, bus: &Connection, hierarchy: &Hierarchy) -> Result<Cgroup> {
        let pid = self.process.unwrap_or_else(std::process::id);
        let is_new = match self.run_job(bus, pid).await {
            Ok(result) if result == "done" => true,
            Ok(result) => {
                let why = format!("its job ended as {}; systemd's log says why", quoted(&result));
                return Err(self.failure(ErrorKind::Other, why));
            }
            Err(error) if error_name(&error) == Some("UnitExists") => false,
            Err(error) => return Err(self.refusal(error)),
        };
        let found = self.find(hierarchy, pid);
        if is_new {
            let outside = || self.failure(ErrorKind::Other, format!("process {pid} is not in it"));
            let scope = found.and_then(|scope| scope.ok_or_else(outside));
            return scope.map_err(|error| error.leaving([format!("{} was started", self.name)]));
        }
        match found? {
            Some(scope) if self.is_delegated(bus).await.map_err(|e| self.refusal(e))? => Ok(scope),
            _ => {
                let why = format!(
                    "a unit of that name exists, and is not delegated or lacks process {pid}"
                );
                Err(self.failure(ErrorKind::Conflict, why))
            }
        }
    }

    /// The process shows where the scope is from here, even inside a cgroup namespace.
    fn find(&self, hierarchy: &Hierarchy, pid: u32) -> Result<Option<Cgroup>> {
        let is_scope = |cgroup: &Cgroup| {
            let name = cgroup.path().file_name().and_then(|name| name.to_str());
            name.is_some_and(|name| name == self.name || name.strip_prefix('_') == Some(&self.name))
        };
        let mut lineage = hierarchy.of_process(pid)?.visible_lineage();
        lineage.find(|above| above.as_ref().map_or(true, is_scope)).transpose()
    }

    /// Starts the unit, and gives the result of its job.
    async fn run_job(&self, bus: &Connection, pid: u32) -> zbus::Result<String> {
        let rule =
            format!("type='signal',sender='{SYSTEMD}',interface='{MANAGER}',member='JobRemoved'");
        let daemon = Some("org.freedesktop.DBus");
        bus.call_method(daemon, "/org/freedesktop/DBus", daemon, "AddMatch", &rule).await?;
        let mut properties = vec![
            ("PIDs", Value::from(vec![pid])),
            ("Delegate", true.into()),
            // Or a scope that failed would keep its name.
            ("CollectMode", "inactive-or-failed".into()),
        ];
        properties.extend(self.slice.iter().map(|slice| ("Slice", slice.as_str().into())));
        properties
            .extend(self.description.iter().map(|text| ("Description", text.as_str().into())));
        let auxiliary: Vec<(&str, Vec<(&str, Value)>)> = Vec::new();
        let call = Message::method_call(MANAGER_PATH, "StartTransientUnit")?
            .destination(SYSTEMD)?
            .interface(MANAGER)?
            .build(&(&self.name, "fail", properties, auxiliary))?;

        // One stream has the reply and the signals, in order, so neither can hold the other up.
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

/// The last part of the name of a D-Bus error.
fn error_name(error: &zbus::Error) -> Option<&str> {
    match error {
        zbus::Error::MethodError(name, ..) => name.rsplit('.').next(),
        _ => None,
    }
}

fn with_suffix(name: String, suffix: &str) -> String {
    if name.ends_with(suffix) { name } else { name + suffix }
}
