//! The flags of one mount, as opposed to the options of its filesystem.

use std::fmt;

use linux_raw_sys::general as raw;
use rustix::mount::MountFlags;

use crate::vocabulary::{Flag, MountOption};

bitflags::bitflags! {
    /// The on-or-off flags of a mount. They print as mountinfo does: `ro,nosuid`.
    ///
    /// ```
    /// use mountns::Flags;
    ///
    /// assert_eq!((Flags::READ_ONLY | Flags::NO_SUID).to_string(), "ro,nosuid");
    /// assert_eq!(Flags::empty().to_string(), "rw");
    /// ```
    #[doc(alias("MountFlags", "MsFlags"))]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u32 {
        /// `ro`. It does not stop writes through a device node.
        #[doc(alias("ro", "MS_RDONLY", "MOUNT_ATTR_RDONLY"))]
        const READ_ONLY = raw::MOUNT_ATTR_RDONLY;
        /// `nosuid`: set-user-ID bits, set-group-ID bits and file capabilities are ignored.
        #[doc(alias("nosuid", "MS_NOSUID", "MOUNT_ATTR_NOSUID"))]
        const NO_SUID = raw::MOUNT_ATTR_NOSUID;
        /// `nodev`: device nodes cannot be opened.
        #[doc(alias("nodev", "MS_NODEV", "MOUNT_ATTR_NODEV"))]
        const NO_DEV = raw::MOUNT_ATTR_NODEV;
        /// `noexec`: programs cannot be run.
        #[doc(alias("noexec", "MS_NOEXEC", "MOUNT_ATTR_NOEXEC"))]
        const NO_EXEC = raw::MOUNT_ATTR_NOEXEC;
        /// `nodiratime`: the access times of directories are not updated.
        #[doc(alias("nodiratime", "MS_NODIRATIME", "MOUNT_ATTR_NODIRATIME"))]
        const NO_DIR_ATIME = raw::MOUNT_ATTR_NODIRATIME;
        /// `nosymfollow`: path lookups do not follow symlinks. Requires Linux 5.10.
        #[doc(alias("nosymfollow", "MS_NOSYMFOLLOW", "MOUNT_ATTR_NOSYMFOLLOW"))]
        const NO_SYM_FOLLOW = raw::MOUNT_ATTR_NOSYMFOLLOW;
    }
}

/// The mount(2) flag for each of [`Flags`].
const ON_OR_OFF: [(Flags, Flag); 6] = [
    (Flags::READ_ONLY, Flag::ReadOnly),
    (Flags::NO_SUID, Flag::NoSuid),
    (Flags::NO_DEV, Flag::NoDev),
    (Flags::NO_EXEC, Flag::NoExec),
    (Flags::NO_DIR_ATIME, Flag::NoDirAtime),
    (Flags::NO_SYM_FOLLOW, Flag::NoSymFollow),
];

impl Flags {
    fn each(self) -> impl Iterator<Item = (Self, Flag)> {
        ON_OR_OFF.into_iter().filter(move |(bit, _)| self.contains(*bit))
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Flag::ReadOnly.option(self.contains(Self::READ_ONLY)))?;
        let others = *self - Self::READ_ONLY;
        others.each().try_for_each(|(_, flag)| write!(f, ",{}", flag.option(true)))
    }
}

/// When a mount updates the access times of files. It prints as the name of its mount option.
///
/// ```
/// use mountns::{Atime, FlagChange, Options};
///
/// assert_eq!(Options::parse("noatime")?.flags(), FlagChange::new().atime(Atime::Never));
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Atime {
    /// `relatime`: on the first read after a change, and at most once a day otherwise.
    #[doc(alias("relatime", "MS_RELATIME"))]
    #[default]
    Relative,
    /// `noatime`: never.
    #[doc(alias("noatime", "MS_NOATIME"))]
    Never,
    /// `strictatime`: on every read.
    #[doc(alias("strictatime", "MS_STRICTATIME"))]
    Strict,
}

