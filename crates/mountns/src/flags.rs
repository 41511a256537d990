//! The flags of one mount, as opposed to the options of its filesystem.

use std::fmt;

use linux_raw_sys::general as raw;
use rustix::mount::MountFlags;

bitflags::bitflags! {
    /// The on-or-off flags of a mount. They print as mountinfo does: `ro,nosuid`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u32 {
        /// `ro`. It does not stop writes through a device node.
        const READ_ONLY = raw::MOUNT_ATTR_RDONLY;
        /// `nosuid`
        const NO_SUID = raw::MOUNT_ATTR_NOSUID;
        /// `nodev`
        const NO_DEV = raw::MOUNT_ATTR_NODEV;
        /// `noexec`
        const NO_EXEC = raw::MOUNT_ATTR_NOEXEC;
        /// `nodiratime`
        const NO_DIR_ATIME = raw::MOUNT_ATTR_NODIRATIME;
        /// `nosymfollow`, from Linux 5.10.
        const NO_SYM_FOLLOW = raw::MOUNT_ATTR_NOSYMFOLLOW;
    }
}

/// Each flag with the word that sets it, the word that clears it, and its bit for mount(2).
const WORDS: [(Flags, &str, &str, MountFlags); 6] = [
    (Flags::READ_ONLY, "ro", "rw", MountFlags::RDONLY),
    (Flags::NO_SUID, "nosuid", "suid", MountFlags::NOSUID),
    (Flags::NO_DEV, "nodev", "dev", MountFlags::NODEV),
    (Flags::NO_EXEC, "noexec", "exec", MountFlags::NOEXEC),
    (Flags::NO_DIR_ATIME, "nodiratime", "diratime", MountFlags::NODIRATIME),
    (Flags::NO_SYM_FOLLOW, "nosymfollow", "symfollow", MountFlags::NOSYMFOLLOW),
];

impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.contains(Self::READ_ONLY) { "ro" } else { "rw" })?;
        let mut set = WORDS[1..].iter().filter(|(flag, ..)| self.contains(*flag));
        set.try_for_each(|(_, word, ..)| write!(f, ",{word}"))
    }
}

/// When a mount records access times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Atime {
    /// `relatime`
    #[default]
    Relative,
    /// `noatime`
    Never,
    /// `strictatime`
    Strict,
}

impl Atime {
    fn attribute(self) -> u32 {
        match self {
            Self::Relative => raw::MOUNT_ATTR_RELATIME,
            Self::Never => raw::MOUNT_ATTR_NOATIME,
            Self::Strict => raw::MOUNT_ATTR_STRICTATIME,
        }
    }
}

impl fmt::Display for Atime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Relative => "relatime",
            Self::Never => "noatime",
            Self::Strict => "strictatime",
        })
    }
}

/// Flags to set and flags to clear. The rest are inherited.
///
/// ```
/// use mountns::{FlagChange, Flags};
///
/// let hardened = FlagChange::new().set(Flags::NO_SUID | Flags::NO_DEV).clear(Flags::NO_EXEC);
/// assert_eq!(hardened.apply_to(Flags::READ_ONLY | Flags::NO_EXEC).to_string(), "ro,nosuid,nodev");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FlagChange {
    set: Flags,
    clear: Flags,
    atime: Option<Atime>,
}

impl FlagChange {
    /// A change that inherits everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Turns these flags on.
    #[must_use]
    pub fn set(self, flags: Flags) -> Self {
        Self { set: self.set | flags, clear: self.clear - flags, ..self }
    }

    /// Turns these flags off.
    #[must_use]
    pub fn clear(self, flags: Flags) -> Self {
        Self { set: self.set - flags, clear: self.clear | flags, ..self }
    }

    /// Chooses the access time mode.
    #[must_use]
    pub fn atime(self, atime: Atime) -> Self {
        Self { atime: Some(atime), ..self }
    }

    /// This change and then `later`, which wins where they differ.
    #[must_use]
    pub fn then(self, later: Self) -> Self {
        Self { atime: later.atime.or(self.atime), ..self.set(later.set).clear(later.clear) }
    }

