//! `linux.cgroupsPath`, for each cgroup driver.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nodekit_types::text::printable;

use crate::{Error, ErrorKind, Result};

/// The longest name of a directory, and of a systemd unit.
const MAX_NAME: usize = 255;

/// How a runtime makes cgroups. It is one of the runtime's flags, and is not in the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CgroupDriver {
    /// It makes the directories itself. This is the default of runc and crun.
    Cgroupfs,
    /// It asks systemd for a unit (`--systemd-cgroup`).
    Systemd,
}

impl fmt::Display for CgroupDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cgroupfs => "cgroupfs",
            Self::Systemd => "systemd",
        })
    }
}

/// From `cgroupfs` or `systemd`, in any letter case.
impl FromStr for CgroupDriver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |driver: &Self| name.trim().eq_ignore_ascii_case(&driver.to_string());
        [Self::Cgroupfs, Self::Systemd].into_iter().find(is_named).ok_or_else(|| {
            let name = printable(name);
            let message = format!("\"{name}\" is not a cgroup driver; use cgroupfs or systemd");
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}

/// A `linux.cgroupsPath` that suits its driver.
///
/// ```
/// use ocispec_helpers::CgroupsPath;
/// use std::path::Path;
///
/// let path = CgroupsPath::systemd("nomad-share.slice", "nomad", "web")?;
/// assert_eq!(path.as_str(), "nomad-share.slice:nomad:web");
/// assert_eq!(
///     path.directory("/sys/fs/cgroup")?,
///     Path::new("/sys/fs/cgroup/nomad.slice/nomad-share.slice/nomad-web.scope"),
/// );
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CgroupsPath {
    text: String,
    form: Form,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Form {
    Path,
    /// The slice is empty for the manager's default.
    Unit {
        slice: String,
        unit: String,
    },
}

fn check_unit_name(name: &str) -> Result<(), &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.\\".contains(c);
    match name {
        _ if name.len() > MAX_NAME => Err("a unit's name has at most 255 bytes"),
        _ if !name.chars().all(allowed) => Err("a unit's name has only letters, digits and -_.\\"),
        _ => Ok(()),
    }
}

fn check_slice(slice: &str) -> Result<(), &'static str> {
    check_unit_name(slice)?;
    match slice.strip_suffix(".slice") {
        None => Err("a slice's name ends in .slice"),
        Some(stem) if stem != "-" && stem.split('-').any(str::is_empty) => {
            Err("a slice's name has no empty part between dashes")
        }
        Some(_) => Ok(()),
    }
}

fn read_unit(text: &str) -> Result<Form, &'static str> {
    let [slice, prefix, name] = text.splitn(4, ':').collect::<Vec<_>>()[..] else {
        return Err("it takes slice:prefix:name, such as system.slice:runc:web");
    };
    if !slice.is_empty() {
        check_slice(slice)?;
    }
    check_unit_name(prefix)?;
    let unit = match name {
        "" => return Err("the name after the second colon is empty"),
        _ if name.ends_with(".slice") => check_slice(name).map(|()| name.to_owned())?,
        _ => format!("{prefix}-{name}.scope"),
    };
    check_unit_name(&unit)?;
    Ok(Form::Unit { slice: slice.to_owned(), unit })
}

fn read_path(text: &str) -> Result<Form, &'static str> {
    let names = || text.split('/');
    let is_unit = |name: &str| {
        let slice = name.split(':').next().unwrap_or_default();
        name.matches(':').count() == 2 && (slice.is_empty() || slice.ends_with(".slice"))
    };
    match text {
        _ if names().any(is_unit) => Err("slice:prefix:name is the systemd driver's form"),
        _ if names().any(|name| name == "..") => Err("a cgroup's path has no .."),
        _ if text.contains(['\0', '\n']) => Err("a cgroup's name has no newline or NUL"),
        _ if names().any(|name| name.len() > MAX_NAME) => {
            Err("a cgroup's name has at most 255 bytes")
        }
        _ if names().all(|name| matches!(name, "" | ".")) => {
            Err("it names no cgroup below the root")
        }
        _ => Ok(Form::Path),
    }
}

