//! Reading the mount tables of a node, and running the checks on them.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use mountns::{MountStatus, MountTable, NamespaceId};
use nodekit_types::Report;

use crate::error::Result;
use crate::facts::{NamespaceName, Probes, Survey};
use crate::faults::Faults;
use crate::gather::{self, Machine};
use crate::node::{Namespace, Node};
use crate::rules;

/// How long [`Tables::gather`] waits for the files and sockets of the orchestrators.
const SURVEY_TIME: Duration = Duration::from_secs(10);
/// The inode number of the machine's first PID namespace, `PROC_PID_INIT_INO`.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The mount tables of a node, and what else is known about it.
///
/// Read them from this machine with [`examine`](Self::examine) or [`gather`](Self::gather), read
/// saved ones with [`from_directory`](Self::from_directory), or supply your own with
/// [`new`](Self::new). The value prints as a count of its mounts and namespaces.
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
    pub(crate) host: Arc<Namespace>,
    pub(crate) others: Arc<Vec<Namespace>>,
    pub(crate) mount_max: Option<usize>,
    /// The namespaces that could not be read, as lines for the report.
    pub(crate) unseen: Vec<String>,
    pub(crate) survey: Survey,
    pub(crate) probes: Option<Probes>,
    /// Whether the caller has the host's root directory. Set only if gathered on this machine.
    shares_root: Option<bool>,
}

impl Tables {
    /// Describes a node by the host's mount table alone.
    pub fn new(host: MountTable) -> Self {
        let host = Arc::new(Namespace::new("the host".to_owned(), host));
        let (others, mount_max, unseen, survey, probes, shares_root) = Default::default();
        Self { host, others, mount_max, unseen, survey, probes, shares_root }
    }

    /// Adds the table of another mount namespace. Findings call it `name`, unless its mounts show
    /// which pod or allocation it belongs to.
    #[must_use]
    pub fn container(mut self, name: impl Into<String>, table: MountTable) -> Self {
        Arc::make_mut(&mut self.others).push(Namespace::new(name.into(), table));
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
    /// It also finds the orchestrators, the names of their workloads, and their plugins, each of
    /// which it asks for its name and capabilities. What is not done after ten seconds is left out.
    /// Reading the namespaces of other users requires `CAP_SYS_PTRACE`. [`check`](Self::check) lists
    /// whatever is missing as unchecked.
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
        Ok(Self::read(host_pid, None)?.surveyed(Instant::now() + SURVEY_TIME))
    }

    /// Does what [`gather`](Self::gather) does, then probes the volumes, and keeps the results. After
    /// that neither check makes a system call, and [`save`](Self::save) writes all that they use.
    ///
    /// It returns by the deadline. The checks list what was not done by then as unchecked.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let deadline = Instant::now() + Duration::from_secs(5);
    /// let tables = nodekit_doctor::Tables::examine(std::process::id(), deadline)?;
    /// print!("{}{}", tables.check(), tables.check_volumes(deadline));
    /// # Ok::<(), nodekit_doctor::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`gather`](Self::gather) does.
    pub fn examine(host_pid: u32, deadline: Instant) -> Result<Self> {
        let tables = Self::read(host_pid, Some(deadline))?;
        let now = Instant::now();
        let mut tables = tables.surveyed(now + deadline.saturating_duration_since(now) / 2);
        tables.probes = tables.probe(deadline);
        Ok(tables)
    }

