use std::fmt;
use std::path::Path;
use std::str::FromStr;

use nodekit_types::text::printable;
use nodekit_types::{BindRequest, Finding, Severity};

use crate::{Error, ErrorKind, HostPath, PluginPath, Result, binds, path};

/// The Unix socket that a plugin listens on, as given in `CSI_ENDPOINT`.
///
/// It parses from `unix:///csi/csi.sock`, `unix:/csi/csi.sock` and `/csi/csi.sock`. Many manifests
/// write `unix://csi/csi.sock`, which is read as the same socket. `Display` prints the first form.
/// Parsing fails with `Unsupported` for any other scheme, and with `InvalidInput` for a relative or
/// abstract address.
///
/// ```
/// let endpoint: csipath::Endpoint = "unix://csi/csi.sock".parse()?;
/// assert_eq!(endpoint.path().to_string(), "/csi/csi.sock");
/// assert_eq!(endpoint.to_string(), "unix:///csi/csi.sock");
/// # Ok::<(), csipath::Error>(())
/// ```
#[doc(alias = "CSI_ENDPOINT")]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(PluginPath);

impl Endpoint {
    /// The maximum length of a socket's path: the size of `sun_path`, without the terminating NUL.
    pub const MAX_BYTES: usize = 107;

    /// Creates the endpoint for the socket at `path`.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if the path is `/`, contains a control character or invalid UTF-8,
    /// or ends with whitespace. Fails with `TooLarge` if it is longer than
    /// [`MAX_BYTES`](Self::MAX_BYTES).
    ///
    /// ```
    /// let endpoint = csipath::Endpoint::new("/csi/csi.sock".parse()?)?;
    /// assert_eq!(endpoint.to_string(), "unix:///csi/csi.sock");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn new(path: PluginPath) -> Result<Self> {
        if path::names(path.as_path()).next().is_none() {
            return Err(Error::invalid("the endpoint has no socket name"));
        }
        let text = path.to_string();
        if path::bytes(path.as_path()) != text.trim_end().as_bytes() {
            let problem = "contains a control character or invalid UTF-8, or ends with whitespace";
            return Err(Error::invalid(format!("the endpoint \"{text}\" {problem}")));
        }
        let finding = too_long(&path, "the plugin", "shorten the socket's path");
        finding.map_or(Ok(Self(path)), |finding| Err(Error::too_large(finding)))
    }

    /// Returns the path at which the plugin binds the socket.
    pub fn path(&self) -> &PluginPath {
        &self.0
    }

    /// Returns the socket's path on the host, given the bind mounts of the plugin's container in
    /// mount order.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if no bind mount contains the socket, and with `TooLarge` if the
    /// host's path is too long to connect to. Fails with `InvalidInput` if the source of the bind
    /// mount contains `..` or NUL.
    ///
    /// ```
    /// use csipath::{BindRequest, Endpoint, MountPropagation};
    ///
    /// let endpoint: Endpoint = "unix:///csi/csi.sock".parse()?;
    /// let bind = BindRequest::new("/var/lib/kubelet/plugins/nfs", "/csi", MountPropagation::None);
    /// assert_eq!(endpoint.to_host(&[bind])?.to_string(), "/var/lib/kubelet/plugins/nfs/csi.sock");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn to_host(&self, binds: &[BindRequest]) -> Result<HostPath> {
        let host = binds::to_host(binds, &self.0)?;
        let finding = too_long(&host, "the host", "shorten the source of the bind mount");
        finding.map_or(Ok(host), |finding| Err(Error::too_large(finding)))
    }
}

/// Returns a finding if the path by which `side` reaches a socket does not fit in `sun_path`.
pub(crate) fn too_long(socket: impl AsRef<Path>, side: &str, fix: &str) -> Option<Finding> {
    let socket = socket.as_ref();
    let (name, length, limit) = (printable(socket), path::bytes(socket).len(), Endpoint::MAX_BYTES);
    let excess = length.checked_sub(limit).filter(|excess| *excess > 0)?;
    let message = format!(
        "{side} cannot use the socket {name}: its path has {length} bytes, and the limit is {limit}"
    );
    let finding = Finding::new(Severity::Error, "socket-path-too-long", message).with_path(socket);
    Some(finding.with_fix(format!("{fix} by {excess} or more bytes")).with_detail("excess", excess))
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let error = |kind, problem: &str| {
            Error::new(kind, format!("the endpoint {problem}; write it as unix:///csi/csi.sock"))
        };
        let path = match text.split_once(':') {
            _ if text.starts_with('/') => text,
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => path,
            // The rest of a URL may contain a password, so it is not quoted.
            Some((scheme, _)) => {
                let problem = format!("starts with {scheme:?}, but CSI uses only Unix sockets");
                return Err(error(ErrorKind::Unsupported, &problem));
            }
            None => text,
        };
        if !path.starts_with('/') || path.starts_with("//./") || path.starts_with("//@") {
            return Err(error(ErrorKind::InvalidInput, &format!("{text:?} has no absolute path")));
        }
        Self::new(PluginPath::new(path)?)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unix://{}", self.0)
    }
}
