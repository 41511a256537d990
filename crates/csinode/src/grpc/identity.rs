//! CSI's identity service.

use std::convert::Infallible;
use std::future::ready;
use std::task::{Context, Poll};

use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;

use super::proto::{
    CapabilityType, Empty, GetPluginCapabilitiesResponse, GetPluginInfoResponse, PluginCapability,
    ProbeResponse,
};
use super::{Answer, method, unary, unimplemented};
use crate::{Error, Result};

const CONTROLLER_SERVICE: i32 = 1;
const VOLUME_ACCESSIBILITY_CONSTRAINTS: i32 = 2;
const ONLINE: i32 = 1;

/// CSI's identity service: the plugin's name, and what it offers as a whole. It is always ready.
#[derive(Clone, Debug)]
pub struct Identity {
    name: String,
    version: String,
    controller: bool,
    topology: bool,
    online_expansion: bool,
}

impl Identity {
    /// A plugin with a node service alone. The name has at most 63 letters, digits, dashes and dots,
    /// and a letter or a digit at each end.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Result<Self> {
        let (name, version) = (name.into(), version.into());
        let is_end = |c: char| c.is_ascii_alphanumeric();
        let is_valid = name.len() <= 63
            && name.starts_with(is_end)
            && name.ends_with(is_end)
            && name.chars().all(|c| is_end(c) || c == '-' || c == '.');
        if !is_valid {
            return Err(Error::invalid(format!(
                "{name:?} is not a plugin's name: that has at most 63 letters, digits, dashes and \
                 dots, and a letter or a digit at each end"
            )));
        }
        if version.is_empty() {
            return Err(Error::missing("the plugin's version"));
        }
        Ok(Self { name, version, controller: false, topology: false, online_expansion: false })
    }

    /// Says that the plugin has a controller service.
    #[must_use]
    pub fn controller(self, controller: bool) -> Self {
        Self { controller, ..self }
    }

    /// Says that not every node can reach every volume.
    #[must_use]
    pub fn topology(self, topology: bool) -> Self {
        Self { topology, ..self }
    }

    /// Says that volumes can grow while they are in use.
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

/// Answers a call that asks nothing.
pub(super) fn constant(
    request: http::Request<Body>,
    answer: impl prost::Message + 'static,
) -> Answer {
    unary(request, |_: tonic::Request<Empty>| ready(Ok(answer)))
}

impl NamedService for Identity {
    const NAME: &'static str = "csi.v1.Identity";
}

impl Service<http::Request<Body>> for Identity {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Answer {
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