    fn read(host_pid: u32, deadline: Option<Instant>) -> Result<Self> {
        let mut tables = Self::new(MountTable::of_process(host_pid)?);
        Arc::make_mut(&mut tables.host).pid = host_pid;
        let host_id = NamespaceId::of_process(host_pid).ok();
        let mut survey = Survey { host: host_pid, ..Survey::default() };
        let mut list = |pid, name: &str, id: Option<NamespaceId>| {
            let known = NamespaceName { name: name.to_owned(), inode: id.map(NamespaceId::get) };
            survey.namespaces.insert(pid, known);
        };
        list(host_pid, &tables.host.name, host_id);
        let namespaces = mountns::Namespace::list()?;
        let mut members = namespaces.iter().filter(|member| Some(member.namespace()) != host_id);
        while let Some(member) = members.next() {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                let count = members.count() + 1;
                tables.unseen.push(format!("{count} namespace(s), since the time ran out"));
                break;
            }
            match MountTable::of_process(member.pid()) {
                Ok(table) if host_id.is_none() && tables.is_host_table(&table) => {}
                Ok(table) => {
                    let name = member.to_string();
                    list(member.pid(), &name, Some(member.namespace()));
                    tables = tables.container(name, table);
                }
                Err(error) if error.kind() == mountns::ErrorKind::NotFound => {
                    tables.unseen.push(format!("the namespace of {member}, which has exited"));
                }
                Err(error) => tables.unseen.push(format!("the namespace of {member}: {error}")),
            }
        }
        let count = namespaces.unseen_pids().iter().filter(|pid| **pid != host_pid).count();
        if count > 0 {
            survey.lacked_privilege = true;
            let what = format!("the namespaces of {count} process(es), which only root can read");
            tables.unseen.push(what);
        }
        let own = NamespaceId::current().ok().map(NamespaceId::get);
        let own = survey.namespaces.iter().find(|(_, it)| own.is_some() && it.inode == own);
        survey.own_namespace = own.map(|(pid, _)| *pid);
        let pids = fs::metadata("/proc/self/ns/pid");
        survey.has_own_pids = pids.is_ok_and(|it| it.ino() != FIRST_PID_NAMESPACE);
        tables.survey = survey;
        let limit = fs::read_to_string("/proc/sys/fs/mount-max");
        tables.mount_max = limit.unwrap_or_default().trim().parse().ok();
        // The way through /proc is always right. It is skipped only if the roots are the same.
        let roots = MountStatus::of("/").ok().zip(tables.host.table.holding("/"));
        tables.shares_root = Some(roots.is_some_and(|(ours, hosts)| ours.id() == hosts.id()));
        Ok(tables)
    }

    /// Mount IDs are unique on a node, so a table that shares one with the host's is the host's.
    fn is_host_table(&self, table: &MountTable) -> bool {
        table.iter().any(|mount| self.host.table.get(mount.id()).is_some())
    }

    fn machine(&self) -> Option<Machine> {
        let (host, others) = (Arc::clone(&self.host), Arc::clone(&self.others));
        Some(Machine { host, others, shares_root: self.shares_root? })
    }

    fn surveyed(mut self, deadline: Instant) -> Self {
        if let Some(machine) = self.machine() {
            self.survey = gather::survey(&machine, self.survey, deadline);
        }
        self
    }

    pub(crate) fn is_surveyed(&self) -> bool {
        !self.survey.namespaces.is_empty()
    }

    fn probe(&self, deadline: Instant) -> Option<Probes> {
        Some(gather::probe(&self.machine()?, &self.survey, deadline))
    }

    pub(crate) fn node(&self) -> Node<'_> {
        Node::new(&self.host, &self.others, &self.survey)
    }

    /// Checks how the node is set up. It makes no system calls.
    ///
    /// It finds plugins whose mounts will not reach the orchestrator, workloads that are bound to the
    /// node's own disk, volumes that are pinned or have leaked to a second path, stacked and
    /// multiplying mounts, and namespaces that are near `fs.mount-max`. [`Tables`] has an example.
    pub fn check(&self) -> Report {
        let mut report = rules::check_setup(&self.node(), self.mount_max).report;
        self.unseen.iter().chain(&self.survey.unchecked).for_each(|it| report.push_unchecked(it));
        report
    }

    /// Checks the volumes themselves. It finds volumes that are broken, hung, orphaned or without a
    /// driver, dead mounts in workloads, and files in target paths on which nothing is mounted.
    ///
    /// It uses the results of [`examine`](Self::examine) if there are any, and otherwise probes the
    /// volumes now. A volume is hung if it does not answer within a third of the time until
    /// `deadline`. Whatever is not done by the deadline is listed as unchecked. So is everything, if
    /// there are no results and the tables were not gathered on this machine.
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
        let fresh = if self.probes.is_none() { self.probe(deadline) } else { None };
        let Some(probes) = self.probes.as_ref().or(fresh.as_ref()) else {
            let mut report = Report::new();
            report.push_unchecked("the volumes' health and files, which these tables do not show");
            return report;
        };
        rules::check_volumes(&self.node(), probes).report
    }

    /// Returns the faults that can be repaired. Dead mounts are known only after `examine`.
    pub(crate) fn faults(&self) -> Faults {
        let node = self.node();
        let faults = rules::check_setup(&node, self.mount_max).faults;
        let dead =
            self.probes.as_ref().map(|it| rules::check_volumes(&node, it).faults.dead_mounts);
        Faults { dead_mounts: dead.unwrap_or_default(), ..faults }
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} mounts on the host, ", self.host.table.len())?;
        write!(f, "{} of them for CSI, ", self.host.csi_mounts().count())?;
        let plural = if self.others.len() == 1 { "" } else { "s" };
        write!(f, "and {} other namespace{plural}", self.others.len())
    }
}
