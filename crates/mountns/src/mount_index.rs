//! Finding the mounts of one filesystem without reading the whole mount table each time.

use std::path::{Path, PathBuf};

use linux_raw_sys::general as raw;
use rustix::io::Errno;

use crate::sys::{self, Statmount};
use crate::{Device, Error, Result, bytes};

/// Which directory of which filesystem each mount of a namespace shows. It requires Linux 6.8.
///
/// Each question lists the namespace's mounts anew, so no mount is ever missed. Only what a mount
/// shows is remembered, under an id that the kernel never reuses.
#[derive(Debug, Default)]
pub struct MountIndex {
    /// In the order of their ids.
    known: Vec<Known>,
}

#[derive(Debug)]
struct Known {
    id: u64,
    device: Device,
    root: PathBuf,
}

/// `None` if the mount has gone since it was listed.
fn ask(id: u64, fields: u32) -> Result<Option<Statmount>> {
    match Statmount::of(id, fields) {
        Err(Errno::NOENT) => Ok(None),
        answer => answer.map(Some).map_err(Error::os),
    }
}

fn learn(id: u64) -> Result<Option<Known>> {
    let Some(answer) = ask(id, raw::STATMOUNT_SB_BASIC | raw::STATMOUNT_MNT_ROOT)? else {
        return Ok(None);
    };
    let root = answer.string(raw::STATMOUNT_MNT_ROOT, answer.fixed.mnt_root);
    let root = bytes::to_path(root.ok_or_else(|| Error::os(Errno::NOSYS))?).to_owned();
    let device = Device::new(answer.fixed.sb_dev_major, answer.fixed.sb_dev_minor);
    Ok(Some(Known { id, device, root }))
}

impl MountIndex {
    /// Every path at which the calling thread's namespace shows the directory `path` of the
    /// filesystem `device`, covered ones included.
    pub fn paths_to(&mut self, device: Device, path: &Path) -> Result<Vec<PathBuf>> {
        self.refresh()?;
        let mut paths = Vec::new();
        for mount in self.known.iter().filter(|mount| mount.device == device) {
            let Some(rest) = bytes::below(bytes::of(path), bytes::of(&mount.root)) else {
                continue;
            };
            // A mount can be moved, so its mount point is not remembered.
            if let Some(answer) = ask(mount.id, raw::STATMOUNT_MNT_POINT)?
                && let Some(point) = answer.string(raw::STATMOUNT_MNT_POINT, answer.fixed.mnt_point)
            {
                paths.push(bytes::join(point, rest));
            }
        }
        Ok(paths)
    }

    fn refresh(&mut self) -> Result<()> {
        let ids = sys::list_mounts().map_err(Error::os)?;
        let mut before = std::mem::take(&mut self.known).into_iter().peekable();
        for id in ids {
            while before.next_if(|mount| mount.id < id).is_some() {}
            match before.next_if(|mount| mount.id == id) {
                Some(mount) => self.known.push(mount),
                None => self.known.extend(learn(id)?),
            }
        }
        Ok(())
    }
}
