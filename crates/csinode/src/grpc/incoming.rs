//! What a server knows of a call before any service has read it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tonic::body::Body;
use tonic::codegen::http;

use super::trace::{self, Trace};
use super::turns::Turns;

tokio::task_local! {
    static CLIENT_DEADLINE: Option<Instant>;
}

/// Returns when the client of the current call will stop waiting, if it has said so.
///
/// It works in the methods of a driver or a controller, in a probe, and in the work of
/// [`blocking`](super::blocking). Elsewhere it returns `None`. A call is not stopped at that time,
/// because the client's retry would only have to start again. Use it to skip work that is of no use
/// without an answer, or to pass it on to another server.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// fn timeout_for_the_array() -> Duration {
///     let deadline = csinode::grpc::client_deadline();
///     deadline.map_or(Duration::from_secs(60), |it| it.saturating_duration_since(Instant::now()))
/// }
/// # assert_eq!(timeout_for_the_array().as_secs(), 60);
/// ```
#[doc(alias = "grpc-timeout")]
pub fn client_deadline() -> Option<Instant> {
    CLIENT_DEADLINE.try_with(|deadline| *deadline).ok().flatten()
}

/// Wraps `work` so that it has the current call's span and client deadline on any thread.
pub(super) fn in_current_call<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let (deadline, work) = (client_deadline(), trace::in_current_span(work));
    move || CLIENT_DEADLINE.sync_scope(deadline, work)
}

/// When a controller can expand a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expansion {
    /// It cannot.
    Never,
    /// Only while the volume is not in use.
    Offline,
    /// At any time.
    Online,
}

/// What the services of one server share.
#[derive(Debug, Default)]
pub(super) struct Plugin {
    pub(super) turns: Turns,
    /// Present if the server has a controller.
    pub(super) controller: Option<Expansion>,
}

/// The server puts this in each request's extensions, so it passes through any layer.
#[derive(Clone, Debug)]
pub(super) struct Incoming {
    pub(super) plugin: Arc<Plugin>,
    pub(super) trace: Trace,
    client_deadline: Option<Instant>,
}

impl Incoming {
    pub(super) fn new(plugin: Arc<Plugin>, request: &http::Request<Body>) -> Self {
        let header = request.headers().get("grpc-timeout").and_then(|it| it.to_str().ok());
        let client_deadline =
            header.and_then(timeout).and_then(|it| Instant::now().checked_add(it));
        Self { plugin, trace: Trace::new(request), client_deadline }
    }

    /// Describes the controller of the server that received `request`, if it has one.
    pub(super) fn controller(request: &http::Request<Body>) -> Option<Expansion> {
        request.extensions().get::<Self>()?.plugin.controller
    }

    /// Gives `future` the call's span and client deadline.
    pub(super) fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CLIENT_DEADLINE.scope(self.client_deadline, self.trace.instrument(future))
    }
}

/// Reads a `grpc-timeout` header, which is at most eight digits and a unit. tonic enforces the
/// header but does not reveal its value, and it too ignores a malformed one.
fn timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let count: u32 = digits.parse().ok().filter(|_| digits.len() <= 8)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_are_read_in_every_unit() {
        for header in ["1M", "60S", "60000m", "60000000u"] {
            assert_eq!(timeout(header), Some(Duration::from_secs(60)));
        }
        assert_eq!(timeout("7n"), Some(Duration::from_nanos(7)));
        assert_eq!(timeout("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        for header in ["", "S", "5", "5s", "-5S", "123456789S", "5é"] {
            assert_eq!(timeout(header), None, "{header}");
        }
    }
}
