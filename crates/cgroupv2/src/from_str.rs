//! Parsing the plain values from a user's text.

use std::str::FromStr;

use crate::text::{number, quoted};
use crate::{Bytes, Controller, Controllers, Error, IdSet, PageSize, Result};

/// Returns the items of a list that is separated by commas or white space.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// Parses the kernel's name for a controller, ignoring case.
impl FromStr for Controller {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        Self::ALL.into_iter().find(|known| known.as_str() == name).ok_or_else(|| {
            let hint = match name.as_str() {
                "blkio" => "cgroup v2 calls it io",
                "cpuacct" => "cgroup v2 accounts for CPU time without a controller",
                "devices" | "freezer" => "cgroup v2 has that feature without a controller",
                _ => &format!("the controllers are {}", Controllers::from(Self::ALL)),
            };
            Error::invalid(format!("{} is not a cgroup v2 controller: {hint}", quoted(text.trim())))
        })
    }
}

/// Parses names that are separated by commas or spaces.
impl FromStr for Controllers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        items(text).map(Controller::from_str).collect()
    }
}

/// Parses numbers and ranges that are separated by commas or spaces, in any order.
impl FromStr for IdSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = |digits: &str| u32::try_from(number(digits.as_bytes())?).ok();
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            id(first).zip(id(last)).filter(|(first, last)| first <= last).ok_or_else(|| {
                let why = format!("{} is neither a number nor an ascending range", quoted(item));
                Error::invalid(format!("{} is not a list such as 0-3,8: {why}", quoted(text)))
            })
        };
        items(text).map(range).collect::<Result<_>>().map(Self::from_ranges)
    }
}

/// Parses digits followed by `KB`, `MB` or `GB`, in capitals as the OCI runtime spec requires.
impl FromStr for PageSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = Self::UNITS.into_iter().find_map(|(name, unit)| {
            let digits = text.strip_suffix(name).filter(|digits| !digits.starts_with('0'))?;
            number(digits.as_bytes())?.checked_mul(unit)
        });
        bytes.map(|bytes| Self(Bytes::new(bytes))).ok_or_else(|| {
            let hint = "write digits followed by KB, MB or GB, such as 2MB";
            Error::invalid(format!("{} is not a huge page size: {hint}", quoted(text)))
        })
    }
}
