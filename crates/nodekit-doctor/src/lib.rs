//! The rules behind `nodekit doctor`, for a driver or a monitor to run as well.
//!
//! ```no_run
//! use std::time::{Duration, Instant};
//!
//! let tables = nodekit_doctor::Tables::gather(1)?;
//! let mut report = tables.check();
//! report.merge(tables.check_volumes(Instant::now() + Duration::from_secs(5)));
//! print!("{report}");
//! # Ok::<(), nodekit_doctor::Error>(())
//! ```
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod error;
mod files;
mod growth;
mod host;
mod leaks;
mod liveness;
mod plugins;
mod saved;
#[doc(hidden)]
pub mod shared;
mod wording;

use std::sync::OnceLock;
use std::time::Instant;
use std::{fmt, fs};

use mountns::{MountStatus, MountTable, Namespace, NamespaceId};
pub use nodekit_types::{Finding, Report, Severity};

use self::host::{Host, Volume};
pub use error::{Error, ErrorKind, Result};
pub use mountns;

/// A mount namespace other than the host's.
#[derive(Clone, Debug)]
struct Container {
    name: String,
    table: MountTable,
}

/// The mount tables of a node. It prints as a count of what they hold.
#[derive(Clone, Debug)]
pub struct Tables {
    host: MountTable,
    containers: Vec<Container>,
    mount_max: Option<usize>,
    /// What leads from the caller's root to the host's, if the tables are this machine's.
    host_root: Option<String>,
    unseen: Vec<String>,
    lacked_privilege: bool,
    volumes: OnceLock<Vec<Volume>>,
}

impl Tables {
    /// A node of which only the host's table is known so far.
    pub fn new(host: MountTable) -> Self {
        let (containers, mount_max, host_root, unseen, volumes) = Default::default();
        Self { host, containers, mount_max, host_root, unseen, lacked_privilege: false, volumes }
    }

    /// Adds another namespace's table, under the name that findings are to use for it.
    #[must_use]
    pub fn container(mut self, name: impl Into<String>, table: MountTable) -> Self {
        self.containers.push(Container { name: name.into(), table });
        self
    }

    /// The node's `fs.mount-max`. Without it, no table is held against a limit.
    #[must_use]
    pub fn mount_max(self, mount_max: usize) -> Self {
        Self { mount_max: Some(mount_max), ..self }
    }

    /// Reads the table of every mount namespace that has a process, taking that of `host_pid` for
    /// the host's.
    ///
    /// Seeing the namespaces of other users takes `CAP_SYS_PTRACE`. Those that cannot be seen are
    /// listed in the report as unchecked, with a warning.
    pub fn gather(host_pid: u32) -> Result<Self> {
        let mut tables = Self::new(MountTable::of_process(host_pid)?);
        let (host_id, list) = (NamespaceId::of_process(host_pid).ok(), Namespace::list()?);
        for member in list.iter().filter(|member| Some(member.namespace()) != host_id) {
            // A mount's id is unique on the node, so a table that shares one is the host's own.
            let is_host = |table: &MountTable| {
                host_id.is_none() && table.iter().any(|mount| tables.host.get(mount.id()).is_some())
            };
            match MountTable::of_process(member.pid()) {
                Ok(table) if is_host(&table) => {}
                Ok(table) => tables.containers.push(Container { name: member.to_string(), table }),
                Err(error) if error.kind() == mountns::ErrorKind::NotFound => {
                    tables.unseen.push(format!("the namespace of {member}, which ended meanwhile"));
                }
                Err(error) => tables.unseen.push(format!("the namespace of {member}: {error}")),
            }
        }
        let count = list.unseen_pids().iter().filter(|pid| **pid != host_pid).count();
        tables.lacked_privilege = count > 0;
        if count > 0 {
            tables
                .unseen
                .push(format!("the namespaces of {count} process(es), which take root to see"));
        }
        let limit = fs::read_to_string("/proc/sys/fs/mount-max").ok();
        tables.mount_max = limit.and_then(|limit| limit.trim().parse().ok());
        // Unless the two are known to be the same, the way through `/proc` is the right one.
        let roots = MountStatus::of("/").ok().zip(tables.host.holding("/"));
        let same_root = roots.is_some_and(|(ours, hosts)| ours.id() == hosts.id());
        tables.host_root =
            Some(if same_root { String::new() } else { format!("/proc/{host_pid}/root") });
        Ok(tables)
    }

    /// Runs the rules that need only the tables: plugins whose mounts will not reach the host,
    /// leaked volumes, and mounts that stack, multiply or near the limit. It makes no system calls.
    pub fn check(&self) -> Report {
        let host = Host::new(&self.host, self.volumes());
        let mut report = plugins::check(&host, &self.containers);
        report.extend(leaks::check(&host));
        report.extend(growth::check(&host));
        match self.mount_max {
            Some(limit) => {
                let others =
                    self.containers.iter().map(|other| (other.name.as_str(), &other.table));
                report.extend(growth::near_limit(
                    [("the host", &self.host)].into_iter().chain(others),
                    limit,
                ));
            }
            None => report.push_unchecked("the number of mounts, since fs.mount-max is not known"),
        }
        if self.lacked_privilege {
            let message =
                "some mount namespaces are hidden from this user, and a plugin may be in one";
            let finding = Finding::new(Severity::Warning, "node-unseen", message);
            report.push(finding.with_fix("run it as root, with CAP_SYS_PTRACE"));
        }
        self.unseen.iter().for_each(|what| report.push_unchecked(what));
        report
    }

    /// Looks at the volumes themselves: dead and hung ones, and files in targets with nothing
    /// mounted on them. What the deadline leaves no time for is listed as unchecked, as is all of
    /// this for tables that were not gathered on this machine.
    pub fn check_volumes(&self, deadline: Instant) -> Report {
        let Some(root) = &self.host_root else {
            let mut report = Report::new();
            report.push_unchecked("the volumes' health and files, which saved tables do not show");
            return report;
        };
        let host = Host::new(&self.host, self.volumes());
        let search = files::Search::start(&host, &self.containers, root);
        let mut report = liveness::check(&host, root, deadline);
        report.merge(search.finish(deadline));
        report
    }

    fn volumes(&self) -> &[Volume] {
        self.volumes.get_or_init(|| self.host.iter().filter_map(Volume::of).collect())
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mounts, volumes, others) =
            (self.host.len(), self.volumes().len(), self.containers.len());
        write!(
            f,
            "{mounts} mounts on the host, {volumes} of them for CSI, and {others} other namespaces"
        )
    }
}
