//! Choosing a free loop device, and attaching a file to it.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;

use super::loop_search::LoopEntry;
use crate::{Error, ErrorKind, Result, block, sys};

/// The number of a free loop device that a thread of this process is about to configure.
///
/// The kernel offers the same device to everyone until it is configured, and configuring it can
/// block on the server of the backing file. The other threads therefore skip a reserved number.
struct Reservation(u32);

fn reserved() -> MutexGuard<'static, BTreeSet<u32>> {
    static CHOSEN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    CHOSEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn in_sysfs(number: u32) -> PathBuf {
    format!("/sys/block/loop{number}").into()
}

impl Reservation {
    fn new(control: &File) -> Result<Self> {
        let failed = |errno| Error::io("get a free device from", "/dev/loop-control", errno);
        let mut reserved = reserved();
        let mut number = sys::loop_get_free(control.as_fd()).map_err(failed)?;
        while reserved.contains(&number) || LoopEntry::at(in_sysfs(number))?.is_some() {
            number += 1;
            sys::loop_add(control.as_fd(), number).map_err(failed)?;
        }
        reserved.insert(number);
        Ok(Self(number))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        reserved().remove(&self.0);
    }
}

/// Attaches `file` to a free device. Returns `None` if another process took that device first.
pub(super) fn configure(
    control: &File,
    file: &File,
    flags: u32,
    name: &[u8],
) -> Result<Option<PathBuf>> {
    let reserved = Reservation::new(control)?;
    let Some(device) = block::number_of(&in_sysfs(reserved.0))? else { return Ok(None) };
    let path = block::node(device)?;
    let device = File::options().read(true).write(true).open(&path);
    let configure =
        |device: File| Ok(sys::loop_configure(device.as_fd(), file.as_fd(), flags, name)?);
    let Err(error) = device.and_then(configure) else { return Ok(Some(path)) };
    match Errno::from_io_error(&error) {
        Some(Errno::BUSY | Errno::NXIO | Errno::NOENT) => Ok(None),
        Some(Errno::INVAL | Errno::NOTTY) => {
            let message = "the kernel rejected LOOP_CONFIGURE, which requires Linux 5.8 and a file \
                           on a filesystem that can back a loop device";
            Err(Error::new(ErrorKind::Unsupported, message))
        }
        _ => Err(Error::io("attach", &path, error)),
    }
}
