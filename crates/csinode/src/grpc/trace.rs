//! The `tracing` span of a call, and the event at its end.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use tonic::body::Body;
use tonic::codegen::http;
use tonic::{Code, Status};
use tracing::field::{Empty, debug, display};
use tracing::{Instrument, Span};

use super::call::Call;
use super::turns::Key;
use super::unary::method;

const TARGET: &str = "csinode::grpc";

/// The calls that orchestrators repeat on a timer.
const ROUTINE: [&str; 10] = [
    "ControllerGetCapabilities",
    "ControllerGetVolume",
    "GetCapacity",
    "GetPluginCapabilities",
    "GetPluginInfo",
    "ListVolumes",
    "NodeGetCapabilities",
    "NodeGetInfo",
    "NodeGetVolumeStats",
    "Probe",
];

#[derive(Clone, Debug)]
pub(super) struct Trace(Arc<State>);

#[derive(Debug)]
struct State {
    span: Span,
    method: String,
    is_routine: bool,
    arrived: Instant,
    subject: OnceLock<String>,
    has_started: AtomicBool,
    has_ended: AtomicBool,
}

/// Wraps `work` so that it runs in the current span on any thread.
pub(super) fn in_current_span<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let span = Span::current();
    move || span.in_scope(work)
}

impl Trace {
    pub(super) fn new(request: &http::Request<Body>) -> Self {
        let method = method(request);
        let is_routine = ROUTINE.contains(&method);
        macro_rules! span {
            ($level:ident) => {
                tracing::$level!(
                    target: TARGET, "call", method,
                    volume = Empty, snapshot = Empty, status = Empty, duration = Empty,
                )
            };
        }
        let span = if is_routine { span!(debug_span) } else { span!(info_span) };
        let (subject, has_started, has_ended) = Default::default();
        let (method, arrived) = (method.to_owned(), Instant::now());
        Self(Arc::new(State { span, method, is_routine, arrived, subject, has_started, has_ended }))
    }

    pub(super) fn instrument<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        future.instrument(self.0.span.clone())
    }

    pub(super) fn record_subject(&self, key: Option<&Key>) {
        let (field, id) = match key {
            Some(Key::Volume(id)) => ("volume", printable(id)),
            Some(Key::Snapshot(id)) => ("snapshot", printable(id)),
            None => return,
        };
        self.0.span.record(field, display(&id));
        let _ = self.0.subject.set(format!(" {id}"));
    }

    /// Notes that the work has begun, so that it will end even if the client leaves.
    pub(super) fn record_start(&self) {
        self.0.has_started.store(true, Ordering::Relaxed);
    }

    /// Records the end of the work, whether or not the client is still there.
    pub(super) fn record_end(&self, call: &Call<'_>) {
        let is_trouble = |finding: &Finding| finding.severity() != Severity::Info;
        match call.result() {
            Ok(report) => self.0.end(Code::Ok, report.findings().iter().any(is_trouble), call),
            Err(error) => self.0.end(Code::from_i32(error.kind().grpc_code()), true, call),
        }
    }

    /// Records the response, unless the work has already recorded its end. A unary call that fails
    /// has its status in the response's headers.
    pub(super) fn record_response(&self, response: &http::Response<Body>) {
        if !self.0.has_ended.load(Ordering::Relaxed) {
            let status = Status::from_header_map(response.headers());
            self.0.end_with(&status.unwrap_or_else(|| Status::ok("")));
        }
    }
}

impl State {
    fn end_with(&self, status: &Status) {
        let (method, subject) = (&self.method, self.subject.get().map_or("", String::as_str));
        let result = match status.code() {
            Code::Ok => "ok".to_owned(),
            code => format!("{code:?}: {}", printable(status.message())),
        };
        let line = format!("{method}{subject} ({:.1?}): {result}", self.arrived.elapsed());
        self.end(status.code(), status.code() != Code::Ok, line);
    }

    /// The line repeats the span's fields, because a routine call's span is usually disabled when
    /// its failure is logged.
    fn end(&self, status: Code, is_trouble: bool, line: impl Display) {
        if !self.has_ended.swap(true, Ordering::Relaxed) {
            self.span.record("status", debug(status));
            self.span.record("duration", debug(self.arrived.elapsed()));
        }
        match (is_trouble, self.is_routine) {
            (true, _) => tracing::warn!(target: TARGET, parent: &self.span, "{line}"),
            (false, false) => tracing::info!(target: TARGET, parent: &self.span, "{line}"),
            (false, true) => tracing::debug!(target: TARGET, parent: &self.span, "{line}"),
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        match (*self.has_ended.get_mut(), *self.has_started.get_mut()) {
            (true, _) => {}
            (false, true) => self.end_with(&Status::internal("the work was dropped")),
            (false, false) => self.end_with(&Status::cancelled("the client stopped waiting")),
        }
    }
}
