//! The words of a mount's `options`.

use std::fmt;

use nodekit_types::Flow;

/// One of the kernel's four propagation types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Unbindable,
    Private,
    Slave,
    Shared,
}

impl Sharing {
    /// The most that a mount of this type lets through.
    pub(crate) fn flow(self) -> Flow {
        match self {
            Self::Unbindable | Self::Private => Flow::None,
            Self::Slave => Flow::HostToContainer,
            Self::Shared => Flow::Bidirectional,
        }
    }
}

/// A propagation word, on a mount or as the root mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode {
    pub(crate) sharing: Sharing,
    pub(crate) recursive: bool,
}

impl Mode {
    pub(crate) fn parse(word: &str) -> Option<Self> {
        let plain = word.strip_prefix('r');
        let sharing = match plain.unwrap_or(word) {
            "unbindable" => Sharing::Unbindable,
            "private" => Sharing::Private,
            "slave" => Sharing::Slave,
            "shared" => Sharing::Shared,
            _ => return None,
        };
        Some(Self { sharing, recursive: plain.is_some() })
    }

    pub(crate) fn of(flow: Flow, recursive: bool) -> Self {
        let sharing = match flow {
            Flow::None => Sharing::Private,
            Flow::HostToContainer => Sharing::Slave,
            Flow::Bidirectional => Sharing::Shared,
        };
        Self { sharing, recursive }
    }

    /// Whether it stops a whole tree of mounts from sending to the host.
    pub(crate) fn seals(self) -> bool {
        self.recursive && self.sharing != Sharing::Shared
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.recursive { "r" } else { "" })?;
        f.write_str(match self.sharing {
            Sharing::Unbindable => "unbindable",
            Sharing::Private => "private",
            Sharing::Slave => "slave",
            Sharing::Shared => "shared",
        })
    }
}

/// A flag of mount(2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Flag {
    ReadOnly,
    NoSuid,
    NoDev,
    NoExec,
    NoSymFollow,
    NoDirAtime,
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

/// Each flag, the word that sets it, and the word that clears it.
const FLAGS: [(Flag, &str, Option<&str>); 15] = [
    (Flag::ReadOnly, "ro", Some("rw")),
    (Flag::NoSuid, "nosuid", Some("suid")),
    (Flag::NoDev, "nodev", Some("dev")),
    (Flag::NoExec, "noexec", Some("exec")),
    (Flag::NoSymFollow, "nosymfollow", Some("symfollow")),
    (Flag::NoDirAtime, "nodiratime", Some("diratime")),
    (Flag::NoAtime, "noatime", Some("atime")),
    (Flag::RelAtime, "relatime", Some("norelatime")),
    (Flag::StrictAtime, "strictatime", Some("nostrictatime")),
    (Flag::Sync, "sync", Some("async")),
    (Flag::DirSync, "dirsync", None),
    (Flag::Mand, "mand", Some("nomand")),
    (Flag::LazyTime, "lazytime", Some("nolazytime")),
    (Flag::IVersion, "iversion", Some("noiversion")),
    (Flag::Silent, "silent", Some("loud")),
];

impl Flag {
    fn parse(word: &str) -> Option<(Self, bool)> {
        let (flag, sets, _) =
            FLAGS.iter().find(|(_, sets, clears)| word == *sets || Some(word) == *clears)?;
        Some((*flag, word == *sets))
    }

    /// Whether it belongs to the whole filesystem, so that a bind cannot have its own.
    pub(crate) fn is_of_filesystem(self) -> bool {
        use Flag::*;
        matches!(self, Sync | DirSync | Mand | LazyTime | IVersion | Silent)
    }

    /// Whether it is one of the three ways to keep access times, of which a mount has one.
    pub(crate) fn is_atime(self) -> bool {
        matches!(self, Self::NoAtime | Self::RelAtime | Self::StrictAtime)
    }
}

/// What one option means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Word {
    Bind {
        recursive: bool,
    },
    Propagation(Mode),
    Flag {
        flag: Flag,
        set: bool,
        recursive: bool,
    },
    IdMap {
        recursive: bool,
    },
    Defaults,
    Remount,
    TmpCopyUp,
    /// An extension that only crun has.
    Crun,
    /// Anything else, which goes to the filesystem.
    Data,
}

impl Word {
    pub(crate) fn parse(word: &str) -> Self {
        match word {
            "bind" | "rbind" => return Self::Bind { recursive: word == "rbind" },
            "idmap" | "ridmap" => return Self::IdMap { recursive: word == "ridmap" },
            "defaults" => return Self::Defaults,
            "remount" => return Self::Remount,
            "tmpcopyup" => return Self::TmpCopyUp,
            "copy-symlink" | "src-nofollow" | "dest-nofollow" => return Self::Crun,
            "rsync" | "rasync" | "rdirsync" | "rmand" | "rnomand" => return Self::Crun,
            _ if word.starts_with("idmap=") || word.starts_with("ridmap=") => return Self::Crun,
            _ => {}
        }
        let plain =
            || Flag::parse(word).map(|(flag, set)| Self::Flag { flag, set, recursive: false });
        let recursive = || {
            let (flag, set) = Flag::parse(word.strip_prefix('r')?)?;
            (!flag.is_of_filesystem()).then_some(Self::Flag { flag, set, recursive: true })
        };
        Mode::parse(word)
            .map(Self::Propagation)
            .or_else(plain)
            .or_else(recursive)
            .unwrap_or(Self::Data)
    }

    pub(crate) fn mode(self) -> Option<Mode> {
        if let Self::Propagation(mode) = self { Some(mode) } else { None }
    }

    /// Whether the two cannot both hold.
    pub(crate) fn contradicts(self, other: Self) -> bool {
        match (self, other) {
            (Self::Propagation(one), Self::Propagation(other)) => one.sharing != other.sharing,
            (
                Self::Flag { flag, set, recursive },
                Self::Flag { flag: other, set: other_set, recursive: other_recursive },
            ) if recursive == other_recursive => match flag == other {
                true => set != other_set,
                false => set && other_set && flag.is_atime() && other.is_atime(),
            },
            _ => false,
        }
    }
}

/// An option as a message may show it: a value may be a password.
pub(crate) fn redacted(word: &str) -> String {
    let shown = word.split_once('=').map_or_else(|| word.into(), |(key, _)| format!("{key}=***"));
    format!("\"{}\"", nodekit_types::text::printable(&shown))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_start_with_r_are_matched_whole() {
        let flag = |flag, set, recursive| Word::Flag { flag, set, recursive };
        assert_eq!(Word::parse("ro"), flag(Flag::ReadOnly, true, false));
        assert_eq!(Word::parse("rrw"), flag(Flag::ReadOnly, false, true));
        assert_eq!(Word::parse("relatime"), flag(Flag::RelAtime, true, false));
        assert_eq!(Word::parse("rrelatime"), flag(Flag::RelAtime, true, true));
        for word in ["", "r", "rr", "rrro", "rrshared", "rlazytime", "RO"] {
            assert_eq!(Word::parse(word), Word::Data, "{word}");
        }
    }
}
