//! The orchestrator's requests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use csipath::{AccessType, Capability};
use mountns::{Flags, Options, shared};
use nodekit_types::Secret;

use crate::types::secrets::Secrets;
use crate::{Error, ErrorKind, Result};

type Map = BTreeMap<String, String>;

fn collect(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Secret<Map> {
    Secret::new(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
}

fn pairs(map: &Secret<Map>) -> impl Iterator<Item = (&str, &str)> {
    map.expose().iter().map(|(key, value)| (key.as_str(), value.as_str()))
}

/// kubelet puts a pod's tokens in the volume context under this key.
const TOKENS: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// A `NodeStageVolume` or `NodePublishVolume` request.
///
/// `Debug` omits the secrets, the mount flags and the contexts, which can contain tokens.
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
    pub(crate) read_only: bool,
    pub(crate) staging_path: Option<PathBuf>,
    pub(crate) target_path: Option<PathBuf>,
    pub(crate) caller: Option<u32>,
    pub(crate) volume_context: Secret<Map>,
    pub(crate) publish_context: Secret<Map>,
    pub(crate) secrets: Secret<Map>,
}

impl Request {
    /// Creates a request from its `volume_id` and `volume_capability`.
    pub fn new(volume_id: impl Into<String>, capability: Capability) -> Self {
        let (volume_context, publish_context, secrets) = Default::default();
        Self {
            volume_id: volume_id.into(),
            capability,
            read_only: false,
            staging_path: None,
            target_path: None,
            caller: None,
            volume_context,
            publish_context,
            secrets,
        }
    }

    /// Sets the `readonly` field of a publish.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets the `staging_target_path` field of a publish.
    #[must_use]
    pub fn staging_path(self, path: impl Into<PathBuf>) -> Self {
        Self { staging_path: Some(path.into()), ..self }
    }

    /// Sets the PID of the process that sent the request, for
    /// [`Host::Caller`](crate::Host::Caller).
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

    /// Sets the secrets. Their values are masked in any error that the node returns.
    #[must_use]
    pub fn secrets(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { secrets: collect(pairs), ..self }
    }

    /// Returns the volume ID. Validate it before you use it in a path.
    pub fn volume_id(&self) -> &str {
        &self.volume_id
    }

    /// Returns the volume capability: the access type, the access mode and the mount options.
    pub fn capability(&self) -> &Capability {
        &self.capability
    }

    /// Returns whether `readonly`, the access mode or the mount flags forbid writing.
    pub fn is_read_only(&self) -> bool {
        let says_ro =
            |options: Options| options.flags().apply_to(Flags::empty()).contains(Flags::READ_ONLY);
        self.read_only
            || self.capability.access_mode().is_read_only()
            || self.options().is_ok_and(says_ro)
    }

    /// Returns a value from the volume context.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.volume_context.expose().get(key).map(String::as_str)
    }

    /// Returns a value from the publish context.
    pub fn publish_attribute(&self, key: &str) -> Option<&str> {
        self.publish_context.expose().get(key).map(String::as_str)
    }

    /// Returns the secret with this key.
    pub fn secret(&self, key: &str) -> Option<Secret<&str>> {
        self.secrets.expose().get(key).map(|value| Secret::new(value.as_str()))
    }

    /// Returns the volume context in the order of its keys. kubelet's service account tokens are
    /// left out, so that a log does not get them. [`attribute`](Self::attribute) returns those too.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(&self.volume_context).filter(|(key, _)| *key != TOKENS)
    }

    /// Returns the publish context in the order of its keys.
    pub fn publish_attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(&self.publish_context)
    }

    /// Returns the keys of the secrets, in order.
    pub fn secret_keys(&self) -> impl Iterator<Item = &str> {
        pairs(&self.secrets).map(|(key, _)| key)
    }

    /// Returns the staging path. In a request that a driver gets, that is `None` only if the volume
    /// is not staged.
    pub fn staging_target_path(&self) -> Option<&Path> {
        self.staging_path.as_deref().filter(|path| !path.as_os_str().is_empty())
    }

    /// Returns the target path of a publish, in a request that a driver gets.
    pub fn target_path(&self) -> Option<&Path> {
        self.target_path.as_deref()
    }

    /// Returns the pod of a publish. kubelet sends it if the CSIDriver has `podInfoOnMount`.
    /// Without that, whoever wrote the volume's attributes can name any pod.
    pub fn pod(&self) -> Option<Pod<'_>> {
        let field = |key: &str| self.attribute(&format!("csi.storage.k8s.io/{key}"));
        Some(Pod {
            name: field("pod.name")?,
            namespace: field("pod.namespace")?,
            uid: field("pod.uid")?,
            service_account: field("serviceAccount.name").unwrap_or_default(),
        })
    }

    /// Returns whether this is one of kubelet's inline ephemeral volumes. Its attributes come from
    /// the pod's author, and not from an administrator or the controller.
    ///
    /// kubelet says so only with `podInfoOnMount`. Such a volume is also known by its ID, which is
    /// `csi-` and a SHA-256 in hex, and by having no staging path.
    pub fn is_inline(&self) -> bool {
        let is_hash = |it: &str| it.len() == 64 && it.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.staging_target_path().is_none()
            && (self.attribute("csi.storage.k8s.io/ephemeral") == Some("true")
                || self.volume_id.strip_prefix("csi-").is_some_and(is_hash))
    }

    pub(crate) fn has_credentials(&self) -> bool {
        !self.secrets.expose().is_empty() || self.attribute(TOKENS).is_some()
    }

    pub(crate) fn is_block(&self) -> bool {
        self.capability.access_type() == AccessType::Block
    }

    /// Parses the mount flags, each separately, so that an unclosed quote cannot swallow the next.
    ///
    /// `bind` and the propagation types are dropped: the node decides whether to bind, and the
    /// orchestrator sets the propagation.
    pub(crate) fn options(&self) -> Result<Options> {
        let mut all = Options::new().sensitive(true);
        for flag in self.capability.mount_flags().expose() {
            all = all.then(Options::parse(flag.trim())?);
        }
        Ok(shared::without_operations(&all))
    }

    /// Parses `volume_mount_group`, which kubelet sends as a number.
    pub(crate) fn group(&self) -> Result<Option<u32>> {
        let Some(text) = self.capability.mount_group() else { return Ok(None) };
        match text.trim().parse() {
            Ok(gid) if gid != u32::MAX => Ok(Some(gid)),
            _ => Err(Error::invalid(format!("volume_mount_group {text:?} is not a numeric GID"))),
        }
    }

    /// Returns the texts that must not appear in an error.
    pub(crate) fn secrets_to_mask(&self) -> Secrets {
        let values = self.secrets.expose().values().chain(self.volume_context.expose().get(TOKENS));
        // Flags that cannot be parsed fail the call before anything can repeat them.
        let flags = self.options().map(|options| shared::secret_flags(&options));
        Secrets::new(values, &flags.unwrap_or_default())
    }
}

