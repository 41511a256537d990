//! CSI's identity service.

use std::convert::Infallible;
use std::task::{Context, Poll};

use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;

use super::proto::*;
use super::unary::{ResponseFuture, constant, method, unimplemented};
use crate::{Error, Result};

const CONTROLLER_SERVICE: i32 = 1;
const VOLUME_ACCESSIBILITY_CONSTRAINTS: i32 = 2;
const ONLINE: i32 = 1;

/// The CSI identity service: the plugin's name, version and capabilities. `Probe` always reports
/// that the plugin is ready.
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
    online_expansion: bool,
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
        Ok(Self { name, version, controller: false, topology: false, online_expansion: false })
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

    fn capabilities(&self) -> GetPluginCapabilitiesResponse {
        let of = |number| Some(CapabilityType { number });
        let service = |number| PluginCapability { service: of(number), volume_expansion: None };
        let offered = [
            self.controller.then(|| service(CONTROLLER_SERVICE)),
            self.topology.then(|| service(VOLUME_ACCESSIBILITY_CONSTRAINTS)),
            self.online_expansion
                .then(|| PluginCapability { service: None, volume_expansion: of(ONLINE) }),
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
            "GetPluginCapabilities" => constant(request, self.capabilities()),
            "Probe" => constant(request, ProbeResponse { ready: Some(true) }),
            _ => unimplemented(),
        }
    }
}