/// The directory of a unit. systemd puts `_` before a name that could be one of the kernel's files.
fn unit_directory(unit: &str) -> String {
    const CONTROLLERS: [&str; 8] =
        ["cpu", "cpuacct", "cpuset", "io", "blkio", "memory", "devices", "pids"];
    let stem = unit.rsplit_once('.').map_or(unit, |(stem, _)| stem);
    let clashes =
        unit.starts_with(['_', '.']) || unit.starts_with("cgroup.") || CONTROLLERS.contains(&stem);
    format!("{}{unit}", if clashes { "_" } else { "" })
}

/// `a-b.slice` is `a.slice/a-b.slice`, and `-.slice` is the root.
fn slice_directory(slice: &str) -> PathBuf {
    let stem = slice.strip_suffix(".slice").unwrap_or(slice);
    if stem == "-" {
        return PathBuf::new();
    }
    let ends = stem.match_indices('-').map(|(at, _)| at).chain([stem.len()]);
    ends.map(|end| unit_directory(&format!("{}.slice", &stem[..end]))).collect()
}

impl CgroupsPath {
    /// Reads `text` as a runtime with this driver does.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is the other driver's form, or neither's.
    pub fn new(driver: CgroupDriver, text: &str) -> Result<Self> {
        let form = match driver {
            CgroupDriver::Cgroupfs => read_path(text),
            CgroupDriver::Systemd => read_unit(text),
        };
        let refuse = |rule| {
            let text = printable(text);
            let message =
                format!("cgroupsPath \"{text}\" does not suit the {driver} driver: {rule}");
            Error::new(ErrorKind::InvalidInput, message)
        };
        Ok(Self { text: text.to_owned(), form: form.map_err(refuse)? })
    }

    /// The unit `prefix-name.scope` in `slice`, or in the manager's default slice if that is empty.
    pub fn systemd(slice: &str, prefix: &str, name: &str) -> Result<Self> {
        Self::new(CgroupDriver::Systemd, &format!("{slice}:{prefix}:{name}"))
    }

    /// The driver that it is for.
    pub fn driver(&self) -> CgroupDriver {
        match self.form {
            Form::Path => CgroupDriver::Cgroupfs,
            Form::Unit { .. } => CgroupDriver::Systemd,
        }
    }

    /// Its text in a config.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The systemd unit, for that driver.
    pub fn unit(&self) -> Option<&str> {
        match &self.form {
            Form::Path => None,
            Form::Unit { unit, .. } => Some(unit),
        }
    }

    /// The cgroup's directory, where cgroup v2 is mounted at `mount_point`.
    ///
    /// With systemd, crun runs the process one level further down, in `container`.
    ///
    /// # Errors
    ///
    /// `Unsupported` for a relative path, whose place is the runtime's choice.
    pub fn directory(&self, mount_point: impl AsRef<Path>) -> Result<PathBuf> {
        self.below(mount_point.as_ref(), "system.slice")
    }

    /// The same for a rootless runtime, whose units are below the user's own systemd.
    ///
    /// `manager` is that systemd's cgroup, such as
    /// `/sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the path is not for the systemd driver.
    pub fn user_directory(&self, manager: impl AsRef<Path>) -> Result<PathBuf> {
        if self.form == Form::Path {
            let message = format!("cgroupsPath \"{self}\" names no systemd unit");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.below(manager.as_ref(), "user.slice")
    }

    fn below(&self, top: &Path, default_slice: &str) -> Result<PathBuf> {
        match &self.form {
            Form::Path if self.text.starts_with('/') => {
                Ok(top.iter().chain(Path::new(&self.text).iter().skip(1)).collect())
            }
            Form::Path => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "cgroupsPath \"{self}\" is relative, so its place depends on the runtime: start it with /"
                ),
            )),
            // A slice's name alone says where it is.
            Form::Unit { unit, .. } if unit.ends_with(".slice") => {
                Ok(top.join(slice_directory(unit)))
            }
            Form::Unit { slice, unit } => {
                let slice = if slice.is_empty() { default_slice } else { slice };
                Ok(top.join(slice_directory(slice)).join(unit_directory(unit)))
            }
        }
    }
}

impl fmt::Display for CgroupsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(&self.text).fmt(f)
    }
}
