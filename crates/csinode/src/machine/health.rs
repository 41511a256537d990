//! The condition and the usage of a mount. mountns classifies the mount, and this module decides
//! what that means for a volume.

use std::path::Path;
use std::time::Instant;

use mountns::shared::{
    Diagnosis, Fault, MountFacts, has_become_read_only, is_device_gone, is_local, run_with_deadline,
};
use mountns::{Device, MountStatus};
use rustix::io::Errno;

use super::interface::Condition;
use super::{identify, stack};
use crate::block::loop_search::LoopEntry;
use crate::{Error, ErrorKind, LoopDevice, Result, Stats, Usage, block, wait};

/// How long a server may take to answer before its mount counts as hung.
const SERVER_TIMEOUT_SECONDS: u64 = 10;

fn lost_backing_file(device: Option<Device>) -> Result<Option<Condition>> {
    let Some(listed) = device.map_or(Ok(None), LoopEntry::of)? else { return Ok(None) };
    let reason = "the backing file of its loop device cannot be reached";
    Ok(listed.is_unreachable()?.then(|| Condition::Broken(reason.to_owned())))
}

pub(super) fn condition(path: &Path, deadline: Instant) -> Result<Condition> {
    // A read-only raw block volume is a loop device over the real one, and needs both.
    if let Some(device) = identify::raw_device_at(path)? {
        let behind = LoopDevice::behind(device)?;
        if let Some(broken) = lost_backing_file(Some(behind))? {
            return Ok(broken);
        }
        for device in [device, behind] {
            if is_device_gone(device)? {
                return Ok(Condition::Broken(Fault::DeviceGone(device).to_string()));
            }
        }
        return Ok(Condition::Healthy);
    }
    let status = MountStatus::of(path)?;
    if let Some(broken) = lost_backing_file(identify::whole_device_of(&status)?)? {
        return Ok(broken);
    }
    let facts = MountFacts::from_status(&status)?;
    let diagnose = || facts.diagnose(path, wait::at_most(SERVER_TIMEOUT_SECONDS, deadline));
    // The node service replaces a broken mount, so one failed request is not evidence enough.
    let diagnosis = match diagnose()? {
        Diagnosis::Broken(Fault::StorageLost(_)) => diagnose()?,
        first => first,
    };
    Ok(match diagnosis {
        Diagnosis::Hung => Condition::Hung,
        Diagnosis::Broken(fault) if !matches!(fault, Fault::ServerError(_)) => {
            Condition::Broken(fault.to_string())
        }
        // A server that denies root access, or that answers with some other error, is running.
        _ if has_become_read_only(&status)? => Condition::ReadOnly,
        _ => Condition::Healthy,
    })
}

pub(super) fn has_lost_its_server(path: &Path) -> Result<bool> {
    let status = MountStatus::of(path)?;
    if !status.fs_type().as_encoded_bytes().starts_with(b"fuse") {
        return Ok(stack::is_remote(&status));
    }
    match rustix::fs::statfs(path) {
        Err(Errno::NOTCONN | Errno::CONNABORTED) => Ok(stack::is_remote(&status)),
        Err(errno) if mountns::shared::is_transient(errno) => {
            Err(Error::io("examine", path, errno))
        }
        _ => Ok(false),
    }
}

pub(super) fn stats(path: &Path, deadline: Instant) -> Result<Stats> {
    if let Some(device) = identify::raw_device_at(path)? {
        let node = block::node(device)?;
        let bytes = Usage::of_device(block::size(&block::open(&node)?, &node)?);
        return Ok(Stats { bytes: Some(bytes), ..Stats::default() });
    }
    let owned_path = path.to_owned();
    let statvfs = move || rustix::fs::statvfs(owned_path);
    let answer = if is_local(MountStatus::of(path)?.fs_type()) {
        Some(statvfs())
    } else {
        // The server has just answered, but it may hang at any time.
        run_with_deadline(wait::at_most(SERVER_TIMEOUT_SECONDS, deadline), statvfs)?
    };
    let fs = match answer {
        Some(Ok(fs)) => fs,
        Some(Err(Errno::NOSYS | Errno::OPNOTSUPP)) => return Ok(Stats::default()),
        Some(Err(errno)) => return Err(Error::io("measure", path, errno)),
        None => return Err(Error::new(ErrorKind::Unavailable, "the server has stopped answering")),
    };
    let usage = |total: u64, free: u64, available: u64, unit: u64| Usage {
        total: total.saturating_mul(unit),
        used: Some(total.saturating_sub(free).saturating_mul(unit)),
        available: Some(available.saturating_mul(unit)),
    };
    Ok(Stats {
        bytes: Some(usage(fs.f_blocks, fs.f_bfree, fs.f_bavail, fs.f_frsize)),
        inodes: (fs.f_files > 0).then(|| usage(fs.f_files, fs.f_ffree, fs.f_ffree, 1)),
        finding: None,
    })
}
