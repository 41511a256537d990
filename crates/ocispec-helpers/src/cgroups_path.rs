//! `linux.cgroupsPath`, for each cgroup driver.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nodekit_types::text::printable;

use crate::ErrorKind::{InvalidInput, Unsupported};
use crate::{Error, Result};

/// The longest name of a directory, and of a systemd unit.
const MAX_NAME: usize = 255;

/// How a runtime creates cgroups. This is one of the runtime's flags, and is not in the config.
///
/// ```
/// use ocispec_helpers::{CgroupDriver, CgroupsPath};
///
/// let driver: CgroupDriver = "cgroupfs".parse()?;
/// assert!(CgroupsPath::new(driver, "/jobs/web").is_ok());
/// assert!(CgroupsPath::new(driver, "jobs.slice:driver:web").is_err());
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CgroupDriver {
    /// The runtime creates the directories itself. This is the default of runc and crun.
    Cgroupfs,
    /// The runtime asks systemd for a unit (`--systemd-cgroup`).
    #[doc(alias("systemd-cgroup", "SystemdCgroup"))]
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

/// Parses `cgroupfs` or `systemd`, in any letter case.
impl FromStr for CgroupDriver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "cgroupfs" => Ok(Self::Cgroupfs),
            "systemd" => Ok(Self::Systemd),
            _ => InvalidInput.fail(format!("\"{}\" is not cgroupfs or systemd", printable(name))),
        }
    }
}

/// A `linux.cgroupsPath` that is valid for its cgroup driver.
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
    /// `None` for the cgroupfs driver.
    unit: Option<Unit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Unit {
    /// Empty for the manager's default slice.
    slice: String,
    name: String,
}

fn check_unit_name(name: &str) -> Result<(), &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.\\".contains(c);
    match name {
        _ if name.len() > MAX_NAME => Err("a unit name can have at most 255 bytes"),
        _ if !name.chars().all(allowed) => {
            Err("a unit name can have only letters, digits and -_.\\")
        }
        _ => Ok(()),
    }
}

fn check_slice(slice: &str) -> Result<(), &'static str> {
    check_unit_name(slice)?;
    match slice.strip_suffix(".slice") {
        None => Err("a slice name must end in .slice"),
        Some(stem) if stem != "-" && stem.split('-').any(str::is_empty) => {
            Err("a slice name cannot start or end with a dash, or have two in a row")
        }
        Some(_) => Ok(()),
    }
}

fn read_unit(text: &str) -> Result<Unit, &'static str> {
    let [slice, prefix, name] = text.splitn(4, ':').collect::<Vec<_>>()[..] else {
        return Err("it must be slice:prefix:name, such as system.slice:runc:web");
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
    Ok(Unit { slice: slice.to_owned(), name: unit })
}

fn check_path(text: &str) -> Result<(), &'static str> {
    let names = || text.split('/');
    let is_unit = |name: &str| {
        let slice = name.split(':').next().unwrap_or_default();
        name.matches(':').count() == 2 && (slice.is_empty() || slice.ends_with(".slice"))
    };
    match text {
        _ if names().any(is_unit) => Err("slice:prefix:name is the systemd driver's form"),
        _ if names().any(|name| name == "..") => Err("a cgroup path cannot contain .."),
        _ if text.contains(['\0', '\n']) => Err("a cgroup name cannot contain a newline or NUL"),
        _ if names().any(|name| name.len() > MAX_NAME) => {
            Err("a cgroup name can have at most 255 bytes")
        }
        _ if names().all(|name| matches!(name, "" | ".")) => {
            Err("it names no cgroup below the root")
        }
        _ => Ok(()),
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
    /// Parses `text` as a runtime with this driver does.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the text is in the other driver's form, or is valid for neither driver.
    pub fn new(driver: CgroupDriver, text: &str) -> Result<Self> {
        let unit = match driver {
            CgroupDriver::Cgroupfs => check_path(text).map(|()| None),
            CgroupDriver::Systemd => read_unit(text).map(Some),
        };
        let invalid = |rule| {
            let text = printable(text);
            format!("cgroupsPath \"{text}\" is not valid for the {driver} driver: {rule}")
        };
        let unit = unit.map_err(|rule| Error::new(InvalidInput, invalid(rule)))?;
        Ok(Self { text: text.to_owned(), unit })
    }

    /// Names the unit `prefix-name.scope` in `slice`. An empty `slice` is the manager's default.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `name` is empty, or if systemd would refuse the slice or the unit's name.
    pub fn systemd(slice: &str, prefix: &str, name: &str) -> Result<Self> {
        Self::new(CgroupDriver::Systemd, &format!("{slice}:{prefix}:{name}"))
    }

    /// Returns the driver that the path is for.
    pub fn driver(&self) -> CgroupDriver {
        if self.unit.is_some() { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs }
    }

    /// Returns the path as it is written in a config.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the name of the systemd unit, or `None` for the cgroupfs driver.
    pub fn unit(&self) -> Option<&str> {
        Some(&self.unit.as_ref()?.name)
    }

    /// Returns the cgroup's directory, given that cgroup v2 is mounted at `mount_point`.
    ///
    /// With systemd, crun runs the process one level further down, in `container`.
    ///
    /// # Errors
    ///
    /// `Unsupported` for a relative path, because each runtime resolves it differently.
    #[doc(alias = "ExpandSlice")]
    pub fn directory(&self, mount_point: impl AsRef<Path>) -> Result<PathBuf> {
        self.below(mount_point.as_ref(), "system.slice")
    }

    /// Returns the cgroup's directory under a rootless runtime, which uses the user's own systemd.
    ///
    /// `manager` is that systemd's cgroup, such as
    /// `/sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the path is not for the systemd driver.
    pub fn user_directory(&self, manager: impl AsRef<Path>) -> Result<PathBuf> {
        if self.unit.is_none() {
            return InvalidInput.fail(format!("cgroupsPath \"{self}\" names no systemd unit"));
        }
        self.below(manager.as_ref(), "user.slice")
    }

    fn below(&self, top: &Path, default_slice: &str) -> Result<PathBuf> {
        match &self.unit {
            None if self.text.starts_with('/') => {
                Ok(top.iter().chain(Path::new(&self.text).iter().skip(1)).collect())
            }
            None => Unsupported.fail(format!(
                "cgroupsPath \"{self}\" is relative, so its directory depends on the runtime: \
                 start it with /"
            )),
            // A slice's name alone says where it is.
            Some(unit) if unit.name.ends_with(".slice") => {
                Ok(top.join(slice_directory(&unit.name)))
            }
            Some(Unit { slice, name }) => {
                let slice = if slice.is_empty() { default_slice } else { slice };
                Ok(top.join(slice_directory(slice)).join(unit_directory(name)))
            }
        }
    }
}

impl fmt::Display for CgroupsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(&self.text).fmt(f)
    }
}