/// The pod for which kubelet publishes a volume.
///
/// ```
/// fn owner(request: &csinode::Request) -> Option<String> {
///     request.pod().map(|pod| format!("{}/{}", pod.namespace(), pod.name()))
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pod<'a> {
    name: &'a str,
    namespace: &'a str,
    uid: &'a str,
    service_account: &'a str,
}

impl<'a> Pod<'a> {
    /// Returns the pod's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Returns the pod's namespace.
    pub fn namespace(&self) -> &'a str {
        self.namespace
    }

    /// Returns the pod's UID.
    pub fn uid(&self) -> &'a str {
        self.uid
    }

    /// Returns the name of the pod's service account, which is empty if it has none.
    pub fn service_account(&self) -> &'a str {
        self.service_account
    }
}

/// A `NodeExpandVolume` request. It is also exported under its earlier name, `Expansion`.
///
/// ```
/// let request = csinode::ExpandRequest::new("db").required_bytes(2 << 30);
/// assert_eq!((request.at_least(), request.at_most()), (Some(2 << 30), None));
/// ```
#[derive(Clone, Debug)]
pub struct ExpandRequest {
    volume_id: String,
    pub(crate) required_bytes: Option<u64>,
    pub(crate) limit_bytes: Option<u64>,
    pub(crate) secrets: Secret<Map>,
}

impl ExpandRequest {
    /// Creates a request to grow the volume to the current size of its storage.
    pub fn new(volume_id: impl Into<String>) -> Self {
        let (required_bytes, limit_bytes, secrets) = Default::default();
        Self { volume_id: volume_id.into(), required_bytes, limit_bytes, secrets }
    }

    /// Sets the minimum size, `capacity_range.required_bytes`.
    #[must_use]
    pub fn required_bytes(self, bytes: u64) -> Self {
        Self { required_bytes: Some(bytes), ..self }
    }

    /// Sets the maximum size, `capacity_range.limit_bytes`.
    #[must_use]
    pub fn limit_bytes(self, bytes: u64) -> Self {
        Self { limit_bytes: Some(bytes), ..self }
    }

    /// Sets the secrets. Their values are masked in any error that the node returns.
    #[must_use]
    pub fn secrets(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { secrets: collect(pairs), ..self }
    }

    /// Returns the volume ID. Validate it before you use it in a path.
    pub fn volume_id(&self) -> &str {
        &self.volume_id
    }

    /// Returns `required_bytes`, if it was set.
    pub fn at_least(&self) -> Option<u64> {
        self.required_bytes
    }

    /// Returns `limit_bytes`, if it was set.
    pub fn at_most(&self) -> Option<u64> {
        self.limit_bytes
    }

    /// Returns the secret with this key.
    pub fn secret(&self, key: &str) -> Option<Secret<&str>> {
        self.secrets.expose().get(key).map(|value| Secret::new(value.as_str()))
    }

    pub(crate) fn secrets_to_mask(&self) -> Secrets {
        Secrets::new(self.secrets.expose().values(), &[])
    }

    pub(crate) fn check(&self) -> Result<()> {
        match (self.required_bytes, self.limit_bytes) {
            (Some(required), Some(limit)) if required > limit => Err(Error::invalid(format!(
                "required_bytes is {required}, which is more than limit_bytes, {limit}"
            ))),
            _ => Ok(()),
        }
    }

    /// Fails if a device of this size does not satisfy the request. One that is too small may yet
    /// grow, and kubelet does not retry after `OUT_OF_RANGE`.
    pub(crate) fn check_size(&self, size: u64) -> Result<()> {
        let (kind, problem) = match (self.required_bytes, self.limit_bytes) {
            (Some(least), _) if size < least => (
                ErrorKind::Unavailable,
                format!("{least} are required. Retry once ControllerExpandVolume has taken effect"),
            ),
            (_, Some(most)) if size > most => {
                (ErrorKind::OutOfRange, format!("the limit is {most}"))
            }
            _ => return Ok(()),
        };
        Err(Error::new(kind, format!("the device has {size} bytes, and {problem}")))
    }
}
