//! The whole node side of the plugin: how to reach a volume.

use std::time::Instant;

use csinode::{
    Disk, Driver, Error, ErrorKind, ExpandRequest, Location, LoopDevice, Request, Result, Source,
    Usage,
};

use crate::parameters::MIB;
use crate::store::{Kind, Mark, Store};
use crate::walk;

impl Driver for Store {
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source> {
        let volume = self.volume(request.volume_id())?;
        if !request.is_read_only() && self.has(&volume.id, Mark::Published { read_only: true })? {
            let message = "it is published to this node read-only. Request it with a read-only \
                           access mode, or the mount flag `ro`";
            return Err(Error::new(ErrorKind::Precondition, message));
        }
        if volume.kind == Kind::Directory {
            return Ok(Source::Directory(volume.path));
        }
        let device = LoopDevice::attach(volume.path, deadline)?;
        let disk = Disk::new(device.path()).fs_type(self.fs_type).format_limit(&self.format_limit);
        Ok(Source::Device(disk))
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

    fn usage(&self, volume_id: &str, deadline: Instant) -> Result<Option<Usage>> {
        let volume = self.volume(volume_id)?;
        if volume.kind == Kind::Image {
            return Ok(None);
        }
        let used = walk::used_bytes(&volume.path, deadline);
        let used = used.map_err(|error| Error::io("measure", &volume.path, error))?;
        let available = volume.capacity.saturating_sub(used).min(self.available_bytes()?);
        Ok(Some(Usage::new(volume.capacity, used, available)))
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
