//! Taking a free loop device.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;

use super::loop_search::LoopEntry;
use crate::{Error, ErrorKind, Result, block, sys};

/// The number of a free device that a thread of this process is about to configure.
///
/// The kernel offers every asker the same device until it is configured, and configuring it waits for
/// the server of its file. So the other threads go on to the next one.
struct Chosen(u32);

fn chosen() -> MutexGuard<'static, BTreeSet<u32>> {
    static CHOSEN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    CHOSEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn in_sysfs(number: u32) -> PathBuf {
    format!("/sys/block/loop{number}").into()
}

impl Chosen {
    fn new(control: &File) -> Result<Self> {
        let failed = |errno| Error::io("get a free device from", "/dev/loop-control", errno);
        let mut chosen = chosen();
        let mut number = sys::loop_get_free(control.as_fd()).map_err(failed)?;
        while chosen.contains(&number) || LoopEntry::at(in_sysfs(number))?.is_some() {
            number += 1;
            sys::loop_add(control.as_fd(), number).map_err(failed)?;
        }
        chosen.insert(number);
        Ok(Self(number))
    }
}

impl Drop for Chosen {
    fn drop(&mut self) {
        chosen().remove(&self.0);
    }
}

/// Attaches `file` to a free device. `None` if another process took that device first.
pub(super) fn configure(
    control: &File,
    file: &File,
    flags: u32,
    name: &[u8],
) -> Result<Option<PathBuf>> {
    let chosen = Chosen::new(control)?;
    let Some(device) = block::number_of(&in_sysfs(chosen.0))? else { return Ok(None) };
    let path = block::node(device)?;
    let device = File::options().read(true).write(true).open(&path);
    let configured =
        device.and_then(|it| Ok(sys::loop_configure(it.as_fd(), file.as_fd(), flags, name)?));
    match configured.as_ref().map_err(Errno::from_io_error) {
        Ok(()) => Ok(Some(path)),
        Err(Some(Errno::BUSY | Errno::NXIO | Errno::NOENT)) => Ok(None),
        Err(Some(Errno::INVAL | Errno::NOTTY)) => {
            let message = "the kernel refuses LOOP_CONFIGURE, which takes Linux 5.8 and a file on \
                           a filesystem that can back a loop device";
            Err(Error::new(ErrorKind::Unsupported, message))
        }
        Err(_) => configured.map(|()| None).map_err(|error| Error::io("attach", &path, error)),
    }
}
