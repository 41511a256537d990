//! Finding the mounts of one filesystem without reading the whole mount table each time.

use std::path::{Path, PathBuf};

use linux_raw_sys::general as raw;
use rustix::io::Errno;

use crate::sys::{self, Statmount};
use crate::{Device, Error, Result, bytes};

/// A cache of the device and the root of each mount in a namespace. It requires Linux 6.8.
///
/// Each query lists the namespace's mounts again, so no mount is missed. The cache is keyed by the
/// unique mount ID, which the kernel never reuses.
#[derive(Debug, Default)]
pub struct MountIndex {
    /// Sorted by ID.
    mounts: Vec<IndexedMount>,
}

#[derive(Debug)]
struct IndexedMount {
    id: u64,
    device: Device,
    root: PathBuf,
}

/// Returns `None` if the mount has been unmounted since it was listed.
fn statmount(id: u64, fields: u32) -> Result<Option<Statmount>> {
    match Statmount::of(id, fields) {
        Err(Errno::NOENT) => Ok(None),
        reply => reply.map(Some).map_err(Error::os),
    }
}

fn read_mount(id: u64) -> Result<Option<IndexedMount>> {
    let Some(reply) = statmount(id, raw::STATMOUNT_SB_BASIC | raw::STATMOUNT_MNT_ROOT)? else {
        return Ok(None);
    };
    let root = reply.string(raw::STATMOUNT_MNT_ROOT, reply.fixed.mnt_root);
    let root = bytes::to_path(root.ok_or_else(|| Error::os(Errno::NOSYS))?).to_owned();
    let device = Device::new(reply.fixed.sb_dev_major, reply.fixed.sb_dev_minor);
    Ok(Some(IndexedMount { id, device, root }))
}

impl MountIndex {
    /// Returns every path at which the directory `path` of the filesystem `device` is mounted in
    /// the calling thread's namespace, even if another mount covers it.
    ///
    /// # Errors
    ///
    /// Fails if listmount(2) or statmount(2) is missing or fails.
    pub fn paths_to(&mut self, device: Device, path: &Path) -> Result<Vec<PathBuf>> {
        self.refresh()?;
        let mut paths = Vec::new();
        for mount in self.mounts.iter().filter(|mount| mount.device == device) {
            let Some(rest) = bytes::below(bytes::of(path), bytes::of(&mount.root)) else {
                continue;
            };
            // A mount can be moved, so its mount point is not cached.
            if let Some(reply) = statmount(mount.id, raw::STATMOUNT_MNT_POINT)?
                && let Some(point) = reply.string(raw::STATMOUNT_MNT_POINT, reply.fixed.mnt_point)
            {
                paths.push(bytes::join(point, rest));
            }
        }
        Ok(paths)
    }

    fn refresh(&mut self) -> Result<()> {
        let ids = sys::list_mounts().map_err(Error::os)?;
        let mut before = std::mem::take(&mut self.mounts).into_iter().peekable();
        for id in ids {
            while before.next_if(|mount| mount.id < id).is_some() {}
            match before.next_if(|mount| mount.id == id) {
                Some(mount) => self.mounts.push(mount),
                None => self.mounts.extend(read_mount(id)?),
            }
        }
        Ok(())
    }
}
