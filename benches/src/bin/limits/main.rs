//! Gives the command the costliest inputs that we know, at a tenth of each stated limit, at the
//! limit and past it, under caps on memory and processor time.

mod inputs;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nodekit_benches::nodekit;
use rustix::process::{Resource, Rlimit, setrlimit};
use testkit::Test;

use crate::inputs::{FAMILIES, Family, Shape};

const MOST_BYTES: u64 = 2 << 30;
const MOST_SECONDS: u64 = 60;

struct Run {
    /// None if a signal ended it, as either cap does.
    status: Option<i32>,
    seconds: f64,
    peak_mib: i64,
    complaint: String,
}

fn run(line: &str) -> Run {
    let mut command = Command::new(nodekit());
    command.args(line.split(' ')).stdout(Stdio::null()).stderr(File::create("errors").unwrap());
    let cap = |what, most| setrlimit(what, Rlimit { current: Some(most), maximum: Some(most) });
    let caps = move || Ok(cap(Resource::As, MOST_BYTES).and(cap(Resource::Cpu, MOST_SECONDS))?);
    // SAFETY: the hook makes two system calls, and neither allocates nor locks.
    let pid = unsafe { command.pre_exec(caps) }.spawn().unwrap().id().cast_signed();
    // SAFETY: `rusage` is plain numbers, and wait4 writes only it and the status.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        assert_eq!(libc::wait4(pid, &mut status, 0, &mut usage), pid);
        (status, usage)
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let errors = fs::read_to_string("errors").unwrap();
    Run {
        status: libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status)),
        seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_mib: usage.ru_maxrss >> 10,
        complaint: errors.lines().last().unwrap_or_default().chars().take(120).collect(),
    }
}

fn try_shape(family: &Family, shape: &Shape) {
    fs::create_dir("in").unwrap();
    let runs = [family.limit / 10, family.limit - family.room, family.limit + 1].map(|size| {
        let mut text = (shape.make)(size);
        assert!(text.len() <= size, "the input is too long");
        text.extend(std::iter::repeat_n(' ', size - text.len()));
        fs::write(family.file, text).unwrap();
        family.commands.iter().map(|line| run(line)).collect::<Vec<_>>()
    });
    println!();
    for (place, line) in family.commands.iter().enumerate() {
        let [tenth, full, past] = runs.each_ref().map(|runs| &runs[place]);
        println!(
            "  {line}: {:.2} s at a tenth, {:.2} s and {} MiB at the limit, {:.2} s past it",
            tenth.seconds, full.seconds, full.peak_mib, past.seconds
        );
        for run in [tenth, full] {
            let is_expected = match shape.refusal {
                None => matches!(run.status, Some(0 | 1)),
                Some(words) => run.status == Some(2) && run.complaint.contains(words),
            };
            assert!(is_expected, "{line} ended with {:?}: {}", run.status, run.complaint);
        }
        let names_the_limit = past.complaint.contains(&format!("{} MiB", family.limit >> 20));
        assert!(past.status == Some(2) && names_the_limit, "{line}: {}", past.complaint);
    }
}

fn main() {
    testkit::main(FAMILIES.iter().flat_map(|family| {
        let test = move |shape: &'static Shape| {
            Test::new(format!("{}, {}", family.name, shape.name), move || try_shape(family, shape))
        };
        family.shapes.iter().map(test)
    }));
}
