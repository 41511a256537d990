//! The serialised form of statistics: the kernel's names, in the kernel's units.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Counters, CpuStats, IoDeviceStats, IoStats, Pressure, Resource, Stall, Stats};

/// A map of what the function's iterator gives.
struct Map<F>(F);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)>, F: Fn() -> I> Serialize for Map<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn entry<M: SerializeMap>(
            map: &mut M,
            key: &str,
            value: Option<impl Serialize>,
        ) -> Result<(), M::Error> {
            value.map_or(Ok(()), |value| map.serialize_entry(key, &value))
        }
        let hugetlb = || self.hugetlb().map(|stats| (stats.size(), stats));
        let pressure = || {
            let name = |resource: Resource| resource.file().trim_end_matches(".pressure");
            Resource::ALL.into_iter().filter_map(move |r| Some((name(r), self.pressure(r)?)))
        };
        let mut skipped: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        self.skipped().for_each(|(file, text)| skipped.entry(file).or_default().push(text));

        let mut map = serializer.serialize_map(None)?;
        entry(&mut map, "cpu", self.cpu())?;
        entry(&mut map, "memory", self.memory())?;
        entry(&mut map, "io", self.io())?;
        entry(&mut map, "pids", self.pids())?;
        entry(&mut map, "hugetlb", hugetlb().next().map(|_| Map(hugetlb)))?;
        entry(&mut map, "pressure", pressure().next().map(|_| Map(pressure)))?;
        entry(&mut map, "skipped", Some(skipped).filter(|skipped| !skipped.is_empty()))?;
        map.end()
    }
}

/// A map, or none if there is no key.
impl Serialize for Counters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.non_empty().map(|counters| Map(|| counters.iter())).serialize(serializer)
    }
}

/// The keys of `cpu.stat`, with `quota_usec`, `period_usec` and `weight`.
impl Serialize for CpuStats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.stat.iter().try_for_each(|(key, value)| map.serialize_entry(key, &value))?;
        let limits = [
            ("quota_usec", self.max.map(|(quota, _)| quota)),
            ("period_usec", self.max.map(|(_, period)| period.into())),
            ("weight", self.weight.map(|weight| u64::from(weight).into())),
        ];
        for (key, value) in limits.iter().filter(|(key, _)| self.stat.get(key).is_none()) {
            map.serialize_entry(key, value)?;
        }
        map.end()
    }
}

/// A map from `MAJOR:MINOR` to that disk's counters.
impl Serialize for IoStats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.devices().iter().map(|stats| (stats.device(), stats)))
    }
}

impl Serialize for IoDeviceStats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.stat.iter())
    }
}

impl Serialize for Pressure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("some", self.some()), ("full", self.full())])
    }
}

impl Serialize for Stall {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(4))?;
        map.serialize_entry("avg10", &self.avg10())?;
        map.serialize_entry("avg60", &self.avg60())?;
        map.serialize_entry("avg300", &self.avg300())?;
        map.serialize_entry("total", &self.total)?;
        map.end()
    }
}
