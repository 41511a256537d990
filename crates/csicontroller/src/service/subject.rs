//! What a call must wait for, and what its error must not contain.

use csinode::grpc::shared::{Key, hide_secrets};
use csinode::{AccessMode, Capability, Error, Request};

use crate::Map;
use crate::proto::{ById, CreateVolumeRequest, VolumeCapability};

#[derive(Default)]
pub(super) struct Subject {
    pub(super) keys: Vec<Key>,
    pub(super) secrets: Map,
    /// Their mount flags can hold a password.
    capabilities: Vec<VolumeCapability>,
}

impl Subject {
    pub(super) fn new(secrets: &Map) -> Self {
        Self { secrets: secrets.clone(), ..Self::default() }
    }

    pub(super) fn of_volume(request: &ById) -> Self {
        Self::new(&request.secrets).volume(&request.id)
    }

    pub(super) fn of_snapshot(request: &ById) -> Self {
        Self::new(&request.secrets).snapshot(&request.id)
    }

    /// The source is included, so that it cannot change or be deleted while it is copied.
    pub(super) fn of_new_volume(request: &CreateVolumeRequest) -> Self {
        let source = request.volume_content_source.clone().unwrap_or_default();
        Self::new(&request.secrets)
            .volume(&request.name)
            .volume(&source.volume.unwrap_or_default().id)
            .snapshot(&source.snapshot.unwrap_or_default().id)
            .capabilities(&request.volume_capabilities)
    }

    pub(super) fn volume(self, id: &str) -> Self {
        self.key(Key::Volume, id)
    }

    pub(super) fn snapshot(self, id: &str) -> Self {
        self.key(Key::Snapshot, id)
    }

    fn key(mut self, key: fn(String) -> Key, id: &str) -> Self {
        self.keys.extend((!id.is_empty()).then(|| key(id.to_owned())));
        self
    }

    pub(super) fn capabilities(self, capabilities: &[VolumeCapability]) -> Self {
        Self { capabilities: capabilities.to_vec(), ..self }
    }

    /// Masks the secrets in `error`, by the rules that the node has for its own requests.
    pub(super) fn hide_secrets(&self, error: Error) -> Error {
        let id = self.keys.first().map_or("", Key::id);
        let any = Capability::mount(AccessMode::SingleNodeWriter);
        let error = hide_secrets(error, &Request::new(id, any).secrets(&self.secrets));
        let capabilities = self.capabilities.iter().cloned().flat_map(Capability::try_from);
        capabilities.fold(error, |error, it| hide_secrets(error, &Request::new(id, it)))
    }
}
