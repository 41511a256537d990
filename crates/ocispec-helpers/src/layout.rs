//! The part of a config that this crate reasons about, whichever form the config has.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use csipath::{Directory, Orchestrator};
use mountns::Propagation;
use mountns::shared::{Flag, PropagationOption};
use nodekit_types::MountPropagation;
use nodekit_types::text::printable;

use crate::options::OciOption;
use crate::{Error, ErrorKind, Result};

pub(crate) const MAX_MOUNTS: usize = 10_000;
const MAX_PATH: usize = 4096;
const MAX_OPTIONS: usize = 64;

/// The mounts that runtimes and engines give every container.
const STANDARD: [&str; 7] =
    ["/proc", "/dev", "/dev/pts", "/dev/shm", "/dev/mqueue", "/sys", "/sys/fs/cgroup"];

/// `path` from `/`, without `.` and `..`.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IdRange {
    pub(crate) container: u32,
    pub(crate) host: u32,
    pub(crate) size: u32,
}

/// One item of `mounts`. Strings that are absent are empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    /// Its place in the config that was read. `None` for one that an edit added.
    pub(crate) origin: Option<usize>,
    pub(crate) destination: PathBuf,
    pub(crate) fs_type: String,
    pub(crate) source: PathBuf,
    pub(crate) options: Vec<String>,
    pub(crate) uid_map: Vec<IdRange>,
    pub(crate) gid_map: Vec<IdRange>,
}

/// Its destination, for messages.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(&self.destination).fmt(f)
    }
}

impl Entry {
    pub(crate) fn target(&self) -> PathBuf {
        clean(&self.destination)
    }

    pub(crate) fn parsed_options(&self) -> impl DoubleEndedIterator<Item = OciOption> + Clone {
        self.options.iter().map(|word| OciOption::parse(word))
    }

    pub(crate) fn propagation_options(
        &self,
    ) -> impl DoubleEndedIterator<Item = PropagationOption> + Clone {
        self.parsed_options().filter_map(OciOption::propagation)
    }

    /// Whether it has `bind` or `rbind`, which alone make a bind.
    pub(crate) fn has_bind_option(&self) -> bool {
        self.parsed_options().any(|word| matches!(word, OciOption::Bind(_)))
    }

    /// Whether it is a bind, or is plainly meant as one.
    pub(crate) fn is_bind(&self) -> bool {
        matches!(self.fs_type.as_str(), "bind" | "rbind") || self.has_bind_option()
    }

    pub(crate) fn is_rbind(&self) -> bool {
        self.parsed_options().any(|word| word == OciOption::Bind(true))
    }

    /// The flow that a bind's last propagation word asks for.
    pub(crate) fn direction(&self) -> Option<MountPropagation> {
        self.propagation_options()
            .next_back()
            .filter(|_| self.is_bind())
            .map(|mode| mode.direction())
    }

    /// Whether its words leave mounts below the top one as the source has them.
    pub(crate) fn exposes_submounts(&self) -> bool {
        self.is_rbind()
            && self.direction().is_some_and(|flow| flow != MountPropagation::Bidirectional)
            && !self.propagation_options().any(|it| it.recursive && it.kind != Propagation::Shared)
    }

    /// What each word about `flag` says, in order.
    pub(crate) fn flag_values(&self, flag: Flag, recursive: bool) -> impl Iterator<Item = bool> {
        self.parsed_options().filter_map(move |word| match word {
            OciOption::Flag(found, set) if found == flag && !recursive => Some(set),
            OciOption::RecursiveFlag(found, set) if found == flag && recursive => Some(set),
            _ => None,
        })
    }

    /// Whether its words make it read-only, as runc reads them.
    pub(crate) fn is_read_only(&self) -> bool {
        let last = |recursive| self.flag_values(Flag::ReadOnly, recursive).last();
        last(true).filter(|_| self.is_bind()).or(last(false)).unwrap_or(false)
    }

    /// Whether it is one of the filesystems that every container starts with.
    pub(crate) fn is_standard(&self) -> bool {
        let target = self.target();
        !self.is_bind() && STANDARD.iter().any(|path| target == Path::new(path))
    }

    /// Whether a bind at `target` is the usual way to do without this mount.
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
        let shaped = || match Directory::given_to_plugin(&self.source) {
            Some(directory) => directory.orchestrator() != Orchestrator::Kubelet,
            None => self.target() == Path::new("/local/csi") && !is_controller(),
        };
        self.is_bind() && !self.is_read_only() && shaped()
    }
}

/// One item of `linux.namespaces`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Namespace {
    pub(crate) kind: String,
    /// It has a `path`: the container joins a namespace that exists.
    pub(crate) joined: bool,
}

// Public in a private module, for the sealed trait's sake.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// It is for a system other than Linux.
    pub(crate) not_linux: bool,
    pub(crate) root: PathBuf,
    pub(crate) mounts: Vec<Entry>,
    pub(crate) rootfs_propagation: String,
    pub(crate) cgroups_path: String,
    pub(crate) namespaces: Vec<Namespace>,
    /// `maskedPaths` and `readonlyPaths`, which runtimes mount over after `mounts`.
    pub(crate) protected: Vec<PathBuf>,
    pub(crate) uid_map: Vec<IdRange>,
    pub(crate) gid_map: Vec<IdRange>,
    /// Fields whose key is in another letter case.
    pub(crate) miscased: Vec<String>,
}

/// Options may hold passwords.
impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.mounts.iter().map(|entry| &entry.destination)).finish()
    }
}

impl Layout {
    pub(crate) fn namespace(&self, kind: &str) -> Option<&Namespace> {
        self.namespaces.iter().find(|namespace| namespace.kind == kind)
    }

    pub(crate) fn rootfs_option(&self) -> Option<PropagationOption> {
        PropagationOption::parse(&self.rootfs_propagation)
    }

    /// Whether the root mode can leave a bind a peer of the host's mount.
    pub(crate) fn binds_inherit_peers(&self) -> bool {
        self.rootfs_option().is_some_and(|mode| mode.kind == Propagation::Shared || !mode.recursive)
    }

    pub(crate) fn within_limits(&self) -> Result<()> {
        let refuse = |message: String| Err(Error::new(ErrorKind::TooLarge, message));
        if self.mounts.len() > MAX_MOUNTS {
            return refuse(format!("mounts has more than the limit of {MAX_MOUNTS} items"));
        }
        let too_long = |path: &PathBuf| path.as_os_str().len() > MAX_PATH;
        for (index, entry) in self.mounts.iter().enumerate() {
            if too_long(&entry.destination) || too_long(&entry.source) {
                return refuse(format!("mounts[{index}] has a path of more than {MAX_PATH} bytes"));
            }
            if entry.options.len() > MAX_OPTIONS {
                return refuse(format!("mounts[{index}] has more than {MAX_OPTIONS} options"));
            }
        }
        if too_long(&self.root) || self.protected.iter().any(too_long) {
            return refuse(format!(
                "the root or a masked or read-only path has more than {MAX_PATH} bytes"
            ));
        }
        Ok(())
    }
}
