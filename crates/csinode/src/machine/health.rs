//! The condition and the usage of a mount.

use std::io;
use std::path::Path;
use std::time::Instant;

use mountns::shared::{is_broken, run_with_deadline};
use mountns::{Flags, Health, MountStatus};
use rustix::io::Errno;

use super::identify;
use super::interface::Condition;
use crate::{Error, ErrorKind, LoopDevice, Result, Stats, Usage, block, wait};

/// How long a server may take to answer before its mount counts as hung.
const PATIENCE_SECONDS: u64 = 10;

/// Whether it answers from the kernel's memory, and so needs no process to ask it.
fn is_local(status: &MountStatus) -> bool {
    let local = ["ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs", "devtmpfs"];
    local.iter().any(|name| status.fs_type() == *name)
}

/// ext4 answers questions as usual after it has been stopped, and only its options tell.
fn ext_condition(status: &MountStatus) -> Result<Option<Condition>> {
    if !status.fs_type().as_encoded_bytes().starts_with(b"ext") {
        return Ok(None);
    }
    let options = status.fs_options()?;
    Ok(match options.contains("shutdown") {
        true => Some(Condition::Broken("its filesystem has been shut down".to_owned())),
        false => options.contains("emergency_ro").then_some(Condition::ReadOnly),
    })
}

/// Asks the filesystem once.
fn probe(path: &Path, status: &MountStatus, deadline: Instant) -> Result<Condition> {
    let errno = if is_local(status) {
        match rustix::fs::stat(path) {
            Ok(_) => return Ok(Condition::Healthy),
            Err(errno) if is_broken(errno) => errno,
            Err(errno) => return Err(Error::io("examine", path, errno)),
        }
    } else {
        match Health::probe(path, wait::at_most(PATIENCE_SECONDS, deadline)) {
            Ok(Health::Hung) => return Ok(Condition::Hung),
            Ok(Health::Broken { errno, .. }) => Errno::from_raw_os_error(errno),
            // A server that turns root away is alive.
            Err(error) if error.kind() != mountns::ErrorKind::PermissionDenied => {
                return Err(error.into());
            }
            _ => return Ok(Condition::Healthy),
        }
    };
    // So is one that answers with any other error.
    Ok(match is_broken(errno) {
        true => Condition::Broken(io::Error::from(errno).to_string()),
        false => Condition::Healthy,
    })
}

pub(super) fn condition(path: &Path, deadline: Instant) -> Result<Condition> {
    let gone = |device| Condition::Broken(format!("its device {device} has gone"));
    if let Some(listed) = identify::loop_at(path)?
        && listed.is_unreachable()?
    {
        return Ok(Condition::Broken(
            "the file behind its loop device cannot be reached".to_owned(),
        ));
    }
    if let Some(device) = identify::raw_device_at(path)? {
        for device in [device, LoopDevice::behind(device)?] {
            if block::is_gone(device)? {
                return Ok(gone(device));
            }
        }
        return Ok(Condition::Healthy);
    }
    let status = MountStatus::of(path)?;
    if status.is_deleted() {
        return Ok(Condition::Broken("its source has been deleted".to_owned()));
    }
    if status.device().major() != 0 && block::is_gone(status.device())? {
        return Ok(gone(status.device()));
    }
    let mut answer = probe(path, &status, deadline)?;
    // One failed request does not show that a server has gone.
    if matches!(answer, Condition::Broken(_)) {
        answer = probe(path, &status, deadline)?;
    }
    if answer != Condition::Healthy {
        return Ok(answer);
    }
    let is_writable = !status.flags().contains(Flags::READ_ONLY);
    Ok(match ext_condition(&status)? {
        Some(Condition::ReadOnly) | None if !is_writable => Condition::Healthy,
        Some(condition) => condition,
        None if status.is_fs_read_only() => Condition::ReadOnly,
        None => Condition::Healthy,
    })
}

pub(super) fn stats(path: &Path, deadline: Instant) -> Result<Stats> {
    if let Some(device) = identify::raw_device_at(path)? {
        let node = block::node(device)?;
        let bytes = Usage::of_device(block::size(&block::open(&node)?, &node)?);
        return Ok(Stats { bytes: Some(bytes), ..Stats::default() });
    }
    let owned = path.to_owned();
    let ask = move || rustix::fs::statvfs(owned);
    let answer = match is_local(&MountStatus::of(path)?) {
        true => Some(ask()),
        // Its server has just answered, but may not again.
        false => run_with_deadline(wait::at_most(PATIENCE_SECONDS, deadline), ask)?,
    };
    let fs = match answer {
        Some(Ok(fs)) => fs,
        Some(Err(Errno::NOSYS | Errno::OPNOTSUPP)) => return Ok(Stats::default()),
        Some(Err(errno)) => return Err(Error::io("measure", path, errno)),
        None => return Err(Error::new(ErrorKind::Unavailable, "it stopped answering")),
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
