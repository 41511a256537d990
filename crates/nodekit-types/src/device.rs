use std::fmt;

/// The number of a device or of a filesystem. It prints and serialises as `major:minor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device {
    major: u32,
    minor: u32,
}

impl Device {
    /// The device with these numbers.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The device with this `st_dev` or `st_rdev`, as Linux packs it.
    ///
    /// ```
    /// assert_eq!(nodekit_types::Device::from_raw(0x1_2341_0356).to_string(), "259:1193046");
    /// ```
    pub const fn from_raw(dev: u64) -> Self {
        let major = (dev >> 8 & 0xfff) | (dev >> 32 & 0xffff_f000);
        let minor = (dev & 0xff) | (dev >> 12 & 0xffff_ff00);
        Self::new(major as u32, minor as u32)
    }

    /// The driver's number, 0 for a filesystem with no block device of its own.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// The number within the driver.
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
