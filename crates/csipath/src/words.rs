//! Enums that are written as one word.

use crate::{Error, Result};

/// Declares such an enum, with `Display` and `Serialize`. With `as "what"` it also gets `FromStr`,
/// which takes each variant's word and those after `|`.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident as $what:literal {
        $($(#[$doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)*
    }) => {
        words!($(#[$meta])* pub enum $name { $($(#[$doc])* $variant = $word,)* });

        /// Letter case, `-` and `_` make no difference.
        impl std::str::FromStr for $name {
            type Err = crate::Error;

            fn from_str(text: &str) -> crate::Result<Self> {
                crate::words::find($what, text, &[$((Self::$variant, &[$word $(, $alias)*])),*])
            }
        }
    };
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident = $word:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            /// The word that it prints as.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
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
    };
}
pub(crate) use words;

fn letters(word: &str) -> impl Iterator<Item = u8> {
    word.trim().bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}

pub(crate) fn find<T: Copy>(what: &str, text: &str, table: &[(T, &[&str])]) -> Result<T> {
    let is_meant = |word: &&str| letters(word).eq(letters(text));
    let found = table.iter().find(|(_, words)| words.iter().any(is_meant));
    found.map(|(value, _)| *value).ok_or_else(|| {
        let known: Vec<_> = table.iter().map(|(_, words)| words[0]).collect();
        Error::invalid(format!("{text:?} is not {what}; use one of {}", known.join(", ")))
    })
}
