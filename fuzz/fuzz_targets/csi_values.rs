//! A value that parses prints as text that parses to the same value, and an error is one line.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use csipath::kubelet::{self, HandleHash, VolData};
use csipath::{AccessMode, AccessType, Endpoint, Version, nomad, swarm};

fn round_trip<T: FromStr<Err = csipath::Error> + Display + Debug + PartialEq>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse::<T>().unwrap(), value),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(data) = VolData::parse(bytes) {
        assert!(!data.driver().is_empty() && !data.volume_handle().is_empty());
        assert_eq!(VolData::parse(&serde_json::to_vec(&data).unwrap()).unwrap(), data);
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    round_trip::<AccessMode>(text);
    round_trip::<AccessType>(text);
    round_trip::<Endpoint>(text);
    round_trip::<HandleHash>(text);
    round_trip::<Version>(text);
    round_trip::<kubelet::AccessMode>(text);
    round_trip::<nomad::Usage>(text);
    round_trip::<swarm::Sharing>(text);
});
