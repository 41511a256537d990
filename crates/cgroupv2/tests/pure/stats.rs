use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use cgroupv2::{Bytes, Device, ErrorKind, Limit, PageSize, Resource, Stats};
use proptest::prelude::*;
use rstest::rstest;

const FILES: &[(&str, &str)] = &[
    (
        "cpu.stat",
        "usage_usec 900\nuser_usec 600\nsystem_usec 300\ncore_sched.force_idle_usec 5\nnr_periods 4\nnr_throttled 3\nthrottled_usec 70\n",
    ),
    ("cpu.max", "max 100000\n"),
    ("cpu.weight", "100\n"),
    ("memory.current", "8192\n"),
    ("memory.max", "max\n"),
    ("memory.high", "0\n"),
    ("memory.stat", "anon 4096\nfile 1024\npgfault 12\n"),
    ("memory.events", "low 0\nhigh 0\nmax 9\noom 0\noom_kill 2\n"),
    (
        "io.stat",
        "259:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=0 dios=0 cost.usage=8\n7:7 7:6 7:4 rbytes=512 rios=1\n8:0 \n",
    ),
    ("pids.current", "3\n"),
    ("pids.max", "18446744073709551615\n"),
    ("hugetlb.1GB.max", "9223372035781033984\n"),
    ("hugetlb.2MB.current", "2097152\n"),
    ("hugetlb.2MB.events", "max 1\n"),
    (
        "io.pressure",
        "some avg10=1.25 avg60=0.30 avg300=100.00 total=42\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0\n",
    ),
    ("irq.pressure", "full avg10=0.00 avg60=0.00 avg300=0.00 total=6\n"),
];

fn parse<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Stats {
    Stats::parse(files.iter().map(|(name, text)| (*name, text.as_ref()))).unwrap()
}

#[test]
fn each_file_is_typed() {
    let stats = parse(FILES);
    assert_eq!(stats.skipped().len(), 0);
    let cpu = stats.cpu().unwrap();
    let times = [cpu.usage(), cpu.user(), cpu.system(), cpu.throttled(), cpu.period()];
    assert_eq!(times, [900, 600, 300, 70, 100_000].map(|n| Some(Duration::from_micros(n))));
    assert_eq!((cpu.periods(), cpu.throttled_periods(), cpu.bursts()), (Some(4), Some(3), None));
    assert_eq!((cpu.quota(), cpu.weight()), (Some(Limit::Max), Some(100)));
    assert_eq!(cpu.stat().unwrap().get("core_sched.force_idle_usec"), Some(5));

    let memory = stats.memory().unwrap();
    assert_eq!(
        (memory.max(), memory.high(), memory.low()),
        (Some(Limit::Max), Some(Bytes::new(0).into()), None)
    );
    assert_eq!(
        (memory.anon(), memory.file(), memory.kernel()),
        (Some(Bytes::kib(4)), Some(Bytes::kib(1)), None)
    );
    assert_eq!(
        (memory.oom_kills(), memory.page_faults(), memory.events_local()),
        (Some(2), Some(12), None)
    );
    assert_eq!(stats.pids().unwrap().max(), Some(u64::MAX.into()));

    let sizes: Vec<_> =
        stats.hugetlb().map(|pages| (pages.size(), pages.max(), pages.refused())).collect();
    assert_eq!(
        sizes,
        [(PageSize::MIB_2, None, Some(1)), (PageSize::GIB_1, Some(Limit::Max), None)]
    );
    let io = stats.pressure(Resource::Io).unwrap().some().unwrap();
    assert_eq!([io.avg10(), io.avg60(), io.avg300()], [1.25, 0.3, 100.0].map(Some));
    assert!(
        stats.pressure(Resource::Irq).unwrap().some().is_none()
            && stats.pressure(Resource::Cpu).is_none()
    );
}

