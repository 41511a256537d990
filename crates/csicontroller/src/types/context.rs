//! What every call of a controller is given.

use std::time::Instant;

use csinode::Secret;

use super::map::Map;

/// A call's secrets and its deadline. `Debug` omits the secrets.
///
/// ```
/// use csicontroller::Context;
/// use csicontroller::csinode::{Error, ErrorKind, Result, Secret};
///
/// fn password(context: &Context) -> Result<Secret<&str>> {
///     let missing = || Error::new(ErrorKind::Unauthenticated, "the secret `password` is missing");
///     context.secret("password").ok_or_else(missing)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) secrets: Secret<Map>,
    pub(crate) deadline: Instant,
}

impl Context {
    /// Returns the secret with this key. Its value is masked in any error that the call returns.
    pub fn secret(&self, key: &str) -> Option<Secret<&str>> {
        self.secrets.expose().get(key).map(|value| Secret::new(value.as_str()))
    }

    /// Returns when the call should have ended, which is the service's
    /// [time limit](crate::ControllerService::time_limit) after it began. The client usually gives
    /// up sooner, at [`client_deadline`](csinode::grpc::client_deadline).
    pub fn deadline(&self) -> Instant {
        self.deadline
    }
}
