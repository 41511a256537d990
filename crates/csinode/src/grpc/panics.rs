//! Turning a panic in a plugin's own code into the error of one call.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use crate::{Error, ErrorKind, Result};

/// The panic's message could contain a secret, and the panic hook has already printed it.
pub(super) fn panicked() -> Error {
    Error::new(ErrorKind::Other, "the plugin panicked")
}

pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| panicked())
}

pub(super) async fn catch_async<F: Future>(future: F) -> Result<F::Output> {
    let mut future = pin!(future);
    poll_fn(|context| match catch(|| future.as_mut().poll(context)) {
        Ok(poll) => poll.map(Ok),
        Err(error) => Poll::Ready(Err(error)),
    })
    .await
}
