//! The new filesystems that the kernel refuses, as far as the config alone shows.

use super::outcome::Failure;
use crate::Runtime;
use crate::layout::{Entry, Layout};
use crate::options::OciOption;
use crate::startup::may_be_mapped;

/// The filesystems that may be mounted in a user namespace, as their `FS_USERNS_MOUNT` flag says.
const FOR_USER_NAMESPACES: [&str; 13] = [
    "binder",
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "cpuset",
    "devpts",
    "fuse",
    "mqueue",
    "overlay",
    "proc",
    "ramfs",
    "sysfs",
];

/// Returns the names of a filesystem's own options, for those that every container has.
pub(crate) fn known_options(fs_type: &str) -> Option<&'static str> {
    Some(match fs_type {
        "tmpfs" => {
            "size nr_blocks nr_inodes mode uid gid huge mpol inode32 inode64 noswap casefold \
             strict_encoding quota usrquota grpquota usrquota_block_hardlimit \
             usrquota_inode_hardlimit grpquota_block_hardlimit grpquota_inode_hardlimit"
        }
        "devpts" => "uid gid mode ptmxmode newinstance max",
        "proc" => "gid hidepid subset pidns",
        "sysfs" | "mqueue" => "",
        _ => return None,
    })
}

fn is_valid_value(name: &str, value: &str) -> bool {
    let is_number = |text: &str| text.starts_with("0x") || text.parse::<u64>().is_ok();
    match name {
        "mode" | "ptmxmode" => u32::from_str_radix(value, 8).is_ok(),
        "uid" | "gid" | "max" => is_number(value),
        "size" | "nr_blocks" | "nr_inodes" => {
            let amount = value.strip_suffix('%').filter(|_| name == "size").unwrap_or(value);
            is_number(amount.strip_suffix(|unit| "kKmMgGtTpPeE".contains(unit)).unwrap_or(amount))
        }
        _ => true,
    }
}

fn bad_option(layout: &Layout, entry: &Entry) -> Option<Failure> {
    let known = known_options(&entry.fs_type)?;
    let data = entry.options.iter().filter(|option| OciOption::parse(option) == OciOption::Data);
    // A security module takes its own options, in which a quoted value may have commas.
    let data = data.filter(|option| !option.contains("context=") && *option != "seclabel");
    data.flat_map(|option| option.split(',')).find_map(|option| {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        // The kernel reads these for every filesystem.
        let is_generic = matches!(name, "" | "ro" | "rw" | "sync" | "async" | "dirsync");
        if !is_generic && !known.split(' ').any(|it| it == name) || !is_valid_value(name, value) {
            return Some(Failure::BadOption(option.to_owned()));
        }
        let ranges = match name {
            "uid" => &layout.startup.uids,
            "gid" if entry.fs_type != "proc" => &layout.startup.gids,
            _ => return None,
        };
        let is_mapped = may_be_mapped(ranges, value.parse().ok()?);
        (!is_mapped).then(|| Failure::UnmappedOption(option.to_owned()))
    })
}

fn refused_in_user_namespace(layout: &Layout, entry: &Entry, runtime: Runtime) -> Option<Failure> {
    let user = layout.namespace("user")?;
    let is_crun = runtime == Runtime::Crun;
    let kind = match entry.fs_type.split('.').next()? {
        "proc" => "pid",
        "mqueue" => "ipc",
        // crun binds the host's /sys instead.
        "sysfs" if !(is_crun && entry.is_read_only()) => "network",
        "cgroup2" if !is_crun => "cgroup",
        name if name == "tmpfs" || FOR_USER_NAMESPACES.contains(&name) => return None,
        _ => return Some(Failure::NotInUserNamespace),
    };
    // A new user namespace does not own a namespace that exists already. crun mounts proc and
    // mqueue before it creates the user namespace.
    let may_join = user.joined || (is_crun && matches!(kind, "pid" | "ipc"));
    let is_owned = layout.namespace(kind).is_some_and(|it| !it.joined || may_join);
    (!is_owned).then_some(Failure::NeedsNamespace(kind))
}

/// Returns why the kernel refuses to create the filesystem of `entry`, if it does.
pub(super) fn refusal(layout: &Layout, entry: &Entry, runtime: Runtime) -> Option<Failure> {
    if entry.is_bind() || entry.parsed_options().any(|option| option == OciOption::Remount) {
        return None;
    }
    if matches!(entry.fs_type.as_str(), "" | "none") {
        return Some(Failure::NoType);
    }
    refused_in_user_namespace(layout, entry, runtime).or_else(|| bad_option(layout, entry))
}
