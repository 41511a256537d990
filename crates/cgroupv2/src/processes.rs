//! Lists of processes.

use std::fmt;

/// The processes or threads of a cgroup: those that the caller can see, and a count of the rest.
///
/// The kernel lists a process outside the caller's PID namespace as `0`. To `kill(2)` and to
/// `cgroup.procs` that number means the caller, so it is never among [`pids`](Self::pids).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Processes {
    pids: Vec<u32>,
    unseen: usize,
}

impl Processes {
    /// The ids, ascending, each once.
    pub fn pids(&self) -> &[u32] {
        &self.pids
    }

    /// How many more are in other PID namespaces.
    pub fn unseen(&self) -> usize {
        self.unseen
    }

    /// How many there are, visible or not.
    pub fn len(&self) -> usize {
        self.pids.len() + self.unseen
    }

    /// True if there is none, visible or not.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// From the numbers as the kernel lists them.
    pub(crate) fn from_listed(mut pids: Vec<u32>) -> Self {
        let listed = pids.len();
        pids.retain(|pid| *pid != 0);
        let unseen = listed - pids.len();
        pids.sort_unstable();
        pids.dedup();
        Self { pids, unseen }
    }

    pub(crate) fn contains(&self, pid: u32) -> bool {
        self.pids.binary_search(&pid).is_ok()
    }
}

/// As in "3 processes (1, 7, and 1 in another PID namespace)". It names ten at most.
impl fmt::Display for Processes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 10;
        let mut parts: Vec<_> = self.pids.iter().take(NAMED).map(u32::to_string).collect();
        if self.pids.len() > NAMED {
            parts.push(format!("and {} more", self.pids.len() - NAMED));
        }
        if self.unseen > 0 {
            let and = if parts.is_empty() { "" } else { "and " };
            parts.push(format!("{and}{} in another PID namespace", self.unseen));
        }
        match self.len() {
            0 => f.write_str("no process"),
            1 => write!(f, "1 process ({})", parts.join(", ")),
            count => write!(f, "{count} processes ({})", parts.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_are_counted_and_never_listed() {
        let processes = Processes::from_listed(vec![7, 0, 1, 7, 0]);
        assert_eq!((processes.pids(), processes.unseen()), (&[1, 7][..], 2));
        assert_eq!(processes.to_string(), "4 processes (1, 7, and 2 in another PID namespace)");
    }
}
