use std::collections::BTreeMap;
use std::fmt;

/// A part of the cluster, such as `region=r1,zone=a`, as in CSI's `Topology`.
///
/// The plugin defines the keys and reports them for each node. Swarm's node labels are unrelated.
///
/// ```
/// let topology = csiswarm::Topology::from_iter([("zone", "a"), ("region", "r1")]);
/// assert_eq!(topology.to_string(), "region=r1,zone=a");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topology(pub(crate) BTreeMap<String, String>);

impl Topology {
    /// Returns the keys and values, sorted by key.
    pub fn segments(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Topology {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(segments: I) -> Self {
        Self(segments.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<_> = self.segments().map(|(key, value)| [key, value].join("=")).collect();
        f.write_str(&segments.join(","))
    }
}
