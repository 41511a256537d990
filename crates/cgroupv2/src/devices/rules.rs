//! Device rules as data.

use std::fmt;
use std::str::FromStr;

use crate::error::quoted;
use crate::value::number;
use crate::{Device, Error, ErrorKind, Result};

/// The two kinds of device node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    /// `b`.
    Block,
    /// `c`.
    Char,
}

bitflags::bitflags! {
    /// What may be done with a device node, written as letters of `rwm`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct DeviceAccess: u8 {
        /// `m`: make it with `mknod(2)`.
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

/// Reads letters of `rwm`, in any order. No letter is no access.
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

/// Allows or denies some access to some devices. What is not narrowed matches every device.
///
/// It is written as in `allow c 1:3 rw` or `deny a *:* rwm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceRule {
    pub(super) allow: bool,
    pub(super) access: DeviceAccess,
    pub(super) kind: Option<DeviceKind>,
    pub(super) major: Option<u32>,
    pub(super) minor: Option<u32>,
}

impl DeviceRule {
    /// Allows `access`.
    pub fn allow(access: DeviceAccess) -> Self {
        Self { allow: true, access, kind: None, major: None, minor: None }
    }

    /// Denies `access`.
    pub fn deny(access: DeviceAccess) -> Self {
        Self { allow: false, ..Self::allow(access) }
    }

    /// Only for this kind of node.
    #[must_use]
    pub fn kind(self, kind: DeviceKind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Only for this major number.
    #[must_use]
    pub fn major(self, major: u32) -> Self {
        Self { major: Some(major), ..self }
    }

    /// Only for this minor number.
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
/// and what no rule matches is denied.
///
/// ```
/// use cgroupv2::{Device, DeviceAccess, DeviceKind, DeviceRule, DeviceRules};
///
/// let gpus = DeviceRule::allow(DeviceAccess::READ | DeviceAccess::WRITE);
/// let rules = DeviceRules::standard().rule(gpus.kind(DeviceKind::Char).major(195));
/// assert!(rules.allows(DeviceKind::Char, Device::new(195, 0), DeviceAccess::WRITE));
/// assert!(!rules.allows(DeviceKind::Block, Device::new(8, 0), DeviceAccess::READ));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct DeviceRules(Vec<DeviceRule>);

impl DeviceRules {
    /// The longest list that can be applied.
    pub const MAX_RULES: usize = 1000;

    /// No rule, which denies everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows what the OCI runtime spec promises every container: `null`, `zero`, `full`, `random`,
    /// `urandom`, `tty`, `ptmx` and pseudo-terminals.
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

    /// The rules, in order.
    pub fn rules(&self) -> &[DeviceRule] {
        &self.0
    }

    /// Whether these rules allow all of `access`. The rules of ancestors must allow it too.
    pub fn allows(&self, kind: DeviceKind, device: Device, access: DeviceAccess) -> bool {
        let mut open = access;
        for rule in self.0.iter().rev().filter(|rule| rule.matches(kind, device)) {
            if rule.allow {
                open -= rule.access;
                if open.is_empty() {
                    return true;
                }
            } else if open.intersects(rule.access) {
                return false;
            }
        }
        false
    }

    pub(crate) fn check_length(&self) -> Result<()> {
        if self.0.len() <= Self::MAX_RULES {
            return Ok(());
        }
        let (count, most) = (self.0.len(), Self::MAX_RULES);
        let message = format!("{count} device rules are more than the {most} that can be applied");
        Err(Error::new(ErrorKind::TooLarge, message))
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
