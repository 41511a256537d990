//! Any text, as every file of a cgroup: it parses, reads the same however it was saved, and what
//! was understood of it reads back with nothing skipped.
#![no_main]

use cgroupv2::{Counters, Stats};

const FILES: [&str; 9] = [
    "cpu.stat",
    "cpu.max",
    "cpu.pressure",
    "io.stat",
    "memory.max",
    "memory.current",
    "memory.stat",
    "pids.max",
    "hugetlb.2MB.events",
];

fn parse(text: &[u8]) -> Stats {
    Stats::parse(FILES.map(|name| (name, text))).unwrap()
}

fn spell(counters: Option<&Counters>, between: char, after: char) -> String {
    let pairs = counters.into_iter().flat_map(Counters::iter);
    pairs.map(|(key, value)| format!("{key}{between}{value}{after}")).collect()
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    if text.len() > Stats::MAX_BYTES / 2 {
        return;
    }
    let stats = parse(text);
    let json = serde_json::to_value(&stats).unwrap();
    assert!(json.as_object().unwrap().values().all(serde_json::Value::is_object));

    let lines: Vec<_> = text.split(|byte| *byte == b'\n').collect();
    assert_eq!(parse(&lines.join(&b"\r\n"[..]).to_ascii_uppercase()), stats);

    let counters = stats.memory().and_then(|memory| memory.stat());
    let disks = stats.io().unwrap().devices();
    let memory = spell(counters, ' ', '\n');
    let io: String = disks
        .iter()
        .map(|disk| format!("{} {}\n", disk.device(), spell(disk.stat(), '=', ' ')))
        .collect();
    let again =
        Stats::parse([("memory.stat", memory.as_bytes()), ("io.stat", io.as_bytes())]).unwrap();
    assert_eq!(again.skipped().len(), 0);
    assert_eq!(
        (again.memory().and_then(|memory| memory.stat()), again.io()),
        (counters, stats.io())
    );
});