    /// The flags of a mount that had `flags`, after this change.
    pub fn apply_to(self, flags: Flags) -> Flags {
        (flags | self.set) - self.clear
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::new()
    }

    pub(crate) fn is_word(word: &[u8]) -> bool {
        Self::new().with_word(word).is_some()
    }

    /// Adds an option word such as `nosuid`, if it is one that names a flag.
    pub(crate) fn with_word(self, word: &[u8]) -> Option<Self> {
        let leave = |mode, to| if self.atime == Some(mode) { self.atime(to) } else { self };
        match word {
            b"relatime" => Some(self.atime(Atime::Relative)),
            b"noatime" => Some(self.atime(Atime::Never)),
            b"strictatime" => Some(self.atime(Atime::Strict)),
            b"atime" => Some(leave(Atime::Never, Atime::Relative)),
            b"nostrictatime" => Some(leave(Atime::Strict, Atime::Relative)),
            b"norelatime" => Some(leave(Atime::Relative, Atime::Strict)),
            _ => WORDS.iter().find_map(|(flag, on, off, _)| {
                (word == on.as_bytes())
                    .then(|| self.set(*flag))
                    .or((word == off.as_bytes()).then(|| self.clear(*flag)))
            }),
        }
    }

    /// The option words that ask for this change.
    pub(crate) fn words(self) -> String {
        let word = |(flag, on, off, _): &(Flags, &str, &str, _)| {
            let named = (self.set | self.clear).contains(*flag);
            named.then(|| if self.set.contains(*flag) { on } else { off }.to_string())
        };
        let words = WORDS.iter().filter_map(word).chain(self.atime.map(|mode| mode.to_string()));
        words.collect::<Vec<_>>().join(",")
    }

    /// The `attr_set` and `attr_clr` of mount_setattr(2).
    pub(crate) fn attribute_bits(self) -> (u32, u32) {
        let atime = self.atime.map_or((0, 0), |mode| (mode.attribute(), raw::MOUNT_ATTR__ATIME));
        (self.set.bits() | atime.0, self.clear.bits() | atime.1)
    }
}

/// Everything in the sixth field of mountinfo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes {
    pub(crate) flags: Flags,
    pub(crate) atime: Atime,
    pub(crate) id_mapped: bool,
}

impl Attributes {
    pub(crate) fn from_field(field: &[u8]) -> Self {
        // The kernel prints no word for strictatime.
        let (mut change, mut id_mapped) = (FlagChange::new().atime(Atime::Strict), false);
        for word in field.split(|byte| *byte == b',') {
            change = change.with_word(word).unwrap_or(change);
            id_mapped |= word == b"idmapped";
        }
        Self { id_mapped, ..Self::default().after(change) }
    }

    pub(crate) fn from_statmount(bits: u64) -> Self {
        let bits = bits as u32;
        let atime = match bits & raw::MOUNT_ATTR__ATIME {
            raw::MOUNT_ATTR_NOATIME => Atime::Never,
            raw::MOUNT_ATTR_STRICTATIME => Atime::Strict,
            _ => Atime::Relative,
        };
        let id_mapped = bits & raw::MOUNT_ATTR_IDMAP != 0;
        Self { flags: Flags::from_bits_truncate(bits), atime, id_mapped }
    }

    pub(crate) fn after(self, change: FlagChange) -> Self {
        let atime = change.atime.unwrap_or(self.atime);
        Self { flags: change.apply_to(self.flags), atime, ..self }
    }

    /// The bits for fsmount(2).
    pub(crate) fn attribute_bits(self) -> u32 {
        self.flags.bits() | self.atime.attribute()
    }

    /// The flags for mount(2), which replaces them all at once.
    pub(crate) fn mount_flags(self) -> MountFlags {
        let atime = match self.atime {
            Atime::Relative => MountFlags::RELATIME,
            Atime::Never => MountFlags::NOATIME,
            Atime::Strict => MountFlags::STRICTATIME,
        };
        let set = WORDS.iter().filter(|(flag, ..)| self.flags.contains(*flag));
        set.fold(atime, |all, (.., bit)| all | *bit)
    }
}

impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}{}", self.flags, self.atime, if self.id_mapped { ",idmapped" } else { "" })
    }
}
