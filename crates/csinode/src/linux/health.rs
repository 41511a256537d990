//! The condition and the usage of a mount.

use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;
use std::{io, thread};

use mountns::{Flags, Health, MountStatus};
use rustix::io::Errno;

use super::identity;
use crate::machine::Condition;
use crate::{Error, ErrorKind, LoopDevice, Result, Stats, Usage, block, wait};

/// How long a server may take to answer before its mount counts as hung.
const PATIENCE_SECONDS: u64 = 10;

/// Whether it answers from the kernel's memory, and so needs no process to ask it.
fn is_local(status: &MountStatus) -> bool {
    let local = ["ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs", "devtmpfs"];
    local.iter().any(|name| status.fs_type() == *name)
}

/// ext4 answers questions as usual after it has been stopped, and only its options tell.
fn ext_condition(status: &MountStatus) -> Option<Condition> {
    let is_ext = status.fs_type().as_encoded_bytes().starts_with(b"ext");
    let options = is_ext.then(|| status.fs_options().ok())??;
    match options.contains("shutdown") {
        true => Some(Condition::Dead("its filesystem has been shut down".to_owned())),
        false => options.contains("emergency_ro").then_some(Condition::Frozen),
    }
}

pub(super) fn condition(path: &Path, deadline: Instant) -> Result<Condition> {
    let gone = |device| Condition::Dead(format!("its device {device} has gone"));
    if let Some(device) = identity::raw_device_at(path) {
        let devices = [device, LoopDevice::behind(device)?];
        return Ok(devices
            .into_iter()
            .find(|it| block::is_gone(*it))
            .map_or(Condition::Sound, gone));
    }
    let status = MountStatus::of(path)?;
    if status.is_deleted() {
        return Ok(Condition::Dead("its source has been deleted".to_owned()));
    }
    if status.device().major() != 0 && block::is_gone(status.device()) {
        return Ok(gone(status.device()));
    }
    let errno = match is_local(&status) {
        true => rustix::fs::stat(path).err().filter(|it| *it == Errno::IO).map(Errno::raw_os_error),
        false => match Health::probe(path, wait::at_most(PATIENCE_SECONDS, deadline)) {
            Ok(Health::Hung) => return Ok(Condition::Hung),
            Ok(Health::Broken { errno, .. }) => Some(errno),
            // A server that turns root away is alive.
            Err(error) if error.kind() == mountns::ErrorKind::PermissionDenied => None,
            other => other.map(|_| None)?,
        },
    };
    if let Some(errno) = errno {
        return Ok(Condition::Dead(io::Error::from_raw_os_error(errno).to_string()));
    }
    let is_writable = !status.flags().contains(Flags::READ_ONLY);
    Ok(match ext_condition(&status) {
        Some(Condition::Frozen) | None if !is_writable => Condition::Sound,
        Some(condition) => condition,
        None if status.is_fs_read_only() => Condition::Frozen,
        None => Condition::Sound,
    })
}

pub(super) fn stats(path: &Path, deadline: Instant) -> Result<Stats> {
    if let Some(device) = identity::raw_device_at(path) {
        let node = block::node(device)?;
        let bytes = Usage::of_device(block::size(&block::open(&node)?, &node)?);
        return Ok(Stats { bytes: Some(bytes), ..Stats::default() });
    }
    // Its server has just answered, but may not again.
    let (sender, receiver) = mpsc::sync_channel(1);
    let owned = path.to_owned();
    let failed = |error: io::Error| Error::io("measure", path, error);
    thread::Builder::new()
        .spawn(move || sender.send(rustix::fs::statvfs(owned)))
        .map_err(failed)?;
    let patience =
        wait::at_most(PATIENCE_SECONDS, deadline).saturating_duration_since(Instant::now());
    let answer = receiver.recv_timeout(patience);
    let answer = answer.map_err(|_| Error::new(ErrorKind::Unavailable, "it stopped answering"))?;
    let fs = answer.map_err(|errno| failed(errno.into()))?;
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
