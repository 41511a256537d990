//! The `options` of a mount in an OCI config.
//!
//! mountns knows the names that mount(8) has. This module adds those of the OCI runtime spec and of
//! crun.

use mountns::shared::{Flag, MountOption, PropagationOption};
use nodekit_types::text::printable;

/// What one mount option means to an OCI runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OciOption {
    /// `bind`, or `rbind` if it holds `true`.
    Bind(bool),
    /// `idmap`, or `ridmap` if it holds `true`.
    IdMap(bool),
    Propagation(PropagationOption),
    /// An option that sets (`true`) or clears a flag of the top mount, such as `ro`.
    Flag(Flag, bool),
    /// The same for the submounts too, such as `rro`.
    RecursiveFlag(Flag, bool),
    Defaults,
    Remount,
    TmpCopyUp,
    /// An extension that only crun has.
    Crun,
    /// Anything else, which goes to the filesystem. Runtimes do not know fstab's options or `move`.
    Data,
}

impl OciOption {
    pub(crate) fn parse(option: &str) -> Self {
        match MountOption::parse(option.as_bytes()) {
            MountOption::Bind(recursive) => Self::Bind(recursive),
            MountOption::Propagation(propagation) => Self::Propagation(propagation),
            MountOption::Flag(flag, set) => Self::Flag(flag, set),
            MountOption::Defaults => Self::Defaults,
            MountOption::Remount => Self::Remount,
            MountOption::Move | MountOption::Fstab | MountOption::Data => Self::extension(option),
        }
    }

    /// Classifies an option that mount(8) does not have.
    fn extension(option: &str) -> Self {
        let without_r = option.strip_prefix('r').map(|rest| MountOption::parse(rest.as_bytes()));
        match (option, without_r) {
            ("idmap" | "ridmap", _) => Self::IdMap(option == "ridmap"),
            ("tmpcopyup", _) => Self::TmpCopyUp,
            ("copy-symlink" | "src-nofollow" | "dest-nofollow", _) => Self::Crun,
            ("rsync" | "rasync" | "rdirsync" | "rmand" | "rnomand", _) => Self::Crun,
            _ if option.starts_with("idmap=") || option.starts_with("ridmap=") => Self::Crun,
            (_, Some(MountOption::Flag(flag, set))) if flag.is_per_mount() => {
                Self::RecursiveFlag(flag, set)
            }
            _ => Self::Data,
        }
    }

    pub(crate) fn propagation(self) -> Option<PropagationOption> {
        if let Self::Propagation(option) = self { Some(option) } else { None }
    }

    /// The flag that it names and whether it sets it, be the option recursive or not.
    pub(crate) fn flag(self) -> Option<(Flag, bool)> {
        match self {
            Self::Flag(flag, set) | Self::RecursiveFlag(flag, set) => Some((flag, set)),
            _ => None,
        }
    }

    /// Whether the two options cannot both take effect.
    pub(crate) fn contradicts(self, other: Self) -> bool {
        match (self, other) {
            (Self::Propagation(one), Self::Propagation(other)) => one.kind != other.kind,
            (Self::Flag(flag, set), Self::Flag(other, other_set))
            | (Self::RecursiveFlag(flag, set), Self::RecursiveFlag(other, other_set)) => {
                let two_atime_modes = set && other_set && flag.is_atime() && other.is_atime();
                if flag == other { set != other_set } else { two_atime_modes }
            }
            _ => false,
        }
    }
}

/// An option in quotes, for a message. Its value is left out, because it may be a password.
pub(crate) fn redacted(option: &str) -> String {
    match option.split_once('=') {
        Some((name, _)) => format!("\"{}=***\"", printable(name)),
        None => format!("\"{}\"", printable(option)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_start_with_r_are_matched_whole() {
        assert_eq!(OciOption::parse("ro"), OciOption::Flag(Flag::ReadOnly, true));
        assert_eq!(OciOption::parse("rrw"), OciOption::RecursiveFlag(Flag::ReadOnly, false));
        assert_eq!(OciOption::parse("relatime"), OciOption::Flag(Flag::RelAtime, true));
        assert_eq!(OciOption::parse("rrelatime"), OciOption::RecursiveFlag(Flag::RelAtime, true));
        for option in ["", "r", "rr", "rrro", "rrshared", "rlazytime", "RO", "move", "nofail"] {
            assert_eq!(OciOption::parse(option), OciOption::Data, "{option}");
        }
    }
}
