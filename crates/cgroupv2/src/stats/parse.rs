//! Which files make up [`Stats`], and how each is parsed into it in place.

use std::collections::BTreeSet;

use crate::text::{self, first_word, lines, number, split_once, words};
use crate::{
    Bytes, Counters, HugetlbStats, IoStats, Limit, PageSize, Pressure, PressureResource, Result,
    Stats,
};

bitflags::bitflags! {
    /// The files that a sampler reads.
    ///
    /// ```
    /// use cgroupv2::{Sampler, Sources};
    ///
    /// let sampler = Sampler::new(Sources::MEMORY | Sources::LIMITS);
    /// ```
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Sources: u32 {
        /// `cpu.stat`.
        const CPU = 1;
        /// `memory.current`, `memory.stat`, and the files of peaks, swap and events.
        const MEMORY = 1 << 1;
        /// `io.stat`.
        const IO = 1 << 2;
        /// `pids.current`, `pids.peak` and `pids.events`.
        const PIDS = 1 << 3;
        /// The usage and the events of each huge page size.
        const HUGETLB = 1 << 4;
        /// `cpu.pressure`, `memory.pressure` and `io.pressure`.
        const PRESSURE = 1 << 5;
        /// `irq.pressure`, which few kernels have.
        const IRQ_PRESSURE = 1 << 6;
        /// The limits of the selected controllers, such as `memory.max`.
        const LIMITS = 1 << 7;
    }
}

/// Returns the huge page sizes that occur in these file names.
pub(super) fn sizes_in<'a>(names: impl Iterator<Item = &'a str>) -> BTreeSet<PageSize> {
    names
        .filter_map(|name| name.strip_prefix("hugetlb.")?.split('.').next()?.parse().ok())
        .collect()
}

type Skip<'a> = &'a mut dyn FnMut(&[u8]);

/// Reads the named file into the buffer. Returns false if there is no such file.
pub(super) type ReadFile<'a> = &'a mut dyn FnMut(&str, &mut Vec<u8>) -> Result<bool>;

struct Parser<'a> {
    read: ReadFile<'a>,
    text: &'a mut Vec<u8>,
    skipped: &'a mut Vec<(String, String)>,
    with_limits: bool,
}

impl Parser<'_> {
    fn parse<T>(&mut self, name: &str, parse: impl FnOnce(Option<&[u8]>, Skip) -> T) -> Result<T> {
        const MAX_SKIPPED: usize = 1000;
        self.text.clear();
        let exists = (self.read)(name, self.text)?;
        self.text.make_ascii_lowercase();
        Ok(parse(exists.then_some(self.text), &mut |text| {
            if self.skipped.len() < MAX_SKIPPED {
                let start = &text[..text.len().min(200)];
                self.skipped.push((name.to_owned(), String::from_utf8_lossy(start).into_owned()));
            }
        }))
    }

    /// Parses a single-value file.
    fn single<T>(&mut self, name: &str, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        self.parse(name, |text, skip| {
            let mut value = None;
            for line in lines(text?) {
                match parse(line) {
                    Some(parsed) if value.is_none() => value = Some(parsed),
                    _ => skip(line),
                }
            }
            value
        })
    }

    fn limit<T>(&mut self, name: &str, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>> {
        if self.with_limits { self.single(name, parse) } else { Ok(None) }
    }

    fn counters(&mut self, name: &str, counters: &mut Counters) -> Result<()> {
        self.parse(name, |text, skip| {
            counters.fill(lines(text.unwrap_or_default()).map(|l| (l, first_word(l))), skip)
        })
    }
}

fn bytes(word: &[u8]) -> Option<Bytes> {
    number(word).map(Bytes::new)
}

fn byte_limit(word: &[u8]) -> Option<Limit<Bytes>> {
    // For unlimited huge pages, some kernels show the largest size that they can count, not `max`.
    const UNLIMITED: u64 = i64::MAX as u64 - (1 << 36);
    match Limit::parse(word)? {
        Limit::Value(count) if count < UNLIMITED => Some(Bytes::new(count).into()),
        _ => Some(Limit::Max),
    }
}

fn bandwidth(line: &[u8]) -> Option<(Limit<u64>, u64)> {
    let (quota, period) = first_word(line);
    Limit::parse(quota).zip(number(period))
}

