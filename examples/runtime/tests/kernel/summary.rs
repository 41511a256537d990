//! A mount table in a form that two runs can be compared by.

use std::collections::HashMap;
use std::iter::successors;

use mountns::{Mount, MountTable};

/// Names the device and peer group numbers, which differ from run to run. One that the host has is
/// named after its first mount there, and the others are counted in order.
pub struct Names(HashMap<String, String>);

fn numbers(mount: Mount<'_>) -> [Option<String>; 3] {
    let (state, group) = (mount.propagation(), |group| format!("group {group}"));
    let device = format!("device {}", mount.device());
    [Some(device), state.peer_group().map(group), state.master().map(group)]
}

/// Whether two results of [`Names::lines`] differ only in the flags of propagated copies.
///
/// runc attaches a mount and then sets its flags, so the copies do not get them. Each of our copies
/// must have the flags of an original that is the same under both.
pub fn differ_in_flags_of_copies(ours: &[String], theirs: &[String]) -> bool {
    /// The text before and after the flags.
    fn around_flags(line: &str) -> Option<(&str, &str)> {
        Some((line.split_once('[')?.0, line.split_once(']')?.1))
    }
    /// The type, source, root, device and flags.
    fn shown(line: &str) -> Option<&str> {
        Some(line.split_once(": \"")?.1.split_once(']')?.0)
    }
    let pairs = || ours.iter().zip(theirs);
    let has_original = |copy: &str| pairs().any(|(a, b)| a == b && shown(a) == shown(copy));
    let is_copy = |(a, b): (&String, &String)| {
        around_flags(a).is_some() && around_flags(a) == around_flags(b) && has_original(a)
    };
    ours.len() == theirs.len() && pairs().filter(|(a, b)| a != b).all(is_copy)
}

/// Takes the `mode` option out of [`Names::lines`].
///
/// runc 1.1 gives a tmpfs the mode of its mount point by chmod(2), which mountinfo does not show.
pub fn without_mode_options(lines: &[String]) -> Vec<String> {
    let strip = |line: &String| {
        Vec::from_iter(line.split(',').filter(|part| !part.starts_with("mode="))).join(",")
    };
    lines.iter().map(strip).collect()
}

impl Names {
    pub fn of_host(table: &MountTable) -> Self {
        let mut names = HashMap::new();
        for mount in table.iter() {
            for number in numbers(mount).into_iter().flatten() {
                names
                    .entry(number)
                    .or_insert_with(|| format!("host:{}", mount.mount_point().display()));
            }
        }
        Self(names)
    }

    /// One line for each mount, with everything in mountinfo but the IDs. Each starts with the
    /// mount points of its ancestors.
    pub fn lines(&self, table: &MountTable) -> Vec<String> {
        let place = |mount: Mount<'_>| {
            let chain: Vec<_> = successors(Some(mount), |it| it.parent()).collect();
            let points = chain.iter().rev().map(|it| it.mount_point().display().to_string());
            points.collect::<Vec<_>>().join(" > ")
        };
        let mut mounts: Vec<_> = table.iter().map(|mount| (place(mount), mount)).collect();
        mounts.sort_by(|one, other| one.0.cmp(&other.0));
        let mut new = HashMap::new();
        let mut name = |number: Option<String>| {
            let Some(number) = number else { return "-".to_owned() };
            let next = new.len();
            let own = || format!("new:{}", new.entry(number.clone()).or_insert(next));
            self.0.get(&number).cloned().unwrap_or_else(own)
        };
        let line = |(place, it): (String, Mount<'_>)| {
            let [device, peers, master] = numbers(it).map(&mut name);
            format!(
                "{place}: {:?} {:?} {:?} {device} [{},{}] idmapped={} shared={peers} master={master} \
                 unbindable={} {}",
                it.fs_type(),
                it.source(),
                it.root(),
                it.flags(),
                it.atime(),
                it.is_id_mapped(),
                it.propagation().is_unbindable(),
                it.fs_options(),
            )
        };
        mounts.into_iter().map(line).collect()
    }
}
