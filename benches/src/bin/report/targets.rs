//! The comparisons, and what each is to reach.

use std::fmt;

use nodekit_benches::results::Measure::{self, *};
use nodekit_benches::results::{self, Kind, Server, Suite};

use self::Target::{AtMost, Faster, Floor};

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// The other side takes at least this many times what nodekit does.
    Faster(f64),
    /// nodekit takes at most this many times what the other side does.
    AtMost(f64),
    /// No target: the other side is the least that the work can cost.
    Floor,
}

impl Target {
    pub fn ratio(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Faster(_) => theirs / ours,
            AtMost(_) | Floor => ours / theirs,
        }
    }

    /// How many times better than the target `ratio` is: under 1 for a miss.
    pub fn margin(self, ratio: f64) -> Option<f64> {
        match self {
            Faster(least) => Some(ratio / least),
            AtMost(most) => Some(most / ratio),
            Floor => None,
        }
    }

    pub fn describe(self, ratio: f64) -> String {
        let ratio = crate::three_digits(ratio);
        match self {
            Faster(_) => format!("{ratio}× faster"),
            AtMost(_) | Floor => format!("{ratio}× as much"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Faster(least) => write!(f, "≥ {least}"),
            AtMost(most) => write!(f, "≤ {most}"),
            Floor => Ok(()),
        }
    }
}

/// Some work of nodekit's, and the things that it is held against.
pub struct Work {
    pub suite: Suite,
    pub name: &'static str,
    pub measure: Measure,
    pub beside: &'static [(&'static str, Measure, Target)],
}

/// A call on a directory volume, beside a call that does nothing.
macro_rules! beside_probe {
    ($name:literal, $call:ident, $most:literal) => {
        Work {
            suite: Suite::Calls,
            name: $name,
            measure: Call(Server::Example, results::Call::$call),
            beside: &[
                ("Probe", Probe, AtMost($most)),
                ("bare calls", Call(Server::Bare, results::Call::$call), Floor),
                ("bare, on a thread", Call(Server::BareOnThread, results::Call::$call), Floor),
            ],
        }
    };
}

macro_rules! beside_hostpath {
    ($name:literal, $clients:literal, $least:literal) => {
        Work {
            suite: Suite::Hostpath,
            name: $name,
            measure: Cycle(Server::Example, $clients),
            beside: &[
                ("hostpath", Cycle(Server::Hostpath, $clients), Faster($least)),
                ("bare, on a thread", Cycle(Server::BareOnThread, $clients), Floor),
            ],
        }
    };
}

/// A call on a crowded node, beside the same call on a small one.
macro_rules! crowded {
    ($name:literal, $kind:ident, $call:ident $(, $floor:expr)?) => {
        Work {
            suite: Suite::Crowd,
            name: concat!($name, " among 10,000"),
            measure: Among(10_000, Kind::$kind, results::Call::$call),
            beside: &[("among 100", Among(100, Kind::$kind, results::Call::$call), AtMost(1.5)) $(, $floor)?],
        }
    };
}

