//! Device rules as data.

use std::fmt;
use std::str::FromStr;

use crate::text::{number, quoted};
use crate::{Device, Error, Result};

/// The type of a device node. See [`DeviceRules`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    /// A block device, written `b`.
    Block,
    /// A character device, written `c`.
    Char,
}

bitflags::bitflags! {
    /// The access to a device node, written as letters of `rwm`. See [`DeviceRules`] for an
    /// example.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct DeviceAccess: u8 {
        /// `m`: create it with `mknod(2)`.
        const MKNOD = 1;
        /// `r`: open it for reading.
        const READ = 2;
        /// `w`: open it for writing.
        const WRITE = 4;
    }
}

const LETTERS: [(char, DeviceAccess); 3] =
    [('r', DeviceAccess::READ), ('w', DeviceAccess::WRITE), ('m', DeviceAccess::MKNOD)];

impl fmt::Display for DeviceAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut held = LETTERS.iter().filter(|(_, access)| self.contains(*access));
        held.try_for_each(|(letter, _)| write!(f, "{letter}"))
    }
}

/// Parses letters of `rwm`, in any order. An empty string means no access.
impl FromStr for DeviceAccess {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let access = |c: char| LETTERS.iter().find(|(letter, _)| letter.eq_ignore_ascii_case(&c));
        let all: Option<Self> = text.trim().chars().map(|c| Some(access(c)?.1)).collect();
        all.ok_or_else(|| {
            Error::invalid(format!("{} is not a device access: use r, w and m", quoted(text)))
        })
    }
}

/// A rule that allows or denies access to devices. It matches every device until a setter narrows
/// it.
///
/// ```
/// use cgroupv2::{DeviceAccess, DeviceKind, DeviceRule};
///
/// let null = DeviceRule::allow(DeviceAccess::READ).kind(DeviceKind::Char).major(1).minor(3);
/// assert_eq!(null, "allow c 1:3 r".parse()?);
/// assert_eq!(DeviceRule::deny(DeviceAccess::all()).to_string(), "deny a *:* rwm");
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceRule {
    pub(super) allow: bool,
    pub(super) access: DeviceAccess,
    pub(super) kind: Option<DeviceKind>,
    pub(super) major: Option<u32>,
    pub(super) minor: Option<u32>,
}

impl DeviceRule {
    /// Creates a rule that allows `access`.
    pub fn allow(access: DeviceAccess) -> Self {
        Self { allow: true, access, kind: None, major: None, minor: None }
    }

    /// Creates a rule that denies `access`.
    pub fn deny(access: DeviceAccess) -> Self {
        Self { allow: false, ..Self::allow(access) }
    }

    /// Matches only this type of device node.
    #[must_use]
    pub fn kind(self, kind: DeviceKind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Matches only this major number.
    #[must_use]
    pub fn major(self, major: u32) -> Self {
        Self { major: Some(major), ..self }
    }

    /// Matches only this minor number.
    #[must_use]
    pub fn minor(self, minor: u32) -> Self {
        Self { minor: Some(minor), ..self }
    }

    fn matches(&self, kind: DeviceKind, device: Device) -> bool {
        self.kind.is_none_or(|own| own == kind)
            && self.major.is_none_or(|own| own == device.major())
            && self.minor.is_none_or(|own| own == device.minor())
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let allow = match words.next()? {
            "allow" => true,
            "deny" => false,
            _ => return None,
        };
        let kind = match words.next()? {
            "a" => None,
            "b" => Some(DeviceKind::Block),
            "c" => Some(DeviceKind::Char),
            _ => return None,
        };
        let part = |word: &str| match word {
            "*" => Some(None),
            _ => u32::try_from(number(word.as_bytes())?).ok().map(Some),
        };
        let (major, minor) = words.next()?.split_once(':')?;
        let access = match words.next()? {
            "-" => DeviceAccess::empty(),
            letters => letters.parse().ok()?,
        };
        let rule = Self { allow, access, kind, major: part(major)?, minor: part(minor)? };
        words.next().is_none().then_some(rule)
    }
}

impl fmt::Display for DeviceRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.allow { "allow" } else { "deny" };
        let kind = match self.kind {
            None => 'a',
            Some(DeviceKind::Block) => 'b',
            Some(DeviceKind::Char) => 'c',
        };
        let part = |number: Option<u32>| number.map_or("*".to_owned(), |n| n.to_string());
        let none = if self.access.is_empty() { "-" } else { "" };
        write!(f, "{verb} {kind} {}:{} {}{none}", part(self.major), part(self.minor), self.access)
    }
}

impl FromStr for DeviceRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(&text.to_ascii_lowercase()).ok_or_else(|| {
            Error::invalid(format!("{} is not a rule such as \"allow c 1:* rw\"", quoted(text)))
        })
    }
}

/// A list of device rules. For each of read, write and mknod, the last rule that matches decides,
/// and an access that no rule matches is denied.
///
/// ```
/// use cgroupv2::{Device, DeviceAccess, DeviceKind, DeviceRule, DeviceRules};
///
/// let gpus = DeviceRule::allow(DeviceAccess::READ | DeviceAccess::WRITE);
/// let rules = DeviceRules::standard().rule(gpus.kind(DeviceKind::Char).major(195));
/// assert!(rules.allows(DeviceKind::Char, Device::new(195, 0), DeviceAccess::WRITE));
/// assert!(!rules.allows(DeviceKind::Block, Device::new(8, 0), DeviceAccess::READ));
/// ```
#[doc(alias("devices.allow", "devices.deny", "BPF_CGROUP_DEVICE"))]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct DeviceRules(Vec<DeviceRule>);

impl DeviceRules {
    /// The largest number of rules that can be applied.
    pub const MAX_RULES: usize = 1000;

    /// Creates an empty list, which denies everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a list that allows the default devices of the OCI runtime spec: `null`, `zero`,
    /// `full`, `random`, `urandom`, `tty`, `ptmx` and pseudo-terminals.
    pub fn standard() -> Self {
        let char = DeviceRule::allow(DeviceAccess::all()).kind(DeviceKind::Char);
        let nodes = [(1, 3), (1, 5), (1, 7), (1, 8), (1, 9), (5, 0), (5, 2)];
        let nodes = nodes.into_iter().map(|(major, minor)| char.major(major).minor(minor));
        nodes.chain([char.major(136)]).collect()
    }

    /// Adds a rule, which overrides those before it.
    #[must_use]
    pub fn rule(mut self, rule: DeviceRule) -> Self {
        self.0.push(rule);
        self
    }

    /// Returns the rules, in order.
    pub fn rules(&self) -> &[DeviceRule] {
        &self.0
    }

    /// Returns whether these rules allow all of `access`. In the kernel, the rules of the cgroup's
    /// ancestors must allow it too.
    pub fn allows(&self, kind: DeviceKind, device: Device, access: DeviceAccess) -> bool {
        let mut pending = access;
        for rule in self.0.iter().rev().filter(|rule| rule.matches(kind, device)) {
            if rule.allow {
                pending -= rule.access;
                if pending.is_empty() {
                    return true;
                }
            } else if pending.intersects(rule.access) {
                return false;
            }
        }
        false
    }
}

impl FromIterator<DeviceRule> for DeviceRules {
    fn from_iter<I: IntoIterator<Item = DeviceRule>>(rules: I) -> Self {
        Self(rules.into_iter().collect())
    }
}

impl Extend<DeviceRule> for DeviceRules {
    fn extend<I: IntoIterator<Item = DeviceRule>>(&mut self, rules: I) {
        self.0.extend(rules);
    }
}
