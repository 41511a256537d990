//! What stands in for `trace.rs` without the `tracing` feature.

use tonic::body::Body;
use tonic::codegen::http;

use super::call::Call;
use super::turns::Key;

#[derive(Clone, Debug)]
pub(super) struct Trace;

pub(super) fn in_current_span<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    work
}

impl Trace {
    pub(super) fn new(_: &http::Request<Body>) -> Self {
        Self
    }

    pub(super) fn instrument<F: Future>(self, future: F) -> F {
        future
    }

    pub(super) fn record_subject(&self, _: Option<&Key>) {}

    pub(super) fn record_start(&self) {}

    pub(super) fn record_end(&self, _: &Call<'_>) {}

    pub(super) fn record_response(&self, _: &http::Response<Body>) {}
}
