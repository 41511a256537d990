//! Why the kernel refused a write to an interface file.

use std::fs;

use rustix::fs::AtFlags;
use rustix::io::Errno;

use crate::cgroup::failure::not_writable;
use crate::error::Cause;
use crate::types::controller::controller_of;
use crate::{Cgroup, Device, Hierarchy, Result, Rule, text};

pub(super) fn file_not_writable(cgroup: &Cgroup, file: &str) -> Option<Cause> {
    if rustix::fs::statat(cgroup, file, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_mode & 0o222 == 0 {
        let why = format!("{file} is a read-only file");
        return Some(cgroup.cause(Rule::BadValue, why, "name a file that sets a limit"));
    }
    match cgroup.may_write("cgroup.procs") {
        Ok(()) => {
            let why = format!("{file} of a delegated cgroup belongs to whoever delegated it");
            Some(cgroup.cause(Rule::NotWritable, why, "create a child cgroup, and use that"))
        }
        Err(errno) => (errno == Errno::ACCESS).then(|| not_writable(cgroup)),
    }
}

pub(super) fn refused_value(
    cgroup: &Cgroup,
    file: &str,
    value: &str,
    errno: Errno,
) -> Option<Cause> {
    let bad_value = |why: &str| cgroup.cause(Rule::BadValue, why, "choose another value");
    Some(match (controller_of(file), errno) {
        (_, Errno::PERM) if is_namespace_root(cgroup).ok()? => {
            let why =
                "with nsdelegate, a cgroup namespace cannot change the limits of its own root";
            cgroup.cause(Rule::NamespaceRoot, why, "set them on a child cgroup, or from the host")
        }
        (Some("io"), Errno::NODEV) => {
            not_a_disk(cgroup, text::device(value.split(' ').next()?.as_bytes())?)?
        }
        (Some("io"), Errno::OPNOTSUPP) => {
            let why =
                "the disk does not use the I/O scheduler or cost model that this weight is for";
            let fix = "select bfq in the disk's queue/scheduler, or enable the disk in io.cost.qos";
            cgroup.cause(Rule::NotADisk, why, fix)
        }
        (Some("rdma"), Errno::NODEV) => bad_value("there is no such RDMA device"),
        (Some("cpuset"), Errno::NOSPC) if value.is_empty() => {
            let why = "the list cannot be emptied while the cgroup has processes";
            cgroup.cause(Rule::EmptyCpuset, why, "write the parent's effective list instead")
        }
        (Some("cpuset"), Errno::INVAL | Errno::RANGE) if !file.ends_with("partition") => {
            let kind = if file == "cpuset.mems" { "node" } else { "cpu" };
            let possible = fs::read_to_string(format!("/sys/devices/system/{kind}/possible"));
            let ids = possible.as_deref().map_or("unknown", str::trim);
            bad_value(&format!("a cgroup can have {kind}s {ids}, unless a sibling reserves them"))
        }
        (Some("hugetlb"), Errno::BUSY) => {
            let why = "more huge pages than that are in use, and they cannot be reclaimed";
            cgroup.cause(Rule::BelowUsage, why, "choose a higher limit, or free the pages")
        }
        (_, Errno::INVAL | Errno::RANGE) => bad_value(valid_values(file)),
        _ => return None,
    })
}

fn valid_values(file: &str) -> &'static str {
    match file {
        "cpu.weight" => "the weight must be from 1 to 10000, and the cgroup must not be idle",
        "io.weight" => "the weight must be from 1 to 10000",
        "io.bfq.weight" => "a BFQ weight must be from 1 to 1000",
        "io.max" => "the keys are rbps, wbps, riops and wiops, and each must be max or at least 2",
        "cpu.max" | "cpu.max.burst" => {
            "the quota and the period must be at least 1000 microseconds, the period at most \
             1 second, and the burst at most the quota"
        }
        _ if file.ends_with(".pressure") => {
            "a window that is not a multiple of 2 s requires CAP_SYS_RESOURCE"
        }
        _ => "the file does not accept a value of that form or size",
    }
}

fn is_namespace_root(cgroup: &Cgroup) -> Result<bool> {
    Ok(!cgroup.try_is_true_root()?
        && (cgroup.parent()?.is_none() || Hierarchy::discover()?.root()?.id()? == cgroup.id()?))
}

/// Explains why the kernel did not know `device`, unless sysfs shows that it is a whole disk.
fn not_a_disk(cgroup: &Cgroup, device: Device) -> Option<Cause> {
    let block = format!("/sys/dev/block/{device}");
    if !fs::exists(&block).ok()? {
        let why = format!("{device} is not a whole disk of this machine");
        return Some(cgroup.cause(Rule::NotADisk, why, "use a number that `lsblk --nodeps` shows"));
    }
    if !fs::exists(format!("{block}/partition")).ok()? {
        return None;
    }
    let disk = fs::read_to_string(format!("{block}/../dev")).ok()?;
    let why = format!("{device} is a partition, and I/O limits apply only to whole disks");
    Some(cgroup.cause(Rule::NotADisk, why, &format!("use its disk, {}", disk.trim())))
}
