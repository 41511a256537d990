//! Gathering the mount tables of a node, and running the checks on them.

use std::sync::OnceLock;
use std::time::Instant;
use std::{fmt, fs};

use mountns::{MountStatus, MountTable, Namespace, NamespaceId};
use nodekit_types::{Finding, Report, Severity};

use crate::error::Result;
use crate::host::{Container, Host, HostRoot, Volume};
use crate::rules::{growth, health, leaks, plugins, unmounted_targets};

/// The mount tables of a node: the host's, and that of each other mount namespace.
///
/// Read them from this machine with [`gather`](Self::gather), read saved ones with
/// [`from_directory`](Self::from_directory), or supply your own with [`new`](Self::new). The value
/// prints as a count of its mounts and namespaces.
///
/// In this example, a Nomad plugin's bind mount is a slave of the host's mount, so the volumes that
/// it mounts stay inside its container.
///
/// ```
/// use nodekit_doctor::Tables;
/// use nodekit_doctor::mountns::MountTable;
///
/// let host = MountTable::parse(b"1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
/// let plugin = MountTable::parse(
///     b"10 9 0:9 / / rw - overlay overlay rw\n\
///       11 10 8:1 /opt/nomad/client/csi/node/nfs /local/csi rw master:1 - ext4 /dev/sda1 rw",
/// )?;
/// let report = Tables::new(host).container("nfs-plugin", plugin).mount_max(100_000).check();
/// assert_eq!(report.findings()[0].code(), "mount-slave");
/// # Ok::<(), nodekit_doctor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tables {
    pub(crate) host: MountTable,
    pub(crate) containers: Vec<Container>,
    pub(crate) mount_max: Option<usize>,
    /// The namespaces that could not be read, as lines for the report.
    pub(crate) unseen: Vec<String>,
    /// Set only if the tables were gathered on this machine.
    host_root: Option<HostRoot>,
    lacked_privilege: bool,
    volumes: OnceLock<Vec<Volume>>,
}

impl Tables {
    /// Describes a node by the host's mount table alone.
    pub fn new(host: MountTable) -> Self {
        let (containers, mount_max, host_root, unseen, volumes) = Default::default();
        Self { host, containers, mount_max, host_root, unseen, lacked_privilege: false, volumes }
    }

    /// Adds the table of another mount namespace. Findings call it `name`.
    #[must_use]
    pub fn container(mut self, name: impl Into<String>, table: MountTable) -> Self {
        self.containers.push(Container { name: name.into(), table });
        self
    }

    /// Sets the node's `fs.mount-max`. Without it, the number of mounts is not checked.
    #[must_use]
    pub fn mount_max(self, mount_max: usize) -> Self {
        Self { mount_max: Some(mount_max), ..self }
    }

    /// Reads the table of every mount namespace that has a process. The namespace of `host_pid`
    /// counts as the host's.
    ///
    /// Reading the namespaces of other users requires `CAP_SYS_PTRACE`. If some cannot be read,
    /// [`check`](Self::check) lists them as unchecked and adds a warning.
    ///
    /// ```
    /// let tables = nodekit_doctor::Tables::gather(std::process::id())?;
    /// println!("{tables}");
    /// # Ok::<(), nodekit_doctor::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the process `host_pid` does not exist, if its table cannot be read, or if the
    /// processes in `/proc` cannot be listed.
    #[doc(alias = "mountinfo")]
    pub fn gather(host_pid: u32) -> Result<Self> {
        let mut tables = Self::new(MountTable::of_process(host_pid)?);
        let host_id = NamespaceId::of_process(host_pid).ok();
        let namespaces = Namespace::list()?;
        for member in namespaces.iter().filter(|member| Some(member.namespace()) != host_id) {
            match MountTable::of_process(member.pid()) {
                Ok(table) if host_id.is_none() && tables.is_host_table(&table) => {}
                Ok(table) => tables = tables.container(member.to_string(), table),
                Err(error) if error.kind() == mountns::ErrorKind::NotFound => {
                    tables.unseen.push(format!("the namespace of {member}, which has exited"));
                }
                Err(error) => tables.unseen.push(format!("the namespace of {member}: {error}")),
            }
        }
        let count = namespaces.unseen_pids().iter().filter(|pid| **pid != host_pid).count();
        if count > 0 {
            tables.lacked_privilege = true;
            let what = format!("the namespaces of {count} process(es), which only root can read");
            tables.unseen.push(what);
        }
        let limit = fs::read_to_string("/proc/sys/fs/mount-max");
        tables.mount_max = limit.unwrap_or_default().trim().parse().ok();
        // The way through /proc is always right. It is skipped only if the roots are the same.
        tables.host_root = Some(match (MountStatus::of("/"), tables.host.holding("/")) {
            (Ok(ours), Some(hosts)) if ours.id() == hosts.id() => HostRoot::default(),
            _ => HostRoot::of_process(host_pid),
        });
        Ok(tables)
    }

