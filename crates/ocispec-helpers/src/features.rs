//! What a runtime says that it can do.

use std::collections::BTreeSet;

use nodekit_types::Verdict;

use crate::json::{self, Node, Source};
use crate::{CgroupDriver, Result};

/// The output of `runc features` or `crun features`.
///
/// Each answer is yes, no or unknown. It is unknown if the field is absent or `null`. A yes means
/// that the runtime supports the feature, though the kernel may still lack it.
///
/// ```
/// use ocispec_helpers::{Features, Verdict};
///
/// let features = Features::parse(
///     br#"{"ociVersionMin": "1.0.0", "ociVersionMax": "1.1.0", "mountOptions": ["ro"]}"#,
/// )?;
/// assert_eq!(features.mount_option("ro"), Verdict::Yes);
/// assert_eq!(features.mount_option("rro"), Verdict::No);
/// assert_eq!(features.cgroup_v2(), Verdict::Unknown);
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Features {
    versions: (String, String),
    mount_options: Names,
    hooks: Names,
    namespaces: Names,
    capabilities: Names,
    cgroup_v1: Option<bool>,
    cgroup_v2: Option<bool>,
    systemd: Option<bool>,
    id_mapped_mounts: Option<bool>,
}

/// A list of names, which is `None` if the runtime does not give it.
type Names = Option<BTreeSet<String>>;

fn is_listed(names: &Names, name: &str) -> Verdict {
    verdict(names.as_ref().map(|names| names.contains(name)))
}

fn verdict(stated: Option<bool>) -> Verdict {
    stated.map_or(Verdict::Unknown, Verdict::from)
}

impl Features {
    /// The largest output that [`parse`](Self::parse) accepts: 16 MiB.
    pub const MAX_BYTES: usize = json::MAX_BYTES;

    /// Parses a runtime's output. Names that this crate does not know are kept.
    ///
    /// # Errors
    ///
    /// `Malformed` if it is not JSON, lacks `ociVersionMin` or `ociVersionMax`, or has a field of
    /// the wrong type. `TooLarge` if it exceeds [`MAX_BYTES`](Self::MAX_BYTES) or nests too deeply.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let source = Source::parse(bytes)?;
        let top = source.root().object()?;
        let linux = top.section("linux")?;
        let cgroup = linux.section("cgroup")?;
        let idmap = linux.section("mountExtensions")?.section("idmap")?;
        let names = |list: &Node| list.each(Node::string).map(BTreeSet::from_iter);
        let version = |key| top.required(key, Node::string);
        Ok(Self {
            versions: (version("ociVersionMin")?, version("ociVersionMax")?),
            mount_options: top.optional("mountOptions", names)?,
            hooks: top.optional("hooks", names)?,
            namespaces: linux.optional("namespaces", names)?,
            capabilities: linux.optional("capabilities", names)?,
            cgroup_v1: cgroup.optional("v1", Node::boolean)?,
            cgroup_v2: cgroup.optional("v2", Node::boolean)?,
            systemd: cgroup.optional("systemd", Node::boolean)?,
            id_mapped_mounts: idmap.optional("enabled", Node::boolean)?,
        })
    }

    /// Returns the oldest and the newest version of the specification that the runtime accepts.
    pub fn oci_versions(&self) -> (&str, &str) {
        (&self.versions.0, &self.versions.1)
    }

    /// Whether the runtime knows this mount option. Filesystem data is never listed.
    pub fn mount_option(&self, option: &str) -> Verdict {
        match (option, self.id_mapped_mounts) {
            // Runtimes that have these leave them out of the list.
            ("idmap" | "ridmap", Some(enabled)) => enabled.into(),
            _ => is_listed(&self.mount_options, option),
        }
    }

    /// Whether the runtime honours a mount's `uidMappings` and `gidMappings`. Old ones ignore them.
    pub fn id_mapped_mounts(&self) -> Verdict {
        verdict(self.id_mapped_mounts)
    }

    /// Whether the runtime runs this kind of hook, such as `createRuntime`.
    pub fn hook(&self, name: &str) -> Verdict {
        is_listed(&self.hooks, name)
    }

    /// Whether the runtime can create this type of namespace, such as `cgroup`.
    pub fn namespace(&self, name: &str) -> Verdict {
        is_listed(&self.namespaces, name)
    }

    /// Whether the runtime knows this capability, such as `CAP_BPF`.
    pub fn capability(&self, name: &str) -> Verdict {
        is_listed(&self.capabilities, name)
    }

    /// Whether the runtime works with cgroup v2.
    pub fn cgroup_v2(&self) -> Verdict {
        verdict(self.cgroup_v2)
    }

    /// Whether the runtime has this cgroup driver.
    pub fn cgroup_driver(&self, driver: CgroupDriver) -> Verdict {
        match (driver, self.cgroup_v1, self.cgroup_v2) {
            (CgroupDriver::Systemd, ..) => verdict(self.systemd),
            (_, Some(true), _) | (_, _, Some(true)) => Verdict::Yes,
            (_, Some(false), Some(false)) => Verdict::No,
            _ => Verdict::Unknown,
        }
    }
}
