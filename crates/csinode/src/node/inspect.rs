//! Statistics and expansion: the calls about a volume that is already at a path.

use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::text::printable;

use super::Node;
use super::call::Subject;
use super::owner::Owner;
use crate::machine::interface::Condition;
use crate::types::paths::validated;
use crate::{Driver, Error, ErrorKind, Expansion, Location, Result, Source, Stats};

const ORPHANED: &str = "it shows files that have been deleted, moved or replaced";

impl<D: Driver> Node<D> {
    /// `NodeGetVolumeStats`: the usage and condition of the volume that is staged or published at
    /// `volume_path`.
    ///
    /// A mount that is dead, that is hung for ten seconds, or that errors have made read-only is
    /// not an error: it has a [`finding`](Stats::finding).
    pub fn stats(
        &self,
        volume_id: &str,
        volume_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Stats> {
        let path = volume_path.as_ref().to_owned();
        self.call(Subject::new("examine", volume_id).at(&path), deadline, move |node, id| {
            let (path, condition, _) = node.find(id, &path, deadline)?;
            let stats = match condition {
                Condition::Healthy | Condition::ReadOnly => node.machine.stats(&path, deadline)?,
                Condition::Broken(_) | Condition::Hung => Stats::default(),
            };
            Ok(Stats { finding: condition.finding(&path), ..stats })
        })
    }

    /// `NodeExpandVolume`: has the driver take up the volume's new size, and grows its filesystem
    /// while it is mounted. For ext4 the kernel asks `CAP_SYS_RESOURCE`.
    ///
    /// It gives the device's size. A share or a directory has none.
    pub fn expand(
        &self,
        request: &Expansion,
        volume_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Option<u64>> {
        let (request, path) = (request.clone(), volume_path.as_ref().to_owned());
        let subject =
            Subject::new("expand", request.volume_id()).at(&path).hiding(request.hidden());
        self.call(subject, deadline, move |node, id| {
            request.check()?;
            let (path, condition, location) = node.find(id, &path, deadline)?;
            condition.require_healthy(&path)?;
            // A directory can be a whole filesystem or subvolume of the host's, which is not ours to grow.
            let before = match location.source() {
                Some(Source::Directory(_) | Source::Share(_)) => None,
                Some(Source::Device(_)) | None => node.machine.device_size(&path)?,
            };
            node.driver.expand(&request, deadline)?;
            let Some(before) = before else { return Ok(None) };
            let mut size = None;
            let mut grow = || {
                let size = *size.insert(node.machine.device_size(&path)?.unwrap_or(before));
                if location == Location::Unknown {
                    let message = "a device is grown only if the driver's `locate` names it";
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
                request.admit(size)?;
                node.machine.grow(&path, deadline)
            };
            match grow() {
                Ok(()) => Ok(size),
                Err(error) if size == Some(before) => Err(error),
                Err(error) => Err(error.keeping("the driver's resizing of the device")),
            }
        })
    }

    /// The volume's mount at `path`. No volume is at a path that is not valid, so CSI has that as
    /// not found too.
    fn find(
        &self,
        volume_id: &str,
        path: &Path,
        deadline: Instant,
    ) -> Result<(PathBuf, Condition, Location)> {
        if path.as_os_str().is_empty() {
            return Err(Error::missing("volume_path"));
        }
        let not_there = || {
            let message = format!("it is neither staged nor published at {}", printable(path));
            Error::new(ErrorKind::NotFound, message)
        };
        let mut volume = self.volume(volume_id, deadline)?;
        let mounted = match validated("volume_path", path) {
            Ok(path) => self.mounted(&path)?,
            Err(_) => None,
        };
        if let Some((path, _)) = mounted {
            let condition = match self.owner(&path, &volume, deadline)? {
                Owner::Ours => Some(self.machine.condition(&path, deadline)?),
                Owner::Broken(why) => Some(Condition::Broken(why)),
                Owner::Orphan => Some(Condition::Broken(ORPHANED.to_owned())),
                Owner::Another => None,
            };
            if let Some(condition) = condition {
                return Ok((path, condition, volume.location));
            }
        }
        Err(volume.missing.take().unwrap_or_else(not_there))
    }
}
