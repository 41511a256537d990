//! CSI's identity service.

use std::convert::Infallible;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};

use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::NamedService;

use super::incoming::{Expansion, Incoming};
use super::proto::*;
use super::unary::{ResponseFuture, constant, method, unary, unimplemented};
use crate::{Error, Result};

const CONTROLLER_SERVICE: i32 = 1;
const VOLUME_ACCESSIBILITY_CONSTRAINTS: i32 = 2;
const ONLINE: i32 = 1;
const OFFLINE: i32 = 2;

/// The driver's answer to `Probe`. Nothing here is left half changed if it panics.
struct Probe(AssertUnwindSafe<Box<dyn Fn() -> BoxFuture<bool, Error> + Send + Sync>>);

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe").finish_non_exhaustive()
    }
}

/// The CSI identity service: the plugin's name, version and capabilities, and whether it is ready.
///
/// ```
/// let identity = csinode::grpc::Identity::new("nfs.example.com", "1.0.0")?.controller(true);
/// # Ok::<(), csinode::Error>(())
/// ```
#[doc(alias("IdentityServer", "GetPluginInfo"))]
#[derive(Clone, Debug)]
pub struct Identity {
    pub(super) name: String,
    version: String,
    controller: bool,
    topology: bool,
    pub(super) online_expansion: bool,
    probe: Option<Arc<Probe>>,
}

impl Identity {
    /// Describes a plugin that has only a node service.
    ///
    /// # Errors
    ///
    /// Fails if `version` is empty or `name` is not valid. A name has at most 63 letters, digits,
    /// dashes and dots, and starts and ends with a letter or a digit.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Result<Self> {
        let (name, version) = (name.into(), version.into());
        let is_end = |c: char| c.is_ascii_alphanumeric();
        let is_valid = name.len() <= 63
            && name.starts_with(is_end)
            && name.ends_with(is_end)
            && name.chars().all(|c| is_end(c) || c == '-' || c == '.');
        if !is_valid {
            return Err(Error::invalid(format!(
                "{name:?} is not a valid plugin name: it must have at most 63 letters, digits, \
                 dashes and dots, and start and end with a letter or a digit"
            )));
        }
        if version.is_empty() {
            return Err(Error::missing("the plugin's version"));
        }
        let (controller, topology, online_expansion, probe) = Default::default();
        Ok(Self { name, version, controller, topology, online_expansion, probe })
    }

    /// Advertises `CONTROLLER_SERVICE`.
    #[must_use]
    pub fn controller(self, controller: bool) -> Self {
        Self { controller, ..self }
    }

    /// Advertises `VOLUME_ACCESSIBILITY_CONSTRAINTS`: not every node can reach every volume.
    #[must_use]
    pub fn topology(self, topology: bool) -> Self {
        Self { topology, ..self }
    }

    /// Advertises `ONLINE` volume expansion: volumes can grow while they are in use.
    #[must_use]
    pub fn online_expansion(self, online_expansion: bool) -> Self {
        Self { online_expansion, ..self }
    }

    /// Sets the function that answers `Probe`. Without one, the plugin is always ready.
    ///
    /// It returns `Ok(false)` while the plugin is starting. An error says that the plugin is
    /// unhealthy, for which CSI asks for [`Precondition`](crate::ErrorKind::Precondition), and the
    /// orchestrator may then restart the plugin. The future is dropped if its client gives up.
    ///
    /// ```
    /// # async fn has_logged_in() -> csinode::Result<bool> { Ok(true) }
    /// let identity = csinode::grpc::Identity::new("san.example.com", "1.0.0")?.probe(has_logged_in);
    /// # Ok::<(), csinode::Error>(())
    /// ```
    #[must_use]
    pub fn probe<Ready>(self, probe: impl Fn() -> Ready + Send + Sync + 'static) -> Self
    where
        Ready: Future<Output = Result<bool>> + Send + 'static,
    {
        let probe = Probe(AssertUnwindSafe(Box::new(move || Box::pin(probe()))));
        Self { probe: Some(Arc::new(probe)), ..self }
    }

    /// `controller` describes the controller of the same server, if it has one.
    fn capabilities(&self, controller: Option<Expansion>) -> GetPluginCapabilitiesResponse {
        let expansion = match controller {
            Some(Expansion::Offline) => Some(OFFLINE),
            Some(Expansion::Online) => Some(ONLINE),
            Some(Expansion::Never) | None => self.online_expansion.then_some(ONLINE),
        };
        let of = |number| Some(CapabilityType { number });
        let service = |number| PluginCapability { service: of(number), volume_expansion: None };
        let offered = [
            (self.controller || controller.is_some()).then(|| service(CONTROLLER_SERVICE)),
            self.topology.then(|| service(VOLUME_ACCESSIBILITY_CONSTRAINTS)),
            expansion.map(|kind| PluginCapability { service: None, volume_expansion: of(kind) }),
        ];
        GetPluginCapabilitiesResponse { capabilities: offered.into_iter().flatten().collect() }
    }
}

impl NamedService for Identity {
    const NAME: &'static str = "csi.v1.Identity";
}

impl Service<http::Request<Body>> for Identity {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> ResponseFuture {
        match method(&request) {
            "GetPluginInfo" => {
                let (name, vendor_version) = (self.name.clone(), self.version.clone());
                constant(request, GetPluginInfoResponse { name, vendor_version })
            }
            "GetPluginCapabilities" => {
                let capabilities = self.capabilities(Incoming::controller(&request));
                constant(request, capabilities)
            }
            "Probe" => match self.probe.clone() {
                Some(probe) => unary(request, move |_: tonic::Request<Empty>| async move {
                    Ok(ProbeResponse { ready: Some((probe.0.0)().await?) })
                }),
                None => constant(request, ProbeResponse { ready: Some(true) }),
            },
            _ => unimplemented(),
        }
    }
}
