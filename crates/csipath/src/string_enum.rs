//! Enums whose variants have a name in text.

use crate::{Error, Result};

/// Declares an enum that has `as_str`, `Display` and `Serialize`.
///
/// With `as "a noun"` it also has `FromStr`, which accepts each variant's name and the aliases
/// after `|`. The noun is used in the error.
macro_rules! string_enum {
    ($(#[$meta:meta])* pub enum $name:ident $(as $noun:literal)? {
        $($(#[$doc:meta])* $variant:ident = $text:literal $(| $alias:literal)*,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// Every variant in order, with its name followed by its aliases.
            pub(crate) const NAMES: &[(Self, &[&str])] =
                &[$((Self::$variant, &[$text $(, $alias)*])),*];

            /// Returns the name that `Display` prints.
            pub fn as_str(self) -> &'static str {
                Self::NAMES[self as usize].1[0]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        #[cfg(feature = "serde")]
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        $(
        /// Parses a name, ignoring case, `-` and `_`. An unknown name is `InvalidInput`.
        impl std::str::FromStr for $name {
            type Err = crate::Error;

            fn from_str(text: &str) -> crate::Result<Self> {
                crate::string_enum::parse(Self::NAMES, $noun, text)
            }
        })?
    };
}
pub(crate) use string_enum;

/// Returns the variant whose name is exactly `text`, as it must be in a path.
pub(crate) fn find_exact<T: Copy>(table: &[(T, &[&str])], text: &str) -> Option<T> {
    table.iter().find(|(_, names)| names[0] == text).map(|(variant, _)| *variant)
}

fn normalize(name: &str) -> impl Iterator<Item = u8> {
    name.trim().bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}

pub(crate) fn parse<T: Copy>(table: &[(T, &[&str])], noun: &str, text: &str) -> Result<T> {
    for (variant, names) in table {
        if names.iter().any(|name| normalize(name).eq(normalize(text))) {
            return Ok(*variant);
        }
    }
    let known: Vec<_> = table.iter().map(|(_, names)| names[0]).collect();
    Err(Error::invalid(format!("{text:?} is not {noun}; use one of {}", known.join(", "))))
}
