use std::collections::{HashMap, HashSet};
use std::fmt;

use nodekit_types::{Report, Secret};

use super::reader::Reader;
use super::{mounts, services, volumes, yaml};
use crate::{Error, Mount, Result, Volume, text};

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

/// Omits the file's contents, because any part of them may be a password.
impl fmt::Debug for Compose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compose").field("stack", &self.stack).finish_non_exhaustive()
    }
}

impl Compose {
    /// The size of the largest file that [`parse`](Self::parse) accepts.
    pub const MAX_BYTES: usize = 4 << 20;

    /// Parses a compose file in YAML or JSON.
    ///
    /// # Errors
    ///
    /// Fails with `Malformed` if the file is not valid YAML, or has neither `services` nor
    /// `volumes`. Fails with `TooLarge` if it exceeds [`MAX_BYTES`](Self::MAX_BYTES), is nested
    /// more than 64 deep, or exceeds 32 MiB with its aliases expanded. For that limit, each key or
    /// value counts as 64 bytes plus its text.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let root = yaml::parse(&text::decode(bytes, Self::MAX_BYTES)?)?;
        if !root.has("services") && !root.has("volumes") {
            let message = "found no compose file: the top level has neither services nor volumes";
            return Err(yaml::malformed(root.line, message));
        }
        Ok(Self { root, stack: None, variables: HashMap::new() })
    }

    /// Sets the stack's name, which is the prefix of volume names. By default there is no prefix.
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

    /// Finds the file's cluster volumes and mounts, and the problems that keep them from working.
    ///
    /// A problem with a volume or a mount is a finding in the plan's report, not an error.
    ///
    /// # Errors
    ///
    /// - `Malformed` if a value has the wrong type or an invalid `$`, or if a volume's name exceeds
    ///   1,024 bytes.
    /// - `NotFound` if a variable that is written as `${VAR?}` or `${VAR:?}` is not set.
    /// - `TooLarge` if variables are nested more than 8 deep, or add more than 32 MiB.
    /// - `InvalidInput` if the stack's name is empty or exceeds 1,024 bytes.
    pub fn plan(&self) -> Result<Plan> {
        let stack = self.stack.as_deref();
        if stack.is_some_and(|name| name.trim().is_empty() || name.len() > volumes::MAX_NAME_BYTES)
        {
            return Err(Error::invalid("the stack's name is empty, or longer than 1024 bytes"));
        }
        let mut reader = Reader::new(&self.root, &self.variables);
        let section = |key| self.root.get(key).map_or(Ok(Vec::new()), |node| node.entries(key));
        let mut services = Vec::new();
        for (name, node) in section("services")? {
            services.push(services::read(&mut reader, name, node)?);
        }
        let mounts = services.iter().flat_map(|service| &service.mounts);
        let mounted: HashSet<_> = mounts.filter(|it| it.is_cluster).map(|it| &*it.source).collect();
        let mut declared = Vec::new();
        for (key, node) in section("volumes")? {
            declared.extend(volumes::read(&mut reader, stack, (key, node), mounted.contains(key))?);
        }
        reader.check_budget()?;
        let mounts = mounts::resolve(&services, &declared, &mut reader.findings);
        let volumes = declared.into_iter().filter_map(|declared| declared.volume).collect();
        Ok(Plan { volumes, mounts, report: Report::from_iter(reader.findings) })
    }
}

/// The cluster volumes that a compose file requires, their mounts, and the problems found.
///
/// It is serialized as `{volumes, mounts, findings, unchecked}`. [`Compose`] has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Plan {
    volumes: Vec<Volume>,
    mounts: Vec<Mount>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    report: Report,
}

impl Plan {
    /// Returns the volumes to create before deploying, with the names that the mounts request. A
    /// volume with invalid options is omitted, and has a finding in the report.
    pub fn volumes(&self) -> &[Volume] {
        &self.volumes
    }

    /// Returns the cluster mounts that `docker stack deploy` sends.
    pub fn mounts(&self) -> &[Mount] {
        &self.mounts
    }

    /// Returns the problems that keep the file from working. In the commands that it suggests, a
    /// shell variable replaces each value that looks like a credential.
    pub fn report(&self) -> &Report {
        &self.report
    }
}
