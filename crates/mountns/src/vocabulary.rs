//! The names of the mount options that mean something before any filesystem sees them.
//!
//! This is the only list of them. The other nodekit crates reach it through `shared`.

use std::fmt;

use linux_raw_sys::general as raw;
use nodekit_types::MountPropagation;
use rustix::mount::MountFlags;

use crate::Propagation;

/// A flag of mount(2) that one mount option sets and another clears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "`FLAGS` gives each variant's names")]
pub enum Flag {
    ReadOnly,
    NoSuid,
    NoDev,
    NoExec,
    NoDirAtime,
    NoSymFollow,
    NoAtime,
    RelAtime,
    StrictAtime,
    Sync,
    DirSync,
    Mand,
    LazyTime,
    IVersion,
    Silent,
}

/// Each flag, the option that sets it, the option that clears it, and its bit for mount(2). The
/// rows are in the order of the enum.
const FLAGS: [(Flag, &str, Option<&str>, u32); 15] = [
    (Flag::ReadOnly, "ro", Some("rw"), raw::MS_RDONLY),
    (Flag::NoSuid, "nosuid", Some("suid"), raw::MS_NOSUID),
    (Flag::NoDev, "nodev", Some("dev"), raw::MS_NODEV),
    (Flag::NoExec, "noexec", Some("exec"), raw::MS_NOEXEC),
    (Flag::NoDirAtime, "nodiratime", Some("diratime"), raw::MS_NODIRATIME),
    (Flag::NoSymFollow, "nosymfollow", Some("symfollow"), raw::MS_NOSYMFOLLOW),
    (Flag::NoAtime, "noatime", Some("atime"), raw::MS_NOATIME),
    (Flag::RelAtime, "relatime", Some("norelatime"), raw::MS_RELATIME),
    (Flag::StrictAtime, "strictatime", Some("nostrictatime"), raw::MS_STRICTATIME),
    (Flag::Sync, "sync", Some("async"), raw::MS_SYNCHRONOUS),
    (Flag::DirSync, "dirsync", None, raw::MS_DIRSYNC),
    (Flag::Mand, "mand", Some("nomand"), raw::MS_MANDLOCK),
    (Flag::LazyTime, "lazytime", Some("nolazytime"), raw::MS_LAZYTIME),
    (Flag::IVersion, "iversion", Some("noiversion"), raw::MS_I_VERSION),
    (Flag::Silent, "silent", Some("loud"), raw::MS_SILENT),
];

/// The options that mount(8) reads from fstab and does not pass on. `user=NAME` is not among them,
/// because for SMB it is the name of the user.
const FSTAB_OPTIONS: [&str; 13] = [
    "_netdev", "auto", "comment", "group", "noauto", "nofail", "nogroup", "noowner", "nouser",
    "nousers", "owner", "user", "users",
];
const FSTAB_PREFIXES: [&str; 5] = ["x-", "X-", "comment=", "helper=", "uhelper="];

impl Flag {
    /// The option that sets the flag, or the one that clears it. Nothing clears `dirsync`.
    pub(crate) fn option(self, set: bool) -> &'static str {
        let (_, sets, clears, _) = FLAGS[self as usize];
        if set { sets } else { clears.unwrap_or_default() }
    }

    /// The flag's bit for mount(2).
    pub(crate) fn bit(self) -> MountFlags {
        MountFlags::from_bits_retain(FLAGS[self as usize].3)
    }

    /// Whether it is one of the three access time modes, of which a mount has exactly one.
    pub fn is_atime(self) -> bool {
        matches!(self, Self::NoAtime | Self::RelAtime | Self::StrictAtime)
    }

    /// Whether the kernel keeps it in the superblock, for every type of filesystem.
    pub fn is_superblock(self) -> bool {
        matches!(self, Self::Sync | Self::DirSync | Self::Mand | Self::LazyTime)
    }

    /// Whether each mount has its own, so that a bind mount can differ from its source.
    pub fn is_per_mount(self) -> bool {
        !self.is_superblock() && !matches!(self, Self::IVersion | Self::Silent)
    }
}

/// A propagation option, such as `private` or `rshared`. It prints as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PropagationOption {
    /// The propagation type that it sets.
    pub kind: Propagation,
    /// Whether it also applies to the submounts.
    pub recursive: bool,
}

