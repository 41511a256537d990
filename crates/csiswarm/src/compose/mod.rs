//! Compose files, as `docker stack deploy` reads them and as their authors meant them.

mod lines;
mod mounts;
mod reader;
mod services;
mod spec;
mod volumes;
mod yaml;

use std::collections::{HashMap, HashSet};
use std::fmt;

use nodekit_types::{Report, Secret};

use crate::{Error, Mount, Result, Volume, text};
use reader::Reader;
use volumes::{Context, MAX_NAME_BYTES};

/// A compose file, with the stack's name and the variables that it is deployed with.
///
/// ```
/// let file = b"
/// volumes:
///   db:
///     driver: nfs
///     x-cluster-spec:
///       capacity_range: {required_bytes: '${SIZE:-1G}'}
/// ";
/// let plan = csiswarm::Compose::parse(file)?.stack("web").variables([("SIZE", "2G")]).plan()?;
/// let volume = &plan.volumes()[0];
/// assert_eq!((volume.name(), volume.required_bytes()), ("web_db", Some(2 << 30)));
/// # Ok::<(), csiswarm::Error>(())
/// ```
#[derive(Clone)]
pub struct Compose {
    root: yaml::Node,
    stack: Option<String>,
    variables: HashMap<String, Secret>,
}

/// The file's text is left out: any of it may be a password.
impl fmt::Debug for Compose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compose").field("stack", &self.stack).finish_non_exhaustive()
    }
}

impl Compose {
    /// The largest file that is read.
    pub const MAX_BYTES: usize = 4 << 20;

    /// Reads a file's YAML, or JSON. It is `TooLarge` if it is nested more than 64 deep, or takes
    /// over 32 MiB with its aliases written out, at 64 bytes for each key or value beside its text.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let root = yaml::parse(&text::decode(bytes, Self::MAX_BYTES)?)?;
        if !root.has("services") && !root.has("volumes") {
            let message = "this is no compose file: it has neither services nor volumes at its top";
            return Err(yaml::malformed(root.line, message));
        }
        Ok(Self { root, stack: None, variables: HashMap::new() })
    }

    /// Sets the stack's name, which prefixes the names of volumes. Without it they get no prefix.
    #[must_use]
    pub fn stack(mut self, name: impl Into<String>) -> Self {
        self.stack = Some(name.into());
        self
    }

    /// Adds values for `${VAR}`. The process's environment is not read.
    #[must_use]
    pub fn variables(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let variables = variables.into_iter();
        self.variables.extend(variables.map(|(name, value)| (name.into(), value.into().into())));
        self
    }

    /// Works out the cluster volumes and mounts, and what keeps them from working.
    ///
    /// A value of the wrong shape, or a required variable that is not set, is an error. What is
    /// wrong with a volume or a mount is a finding.
    pub fn plan(&self) -> Result<Plan> {
        let stack = self.stack.as_deref();
        if stack.is_some_and(|name| name.trim().is_empty() || name.len() > MAX_NAME_BYTES) {
            return Err(Error::invalid("the stack's name is empty, or longer than 1024 bytes"));
        }
        let mut reader = Reader::new(&self.variables);
        let version = self.root.get("version").and_then(yaml::Node::scalar);
        let minor = version.and_then(|version| version.strip_prefix("3.")?.parse::<u32>().ok());
        let context = Context { stack, is_strict: minor.is_none_or(|minor| minor >= 10) };

        let services = services::read(&mut reader, &self.root)?;
        let mounts = services.iter().flat_map(|service| &service.mounts);
        let mounted: HashSet<_> = mounts.filter(|it| it.is_cluster).map(|it| &*it.source).collect();
        let mut declared = Vec::new();
        let entries = self.root.get("volumes").map(|volumes| volumes.entries("volumes"));
        for (key, node) in entries.transpose()?.unwrap_or_default() {
            let volume = volumes::read(&mut reader, &context, (key, node), mounted.contains(key))?;
            declared.extend(volume.map(|volume| (key, volume)));
        }
        reader.check_budget()?;
        let by_key = declared.iter().map(|(key, volume)| (*key, volume)).collect();
        let mounts = mounts::resolve(&services, &by_key, &mut reader.findings);
        Ok(Plan {
            volumes: declared.into_iter().filter_map(|(_, declared)| declared.volume).collect(),
            mounts,
            report: reader.findings.into_iter().collect(),
        })
    }
}

/// What a compose file needs of cluster volumes. It serialises as
/// `{volumes, mounts, findings, unchecked}`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Plan {
    volumes: Vec<Volume>,
    mounts: Vec<Mount>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    report: Report,
}

impl Plan {
    /// The volumes to create before deploying, under the names that the mounts ask for. One whose
    /// options have no meaning is left out, and has a finding.
    pub fn volumes(&self) -> &[Volume] {
        &self.volumes
    }

    /// The cluster mounts that `docker stack deploy` sends.
    pub fn mounts(&self) -> &[Mount] {
        &self.mounts
    }

    /// What keeps the file from working. In its commands, a shell variable stands for each value
    /// that looks like a credential.
    pub fn report(&self) -> &Report {
        &self.report
    }
}
