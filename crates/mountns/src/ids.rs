//! The numbers by which the kernel names mounts, peer groups and devices.

use std::fmt;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// The number as mountinfo shows it.
            pub fn get(self) -> u32 {
                self.0
            }
        }

        impl From<u32> for $name {
            fn from(number: u32) -> Self {
                Self(number)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A mount's id. It is unique across namespaces, and is reused after an unmount.
    MountId
}

number! {
    /// A peer group's id, which means the same in every namespace.
    PeerGroup
}

/// The device number of a filesystem, or of a device node. It prints as `major:minor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device {
    major: u32,
    minor: u32,
}

impl Device {
    /// The device with these numbers.
    pub fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The device with this `st_dev` or `st_rdev`.
    pub fn from_raw(dev: u64) -> Self {
        Self::new(rustix::fs::major(dev), rustix::fs::minor(dev))
    }

    /// The major number, 0 for a filesystem with no block device of its own.
    pub fn major(self) -> u32 {
        self.major
    }

    /// The minor number.
    pub fn minor(self) -> u32 {
        self.minor
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.major, self.minor)
    }
}
