//! Lists of processes.

use std::fmt;

/// The processes or threads of a cgroup: the ids that the caller can see, and a count of the rest.
///
/// The kernel lists a process outside the caller's PID namespace as `0`. To `kill(2)` and to
/// `cgroup.procs` that number means the caller, so it is never among the [`pids`](Self::pids).
///
/// ```no_run
/// let processes = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?.processes()?;
/// println!("{:?}, and {} in other PID namespaces", processes.pids(), processes.unseen());
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Processes {
    pids: Vec<u32>,
    unseen: usize,
}

impl Processes {
    /// Returns the ids in ascending order, without duplicates.
    pub fn pids(&self) -> &[u32] {
        &self.pids
    }

    /// Returns the number of processes that are outside the caller's PID namespace.
    pub fn unseen(&self) -> usize {
        self.unseen
    }

    /// Returns the number of processes, including those outside the caller's PID namespace.
    pub fn len(&self) -> usize {
        self.pids.len() + self.unseen
    }

    /// Returns whether there is no process, inside or outside the caller's PID namespace.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Parses the text of `cgroup.procs` or `cgroup.threads`.
    pub(crate) fn parse(text: &str) -> Self {
        Self::from_listed(text.lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// Creates the list from ids as the kernel lists them, with zeros and duplicates.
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

/// Writes, for example, "3 processes (1, 7, and 1 in another PID namespace)", with ten ids at most.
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