#[test]
fn counters_on_a_shared_line_belong_to_the_last_disk() {
    let stats = parse(FILES);
    let disks = stats.io().unwrap().devices();
    let read: Vec<_> = disks
        .iter()
        .map(|disk| (disk.device().to_string(), disk.read_bytes().map(Bytes::get)))
        .collect();
    let expected =
        [("7:4", Some(512)), ("7:6", None), ("7:7", None), ("8:0", None), ("259:0", Some(10))];
    assert_eq!(read, expected.map(|(disk, bytes)| (disk.to_owned(), bytes)));
    assert_eq!((disks[4].writes(), disks[4].stat().unwrap().get("cost.usage")), (Some(2), Some(8)));
}

#[test]
fn only_the_malformed_line_is_skipped() {
    let stats = parse(&[
        (
            "cpu.stat",
            "user_usec -1\nusage_usec 7\nlone\nusage_usec 8\nsystem_usec 18446744073709551616\nnew 1",
        ),
        ("io.stat", "(unknown) rbytes=1\n8:0 cost.vrate=99.50 rbytes=2\n8:0\n"),
        ("cpu.pressure", "some avg10=x total=3 avg900=1.00\nhalf total=1"),
        ("pids.current", "$ cat pids.current\n5\n"),
    ]);
    assert_eq!(
        stats.cpu().unwrap().stat().unwrap().iter().collect::<Vec<_>>(),
        [("usage_usec", 7), ("new", 1)]
    );
    let [disk] = stats.io().unwrap().devices() else { panic!() };
    assert_eq!((disk.device(), disk.read_bytes()), (Device::new(8, 0), Some(Bytes::new(2))));
    let some = stats.pressure(Resource::Cpu).unwrap().some().unwrap();
    assert_eq!((some.avg10(), some.total()), (None, Some(Duration::from_micros(3))));
    assert_eq!(stats.pids().unwrap().current(), Some(5));
    assert!(
        stats.skipped().len() == 11
            && stats.skipped().any(|odd| odd == ("io.stat", "cost.vrate=99.50"))
    );
}

#[test]
fn nothing_is_none_but_an_idle_io_stat_is_there() {
    let stats = parse(&[("memory.current", ""), ("io.stat", ""), ("README", "1")]);
    assert!(stats.cpu().is_none() && stats.memory().is_none() && stats.pids().is_none());
    assert_eq!(stats.io().unwrap().devices(), []);
}

#[rstest]
#[case::crlf(|text: &str| text.replace('\n', "\r\n"))]
#[case::cr(|text: &str| text.replace('\n', "\r"))]
#[case::bom(|text: &str| format!("\u{feff}{text}"))]
#[case::capitals(|text: &str| text.to_uppercase())]
#[case::blank_lines(|text: &str| text.replace('\n', "\n \n\n"))]
#[case::indented(|text: &str| text.replace('\n', " \n  ").replace(' ', "\t "))]
#[case::no_last_newline(|text: &str| text.trim_end().to_owned())]
fn a_saved_file_reads_as_the_clean_one(#[case] save: fn(&str) -> String) {
    let saved: Vec<_> = FILES.iter().map(|(name, text)| (*name, save(text))).collect();
    assert_eq!(parse(&saved), parse(FILES));
}

#[test]
fn a_copied_directory_is_not_trusted() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let kind = || Stats::from_directory(directory.path()).unwrap_err().kind();
    assert_eq!(kind(), ErrorKind::NotFound);
    fs::write(path("cpu.stat"), b"\xff\xfeu\0s\0").unwrap();
    assert_eq!(kind(), ErrorKind::Malformed);
    FILES.iter().for_each(|(name, text)| fs::write(path(name), text).unwrap());
    assert_eq!(Stats::from_directory(directory.path()).unwrap(), parse(FILES));

    std::os::unix::fs::symlink("/dev/zero", path("memory.peak")).unwrap();
    assert_eq!(kind(), ErrorKind::Malformed);
    fs::remove_file(path("memory.peak")).unwrap();
    fs::File::create(path("memory.peak")).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(kind(), ErrorKind::TooLarge);
    fs::write(path("cgroup.clone_children"), "0").unwrap();
    assert_eq!(kind(), ErrorKind::Unsupported);
}

