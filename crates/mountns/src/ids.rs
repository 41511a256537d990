//! The numbers that identify mounts and peer groups.

use std::fmt;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// Returns the number, as mountinfo shows it.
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
    /// A mount ID, the first field of mountinfo.
    ///
    /// It is unique across namespaces, and the kernel reuses it after an unmount.
    /// [`Mount`](crate::Mount) has an example.
    MountId
}

number! {
    /// A peer group ID, such as the 7 in `shared:7` or `master:7`.
    ///
    /// It means the same group in every namespace. [`Mount`](crate::Mount) has an example.
    PeerGroup
}