    /// Mount IDs are unique on a node, so a table that shares one with the host's is the host's.
    fn is_host_table(&self, table: &MountTable) -> bool {
        table.iter().any(|mount| self.host.get(mount.id()).is_some())
    }

    /// Runs the checks that need only the tables. It makes no system calls.
    ///
    /// It finds plugins whose mounts will not reach the host, volumes that have leaked to a second
    /// path, stacked and multiplying mounts, and namespaces that are near `fs.mount-max`. [`Tables`]
    /// has an example.
    pub fn check(&self) -> Report {
        let host = Host::new(&self.host, self.volumes());
        let mut report = plugins::check(&host, &self.containers);
        report.extend(leaks::check(&host));
        report.extend(growth::check(&host));
        match self.mount_max {
            Some(limit) => report.extend(growth::near_limit(&host, &self.containers, limit)),
            None => report.push_unchecked("the number of mounts, since fs.mount-max is not known"),
        }
        if self.lacked_privilege {
            let message = "this user cannot read some mount namespaces, and a plugin may be in one";
            let finding = Finding::new(Severity::Warning, "node-unseen", message);
            report.push(finding.with_fix("run the check as root, with CAP_SYS_PTRACE"));
        }
        self.unseen.iter().for_each(|what| report.push_unchecked(what));
        report
    }

    /// Examines the volumes themselves. It finds broken and hung volumes, and files in target paths
    /// on which nothing is mounted.
    ///
    /// A volume is hung if it does not answer within a third of the time until `deadline`. Whatever
    /// is not done by the deadline is listed as unchecked. So is everything, if the tables were not
    /// gathered on this machine.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let tables = nodekit_doctor::Tables::gather(std::process::id())?;
    /// let report = tables.check_volumes(Instant::now() + Duration::from_secs(5));
    /// if let Some(finding) = report.find("volume-broken") {
    ///     finding.paths().for_each(|path| println!("{} is broken", path.display()));
    /// }
    /// # Ok::<(), nodekit_doctor::Error>(())
    /// ```
    pub fn check_volumes(&self, deadline: Instant) -> Report {
        let Some(root) = &self.host_root else {
            let mut report = Report::new();
            report.push_unchecked("the volumes' health and files, which saved tables do not show");
            return report;
        };
        let host = Host::new(&self.host, self.volumes());
        let search = unmounted_targets::Search::start(&host, &self.containers, root);
        let mut report = health::check(&host, root, deadline);
        report.merge(search.finish(deadline));
        report
    }

    fn volumes(&self) -> &[Volume] {
        self.volumes.get_or_init(|| self.host.iter().filter_map(Volume::of).collect())
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} mounts on the host, ", self.host.len())?;
        write!(f, "{} of them for CSI, ", self.volumes().len())?;
        write!(f, "and {} other namespaces", self.containers.len())
    }
}
