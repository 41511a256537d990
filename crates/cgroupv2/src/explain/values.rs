//! Why an interface file is missing, or refused a value.

use std::fs;

use nodekit_types::text::printable;
use rustix::fs::AtFlags;
use rustix::io::Errno;

use super::{missing_controllers, true_root};
use crate::error::Cause;
use crate::limits::controller_of;
use crate::{Cgroup, Controllers, Device, Hierarchy, Result, Rule};

pub(super) fn missing_file(cgroup: &Cgroup, file: &str) -> Option<Cause> {
    let wanted = Controllers::from_names(controller_of(file));
    if let Some(cause) = missing_controllers(cgroup, &wanted).ok()?.pop() {
        return Some(cause);
    }
    let is_pressure = file.ends_with(".pressure");
    // Its controller was enabled in the meantime. Some kernels list pressure files that do not work.
    if !is_pressure && cgroup.has(file).ok()? {
        return None;
    }
    if !is_pressure && cgroup.try_is_true_root().ok()? {
        return Some(true_root(cgroup));
    }
    let fix = match file {
        "cgroup.freeze" => "use Linux 5.2 or later",
        "cpu.max.burst" => "use Linux 5.14 or later",
        "cpu.idle" => "use Linux 5.15 or later",
        "io.bfq.weight" => "load the bfq module, or set io.weight",
        _ if is_pressure => "boot with psi=1, and write 1 to cgroup.pressure",
        _ if file.starts_with("hugetlb.") => "use a page size that /sys/kernel/mm/hugepages lists",
        _ => "check its spelling, or use a kernel that has it",
    };
    let why = format!("this kernel offers no {} here", printable(file));
    Some(Cause::new(Rule::FileMissing, why, fix).at(cgroup.path()))
}

pub(super) fn not_writable(cgroup: &Cgroup, file: &str) -> Option<Cause> {
    let stat = rustix::fs::statat(cgroup, file, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    if stat.st_mode & 0o222 == 0 {
        let why = format!("{file} can only be read");
        return Some(
            Cause::new(Rule::BadValue, why, "name a file that is a limit").at(cgroup.path()),
        );
    }
    match cgroup.may_write("cgroup.procs") {
        Ok(()) => {
            let why = format!("{file} of a delegated cgroup stays with whoever delegated it");
            let fix = "make a child cgroup, and use that";
            Some(Cause::new(Rule::NotWritable, why, fix).at(cgroup.path()))
        }
        Err(Errno::ACCESS) => Some(super::not_writable(cgroup)),
        Err(_) => None,
    }
}

pub(super) fn refused_value(
    cgroup: &Cgroup,
    file: &str,
    value: &str,
    errno: Errno,
) -> Option<Cause> {
    let bad = |why: &str| Cause::new(Rule::BadValue, why, "choose another value");
    let cause = match (controller_of(file), errno) {
        (_, Errno::PERM) if is_namespace_root(cgroup).ok()? => Cause::new(
            Rule::NamespaceRoot,
            "under nsdelegate, the limits of a cgroup namespace's root are set from outside it",
            "set them on a child cgroup, or from the host",
        ),
        (Some("io"), Errno::NODEV) => {
            not_a_disk(crate::value::device(value.split(' ').next()?.as_bytes())?)?
        }
        (Some("io"), Errno::OPNOTSUPP) => Cause::new(
            Rule::NotADisk,
            "the disk does not use the scheduler or the cost model that this weight is for",
            "select bfq in the disk's queue/scheduler, or enable it in io.cost.qos",
        ),
        (Some("rdma"), Errno::NODEV) => bad("there is no such RDMA device"),
        (Some("cpuset"), Errno::NOSPC) if value.is_empty() => Cause::new(
            Rule::EmptyCpuset,
            "the list of a cgroup with processes cannot be emptied",
            "write the parent's effective list instead",
        ),
        (Some("cpuset"), Errno::INVAL | Errno::RANGE) if !file.ends_with("partition") => {
            let kind = if file == "cpuset.mems" { "node" } else { "cpu" };
            let possible = fs::read_to_string(format!("/sys/devices/system/{kind}/possible"));
            let possible = possible.as_deref().map_or("unknown", str::trim);
            bad(&format!(
                "this machine can have {kind}s {possible}, less those of exclusive siblings"
            ))
        }
        (Some("hugetlb"), Errno::BUSY) => Cause::new(
            Rule::BelowUsage,
            "more huge pages than that are in use, and they cannot be reclaimed",
            "choose a higher limit, or free them",
        ),
        (_, Errno::INVAL | Errno::RANGE) => bad(match file {
            "cpu.weight" => "a weight is from 1 to 10000, and an idle cgroup has none",
            "io.weight" => "a weight is from 1 to 10000",
            "io.bfq.weight" => "a BFQ weight is from 1 to 1000",
            "io.max" => "a rate is max or at least 2, and is one of rbps, wbps, riops and wiops",
            "cpu.max" | "cpu.max.burst" => {
                "quota and period are at least 1000 microseconds, the period is at most 1 second, \
                 and the burst at most the quota"
            }
            _ if file.ends_with(".pressure") => {
                "without CAP_SYS_RESOURCE the window is a multiple of 2 seconds"
            }
            _ => "the file does not take a value of that form or size",
        }),
        _ => return None,
    };
    Some(cause.at(cgroup.path()))
}

fn is_namespace_root(cgroup: &Cgroup) -> Result<bool> {
    if cgroup.try_is_true_root()? {
        return Ok(false);
    }
    Ok(cgroup.parent()?.is_none() || Hierarchy::discover()?.root()?.id()? == cgroup.id()?)
}

/// Why the kernel did not know `device`, unless sysfs shows it to be a whole disk.
fn not_a_disk(device: Device) -> Option<Cause> {
    let block = format!("/sys/dev/block/{device}");
    if !fs::exists(&block).ok()? {
        let why = format!("{device} is not a whole disk of this machine");
        return Some(Cause::new(Rule::NotADisk, why, "use a number that `lsblk --nodeps` shows"));
    }
    if !fs::exists(format!("{block}/partition")).ok()? {
        return None;
    }
    let disk = fs::read_to_string(format!("{block}/../dev")).ok()?;
    let why = format!("{device} is a partition, and I/O is limited on whole disks");
    Some(Cause::new(Rule::NotADisk, why, format!("use its disk, {}", disk.trim())))
}
