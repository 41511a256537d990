//! The names of mount options that mean something before any filesystem sees them.

use crate::{FlagChange, Flags, Propagation};

/// The options that mount(8) reads from fstab and keeps to itself. `user=NAME` is not among them,
/// because it is the user's name for SMB.
const FOR_FSTAB: [&str; 17] = [
    "_netdev",
    "auto",
    "defaults",
    "group",
    "iversion",
    "loud",
    "noauto",
    "nofail",
    "nogroup",
    "noiversion",
    "noowner",
    "nouser",
    "nousers",
    "owner",
    "silent",
    "user",
    "users",
];

/// Common flags of filesystems, which are never taken for the rest of a password.
const WELL_KNOWN: [&str; 34] = [
    "acl",
    "allow_other",
    "async",
    "barrier",
    "default_permissions",
    "dirsync",
    "discard",
    "guest",
    "hard",
    "inode32",
    "inode64",
    "intr",
    "lazytime",
    "mfsymlinks",
    "noac",
    "noacl",
    "nobarrier",
    "nobrl",
    "nodiscard",
    "noload",
    "nolock",
    "noperm",
    "norecovery",
    "noresvport",
    "noserverino",
    "nosharesock",
    "nouuid",
    "resvport",
    "seal",
    "soft",
    "sync",
    "tcp",
    "user_xattr",
    "utf8",
];

fn is_among(names: &[&str], option: &[u8]) -> bool {
    names.iter().any(|name| name.as_bytes() == option)
}

/// Whether it is about the mount or about fstab, so that the filesystem must not be given it.
pub(crate) fn is_for_mount_alone(option: &[u8]) -> bool {
    const PREFIXES: [&str; 5] = ["x-", "X-", "comment=", "helper=", "uhelper="];
    FlagChange::is_word(option)
        || Propagation::from_option(option).is_some()
        || is_among(&FOR_FSTAB, option)
        || option == b"comment"
        || PREFIXES.iter().any(|prefix| option.starts_with(prefix.as_bytes()))
}

/// Whether ignoring the option with this name would show other files or owners than were asked for.
pub(crate) fn changes_what_is_shown(name: &[u8]) -> bool {
    is_among(&["X-mount.subdir", "X-mount.idmap"], name)
}

pub(crate) fn is_well_known(flag: &[u8]) -> bool {
    is_for_mount_alone(flag) || is_among(&WELL_KNOWN, flag)
}

/// The flags that mount(8) sets for an option that lets ordinary users mount.
pub(crate) fn implied_flags(option: &[u8]) -> Flags {
    match option {
        b"user" | b"users" => Flags::NO_EXEC | Flags::NO_SUID | Flags::NO_DEV,
        b"owner" | b"group" => Flags::NO_SUID | Flags::NO_DEV,
        _ => Flags::empty(),
    }
}
