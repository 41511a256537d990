//! One request to systemd about a scope: its connection, its method calls and its errors.

use std::error::Error as StdError;
use std::fmt;
use std::time::Instant;

use futures_lite::StreamExt;
use nodekit_types::text::printable;
use rustix::io::Errno;
use zbus::export::serde::Serialize;
use zbus::message::Type;
use zbus::zvariant::{DynamicType, OwnedObjectPath, OwnedValue};
use zbus::{Address, Connection, Message, MessageStream};

use super::bus::Executor;
use crate::sys::errno_of;
use crate::text::quoted;
use crate::{Error, ErrorKind, Result};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";

/// The service manager to ask. See [`Scope`](super::Scope) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Manager {
    /// The system manager. Requires root or polkit authorization.
    System,
    /// The calling user's manager, found through `DBUS_SESSION_BUS_ADDRESS` or `XDG_RUNTIME_DIR`.
    User,
}

pub(super) struct Request<'a> {
    pub(super) manager: Manager,
    /// It follows "cannot" in a message.
    pub(super) verb: &'static str,
    pub(super) unit: &'a str,
}

impl Request<'_> {
    /// Connects, and runs `work` until the deadline.
    pub(super) fn run<T>(
        &self,
        deadline: Instant,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let late = |kind| self.error(kind, "systemd had not answered by the deadline");
        let executor = Executor::new(deadline).map_err(|e| self.caused_by(ErrorKind::Other, e))?;
        let bus = self.connect(&executor)?.ok_or_else(|| late(ErrorKind::TimedOut))?;
        match executor.run(&bus, work(&bus)) {
            Ok(Some(result)) => result,
            Ok(None) => Err(late(ErrorKind::StillRunning)),
            Err(error) => Err(self.caused_by(ErrorKind::StillRunning, error)),
        }
    }

    pub(super) fn error(&self, kind: ErrorKind, why: impl fmt::Display) -> Error {
        let error =
            Error::new(kind, format!("cannot {} the scope {}", self.verb, quoted(self.unit)));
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

    /// Calls a method that queues a job, and waits for that job. Returns false if systemd answers
    /// with the error `needless`.
    pub(super) async fn run_job(
        &self,
        bus: &Connection,
        method: &str,
        body: &(impl Serialize + DynamicType),
        needless: &str,
    ) -> Result<bool> {
        match job_result(bus, method, body).await {
            Ok(result) if result == "done" => Ok(true),
            Ok(result) => {
                let why = format!("its job ended as {}; the journal says why", quoted(&result));
                Err(self.error(ErrorKind::Other, why))
            }
            Err(error) if error_name(&error) == Some(needless) => Ok(false),
            Err(error) => Err(self.refusal(error)),
        }
    }

    pub(super) async fn call_manager(
        &self,
        bus: &Connection,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<()> {
        call(bus, MANAGER_PATH, MANAGER, method, body).await.map(drop).map_err(|e| self.refusal(e))
    }

    /// Reads a property of the scope. Returns `None` if systemd has no such unit.
    pub(super) async fn property<T>(&self, bus: &Connection, name: &str) -> Result<Option<T>>
    where
        T: TryFrom<OwnedValue, Error = zbus::zvariant::Error>,
    {
        let read = async {
            let unit = call(bus, MANAGER_PATH, MANAGER, "GetUnit", &self.unit).await?;
            let unit: OwnedObjectPath = unit.body().deserialize()?;
            let property = ("org.freedesktop.systemd1.Scope", name);
            let reply =
                call(bus, &unit, "org.freedesktop.DBus.Properties", "Get", &property).await?;
            Ok(reply.body().deserialize::<OwnedValue>()?.try_into()?)
        };
        match read.await {
            Err(error) if error_name(&error) == Some("NoSuchUnit") => Ok(None),
            result => result.map(Some).map_err(|error| self.refusal(error)),
        }
    }
}

async fn job_result(
    bus: &Connection,
    method: &str,
    body: &(impl Serialize + DynamicType),
) -> zbus::Result<String> {
    let rule =
        format!("type='signal',sender='{SYSTEMD}',interface='{MANAGER}',member='JobRemoved'");
    let daemon = Some("org.freedesktop.DBus");
    bus.call_method(daemon, "/org/freedesktop/DBus", daemon, "AddMatch", &rule).await?;
    let call = Message::method_call(MANAGER_PATH, method)?
        .destination(SYSTEMD)?
        .interface(MANAGER)?
        .build(body)?;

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

async fn call(
    bus: &Connection,
    path: &str,
    interface: &str,
    method: &str,
    body: &(impl Serialize + DynamicType),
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
