//! Telling a volume's mounts from another's, also once its storage has gone.

use std::path::Path;
use std::time::Instant;

use super::Node;
use crate::block::names;
use crate::machine::interface::Condition;
use crate::{Driver, Error, ErrorKind, Location, Result};

/// What the driver knows of a volume.
pub(super) struct Volume<'a> {
    pub(super) id: &'a str,
    pub(super) location: Location,
    /// The driver's error, if the volume does not exist or is on a filesystem that is dead.
    pub(super) missing: Option<Error>,
}

/// Whose a mount is.
pub(super) enum Owner {
    Ours,
    /// It shows a file or a directory that was the volume's, and has been deleted, moved or
    /// replaced, or is reached through another mount now.
    Orphan,
    /// It is dead for this reason, and nothing shows that it is another volume's.
    Broken(String),
    Another,
}

impl Volume<'_> {
    pub(super) fn does_not_exist(&self) -> bool {
        self.missing.as_ref().is_some_and(|error| error.kind() == ErrorKind::NotFound)
    }
}

impl<D: Driver> Node<D> {
    pub(super) fn volume<'a>(&self, id: &'a str, deadline: Instant) -> Result<Volume<'a>> {
        let is_on_dead_filesystem = |error: &Error| {
            error.is_broken() && error.path().is_some_and(|path| self.machine.is_unreachable(path))
        };
        match self.driver.locate(id, deadline) {
            Ok(location) => Ok(Volume { id, location, missing: None }),
            Err(error) if error.kind() == ErrorKind::NotFound || is_on_dead_filesystem(&error) => {
                Ok(Volume { id, location: Location::Detached, missing: Some(error) })
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the mount at `path` is of the volume as it is now.
    pub(super) fn is_volume(&self, path: &Path, location: &Location) -> Result<bool> {
        match location.source() {
            Some(source) => self.machine.is_mount_of(path, source),
            None => Ok(*location == Location::Unknown),
        }
    }

    pub(super) fn owner(
        &self,
        path: &Path,
        volume: &Volume<'_>,
        deadline: Instant,
    ) -> Result<Owner> {
        let doubt = match self.is_volume(path, &volume.location) {
            Ok(true) => return Ok(Owner::Ours),
            Ok(false) => None,
            Err(error) if error.is_broken() => Some(error),
            Err(error) => return Err(error),
        };
        let origin = self.machine.origin(path, volume.id, volume.does_not_exist())?;
        // Any two of these are taken as proof, and so is a name that cannot be chance.
        let signs = [origin.is_lost, origin.has_volumes_name, volume.does_not_exist()];
        let is_orphan = signs.into_iter().filter(|sign| *sign).count() >= 2
            || (origin.has_volumes_name && names::is_unmistakable(volume.id));
        let may_be_ours = match volume.location.source() {
            _ if is_orphan || doubt.is_some() => true,
            Some(source) => self.machine.may_be_former_mount_of(path, source)?,
            None if origin.is_lost => false,
            None => !origin.is_on_loop_device,
        };
        if !may_be_ours {
            return Ok(Owner::Another);
        }
        match self.machine.condition(path, deadline)? {
            Condition::Broken(why) => Ok(Owner::Broken(why)),
            _ if is_orphan => Ok(Owner::Orphan),
            Condition::Hung => Condition::Hung.require_healthy(path).map(|()| Owner::Another),
            _ => doubt.map_or(Ok(Owner::Another), Err),
        }
    }
}
