//! The fields of a config that this crate uses, read from either a `Spec` or a `Document`.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use csipath::{Directory, Orchestrator};
use mountns::shared::{Flag, PropagationOption};
use mountns::{IdRange, Propagation};
use nodekit_types::MountPropagation;
use nodekit_types::text::printable;

use crate::ErrorKind::TooLarge;
use crate::Result;
use crate::options::OciOption;
use crate::startup::Startup;

pub(crate) const MAX_MOUNTS: usize = 10_000;
const MAX_PATH: usize = 4096;
const MAX_OPTIONS: usize = 64;

/// The mounts that runtimes and engines give every container.
const STANDARD: [&str; 7] =
    ["/proc", "/dev", "/dev/pts", "/dev/shm", "/dev/mqueue", "/sys", "/sys/fs/cgroup"];

/// Makes `path` absolute and removes `.` and `..`, without looking at any file.
pub(crate) fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => cleaned.push(name),
            Component::ParentDir => drop(cleaned.pop()),
            _ => {}
        }
    }
    cleaned
}

/// One item of `mounts`. Strings that are absent are empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    /// The index that it had in the config that was read. `None` if an edit added it.
    pub(crate) origin: Option<usize>,
    pub(crate) destination: PathBuf,
    pub(crate) fs_type: String,
    pub(crate) source: PathBuf,
    pub(crate) options: Vec<String>,
    pub(crate) uid_map: Vec<IdRange>,
    pub(crate) gid_map: Vec<IdRange>,
}

/// Prints the destination, by which messages name a mount.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(&self.destination).fmt(f)
    }
}

impl Entry {
    /// The destination as a clean absolute path.
    pub(crate) fn target(&self) -> PathBuf {
        clean(&self.destination)
    }

    pub(crate) fn parsed_options(&self) -> impl DoubleEndedIterator<Item = OciOption> + Clone {
        self.options.iter().map(|option| OciOption::parse(option))
    }

    pub(crate) fn propagation_options(
        &self,
    ) -> impl DoubleEndedIterator<Item = PropagationOption> + Clone {
        self.parsed_options().filter_map(OciOption::propagation)
    }

    /// Whether it has `bind` or `rbind`, without which runtimes do not make a bind mount.
    pub(crate) fn has_bind_option(&self) -> bool {
        self.parsed_options().any(|option| matches!(option, OciOption::Bind(_)))
    }

    /// Whether it is a bind, or is plainly meant as one.
    pub(crate) fn is_bind(&self) -> bool {
        matches!(self.fs_type.as_str(), "bind" | "rbind") || self.has_bind_option()
    }

    pub(crate) fn is_rbind(&self) -> bool {
        self.parsed_options().any(|option| option == OciOption::Bind(true))
    }

    /// The propagation that a bind mount's last propagation option asks for.
    pub(crate) fn direction(&self) -> Option<MountPropagation> {
        self.propagation_options().next_back().filter(|_| self.is_bind()).map(|it| it.direction())
    }

    /// Whether its options restrict the propagation of the top mount but not of the submounts.
    pub(crate) fn exposes_submounts(&self) -> bool {
        self.is_rbind()
            && self.direction().is_some_and(|it| it != MountPropagation::Bidirectional)
            && !self.propagation_options().any(|it| it.recursive && it.kind != Propagation::Shared)
    }

    /// For each option that names `flag`, in order, whether it sets the flag.
    pub(crate) fn flag_values(&self, flag: Flag, recursive: bool) -> impl Iterator<Item = bool> {
        self.parsed_options().filter_map(move |option| match option {
            OciOption::Flag(found, set) if found == flag && !recursive => Some(set),
            OciOption::RecursiveFlag(found, set) if found == flag && recursive => Some(set),
            _ => None,
        })
    }

    /// Whether its options make it read-only, as runc reads them.
    pub(crate) fn is_read_only(&self) -> bool {
        let last = |recursive| self.flag_values(Flag::ReadOnly, recursive).last();
        last(true).filter(|_| self.is_bind()).or(last(false)).unwrap_or(false)
    }

