//! The record of a finished call.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use nodekit_types::Report;
use nodekit_types::text::printable;

use crate::Error;

/// A finished call on a volume, for logging. It prints on one line, and contains no secrets.
///
/// ```
/// use csinode::Driver;
/// use csinode::grpc::NodeService;
///
/// fn log_failures<D: Driver>(service: NodeService<D>) -> NodeService<D> {
///     service.observer(|call| {
///         if call.result().is_err() {
///             eprintln!("{call}");
///         }
///     })
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(super) method: &'static str,
    pub(super) volume_id: &'a str,
    pub(super) path: &'a Path,
    pub(super) elapsed: Duration,
    pub(super) result: Result<&'a Report, &'a Error>,
}

impl<'a> Call<'a> {
    /// Returns the name of the RPC, such as `NodePublishVolume`.
    pub fn method(&self) -> &'static str {
        self.method
    }

    /// Returns the request's volume ID. For a controller's call without one, it is the name of the
    /// new volume, the ID of the snapshot, or empty.
    pub fn volume_id(&self) -> &'a str {
        self.volume_id
    }

    /// Returns the request's staging, target or volume path. It is empty for a controller's call.
    pub fn path(&self) -> &'a Path {
        self.path
    }

    /// Returns how long the call took, including its wait for the volume.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Returns the call's findings, for which CSI responses have no field.
    ///
    /// # Errors
    ///
    /// Returns the call's error if it failed.
    pub fn result(&self) -> Result<&'a Report, &'a Error> {
        self.result
    }
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.method)?;
        if !self.volume_id.is_empty() {
            write!(f, " {}", printable(self.volume_id))?;
        }
        if !self.path.as_os_str().is_empty() {
            write!(f, " at {}", printable(self.path))?;
        }
        write!(f, " ({:.1?}): ", self.elapsed)?;
        match self.result {
            Err(error) => write!(f, "{:?}: {}", error.kind(), printable(&error.to_string())),
            Ok(report) => {
                f.write_str("ok")?;
                report.findings().iter().try_for_each(|it| {
                    write!(f, "; {}[{}]: {}", it.severity(), it.code(), printable(&it.to_string()))
                })
            }
        }
    }
}
