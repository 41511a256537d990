//! Pressure stall information.

use std::time::Duration;

use super::text::{first_word, lines, words};
use crate::value::{number, split_once};

/// Something that tasks can be stalled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// `cpu.pressure`.
    Cpu,
    /// `memory.pressure`.
    Memory,
    /// `io.pressure`.
    Io,
    /// `irq.pressure`, which has only [`Pressure::full`]. Linux 6.1, with IRQ time accounting.
    Irq,
}

impl Resource {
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

/// One `*.pressure` file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    some: Option<Stall>,
    full: Option<Stall>,
}

impl Pressure {
    /// The time in which at least one task was stalled.
    pub fn some(&self) -> Option<&Stall> {
        self.some.as_ref()
    }

    /// The time in which every task that wanted to run was stalled.
    pub fn full(&self) -> Option<&Stall> {
        self.full.as_ref()
    }

    pub(crate) fn parse(text: &[u8], skip: &mut dyn FnMut(&[u8])) -> Option<Self> {
        let mut pressure = Self::default();
        for line in lines(text) {
            match first_word(line) {
                (b"some", rest) if pressure.some.is_none() => {
                    pressure.some = Some(Stall::parse(rest, skip))
                }
                (b"full", rest) if pressure.full.is_none() => {
                    pressure.full = Some(Stall::parse(rest, skip))
                }
                _ => skip(line),
            }
        }
        (pressure.some.is_some() || pressure.full.is_some()).then_some(pressure)
    }
}

/// One line of a `*.pressure` file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall {
    /// In hundredths of a percent.
    averages: [Option<u32>; 3],
    pub(super) total: Option<u64>,
}

impl Stall {
    /// The stalled share of the last 10 seconds, in percent.
    pub fn avg10(&self) -> Option<f64> {
        self.average(0)
    }

    /// The stalled share of the last minute, in percent.
    pub fn avg60(&self) -> Option<f64> {
        self.average(1)
    }

    /// The stalled share of the last five minutes, in percent.
    pub fn avg300(&self) -> Option<f64> {
        self.average(2)
    }

    /// All stalled time since the cgroup was made.
    pub fn total(&self) -> Option<Duration> {
        self.total.map(Duration::from_micros)
    }

    fn average(&self, index: usize) -> Option<f64> {
        self.averages[index].map(|hundredths| f64::from(hundredths) / 100.0)
    }

    fn parse(text: &[u8], skip: &mut dyn FnMut(&[u8])) -> Self {
        fn set<T>(field: &mut Option<T>, value: Option<T>) -> bool {
            field.is_none() && {
                *field = value;
                field.is_some()
            }
        }
        let mut stall = Self::default();
        for word in words(text) {
            let understood = match split_once(word, b'=') {
                Some((b"avg10", value)) => set(&mut stall.averages[0], hundredths(value)),
                Some((b"avg60", value)) => set(&mut stall.averages[1], hundredths(value)),
                Some((b"avg300", value)) => set(&mut stall.averages[2], hundredths(value)),
                Some((b"total", value)) => set(&mut stall.total, number(value)),
                _ => false,
            };
            if !understood {
                skip(word);
            }
        }
        stall
    }
}

fn hundredths(word: &[u8]) -> Option<u32> {
    let (whole, fraction) = split_once(word, b'.').unwrap_or((word, b"0"));
    let fraction = match fraction.len() {
        1 => number(fraction)? * 10,
        2 => number(fraction)?,
        _ => return None,
    };
    number(whole)?.checked_mul(100)?.checked_add(fraction)?.try_into().ok()
}
