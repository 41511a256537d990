//! CSI's `map<string, string>`.

use std::collections::BTreeMap;

/// Parameters, a context, or the segments of a topology.
///
/// ```
/// let topology = csicontroller::Map::from([("zone".into(), "a".into())]);
/// ```
pub type Map = BTreeMap<String, String>;

pub(crate) fn collect(
    pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
) -> Map {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}
