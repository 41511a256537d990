//! The whole node side: how to reach a volume.

use std::time::Instant;

use csinode::{Disk, Driver, Expansion, Location, LoopDevice, Request, Result, Source};

use crate::store::{Data, Store};

impl Driver for Store {
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source> {
        Ok(match self.volume(request.volume_id())?.data {
            Data::Directory(path) => Source::Directory(path),
            Data::Image(file) => {
                let device = LoopDevice::attach(file, deadline)?;
                Source::Device(Disk::new(device.path()).fs_type(self.fs_type))
            }
        })
    }

    fn locate(&self, volume_id: &str, _: Instant) -> Result<Location> {
        Ok(match self.volume(volume_id)?.data {
            Data::Directory(path) => Location::Fixed(Source::Directory(path)),
            Data::Image(file) => match LoopDevice::find(file)? {
                Some(device) => Location::Attached(Source::device(device.path())),
                None => Location::Detached,
            },
        })
    }

    fn detach(&self, volume_id: &str, deadline: Instant) -> Result<()> {
        self.device(volume_id)?.map_or(Ok(()), |device| device.detach(deadline).map(drop))
    }

    fn expand(&self, request: &Expansion, _: Instant) -> Result<()> {
        self.device(request.volume_id())?.map_or(Ok(()), |device| device.refresh_size())
    }
}

impl Store {
    fn device(&self, volume_id: &str) -> Result<Option<LoopDevice>> {
        match self.volume(volume_id)?.data {
            Data::Image(file) => LoopDevice::find(file),
            Data::Directory(_) => Ok(None),
        }
    }
}
