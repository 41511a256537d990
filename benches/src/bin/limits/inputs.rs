//! For each kind of file, the shapes that make the most work of a given size.

use std::fmt::Write;

use mountns::MountTable;

/// One kind of file, and the commands that read it.
pub struct Family {
    pub name: &'static str,
    pub limit: usize,
    /// What is left free below the limit, for a command whose output must be within it too.
    pub room: usize,
    pub file: &'static str,
    pub commands: &'static [&'static str],
    pub shapes: &'static [Shape],
}

pub struct Shape {
    pub name: &'static str,
    /// A file of at most this many bytes.
    pub make: fn(usize) -> String,
    /// Words of the error, if another limit is to stop it first.
    pub refusal: Option<&'static str>,
}

const fn taken(name: &'static str, make: fn(usize) -> String) -> Shape {
    Shape { name, make, refusal: None }
}

const fn refused(name: &'static str, words: &'static str, make: fn(usize) -> String) -> Shape {
    Shape { name, make, refusal: Some(words) }
}

/// `start`, as many items as fit in `size`, and `end`.
fn fill(size: usize, start: &str, item: impl Fn(usize) -> String, end: &str) -> String {
    fit(size, start, (0..).map(item), end)
}

fn fit(size: usize, start: &str, items: impl Iterator<Item = String>, end: &str) -> String {
    let mut text = start.to_owned();
    for item in items {
        if text.len() + item.len() + end.len() > size {
            break;
        }
        text.push_str(&item);
    }
    text + end
}

/// A table of a root, whose id is 1, and of lines that `line` ends after their id. It comes as near
/// to the limit on mounts as `size` is to the one on bytes.
fn table(size: usize, line: impl Fn(usize) -> String) -> String {
    let most = MountTable::MAX_MOUNTS * size / MountTable::MAX_BYTES;
    let lines = (2..=most).map(|id| format!("{id} {}\n", line(id)));
    fit(size, "1 0 8:1 / / rw shared:1 - t t rw\n", lines, "")
}

const TABLES: &[Shape] = &[
    taken("siblings", |size| table(size, |n| format!("1 0:{n} / /v/{n} rw - t t rw"))),
    taken("one stack of peers", |size| {
        table(size, |n| format!("{} 8:1 /v /v rw shared:1 - t t rw", n - 1))
    }),
    taken("one mount point", |size| table(size, |_| "1 8:1 /v /v rw shared:1 - t t rw".into())),
    taken("a chain of masters", |size| {
        table(size, |n| format!("1 8:1 / /m/{n} rw shared:{n} master:{} - t t rw", n - 1))
    }),
    taken("paths of every depth", |size| {
        table(size, |n| format!("1 0:{n} / {}/{n} rw - t t rw", "/v".repeat(n % 2000)))
    }),
    taken("volumes", |size| {
        let point = |n| format!("/var/lib/kubelet/pods/{n}/volumes/kubernetes.io~csi/v/mount");
        table(size, |n| format!("1 0:9 / {} rw shared:2 - t t rw", point(n)))
    }),
    taken("one line", |size| fill(size, "1 0 8:1 / /", |_| r"staging/\040".into(), " rw - t t rw")),
];

