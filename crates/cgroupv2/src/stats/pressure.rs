//! Pressure stall information.

use std::time::Duration;

use crate::text::{first_word, lines, number, split_once, words};

/// A resource that tasks can be stalled on. See [`Pressure`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PressureResource {
    /// The CPU, in `cpu.pressure`.
    Cpu,
    /// Memory, in `memory.pressure`.
    Memory,
    /// Block I/O, in `io.pressure`.
    Io,
    /// Interrupts, in `irq.pressure`, which has only [`Pressure::full`]. Requires Linux 6.1 with
    /// IRQ time accounting.
    Irq,
}

impl PressureResource {
    pub(super) const ALL: [Self; 4] = [Self::Cpu, Self::Memory, Self::Io, Self::Irq];

    pub(crate) fn file(self) -> &'static str {
        match self {
            Self::Cpu => "cpu.pressure",
            Self::Memory => "memory.pressure",
            Self::Io => "io.pressure",
            Self::Irq => "irq.pressure",
        }
    }
}

/// The pressure stall information (PSI) in one `*.pressure` file.
///
/// ```
/// use cgroupv2::{PressureResource, Stats};
///
/// let text = b"some avg10=1.50 avg60=0.30 avg300=0.00 total=52000\n";
/// let stats = Stats::parse([("io.pressure", &text[..])])?;
/// let stall = stats.pressure(PressureResource::Io).unwrap().some().unwrap();
/// assert_eq!(stall.avg10(), Some(1.5));
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias("PSI", "PSIStats", "cpu.pressure", "memory.pressure", "io.pressure"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Pressure {
    some: Option<Stall>,
    full: Option<Stall>,
}

impl Pressure {
    /// Returns the `some` line: the time in which at least one task was stalled.
    pub fn some(&self) -> Option<&Stall> {
        self.some.as_ref()
    }

    /// Returns the `full` line: the time in which all non-idle tasks were stalled at once.
    pub fn full(&self) -> Option<&Stall> {
        self.full.as_ref()
    }

    pub(crate) fn parse(text: &[u8], skip: &mut dyn FnMut(&[u8])) -> Option<Self> {
        let (mut some, mut full) = (None, None);
        for line in lines(text) {
            match first_word(line) {
                (b"some", rest) if some.is_none() => some = Some(Stall::parse(rest, skip)),
                (b"full", rest) if full.is_none() => full = Some(Stall::parse(rest, skip)),
                _ => skip(line),
            }
        }
        some.or(full).map(|_| Self { some, full })
    }
}

/// One line of a `*.pressure` file. See [`Pressure`] for an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    /// In hundredths of a percent.
    averages: [Option<u32>; 3],
    pub(super) total: Option<u64>,
}

impl Stall {
    /// Returns the percentage of the last 10 seconds in which tasks were stalled.
    pub fn avg10(&self) -> Option<f64> {
        self.average(0)
    }

    /// Returns the percentage of the last minute in which tasks were stalled.
    pub fn avg60(&self) -> Option<f64> {
        self.average(1)
    }

    /// Returns the percentage of the last five minutes in which tasks were stalled.
    pub fn avg300(&self) -> Option<f64> {
        self.average(2)
    }

    /// Returns the total stall time since the cgroup was created.
    pub fn total(&self) -> Option<Duration> {
        self.total.map(Duration::from_micros)
    }

    fn average(&self, index: usize) -> Option<f64> {
        self.averages[index].map(|hundredths| f64::from(hundredths) / 100.0)
    }

    fn parse(text: &[u8], skip: &mut dyn FnMut(&[u8])) -> Self {
        let mut stall = Self::default();
        for word in words(text) {
            let understood = match split_once(word, b'=') {
                Some((b"avg10", value)) => set_once(&mut stall.averages[0], hundredths(value)),
                Some((b"avg60", value)) => set_once(&mut stall.averages[1], hundredths(value)),
                Some((b"avg300", value)) => set_once(&mut stall.averages[2], hundredths(value)),
                Some((b"total", value)) => set_once(&mut stall.total, number(value)),
                _ => false,
            };
            if !understood {
                skip(word);
            }
        }
        stall
    }
}

/// Stores `value`, unless the field is set already. Returns whether it stored a value.
fn set_once<T>(field: &mut Option<T>, value: Option<T>) -> bool {
    field.is_none() && value.map(|value| field.insert(value)).is_some()
}

/// Parses a percentage such as `1.50` into hundredths of a percent.
fn hundredths(word: &[u8]) -> Option<u32> {
    let (whole, fraction) = split_once(word, b'.').unwrap_or((word, b"0"));
    let fraction = match fraction.len() {
        1 => number(fraction)? * 10,
        2 => number(fraction)?,
        _ => return None,
    };
    number(whole)?.checked_mul(100)?.checked_add(fraction)?.try_into().ok()
}
