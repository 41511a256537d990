//! The whole node side of the plugin: how to reach a volume.

use std::time::Instant;

use csinode::{Disk, Driver, ExpandRequest, Location, LoopDevice, Request, Result, Source};

use crate::controller::MIB;
use crate::store::{Kind, Store};

impl Driver for Store {
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source> {
        let volume = self.volume(request.volume_id())?;
        if volume.kind == Kind::Directory {
            return Ok(Source::Directory(volume.path));
        }
        let device = LoopDevice::attach(volume.path, deadline)?;
        Ok(Source::Device(Disk::new(device.path()).fs_type(self.fs_type)))
    }

    fn locate(&self, volume_id: &str, _: Instant) -> Result<Location> {
        let volume = self.volume(volume_id)?;
        if volume.kind == Kind::Directory {
            return Ok(Location::Fixed(Source::Directory(volume.path)));
        }
        Ok(match LoopDevice::find(volume.path)? {
            Some(device) => Location::Attached(Source::device(device.path())),
            None => Location::Detached,
        })
    }

    fn detach(&self, volume_id: &str, deadline: Instant) -> Result<()> {
        self.device(volume_id)?.map_or(Ok(()), |device| device.detach(deadline).map(drop))
    }

    fn expand(&self, request: &ExpandRequest, _: Instant) -> Result<()> {
        if let Some(bytes) = request.at_least().filter(|_| self.expands_on_node) {
            let size = bytes.next_multiple_of(MIB).min(request.at_most().unwrap_or(u64::MAX));
            self.grow(&self.volume(request.volume_id())?, size)?;
        }
        self.device(request.volume_id())?.map_or(Ok(()), |device| device.refresh_size())
    }
}

impl Store {
    fn device(&self, volume_id: &str) -> Result<Option<LoopDevice>> {
        let volume = self.volume(volume_id)?;
        match volume.kind {
            Kind::Image => LoopDevice::find(volume.path),
            Kind::Directory => Ok(None),
        }
    }
}
