//! Creating and deleting volumes.

use csicontroller::{Context, Controller, CreateRequest, Volume};
use csinode::grpc::blocking;
use csinode::{AccessType, Capability, Error, ErrorKind, Result};

use crate::remote::{Id, Remote, no_such_volume};

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl Controller for Remote {
    fn check_capability(&self, capability: &Capability) -> Result<()> {
        match capability.access_type() {
            AccessType::Block => Err(invalid("this plugin does not support block volumes")),
            _ => Ok(()),
        }
    }

    async fn create_volume(&self, request: &CreateRequest, cx: &Context) -> Result<Volume> {
        let (remote, name) = (self.clone(), request.name().to_owned());
        let bytes = request.capacity_range().round(1, .., 1 << 30)?;
        blocking(cx.deadline(), move || {
            let rule = "a name has only letters, digits, `-`, `_` and `.`, and no leading dot";
            let id = Id::new(&name).map_err(|_| invalid(rule))?;
            Ok(Volume::new(&name, remote.create(&id, bytes)?))
        })
        .await
    }

    async fn delete_volume(&self, id: &str, cx: &Context) -> Result<()> {
        let (remote, id) = (self.clone(), id.to_owned());
        blocking(cx.deadline(), move || remote.delete(&Id::new(&id)?)).await
    }

    async fn get_volume(&self, id: &str, cx: &Context) -> Result<Volume> {
        let (remote, id) = (self.clone(), id.to_owned());
        blocking(cx.deadline(), move || {
            let bytes = remote.capacity(&Id::new(&id)?)?.ok_or_else(no_such_volume)?;
            Ok(Volume::new(id, bytes))
        })
        .await
    }
}
