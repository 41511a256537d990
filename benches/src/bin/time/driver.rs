//! The peers in Go and C, each in a process of its own. See `benches/peers`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use nodekit_benches::results::{Measure, record};
use nodekit_benches::run_directory;

use crate::clock;

/// A program that does its work once for each line that it reads, and answers with the nanoseconds
/// taken and its result.
pub struct Driver {
    measure: Measure,
    expected: String,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Driver {
    /// Starts it, or records why it could not be built.
    pub fn start(
        measure: Measure,
        name: &str,
        arguments: &[&Path],
        expected: impl ToString,
    ) -> Option<Self> {
        let program = run_directory().join(name);
        if let Ok(reason) = fs::read_to_string(program.with_extension("missing")) {
            record(measure, Err(reason.trim().to_owned()));
            return None;
        }
        let mut command = Command::new(program);
        let command = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Some(Self { measure, expected: expected.to_string(), child, answers })
    }

    /// One round.
    pub fn time(&mut self) {
        clock::time_by(self.measure, || {
            self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
            let mut answer = String::new();
            self.answers.read_line(&mut answer).unwrap();
            let (nanoseconds, result) = answer.trim_end().split_once(' ').expect("an answer");
            assert_eq!(result, self.expected);
            Duration::from_nanos(nanoseconds.parse().unwrap())
        });
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.child.wait();
    }
}
