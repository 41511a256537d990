//! The serialised form of statistics: the kernel's names, in the kernel's units.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Counters, CpuStats, IoDeviceStats, IoStats, PressureResource, Stall, Stats};

/// Serialises as a map of the pairs that the function's iterator yields.
struct Map<F>(F);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)>, F: Fn() -> I> Serialize for Map<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hugetlb = || self.hugetlb().map(|stats| (stats.size(), stats));
        let named =
            |of: PressureResource| Some((of.file().strip_suffix(".pressure")?, self.pressure(of)?));
        let pressure = || PressureResource::ALL.into_iter().filter_map(named);
        let mut skipped: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        self.skipped().for_each(|(file, text)| skipped.entry(file).or_default().push(text));

        let mut map = serializer.serialize_map(None)?;
        self.cpu().map_or(Ok(()), |cpu| map.serialize_entry("cpu", cpu))?;
        self.memory().map_or(Ok(()), |memory| map.serialize_entry("memory", memory))?;
        self.io().map_or(Ok(()), |io| map.serialize_entry("io", io))?;
        self.pids().map_or(Ok(()), |pids| map.serialize_entry("pids", pids))?;
        hugetlb().next().map_or(Ok(()), |_| map.serialize_entry("hugetlb", &Map(hugetlb)))?;
        pressure().next().map_or(Ok(()), |_| map.serialize_entry("pressure", &Map(pressure)))?;
        skipped.keys().next().map_or(Ok(()), |_| map.serialize_entry("skipped", &skipped))?;
        map.end()
    }
}

/// Serialises as a map, or as none if there is no key.
impl Serialize for Counters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.non_empty().map(|counters| Map(|| counters.iter())).serialize(serializer)
    }
}

/// Serialises as the keys of `cpu.stat`, with `quota_usec`, `period_usec` and `weight`.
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

/// Serialises as a map from `MAJOR:MINOR` to that disk's counters.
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
