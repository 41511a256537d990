//! Serialising the plain values in the form that interface files use.

use serde::{Serialize, Serializer};

use crate::{Controller, DeviceRule, IdSet, Limit, PageSize};

impl<T: Serialize> Serialize for Limit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::Max => serializer.serialize_str("max"),
        }
    }
}

macro_rules! serialize_as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

serialize_as_text!(PageSize, IdSet, Controller, DeviceRule);
