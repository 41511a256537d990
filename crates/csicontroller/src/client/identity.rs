//! The client's calls of the identity service.

use csinode::grpc::proto::*;
use tonic::Status;

use super::connection::Client;
use crate::PluginCapability::{self, *};

impl Client {
    /// `GetPluginInfo`: returns the plugin's name and version.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn plugin_info(&self) -> Result<GetPluginInfoResponse, Status> {
        self.call("/csi.v1.Identity/GetPluginInfo", Empty::default()).await
    }

    /// `GetPluginCapabilities`. Capabilities that this crate does not know are left out.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn plugin_capabilities(&self) -> Result<Vec<PluginCapability>, Status> {
        let response: GetPluginCapabilitiesResponse =
            self.call("/csi.v1.Identity/GetPluginCapabilities", Empty::default()).await?;
        let number = |kind: Option<CapabilityType>| kind.map_or(0, |it| it.number);
        let known = response.capabilities.into_iter().filter_map(|it| {
            match (number(it.service), number(it.volume_expansion)) {
                (1, _) => Some(ControllerService),
                (2, _) => Some(VolumeAccessibilityConstraints),
                (_, 1) => Some(OnlineExpansion),
                (_, 2) => Some(OfflineExpansion),
                _ => None,
            }
        });
        Ok(known.collect())
    }

    /// `Probe`: returns whether the plugin is ready.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn probe(&self) -> Result<bool, Status> {
        let response: ProbeResponse = self.call("/csi.v1.Identity/Probe", Empty::default()).await?;
        Ok(response.ready.unwrap_or(true))
    }
}