/// A config that comes as near to the limit on mounts as `size` is to the one on bytes.
fn config(size: usize, mount: impl Fn(usize) -> (String, String, &'static str)) -> String {
    let mut text = r#"{"root":{"path":"/r"},"linux":{"namespaces":[{"type":"mount"}],"#.to_owned();
    text += r#""rootfsPropagation":"rshared"},"mounts":["#;
    for (source, destination, option) in (1..10_000 * size / (16 << 20)).map(mount) {
        let place = format!(r#""source":"{source}","destination":"{destination}""#);
        write!(text, r#"{{{place},"options":["rbind","{option}"]}},"#).unwrap();
    }
    text + r#"{"source":"/s","destination":"/v","options":["rbind"]}]}"#
}

const CONFIGS: &[Shape] = &[
    taken("siblings", |size| config(size, |n| (format!("/s/{n}"), format!("/v/{n}"), "rprivate"))),
    taken("one mount point", |size| config(size, |_| ("/s".into(), "/w".into(), "rshared"))),
    taken("shared binds of one source", |size| {
        config(size, |n| ("/s".into(), format!("/w/{n}"), "rshared"))
    }),
    taken("children first", |size| {
        let nested = |n: usize| format!("/{}{}", n / 700, "/d".repeat(700 - n % 700));
        config(size, |n| (format!("/s/{n}"), nested(n), "rslave"))
    }),
    taken("keys", |size| fill(size, "{", |n| format!(r#""{n:x}":0,"#), CONFIG_END)),
    taken("numbers", |size| fill(size, r#"{"x":["#, |_| "0,".into(), &format!("0],{CONFIG_END}"))),
    refused("mounts", "10000", |size| {
        fill(
            size,
            r#"{"mounts":["#,
            |_| r#"{"destination":"/"},"#.into(),
            r#"{"destination":"/"}]}"#,
        )
    }),
    refused("nesting", "128", |size| fill(size, r#"{"x":"#, |_| "[".into(), "")),
];
const CONFIG_END: &str = r#""mounts":[{"source":"/s","destination":"/v","options":["rbind"]}]}"#;

fn resources(size: usize, start: &str, item: fn(usize) -> String, end: &str) -> String {
    fill(size, &format!(r#"{{"linux":{{"resources":{{{start}"#), item, &format!("{end}}}}}}}"))
}

const RESOURCES: &[Shape] = &[
    taken("disks", |size| {
        let disk = |n| format!(r#"{{"major":{},"minor":{},"rate":9}},"#, n % 4000, n / 4000);
        let last = r#"{"major":0,"minor":999,"rate":9}]}"#;
        resources(size, r#""blockIO":{"throttleReadBpsDevice":["#, disk, last)
    }),
    taken("files", |size| {
        resources(size, r#""unified":{"#, |n| format!(r#""misc.f{n}":"1","#), r#""misc.f":"1"}"#)
    }),
    refused("device rules", "1000", |size| {
        resources(size, r#""devices":["#, |_| r#"{"allow":true},"#.into(), r#"{"allow":true}]"#)
    }),
];

const COMPOSE_FILES: &[Shape] = &[
    taken("volumes", |size| {
        let volume = |n| format!("  v{n}: {{driver: d, driver_opts: {{scope: multi}}}}\n");
        fill(size / 2, "volumes:\n", volume, "")
    }),
    taken("users of one volume", |size| {
        let service =
            |n| format!("  s{n}: {{volumes: [{{type: cluster, source: v, target: /v}}]}}\n");
        let start = "volumes:\n  v: {driver: d, driver_opts: {scope: single}}\nservices:\n";
        fill(size / 2, start, service, "")
    }),
    refused("aliases that double", "alias", |size| {
        let double = |n| format!("x{}: &a{0} [*a{n}, *a{n}]\n", n + 1);
        fill(size.min(1500), "x: &a0 [0]\n", double, "")
    }),
    refused("nesting", "64", |size| fill(size, "x:\n  ", |_| "- ".into(), "")),
];

fn snapshot(size: usize, volume: impl Fn(usize) -> String) -> String {
    let mount = r#"{"Type":"cluster","Source":"group:g","Target":"/v"}"#;
    let task = format!(r#"{{"ContainerSpec":{{"Mounts":[{mount}]}}}}"#);
    let service = format!(r#"{{"ID":"s","Spec":{{"Name":"s","TaskTemplate":{task}}}}}]"#);
    fill(size, r#"[{"ID":"n","Description":{}},"#, |n| volume(n) + ",", &service)
}

fn volume(n: usize) -> String {
    format!(r#"{{"Name":"v{n}","ClusterVolume":{{"ID":"{n}","Spec":{{"Group":"g"}}}}}}"#)
}

fn node(n: usize) -> String {
    format!(r#"{{"ID":"{n}","Description":{{}}}}"#)
}

const SNAPSHOTS: &[Shape] = &[
    taken("volumes", |size| snapshot(size, volume)),
    taken("nodes", |size| snapshot(size, node)),
    refused("both", "steps", |size| {
        snapshot(size, |n| if n % 2 == 0 { node(n) } else { volume(n) })
    }),
    refused("small objects", "2 MiB", |size| {
        fill(size, r#"[{"x":["#, |_| r#"{"":0},"#.into(), "0]}]")
    }),
];

const COUNTERS: &[Shape] = &[
    taken("keys", |size| fill(size, "", |n| format!("{n:x} 1\n"), "")),
    taken("one key", |size| fill(size, "", |_| "a 1\n".into(), "")),
];

const DISKS: &[Shape] = &[
    taken("disks", |size| fill(size, "", |n| format!("{}:{} a=1\n", n % 4000, n / 4000), "")),
    taken("one line", |size| fill(size, "", |n| format!("{}:{} ", n % 4000, n / 4000), "")),
];

pub const FAMILIES: &[Family] = &[
    Family {
        name: "table",
        limit: MountTable::MAX_BYTES,
        room: 0,
        file: "in/host.mountinfo",
        commands: &[
            "mounts in/host.mountinfo",
            "mounts in/host.mountinfo --json",
            "reach /v/x --from in/host.mountinfo --to in/host.mountinfo",
            "doctor --from in",
        ],
        shapes: TABLES,
    },
    Family {
        name: "config",
        limit: 16 << 20,
        room: 200 << 10,
        file: "config.json",
        commands: &["oci check config.json", "oci fix config.json --bidirectional /v"],
        shapes: CONFIGS,
    },
    Family {
        name: "resources",
        limit: 16 << 20,
        room: 0,
        file: "config.json",
        commands: &["oci resources config.json --json"],
        shapes: RESOURCES,
    },
    Family {
        name: "compose file",
        limit: 4 << 20,
        room: 0,
        file: "compose.yml",
        commands: &["csi volumes compose.yml --json"],
        shapes: COMPOSE_FILES,
    },
    Family {
        name: "docker inspect",
        limit: 32 << 20,
        room: 0,
        file: "inspect.json",
        commands: &["csi schedule inspect.json"],
        shapes: SNAPSHOTS,
    },
    Family {
        name: "memory.stat",
        limit: cgroupv2::Stats::MAX_BYTES,
        room: 0,
        file: "in/memory.stat",
        commands: &["cgroup stats in"],
        shapes: COUNTERS,
    },
    Family {
        name: "io.stat",
        limit: cgroupv2::Stats::MAX_BYTES,
        room: 0,
        file: "in/io.stat",
        commands: &["cgroup stats in"],
        shapes: DISKS,
    },
];