    /// Whether it is one of the filesystems that every container starts with.
    pub(crate) fn is_standard(&self) -> bool {
        let target = self.target();
        !self.is_bind() && STANDARD.iter().any(|path| target == Path::new(path))
    }

    /// Whether a bind at `target` is the usual way to replace this standard mount.
    pub(crate) fn is_replaced_by(&self, target: &Path) -> bool {
        let own = self.target();
        self.is_standard()
            && (own == target || (target == Path::new("/dev") && own.starts_with(target)))
    }

    pub(crate) fn is_cgroup(&self) -> bool {
        !self.is_bind() && matches!(self.fs_type.as_str(), "cgroup" | "cgroup2")
    }

    /// Whether it gives a CSI node plugin the directory where volumes are staged and published.
    ///
    /// kubelet's directories do not count, since other programs are given them too.
    pub(crate) fn is_csi_directory(&self) -> bool {
        let is_controller =
            || self.source.parent().is_some_and(|dir| dir.ends_with("csi/controller"));
        let has_csi_path = || match Directory::given_to_plugin(&self.source) {
            Some(directory) => directory.orchestrator() != Orchestrator::Kubelet,
            None => self.target() == Path::new("/local/csi") && !is_controller(),
        };
        self.is_bind() && !self.is_read_only() && has_csi_path()
    }
}

/// One item of `linux.namespaces`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Namespace {
    pub(crate) kind: String,
    /// It has a `path`: the container joins a namespace that exists.
    pub(crate) joined: bool,
}

// It is `pub`, in a private module, because the sealed trait `Store` names it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// The config is for a system other than Linux.
    pub(crate) not_linux: bool,
    pub(crate) root: PathBuf,
    pub(crate) mounts: Vec<Entry>,
    /// `linux.rootfsPropagation` as it is written. Empty if it is unset.
    pub(crate) rootfs_propagation: String,
    pub(crate) cgroups_path: String,
    pub(crate) namespaces: Vec<Namespace>,
    /// `maskedPaths` and `readonlyPaths`, which runtimes mount over after `mounts`.
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) uid_map: Vec<IdRange>,
    pub(crate) gid_map: Vec<IdRange>,
    /// The fields whose key is not in the letter case of the specification.
    pub(crate) miscased: Vec<String>,
    pub(crate) startup: Startup,
}

/// Prints only the destinations, because options may hold passwords.
impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.mounts.iter().map(|entry| &entry.destination)).finish()
    }
}

impl Layout {
    pub(crate) fn namespace(&self, kind: &str) -> Option<&Namespace> {
        self.namespaces.iter().find(|namespace| namespace.kind == kind)
    }

    /// `linux.rootfsPropagation`. `None` if it is unset or not valid.
    pub(crate) fn rootfs_option(&self) -> Option<PropagationOption> {
        PropagationOption::parse(&self.rootfs_propagation)
    }

    /// Whether `rootfsPropagation` can leave a bind a peer of the host's mount.
    pub(crate) fn binds_inherit_peers(&self) -> bool {
        self.rootfs_option().is_some_and(|it| it.kind == Propagation::Shared || !it.recursive)
    }

    pub(crate) fn within_limits(&self) -> Result<()> {
        if self.mounts.len() > MAX_MOUNTS {
            return TooLarge.fail(format!("mounts has more than the limit of {MAX_MOUNTS} items"));
        }
        let too_long = |path: &PathBuf| path.as_os_str().len() > MAX_PATH;
        for (index, entry) in self.mounts.iter().enumerate() {
            if too_long(&entry.destination) || too_long(&entry.source) {
                return TooLarge.fail(format!("mounts[{index}] has a path over {MAX_PATH} bytes"));
            }
            if entry.options.len() > MAX_OPTIONS {
                return TooLarge.fail(format!("mounts[{index}] has over {MAX_OPTIONS} options"));
            }
        }
        if too_long(&self.root) || self.protected.iter().any(too_long) {
            let paths = "root.path, maskedPaths or readonlyPaths";
            return TooLarge.fail(format!("{paths} has a path over {MAX_PATH} bytes"));
        }
        Ok(())
    }
}