impl IoStats {
    fn fill(&mut self, text: Option<&[u8]>, skip: Skip) {
        (self.is_present, self.len) = (text.is_some(), 0);
        for line in lines(text.unwrap_or_default()) {
            // Some kernels omit the newline after an idle disk, as in `7:7 7:6 8:0 rbytes=1`.
            let (mut word, mut rest) = first_word(line);
            let Some(mut device) = text::device(word) else {
                skip(line);
                continue;
            };
            loop {
                let counters = rest;
                (word, rest) = first_word(rest);
                let next = text::device(word);
                if self.len == self.devices.len() {
                    self.devices.push(Default::default());
                }
                let entry = &mut self.devices[self.len];
                self.len += 1;
                let pairs = words(if next.is_some() { b"" } else { counters });
                let pairs = pairs.map(|pair| (pair, split_once(pair, b'=').unwrap_or_default()));
                entry.device = device;
                entry.stat.fill(pairs, skip);
                let Some(next) = next else { break };
                device = next;
            }
        }
        self.sort(skip);
    }

    /// Sorts the disks, and keeps one entry for each.
    fn sort(&mut self, skip: Skip) {
        let devices = &mut self.devices[..self.len];
        devices.sort_unstable_by_key(|entry| (entry.device, entry.stat().is_none()));
        self.len = 0;
        for index in 0..devices.len() {
            if self.len > 0 && devices[self.len - 1].device == devices[index].device {
                skip(devices[index].device.to_string().as_bytes());
            } else {
                devices.swap(self.len, index);
                self.len += 1;
            }
        }
    }
}

impl Stats {
    pub(super) fn set_page_sizes(&mut self, sizes: BTreeSet<PageSize>) {
        self.hugetlb = sizes.into_iter().map(HugetlbStats::new).collect();
    }

    /// Reads and parses the files, with `text` as the buffer. For the same `sources`, it asks for
    /// the same files in the same order.
    pub(super) fn fill(
        &mut self,
        sources: Sources,
        text: &mut Vec<u8>,
        read: ReadFile,
    ) -> Result<()> {
        let Self { cpu, memory, io, pids, hugetlb, pressure, skipped } = self;
        skipped.clear();
        let mut from =
            Parser { read, text, skipped, with_limits: sources.contains(Sources::LIMITS) };
        if sources.contains(Sources::CPU) {
            from.counters("cpu.stat", &mut cpu.stat)?;
            cpu.max = from.limit("cpu.max", bandwidth)?;
            cpu.weight = from.limit("cpu.weight", |word| number(word)?.try_into().ok())?;
        }
        for resource in PressureResource::ALL {
            let flag = if resource == PressureResource::Irq {
                Sources::IRQ_PRESSURE
            } else {
                Sources::PRESSURE
            };
            if sources.contains(flag) {
                pressure[resource as usize] =
                    from.parse(resource.file(), |text, skip| Pressure::parse(text?, skip))?;
            }
        }
        if sources.contains(Sources::MEMORY) {
            memory.current = from.single("memory.current", bytes)?;
            memory.peak = from.single("memory.peak", bytes)?;
            memory.min = from.limit("memory.min", byte_limit)?;
            memory.low = from.limit("memory.low", byte_limit)?;
            memory.high = from.limit("memory.high", byte_limit)?;
            memory.max = from.limit("memory.max", byte_limit)?;
            memory.swap_current = from.single("memory.swap.current", bytes)?;
            memory.swap_peak = from.single("memory.swap.peak", bytes)?;
            memory.swap_max = from.limit("memory.swap.max", byte_limit)?;
            from.counters("memory.stat", &mut memory.stat)?;
            from.counters("memory.events", &mut memory.events)?;
            from.counters("memory.events.local", &mut memory.events_local)?;
        }
        if sources.contains(Sources::IO) {
            from.parse("io.stat", |text, skip| io.fill(text, skip))?;
        }
        if sources.contains(Sources::PIDS) {
            pids.current = from.single("pids.current", number)?;
            pids.peak = from.single("pids.peak", number)?;
            pids.max = from.limit("pids.max", Limit::parse)?;
            from.counters("pids.events", &mut pids.events)?;
        }
        // These come last, because a sampler may learn the sizes after its first sample.
        for size in hugetlb.iter_mut().filter(|_| sources.contains(Sources::HUGETLB)) {
            let [current, max, rsvd_current, rsvd_max, events] = &size.files;
            size.current = from.single(current, bytes)?;
            size.max = from.limit(max, byte_limit)?;
            size.rsvd_current = from.single(rsvd_current, bytes)?;
            size.rsvd_max = from.limit(rsvd_max, byte_limit)?;
            from.counters(events, &mut size.events)?;
        }
        Ok(())
    }
}
