//! `NodeGetVolumeStats` and `NodeExpandVolume`, the calls on a volume that is already mounted.

use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::text::printable;

use super::call::Subject;
use super::owner::Owner;
use super::service::Node;
use crate::machine::interface::Condition;
use crate::types::paths::validated;
use crate::types::secrets::Secrets;
use crate::{Driver, Error, ErrorKind, ExpandRequest, Location, Result, Source, Stats};

const ORPHANED: &str = "the files behind it have been deleted, moved or replaced";

impl<D: Driver> Node<D> {
    /// `NodeGetVolumeStats`: returns the usage and condition of the volume that is staged or
    /// published at `volume_path`. See [`Node`] for an example.
    ///
    /// A mount that is broken, has not responded for ten seconds, or has become read-only after
    /// errors is not an error. It is reported in [`Stats::finding`]. So is a broken mount that a
    /// running container still has, and what [`Driver::health`] returns.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if the volume is not mounted at that path, and the [errors of every
    /// call](Node#errors-of-every-call).
    #[doc(alias = "NodeGetVolumeStats")]
    pub fn stats(
        &self,
        volume_id: &str,
        volume_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Stats> {
        let path = volume_path.as_ref().to_owned();
        self.call(
            Subject::new("get stats of", volume_id, Secrets::NONE).at(&path),
            deadline,
            move |node, id| {
                let (path, condition, _) = node.find(id, &path, deadline)?;
                let stats = match condition {
                    Condition::Healthy | Condition::ReadOnly => {
                        match node.driver.usage(id, deadline)? {
                            None => node.machine.stats(&path, deadline)?,
                            bytes => Stats { bytes, ..Stats::default() },
                        }
                    }
                    Condition::Broken(_) | Condition::Hung => Stats::default(),
                };
                let mut finding = condition.finding(&path);
                if finding.is_none() {
                    finding = node.machine.broken_in_container(&path, deadline)?;
                }
                if finding.is_none() {
                    finding = node.driver.health(id, &path, deadline)?;
                }
                Ok(Stats { finding, ..stats })
            },
        )
    }

    /// `NodeExpandVolume`: calls [`Driver::expand`], and then grows the mounted filesystem. See
    /// [`Node`] for an example.
    ///
    /// Returns the size of the device, or `None` for a share or a directory.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`]: the volume is not mounted at that path.
    /// - [`ErrorKind::Unavailable`]: the device is still smaller than required, or the mount hangs.
    /// - [`ErrorKind::OutOfRange`]: the device is larger than the request's limit.
    /// - [`ErrorKind::Precondition`]: the mount is broken, every mount of the volume is read-only,
    ///   or the filesystem is ext3 or ext4 and the plugin lacks `CAP_SYS_RESOURCE`.
    /// - [`ErrorKind::Unsupported`]: [`Driver::locate`] does not identify the device.
    /// - The [errors of every call](Node#errors-of-every-call).
    #[doc(alias = "NodeExpandVolume")]
    pub fn expand(
        &self,
        request: &ExpandRequest,
        volume_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Option<u64>> {
        let (request, path) = (request.clone(), volume_path.as_ref().to_owned());
        let subject =
            Subject::new("expand", request.volume_id(), request.secrets_to_mask()).at(&path);
        self.call(subject, deadline, move |node, id| {
            request.check()?;
            let (path, condition, location) = node.find(id, &path, deadline)?;
            condition.require_healthy(&path)?;
            // A directory can be a whole filesystem or subvolume of the host, which we must not
            // grow.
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
                    let message = "the plugin cannot confirm that this device is the volume's";
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
                request.check_size(size)?;
                node.machine.grow(&path, deadline)
            };
            match grow() {
                Ok(()) => Ok(size),
                Err(error) if size == Some(before) => Err(error),
                Err(error) => Err(error.leaving("The plugin may have resized the device")),
            }
        })
    }

    /// Finds the volume's mount at `path`. For an invalid path, CSI also expects `NOT_FOUND`.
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
        let volume = self.volume(volume_id, deadline)?;
        let mounted = match validated("volume_path", path) {
            Ok(path) => self.mounted(&path)?,
            Err(_) => None,
        };
        let Some((path, _)) = mounted else { return Err(volume.missing.unwrap_or_else(not_there)) };
        let condition = match self.owner(&path, &volume)? {
            Owner::ThisVolume => self.machine.condition(&path, deadline)?,
            Owner::Broken(why) => Condition::Broken(why),
            Owner::Orphan => Condition::Broken(ORPHANED.to_owned()),
            Owner::OtherVolume => return Err(volume.missing.unwrap_or_else(not_there)),
        };
        Ok((path, condition, volume.location))
    }
}
