//! Absolute Linux paths, as bytes, on either side of a plugin's container.

use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use crate::{Error, ErrorKind, Result};

/// `PATH_MAX`, less the NUL.
pub(crate) const MAX_BYTES: usize = 4095;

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

/// The names in a path. `Path::components` would follow the rules of the platform we run on.
pub(crate) fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    let (path, mut start) = (bytes(path), 0);
    let ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
    ends.map(move |end| &path[std::mem::replace(&mut start, end + 1)..end])
        .filter(|name| !matches!(name, [] | [b'.']))
}

pub(crate) fn absolute<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> PathBuf {
    let mut path = Vec::with_capacity(192);
    for name in names {
        path.push(b'/');
        path.extend_from_slice(name);
    }
    if path.is_empty() { "/".into() } else { from_bytes(path) }
}

/// `base`, then `more`, which are known to be plain names.
pub(crate) fn join(base: &Path, more: &[&str]) -> PathBuf {
    absolute(names(base).chain(more.iter().map(|name| name.as_bytes())))
}

/// `path` with its ancestor `from` replaced by `to`.
pub(crate) fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let mut rest = names(path);
    names(from).all(|name| rest.next() == Some(name)).then(|| absolute(names(to).chain(rest)))
}

/// Whether `path` is `directory` or lies below it.
pub(crate) fn is_within(path: &Path, directory: &Path) -> bool {
    let mut rest = names(path);
    names(directory).all(|name| rest.next() == Some(name))
}

fn validate(path: &Path) -> Result<()> {
    let length = bytes(path).len();
    if length > MAX_BYTES {
        let message = format!("a path of {length} bytes is past the limit of {MAX_BYTES}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    let fault = if !bytes(path).starts_with(b"/") {
        "is not absolute"
    } else if bytes(path).contains(&0) {
        "holds a NUL byte"
    } else if names(path).any(|name| name == b"..") {
        "holds \"..\", which could lead out of its directory"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the path \"{}\" {fault}", printable(path))).at(path))
}

/// A valid path cut into names, for matching with slice patterns.
pub(crate) struct Split<'a> {
    raw: Vec<&'a [u8]>,
    /// The same names. One that is not UTF-8 is empty here, which fits no keyword and no id.
    pub(crate) text: Vec<&'a str>,
}

impl<'a> Split<'a> {
    pub(crate) fn new(path: &'a Path) -> Option<Self> {
        validate(path).ok()?;
        let mut raw = Vec::with_capacity(16);
        raw.extend(names(path));
        let text = raw.iter().map(|name| str::from_utf8(name).unwrap_or_default()).collect();
        Some(Self { raw, text })
    }

    /// The path of the first `count` names.
    pub(crate) fn head(&self, count: usize) -> PathBuf {
        absolute(self.raw[..count].iter().copied())
    }

    /// The relative path of the names after the first `count`.
    pub(crate) fn tail(&self, count: usize) -> Option<PathBuf> {
        (count < self.raw.len()).then(|| from_bytes(self.raw[count..].join(&b'/')))
    }
}

macro_rules! side_path {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) PathBuf);

        impl $name {
            /// The longest path that is taken.
            pub const MAX_BYTES: usize = MAX_BYTES;

            /// Takes an absolute path without `..` or NUL, and drops `.` and spare slashes.
            pub fn new(path: impl AsRef<Path>) -> Result<Self> {
                validate(path.as_ref())?;
                Ok(Self(absolute(names(path.as_ref()))))
            }

            /// The path.
            pub fn as_path(&self) -> &Path {
                &self.0
            }

            /// This path, then names that have been checked.
            pub(crate) fn child(&self, names: &[&str]) -> Self {
                Self(join(&self.0, names))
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

        /// With control characters and invalid UTF-8 escaped.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                printable(&self.0).fmt(f)
            }
        }
    };
}

side_path! {
    /// An absolute path as the host sees it: what a workload's runtime is told to bind.
    HostPath
}

side_path! {
    /// An absolute path as the plugin sees it: what a CSI request holds.
    PluginPath
}
