//! Absolute Linux paths, handled as bytes so that they work the same on every platform.

use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use crate::{Error, ErrorKind, Result};

/// `PATH_MAX`, without the terminating NUL.
const MAX_BYTES: usize = 4095;

pub(crate) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

#[cfg(unix)]
fn from_bytes(bytes: Vec<u8>) -> PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}

#[cfg(not(unix))]
fn from_bytes(bytes: Vec<u8>) -> PathBuf {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

/// Returns the components of a path. `Path::components` would apply the rules of the platform that
/// we run on, which may be Windows.
pub(crate) fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    let (path, mut start) = (bytes(path), 0);
    let ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
    ends.map(move |end| &path[std::mem::replace(&mut start, end + 1)..end])
        .filter(|name| !matches!(name, [] | [b'.']))
}

fn absolute<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> PathBuf {
    let mut path = Vec::with_capacity(192);
    for name in names {
        path.push(b'/');
        path.extend_from_slice(name);
    }
    if path.is_empty() { "/".into() } else { from_bytes(path) }
}

/// Returns `path` with its prefix `from` replaced by `to`, or `None` if it is not within `from`.
pub(crate) fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    is_within(path, from).then(|| absolute(names(to).chain(names(path).skip(names(from).count()))))
}

/// Returns true if `path` is `directory` or is below it.
pub(crate) fn is_within(path: &Path, directory: &Path) -> bool {
    let mut rest = names(path);
    names(directory).all(|name| rest.next() == Some(name))
}

fn validate(path: &Path) -> Result<()> {
    let length = bytes(path).len();
    if length > MAX_BYTES {
        let message = format!("a path of {length} bytes exceeds the limit of {MAX_BYTES}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    let problem = if !bytes(path).starts_with(b"/") {
        "is not absolute"
    } else if bytes(path).contains(&0) {
        "contains a NUL byte"
    } else if names(path).any(|name| name == b"..") {
        "contains \"..\", which could lead out of its directory"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the path \"{}\" {problem}", printable(path))).with_path(path))
}

/// The components of a valid path, for matching with slice patterns.
pub(crate) struct Components<'a> {
    raw: Vec<&'a [u8]>,
    /// The same components as text. One that is not UTF-8 is empty, so it matches no pattern.
    pub(crate) text: Vec<&'a str>,
}

impl<'a> Components<'a> {
    pub(crate) fn new(path: &'a Path) -> Option<Self> {
        validate(path).ok()?;
        let mut raw = Vec::with_capacity(16);
        raw.extend(names(path));
        let text = raw.iter().map(|name| str::from_utf8(name).unwrap_or_default()).collect();
        Some(Self { raw, text })
    }

    /// Returns the absolute path of the first `count` components.
    pub(crate) fn head(&self, count: usize) -> PathBuf {
        absolute(self.raw[..count].iter().copied())
    }

    /// Returns the relative path of the components after the first `count`, if there are any.
    pub(crate) fn tail(&self, count: usize) -> Option<PathBuf> {
        (count < self.raw.len()).then(|| from_bytes(self.raw[count..].join(&b'/')))
    }
}

macro_rules! path_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) PathBuf);

        impl $name {
            /// The maximum length of a path: `PATH_MAX`, without the terminating NUL.
            pub const MAX_BYTES: usize = MAX_BYTES;

            /// Validates an absolute path, and removes `.` components and repeated slashes.
            ///
            /// # Errors
            ///
            /// Fails with `InvalidInput` if the path is relative or contains `..` or NUL, and with
            /// `TooLarge` if it is longer than [`MAX_BYTES`](Self::MAX_BYTES).
            pub fn new(path: impl AsRef<Path>) -> Result<Self> {
                validate(path.as_ref())?;
                Ok(Self(absolute(names(path.as_ref()))))
            }

            /// Returns the path as a [`Path`].
            pub fn as_path(&self) -> &Path {
                &self.0
            }

            /// Appends components, which the caller must have validated.
            pub(crate) fn child(&self, more: &[&str]) -> Self {
                Self(absolute(names(&self.0).chain(more.iter().map(|name| name.as_bytes()))))
            }
        }

        impl AsRef<Path> for $name {
            fn as_ref(&self) -> &Path {
                &self.0
            }
        }

        impl From<$name> for PathBuf {
            fn from(path: $name) -> Self {
                path.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = Error;

            fn from_str(path: &str) -> Result<Self> {
                Self::new(path)
            }
        }

        /// Escapes control characters and invalid UTF-8.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                printable(&self.0).fmt(f)
            }
        }
    };
}

path_type! {
    /// An absolute path on the host, such as the source of a workload's bind mount.
    ///
    /// ```
    /// use csipath::HostPath;
    ///
    /// assert_eq!(HostPath::new("/var//lib/./kubelet/")?.to_string(), "/var/lib/kubelet");
    /// assert!(HostPath::new("/var/lib/../../etc").is_err());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    HostPath
}

path_type! {
    /// An absolute path in the plugin's container, such as the `target_path` of a CSI request.
    ///
    /// ```
    /// let path: csipath::PluginPath = "/local/csi/".parse()?;
    /// assert_eq!(path.as_path(), std::path::Path::new("/local/csi"));
    /// # Ok::<(), csipath::Error>(())
    /// ```
    PluginPath
}
