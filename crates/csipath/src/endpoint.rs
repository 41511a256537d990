use std::fmt;
use std::path::Path;
use std::str::FromStr;

use nodekit_types::text::printable;
use nodekit_types::{BindRequest, Finding, Severity};

use crate::{Error, ErrorKind, HostPath, PluginPath, Result, binds, path};

/// The Unix socket that a plugin listens on: the value of `CSI_ENDPOINT`.
///
/// It parses from `unix:///csi/csi.sock`, `unix:/csi/csi.sock` and `/csi/csi.sock`. The
/// `unix://csi/csi.sock` of many manifests is the same socket. It prints in the first form.
///
/// ```
/// use csipath::{BindRequest, Endpoint, MountPropagation};
///
/// let endpoint: Endpoint = "unix://csi/csi.sock".parse()?;
/// let binds = [BindRequest::new("/var/lib/kubelet/plugins/nfs", "/csi", MountPropagation::None)];
/// assert_eq!(endpoint.to_host(&binds)?.to_string(), "/var/lib/kubelet/plugins/nfs/csi.sock");
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(PluginPath);

impl Endpoint {
    /// The longest path of a socket: `sun_path`, less the NUL.
    pub const MAX_BYTES: usize = 107;

    /// The socket at `path`, which must be plain text. One that is too long to bind is `TooLarge`.
    pub fn new(path: PluginPath) -> Result<Self> {
        if path::names(path.as_path()).next().is_none() {
            return Err(Error::invalid("the endpoint names no socket"));
        }
        let text = path.to_string();
        if path::bytes(path.as_path()) != text.trim_end().as_bytes() {
            let fault = "has a control character, invalid UTF-8 or a blank at its end";
            return Err(Error::invalid(format!("the endpoint \"{text}\" {fault}")));
        }
        match too_long(path.as_path(), "the plugin", "give the socket a shorter path") {
            Some(finding) => Err(Error::from_finding(ErrorKind::TooLarge, finding)),
            None => Ok(Self(path)),
        }
    }

    /// Where the plugin binds the socket.
    pub fn path(&self) -> &PluginPath {
        &self.0
    }

    /// Where the orchestrator finds the socket, given the binds of the plugin's container in the
    /// order they are made. `NotFound` if none holds it, and `TooLarge` if that path is too long
    /// to connect to.
    pub fn to_host(&self, binds: &[BindRequest]) -> Result<HostPath> {
        let host = binds::to_host(binds, &self.0)?;
        match too_long(host.as_path(), "the host", "bind the socket's directory from a shorter one")
        {
            Some(finding) => Err(Error::from_finding(ErrorKind::TooLarge, finding)),
            None => Ok(host),
        }
    }
}

/// The finding for a socket whose path, as `side` sees it, does not fit `sun_path`.
pub(crate) fn too_long(socket: &Path, side: &str, fix: &str) -> Option<Finding> {
    let (length, limit) = (path::bytes(socket).len(), Endpoint::MAX_BYTES);
    let excess = length.checked_sub(limit).filter(|excess| *excess > 0)?;
    let message = format!(
        "{side} cannot use the socket {}: its path has {length} bytes, and the limit is {limit}",
        printable(socket)
    );
    let finding = Finding::new(Severity::Error, "socket-path-too-long", message);
    Some(
        finding
            .with_fix(format!("{fix}, by {excess} or more"))
            .with_path(socket)
            .with_detail("excess", excess),
    )
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let refuse = |kind, fault: &str| {
            Error::new(kind, format!("the endpoint {fault}; write it as unix:///csi/csi.sock"))
        };
        let path = match text.split_once(':') {
            _ if text.starts_with('/') => text,
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => path,
            // The rest of a URL may hold a password.
            Some((scheme, _)) => {
                let fault = format!("starts with {scheme:?}, and CSI uses only Unix sockets");
                return Err(refuse(ErrorKind::Unsupported, &fault));
            }
            None => text,
        };
        if !path.starts_with('/') || path.starts_with("//./") || path.starts_with("//@") {
            return Err(refuse(ErrorKind::InvalidInput, &format!("{text:?} has no absolute path")));
        }
        Self::new(PluginPath::new(path)?)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unix://{}", self.0)
    }
}
