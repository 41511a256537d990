//! What the orchestrator asks for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use csipath::{AccessType, Capability};
use mountns::{Flags, Options, shared};
use nodekit_types::Secret;

use crate::types::secrets::Secrets;
use crate::{Error, ErrorKind, Result};

type Map = BTreeMap<String, String>;

fn collect(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Secret<Map> {
    Secret::new(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
}

/// kubelet puts a pod's tokens in the volume context under this key.
const TOKENS: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// A request to stage or publish a volume.
///
/// `Debug` shows neither secrets, mount flags nor contexts, which can hold tokens.
///
/// ```
/// use csinode::{AccessMode, Capability, Request};
///
/// let request = Request::new("db", Capability::mount(AccessMode::SingleNodeWriter))
///     .volume_context([("server", "filer")])
///     .secrets([("password", "hunter2")]);
/// assert_eq!(request.attribute("server"), Some("filer"));
/// assert!(!format!("{request:?}").contains("hunter2"));
/// ```
#[derive(Clone, Debug)]
pub struct Request {
    volume_id: String,
    capability: Capability,
    read_only: bool,
    pub(crate) staging_path: Option<PathBuf>,
    pub(crate) caller: Option<u32>,
    volume_context: Secret<Map>,
    publish_context: Secret<Map>,
    secrets: Secret<Map>,
}

impl Request {
    /// A request for this volume, to be used in this way.
    pub fn new(volume_id: impl Into<String>, capability: Capability) -> Self {
        let (volume_context, publish_context, secrets) = Default::default();
        Self {
            volume_id: volume_id.into(),
            capability,
            read_only: false,
            staging_path: None,
            caller: None,
            volume_context,
            publish_context,
            secrets,
        }
    }

    /// Sets a publish's `readonly`.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets a publish's `staging_target_path`.
    #[must_use]
    pub fn staging_path(self, path: impl Into<PathBuf>) -> Self {
        Self { staging_path: Some(path.into()), ..self }
    }

    /// Names the process that sent it, for [`Host::Caller`](crate::Host::Caller).
    #[must_use]
    pub fn caller(self, pid: u32) -> Self {
        Self { caller: Some(pid), ..self }
    }

    /// Sets what the controller returned from `CreateVolume`.
    #[must_use]
    pub fn volume_context(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { volume_context: collect(pairs), ..self }
    }

    /// Sets what the controller returned from `ControllerPublishVolume`.
    #[must_use]
    pub fn publish_context(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { publish_context: collect(pairs), ..self }
    }

    /// Sets the secrets. Their values are taken out of any error that repeats them.
    #[must_use]
    pub fn secrets(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { secrets: collect(pairs), ..self }
    }

    /// The volume's id, as the controller gave it. Check it before it becomes part of a path.
    pub fn volume_id(&self) -> &str {
        &self.volume_id
    }

    /// How the volume is to be used.
    pub fn capability(&self) -> &Capability {
        &self.capability
    }

    /// Whether `readonly`, the access mode or the mount flags forbid writing.
    pub fn is_read_only(&self) -> bool {
        let says_ro =
            |options: Options| options.flags().apply_to(Flags::empty()).contains(Flags::READ_ONLY);
        self.read_only
            || self.capability.access_mode().is_read_only()
            || self.options().is_ok_and(says_ro)
    }

    /// A value of the volume context.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.volume_context.expose().get(key).map(String::as_str)
    }

    /// A value of the publish context.
    pub fn publish_attribute(&self, key: &str) -> Option<&str> {
        self.publish_context.expose().get(key).map(String::as_str)
    }

    /// One of the secrets.
    pub fn secret(&self, key: &str) -> Option<Secret<&str>> {
        self.secrets.expose().get(key).map(|value| Secret::new(value.as_str()))
    }

    pub(crate) fn is_block(&self) -> bool {
        self.capability.access_type() == AccessType::Block
    }

    /// The mount flags. Each is parsed alone, so that an open quote cannot take in the next.
    ///
    /// The node chooses whether to bind, and the orchestrator sets propagation, so those are dropped.
    pub(crate) fn options(&self) -> Result<Options> {
        let mut all = Options::new().sensitive(true);
        for flag in self.capability.mount_flags().expose() {
            all = all.then(Options::parse(flag.trim())?);
        }
        Ok(shared::without_operations(&all))
    }

    /// `volume_mount_group`, which kubelet sends as a number.
    pub(crate) fn group(&self) -> Result<Option<u32>> {
        let parse = |text: &str| {
            text.trim().parse().ok().filter(|gid| *gid != u32::MAX).ok_or_else(|| {
                Error::invalid(format!("volume_mount_group {text:?} is not a group's number"))
            })
        };
        self.capability.mount_group().map(parse).transpose()
    }

    /// What must not come back in an error.
    pub(crate) fn hidden(&self) -> Secrets {
        let values = self.secrets.expose().values().chain(self.volume_context.expose().get(TOKENS));
        // Flags that cannot be parsed fail the call before anything can repeat them.
        let flags = self.options().map(|options| shared::secret_flags(&options));
        Secrets::new(values).with_flags(flags.unwrap_or_default())
    }
}

/// A request to make use of a volume's new size.
#[derive(Clone, Debug)]
pub struct Expansion {
    volume_id: String,
    required_bytes: Option<u64>,
    limit_bytes: Option<u64>,
    secrets: Secret<Map>,
}

impl Expansion {
    /// A request to grow to whatever size the storage now has.
    pub fn new(volume_id: impl Into<String>) -> Self {
        let (required_bytes, limit_bytes, secrets) = Default::default();
        Self { volume_id: volume_id.into(), required_bytes, limit_bytes, secrets }
    }

    /// Sets the least size that will do.
    #[must_use]
    pub fn required_bytes(self, bytes: u64) -> Self {
        Self { required_bytes: Some(bytes), ..self }
    }

    /// Sets the greatest size that will do.
    #[must_use]
    pub fn limit_bytes(self, bytes: u64) -> Self {
        Self { limit_bytes: Some(bytes), ..self }
    }

    /// As [`Request::secrets`].
    #[must_use]
    pub fn secrets(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { secrets: collect(pairs), ..self }
    }

    /// As [`Request::volume_id`].
    pub fn volume_id(&self) -> &str {
        &self.volume_id
    }

    /// The least size that will do, if one was given.
    pub fn at_least(&self) -> Option<u64> {
        self.required_bytes
    }

    /// The greatest size that will do, if one was given.
    pub fn at_most(&self) -> Option<u64> {
        self.limit_bytes
    }

    /// One of the secrets.
    pub fn secret(&self, key: &str) -> Option<Secret<&str>> {
        self.secrets.expose().get(key).map(|value| Secret::new(value.as_str()))
    }

    pub(crate) fn hidden(&self) -> Secrets {
        Secrets::new(self.secrets.expose().values())
    }

    pub(crate) fn check(&self) -> Result<()> {
        match (self.required_bytes, self.limit_bytes) {
            (Some(required), Some(limit)) if required > limit => Err(Error::invalid(format!(
                "required_bytes is {required}, which is more than limit_bytes, {limit}"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn admit(&self, size: u64) -> Result<()> {
        let fault = match (self.required_bytes, self.limit_bytes) {
            (Some(least), _) if size < least => {
                format!("{least} are required; expand the volume at its controller first")
            }
            (_, Some(most)) if size > most => format!("the limit is {most}"),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::OutOfRange, format!("the device has {size} bytes, and {fault}")))
    }
}