impl PropagationOption {
    /// Reads one of the eight propagation options.
    pub fn parse(option: impl AsRef<[u8]>) -> Option<Self> {
        let without_r = option.as_ref().strip_prefix(b"r");
        let kind = match without_r.unwrap_or(option.as_ref()) {
            b"private" => Propagation::Private,
            b"slave" => Propagation::Slave,
            b"shared" => Propagation::Shared,
            b"unbindable" => Propagation::Unbindable,
            _ => return None,
        };
        Some(Self { kind, recursive: without_r.is_some() })
    }

    /// The option that lets mounts propagate in this direction and no further.
    pub fn of(direction: MountPropagation, recursive: bool) -> Self {
        let kind = match direction {
            MountPropagation::None => Propagation::Private,
            MountPropagation::HostToContainer => Propagation::Slave,
            MountPropagation::Bidirectional => Propagation::Shared,
        };
        Self { kind, recursive }
    }

    /// The most that a container's bind mount with this option lets through.
    pub fn direction(self) -> MountPropagation {
        match self.kind {
            Propagation::Unbindable | Propagation::Private => MountPropagation::None,
            Propagation::Slave => MountPropagation::HostToContainer,
            Propagation::Shared => MountPropagation::Bidirectional,
        }
    }
}

impl fmt::Display for PropagationOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.recursive { "r" } else { "" }, self.kind)
    }
}

/// What one mount option means to mount(8).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountOption {
    /// `bind`, or `rbind` if it holds `true`.
    Bind(bool),
    /// `move`
    Move,
    /// `remount`
    Remount,
    /// `private`, `rshared` and the like.
    Propagation(PropagationOption),
    /// An option that sets (`true`) or clears a flag.
    Flag(Flag, bool),
    /// `defaults`
    Defaults,
    /// An option that only programs that read fstab use, such as `nofail` or `x-systemd.automount`.
    Fstab,
    /// Anything else, which goes to the filesystem.
    Data,
}

impl MountOption {
    /// Classifies one option, which includes its `=value` if it has one.
    pub fn parse(option: &[u8]) -> Self {
        let is = |name: &str| name.as_bytes() == option;
        let has_prefix = |prefix: &str| option.starts_with(prefix.as_bytes());
        for (flag, sets, clears, _) in &FLAGS {
            if is(sets) || clears.is_some_and(is) {
                return Self::Flag(*flag, is(sets));
            }
        }
        match option {
            b"bind" | b"rbind" => Self::Bind(is("rbind")),
            b"move" => Self::Move,
            b"remount" => Self::Remount,
            b"defaults" => Self::Defaults,
            _ if FSTAB_OPTIONS.into_iter().any(is) => Self::Fstab,
            _ if FSTAB_PREFIXES.into_iter().any(has_prefix) => Self::Fstab,
            _ => PropagationOption::parse(option).map_or(Self::Data, Self::Propagation),
        }
    }
}

/// Whether the option is about the mount or about fstab, so the filesystem must not be given it.
pub(crate) fn is_for_mount_alone(option: &[u8]) -> bool {
    match MountOption::parse(option) {
        MountOption::Flag(flag, _) => !flag.is_superblock(),
        MountOption::Propagation(_) | MountOption::Defaults | MountOption::Fstab => true,
        _ => false,
    }
}

/// Whether the option asks for an operation other than mounting a new filesystem.
pub(crate) fn is_operation(name: &[u8]) -> bool {
    use MountOption::{Bind, Move, Remount};
    matches!(MountOption::parse(name), Bind(_) | Move | Remount)
}

/// Whether mountinfo lists the option for any type of filesystem, before the filesystem's own.
pub(crate) fn is_listed_for_every_filesystem(option: &[u8]) -> bool {
    let MountOption::Flag(flag, set) = MountOption::parse(option) else { return false };
    flag == Flag::ReadOnly || (set && flag.is_superblock())
}

/// Whether ignoring the option with this name would show other files or owners than were asked for.
pub(crate) fn changes_what_is_shown(name: &[u8]) -> bool {
    matches!(name, b"X-mount.subdir" | b"X-mount.idmap")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_its_own_row() {
        for (flag, sets, clears, _) in FLAGS {
            assert_eq!((flag.option(true), flag.option(false)), (sets, clears.unwrap_or("")));
            assert_eq!(MountOption::parse(sets.as_bytes()), MountOption::Flag(flag, true));
        }
        assert_eq!(MountOption::parse(b""), MountOption::Data);
    }
}