pub const WORKS: &[Work] = &[
    Work {
        suite: Suite::Tables,
        name: "parse and index 10,000 lines",
        measure: Parse,
        beside: &[
            ("moby/sys", ParseMoby, Faster(5.0)),
            ("libmount", ParseLibmount, Faster(12.0)),
            ("procfs", ParseProcfs, Faster(12.0)),
            ("a bare scan", ParseFloor, Floor),
        ],
    },
    Work {
        suite: Suite::Tables,
        name: "100,000 lines, fresh process",
        measure: FreshLarge,
        beside: &[("10,000 lines", FreshSmall, AtMost(12.0))],
    },
    Work {
        suite: Suite::Tables,
        name: "100,000 lines, peak memory",
        measure: PeakBytes,
        beside: &[("the text", TextBytes, AtMost(2.0))],
    },
    Work {
        suite: Suite::Tree,
        name: "nodekit mounts, 10,000 lines",
        measure: Tree,
        beside: &[("findmnt -F", TreeFindmnt, Faster(200.0)), ("a bare copy", TreeFloor, Floor)],
    },
    Work {
        suite: Suite::Mounts,
        name: "a path's mount among 10,000",
        measure: Holder,
        beside: &[("libmount", HolderLibmount, Faster(4_000.0))],
    },
    Work {
        suite: Suite::Mounts,
        name: "publish and unpublish among 100",
        measure: Publish,
        beside: &[
            ("mount, umount", PublishCommands, Faster(50.0)),
            ("bare calls", PublishBare, AtMost(2.5)),
        ],
    },
    Work {
        suite: Suite::Mounts,
        name: "publish and unpublish among 10,000",
        measure: PublishCrowded,
        beside: &[("among 100", Publish, AtMost(1.2))],
    },
    Work {
        suite: Suite::Sampling,
        name: "sample 1,000 cgroups, files kept",
        measure: SampleKept,
        beside: &[("cgroupfs", SampleCgroupfs, Faster(2.7)), ("bare calls", SampleBare, Floor)],
    },
    Work {
        suite: Suite::Sampling,
        name: "sample 1,000 cgroups, none kept",
        measure: SampleUnkept,
        beside: &[("cgroupfs", SampleCgroupfs, Faster(1.0))],
    },
    Work {
        suite: Suite::Jobs,
        name: "create, start, kill, remove",
        measure: Job,
        beside: &[("libcgroups", JobLibcgroups, Faster(10.0)), ("never joining", JobFloor, Floor)],
    },
    Work {
        suite: Suite::Jobs,
        name: "the same with a Command",
        measure: JobCommand,
        beside: &[("bare calls", JobBare, Floor)],
    },
    Work {
        suite: Suite::Heap,
        name: "start a process, 1 GiB heap",
        measure: StartLarge,
        beside: &[("a small heap", StartSmall, AtMost(2.0))],
    },
    Work {
        suite: Suite::Heap,
        name: "probe a mount, 1 GiB heap",
        measure: ProbeLarge,
        beside: &[("a small heap", ProbeSmall, AtMost(2.0))],
    },
    Work {
        suite: Suite::Doctor,
        name: "doctor, 10,000 mounts, 200 containers",
        measure: Doctor,
        beside: &[("reading the tables", DoctorReading, AtMost(2.5))],
    },
    Work {
        suite: Suite::Saved,
        name: "doctor, saved, ten times that size",
        measure: SavedLarge,
        beside: &[("that size", SavedSmall, AtMost(12.0))],
    },
    Work {
        suite: Suite::Wrap,
        name: "oci wrap, a container left alone",
        measure: Wrap,
        beside: &[("runc run", WrapRunc, Faster(10.0)), ("env", WrapFloor, Floor)],
    },
    Work {
        suite: Suite::Runtime,
        name: "run a container",
        measure: Run,
        beside: &[("crun", RunCrun, AtMost(0.7)), ("bare calls", RunFloor, Floor)],
    },
    Work {
        suite: Suite::Runtime,
        name: "the same with 200 more binds",
        measure: RunBinds,
        beside: &[("crun", RunBindsCrun, AtMost(1.0))],
    },
    Work {
        suite: Suite::Runtime,
        name: "the same with 200 more tmpfs",
        measure: RunTmpfs,
        beside: &[("crun", RunTmpfsCrun, AtMost(1.0))],
    },
    beside_probe!("publish over gRPC", Publish, 1.5),
    beside_probe!("unpublish over gRPC", Unpublish, 1.5),
    beside_probe!("statistics over gRPC", Stats, 2.0),
    beside_hostpath!("five calls, 1 client", 1, 15.0),
    beside_hostpath!("five calls, 32 clients", 32, 40.0),
    crowded!("stage, ext4,", Ext4, Stage),
    crowded!("publish, ext4,", Ext4, Publish),
    crowded!("statistics, ext4,", Ext4, Stats),
    crowded!("expand, ext4,", Ext4, Expand, ("resize2fs", Resize, Floor)),
    crowded!("unpublish, ext4,", Ext4, Unpublish),
    crowded!("unstage, ext4,", Ext4, Unstage),
    crowded!("stage, block,", Block, Stage),
    crowded!("publish, block,", Block, Publish),
    crowded!("statistics, block,", Block, Stats),
    crowded!("expand, block,", Block, Expand),
    crowded!("unpublish, block,", Block, Unpublish),
    crowded!("unstage, block,", Block, Unstage),
    crowded!("stage, directory,", Directory, Stage),
    crowded!("publish, directory,", Directory, Publish),
    crowded!("statistics, directory,", Directory, Stats),
    crowded!("expand, directory,", Directory, Expand),
    crowded!("unpublish, directory,", Directory, Unpublish),
    crowded!("unstage, directory,", Directory, Unstage),
];
