use std::fmt;

/// A device number, which identifies a device or a filesystem.
///
/// It is displayed and serialized as `major:minor`.
///
/// ```
/// let device = nodekit_types::Device::new(8, 1);
/// assert_eq!((device.major(), device.minor()), (8, 1));
/// assert_eq!(device.to_string(), "8:1");
/// ```
#[doc(alias("dev_t", "st_dev", "makedev"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device {
    major: u32,
    minor: u32,
}

impl Device {
    /// Creates a device number from its major and minor numbers.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Decodes a Linux `dev_t`, such as the `st_dev` or `st_rdev` field of stat(2).
    ///
    /// ```
    /// assert_eq!(nodekit_types::Device::from_raw(0x1_2341_0356).to_string(), "259:1193046");
    /// ```
    pub const fn from_raw(dev: u64) -> Self {
        let major = (dev >> 8 & 0xfff) | (dev >> 32 & 0xffff_f000);
        let minor = (dev & 0xff) | (dev >> 12 & 0xffff_ff00);
        Self::new(major as u32, minor as u32)
    }

    /// Returns the major number. It is 0 for a filesystem that has no block device.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// Returns the minor number.
    pub const fn minor(self) -> u32 {
        self.minor
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.major, self.minor)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Device {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
