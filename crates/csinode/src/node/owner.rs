//! Deciding whether a mount belongs to a volume, even after its storage has gone.

use std::path::Path;
use std::time::Instant;

use super::service::Node;
use crate::machine::interface::Condition;
use crate::types::names;
use crate::{Driver, Error, ErrorKind, Location, Result};

/// What the driver knows of a volume.
pub(super) struct Volume<'a> {
    pub(super) id: &'a str,
    /// The deadline of the call that looked the volume up.
    pub(super) deadline: Instant,
    pub(super) location: Location,
    /// The driver's error, if the volume does not exist or is on a broken filesystem.
    pub(super) missing: Option<Error>,
}

/// Which volume a mount belongs to.
pub(super) enum Owner {
    ThisVolume,
    /// The file or directory behind the mount was this volume's, but it has been deleted, moved or
    /// replaced, or is now reached through another mount.
    Orphan,
    /// The mount is broken for this reason, and nothing shows that it belongs to another volume.
    Broken(String),
    OtherVolume,
}

impl Volume<'_> {
    pub(super) fn does_not_exist(&self) -> bool {
        self.missing.as_ref().is_some_and(|error| error.kind() == ErrorKind::NotFound)
    }
}

impl<D: Driver> Node<D> {
    pub(super) fn volume<'a>(&self, id: &'a str, deadline: Instant) -> Result<Volume<'a>> {
        let is_on_broken_filesystem = |error: &Error| {
            error.is_broken() && error.path().is_some_and(|path| self.machine.is_unreachable(path))
        };
        match self.driver.locate(id, deadline) {
            Ok(location) => Ok(Volume { id, deadline, location, missing: None }),
            Err(error)
                if error.kind() == ErrorKind::NotFound || is_on_broken_filesystem(&error) =>
            {
                Ok(Volume { id, deadline, location: Location::Detached, missing: Some(error) })
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the mount at `path` is a mount of the volume at its current location.
    pub(super) fn is_volume(&self, path: &Path, location: &Location) -> Result<bool> {
        match location.source() {
            Some(source) => self.machine.is_mount_of(path, source),
            None => Ok(*location == Location::Unknown),
        }
    }

    pub(super) fn owner(&self, path: &Path, volume: &Volume<'_>) -> Result<Owner> {
        let lookup_error = match self.is_volume(path, &volume.location) {
            Ok(true) => return Ok(Owner::ThisVolume),
            Ok(false) => None,
            Err(error) if error.is_broken() => Some(error),
            Err(error) => return Err(error),
        };
        let origin = self.machine.origin(path, volume.id, volume.does_not_exist())?;
        // Any two of these count as proof, and so does a name too long to match by chance.
        let signs = [origin.is_lost, origin.has_volume_name, volume.does_not_exist()];
        let is_orphan = signs.into_iter().filter(|sign| *sign).count() >= 2
            || (origin.has_volume_name && names::is_distinctive(volume.id));
        let may_be_ours = match volume.location.source() {
            _ if is_orphan || lookup_error.is_some() => true,
            Some(source) => self.machine.may_be_former_mount_of(path, source)?,
            None if origin.is_lost => false,
            None => !origin.is_on_loop_device,
        };
        if !may_be_ours {
            return Ok(Owner::OtherVolume);
        }
        match self.machine.condition(path, volume.deadline)? {
            Condition::Broken(why) => Ok(Owner::Broken(why)),
            _ if is_orphan => Ok(Owner::Orphan),
            Condition::Hung => Condition::Hung.require_healthy(path).map(|()| Owner::OtherVolume),
            _ => lookup_error.map_or(Ok(Owner::OtherVolume), Err),
        }
    }
}