impl Atime {
    fn flag(self) -> Flag {
        match self {
            Self::Relative => Flag::RelAtime,
            Self::Never => Flag::NoAtime,
            Self::Strict => Flag::StrictAtime,
        }
    }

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
        f.write_str(self.flag().option(true))
    }
}

/// Flags to set and flags to clear. A flag that is neither set nor cleared keeps its value.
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
    /// Returns a change that leaves every flag as it is.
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

    /// Combines this change with `later`. Where the two differ, `later` wins.
    #[must_use]
    pub fn then(self, later: Self) -> Self {
        Self { atime: later.atime.or(self.atime), ..self.set(later.set).clear(later.clear) }
    }

    /// Returns the flags that a mount with `flags` has after this change.
    pub fn apply_to(self, flags: Flags) -> Flags {
        (flags | self.set) - self.clear
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::new()
    }

    /// Returns this change without the flags that it turns off.
    pub(crate) fn without_clearing(self) -> Self {
        Self { clear: Flags::empty(), ..self }
    }

    /// Adds what a mount option such as `nosuid` asks of the flags, as mount(8) reads it.
    pub(crate) fn with_option(self, option: &[u8]) -> Self {
        match (MountOption::parse(option), option) {
            (MountOption::Flag(flag, set), _) => with_flag(self, flag, set),
            // These let ordinary users mount, so mount(8) restricts the mount.
            (_, b"user" | b"users") => self.set(Flags::NO_EXEC | Flags::NO_SUID | Flags::NO_DEV),
            (_, b"owner" | b"group") => self.set(Flags::NO_SUID | Flags::NO_DEV),
            _ => self,
        }
    }

    /// The comma-separated mount options that ask for this change.
    pub(crate) fn to_options(self) -> String {
        let named = (self.set | self.clear).each();
        let mut options: Vec<_> =
            named.map(|(bit, flag)| flag.option(self.set.contains(bit))).collect();
        options.extend(self.atime.map(|mode| mode.flag().option(true)));
        options.join(",")
    }

    /// The `attr_set` and `attr_clr` of mount_setattr(2).
    pub(crate) fn attribute_bits(self) -> (u32, u32) {
        let atime = self.atime.map_or((0, 0), |mode| (mode.attribute(), raw::MOUNT_ATTR__ATIME));
        (self.set.bits() | atime.0, self.clear.bits() | atime.1)
    }
}

/// Returns `change` with one flag set or cleared. A flag that is not per mount changes nothing.
pub fn with_flag(change: FlagChange, flag: Flag, set: bool) -> FlagChange {
    if let Some((bit, _)) = Flags::all().each().find(|(_, other)| *other == flag) {
        return if set { change.set(bit) } else { change.clear(bit) };
    }
    // Clearing an access time mode only undoes an earlier option that chose the same mode.
    let undoes = !set && change.atime.map(Atime::flag) == Some(flag);
    match flag {
        Flag::RelAtime if set => change.atime(Atime::Relative),
        Flag::NoAtime if set => change.atime(Atime::Never),
        Flag::StrictAtime if set => change.atime(Atime::Strict),
        Flag::RelAtime if undoes => change.atime(Atime::Strict),
        _ if undoes => change.atime(Atime::Relative),
        _ => change,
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
        // The kernel prints no option for strictatime.
        let (mut change, mut id_mapped) = (FlagChange::new().atime(Atime::Strict), false);
        for option in field.split(|byte| *byte == b',') {
            if let MountOption::Flag(flag, set) = MountOption::parse(option) {
                change = with_flag(change, flag, set);
            }
            id_mapped |= option == b"idmapped";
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
        self.flags.each().fold(self.atime.flag().bit(), |all, (_, flag)| all | flag.bit())
    }
}

impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}{}", self.flags, self.atime, if self.id_mapped { ",idmapped" } else { "" })
    }
}
