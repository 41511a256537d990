//! What a mount's options ask of its flags, under this crate's defaults and under runc's.

use mountns::FlagChange;
use mountns::shared::{Flag, with_flag};

use crate::Result;
use crate::layout::Entry;
use crate::options::OciOption;

/// Whose choices apply where the specification leaves one open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Defaults {
    Nodekit,
    Runc,
}

const ON_OR_OFF: [Flag; 5] =
    [Flag::ReadOnly, Flag::NoSuid, Flag::NoDev, Flag::NoExec, Flag::NoSymFollow];

/// What the recursive options, or the others, ask of a mount's flags.
pub(super) fn flag_change(entry: &Entry, recursive: bool) -> FlagChange {
    let (mut change, mut atime) = (FlagChange::new(), None);
    for option in entry.parsed_options() {
        let Some((flag, set)) = option.flag() else { continue };
        if recursive != matches!(option, OciOption::RecursiveFlag(..)) {
            continue;
        }
        if flag.is_atime() {
            // Clearing one mode leaves another that was named, or else the kernel's default.
            let other = atime.filter(|named| *named != flag);
            atime = Some(if set { flag } else { other.unwrap_or(Flag::RelAtime) });
        } else {
            change = with_flag(change, flag, set);
        }
    }
    atime.map_or(change, |mode| with_flag(change, mode, true))
}

/// The flags of the top mount as runc passes them to mount(2): those that the options name, and
/// then the same with all others cleared, if any is named.
pub(super) fn runc_flags(entry: &Entry) -> (FlagChange, FlagChange) {
    let options: Vec<_> = entry.parsed_options().collect();
    let last = |wanted: Flag| {
        options.iter().rev().find_map(|option| match option {
            OciOption::Flag(flag, set) if *flag == wanted => Some(*set),
            _ => None,
        })
    };
    let is_set = |flag: &Flag| last(*flag) == Some(true);
    let mut named = FlagChange::new();
    // The kernel keeps the old access time flags unless one of these is set. The first one wins.
    let modes = [Flag::StrictAtime, Flag::NoAtime, Flag::RelAtime, Flag::NoDirAtime];
    if let Some(mode) = modes.into_iter().find(is_set) {
        named = with_flag(named, if mode.is_atime() { mode } else { Flag::RelAtime }, true);
        named = with_flag(named, Flag::NoDirAtime, is_set(&Flag::NoDirAtime));
    }
    let mut replacing = named;
    let is_remounted = options.iter().any(|option| matches!(option, OciOption::Flag(..)));
    for flag in ON_OR_OFF.into_iter().filter(|_| is_remounted) {
        replacing = with_flag(replacing, flag, is_set(&flag));
        // The kernel never locks nosymfollow, so runc never keeps it.
        if last(flag).is_some() || flag == Flag::NoSymFollow {
            named = with_flag(named, flag, is_set(&flag));
        }
    }
    (named, replacing)
}

/// Calls `change` with `first`, and with `second` if the kernel has locked a flag that `first`
/// would change.
pub(crate) fn unless_locked<T>(
    first: FlagChange,
    second: FlagChange,
    change: impl Fn(FlagChange) -> mountns::Result<T>,
) -> Result<T> {
    match change(first) {
        Err(error) if error.kind() == mountns::ErrorKind::Locked && first != second => {
            Ok(change(second)?)
        }
        result => Ok(result?),
    }
}