#[test]
fn files_of_the_largest_size_are_read() {
    let filled = |line: fn(usize) -> String| {
        let mut text: String = (0..Stats::MAX_BYTES / 8).map(line).collect();
        text.truncate(Stats::MAX_BYTES);
        text
    };
    let files = [
        ("memory.stat", filled(|n| format!("k{n:06} 1\n"))),
        ("io.stat", filled(|n| format!("9:{n:06} "))),
        ("cpu.stat", filled(|_| "odd odd\n".to_owned())),
    ];
    let stats = parse(&files);
    assert_eq!(stats.memory().unwrap().stat().unwrap().iter().len(), Stats::MAX_BYTES / 10);
    assert!(
        stats.io().unwrap().devices().len() >= Stats::MAX_BYTES / 9
            && stats.skipped().len() == 1000
    );
    let one_more = vec![b'\n'; Stats::MAX_BYTES + 1];
    assert_eq!(Stats::parse([("io.stat", &one_more[..])]).unwrap_err().kind(), ErrorKind::TooLarge);
}

#[cfg(feature = "serde")]
#[test]
fn json_has_the_kernels_names() {
    use serde_json::json;
    let json = serde_json::to_value(parse(FILES)).unwrap();
    let sections: Vec<_> = json.as_object().unwrap().keys().collect();
    assert_eq!(sections, ["cpu", "hugetlb", "io", "memory", "pids", "pressure"]);
    assert_eq!(
        (&json["cpu"]["usage_usec"], &json["cpu"]["quota_usec"]),
        (&json!(900), &json!("max"))
    );
    assert_eq!(
        (&json["memory"]["peak"], &json["memory"]["stat"]["anon"]),
        (&json!(null), &json!(4096))
    );
    assert_eq!(
        (&json["io"]["7:4"], &json["io"]["8:0"]),
        (&json!({"rbytes": 512, "rios": 1}), &json!({}))
    );
    assert_eq!(json["hugetlb"]["2MB"]["events"], json!({"max": 1}));
    assert_eq!(
        json["pressure"]["io"]["some"],
        json!({"avg10": 1.25, "avg60": 0.3, "avg300": 100.0, "total": 42})
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_key_survives_among_noise(
        keys in prop::collection::btree_map("[a-z_.]{1,9}", any::<u64>(), 1..20),
        noise in prop::collection::vec("[^0-9\r\n]{0,12}", 20),
    ) {
        let lines = keys.iter().zip(&noise).map(|((key, value), noise)| format!("{key} {value}\n{noise}\n"));
        let stats = parse(&[("memory.stat", lines.collect::<String>())]);
        let read = stats.memory().unwrap().stat().unwrap().iter().map(|(key, value)| (key.to_owned(), value));
        prop_assert_eq!(read.collect::<BTreeMap<_, _>>(), keys);
    }

    #[test]
    fn every_disk_keeps_its_own_counters(
        disks in prop::collection::btree_map((0..300u32, 0..9u32), any::<Option<u64>>(), 0..9),
        idle_end in "[ \n]",
    ) {
        let line = |((major, minor), read): (&(u32, u32), &Option<u64>)| match read {
            Some(read) => format!("{major}:{minor} rios={read} wios=1\n"),
            None => format!("{major}:{minor}{idle_end}"),
        };
        let stats = parse(&[("io.stat", disks.iter().rev().map(line).collect::<String>())]);
        let read = stats.io().unwrap().devices().iter();
        prop_assert!(read.map(|disk| ((disk.device().major(), disk.device().minor()), disk.reads())).eq(disks));
    }

    #[test]
    fn pressure_is_exact(hundredths in 0..=10_000u32, total: u64) {
        let text = format!("full avg10=0.00 avg60={}.{:02} avg300=0.00 total={total}\n", hundredths / 100, hundredths % 100);
        let stats = parse(&[("memory.pressure", text)]);
        let full = stats.pressure(Resource::Memory).unwrap().full().unwrap();
        prop_assert_eq!(full.avg60(), Some(f64::from(hundredths) / 100.0));
        prop_assert_eq!(full.total(), Some(Duration::from_micros(total)));
    }
}
