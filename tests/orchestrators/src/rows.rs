//! Tables of broken deployments.
//!
//! A row is a function. It breaks a deployment, gets the doctor's [`finding`], applies the printed
//! fix or [`repair`], checks that the workload works, and checks that the doctor is [`quiet`]. The
//! rows of a table share one cluster, so each leaves it healthy.

use std::env;
use std::time::Instant;

use serde_json::Value;

use crate::node::{Run, command, eventually, shell};

/// A row's name, and its function.
pub type Row<C> = (&'static str, fn(&C));

/// A slice of [`Row`]s that are named after their functions.
#[macro_export]
macro_rules! rows {
    ($($function:ident),* $(,)?) => { &[$((stringify!($function), $function)),*] };
}

/// Runs the rows in order. If `NODEKIT_ROWS` is set, it runs only those whose name contains one of
/// its words.
pub fn run<C>(cluster: &C, rows: &[Row<C>]) {
    let words = env::var("NODEKIT_ROWS").unwrap_or_default();
    let chosen = rows.iter().filter(|(name, _)| words.split(',').any(|word| name.contains(word)));
    for (name, row) in chosen {
        let started = Instant::now();
        println!("{name} ...");
        row(cluster);
        println!("{name} passed in {:.0?}", started.elapsed());
    }
}

/// A warning or an error of `nodekit doctor`.
#[derive(Debug)]
pub struct Finding {
    /// Its code.
    pub code: String,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub fix: String,
}

impl Finding {
    /// The text between backticks in the fix that starts with `start`.
    #[track_caller]
    pub fn quoted(&self, start: &str) -> &str {
        let found = self.fix.split('`').skip(1).step_by(2).find(|text| text.starts_with(start));
        found.unwrap_or_else(|| panic!("the fix does not give `{start}`: {self:#?}"))
    }

    /// Runs the commands that the fix ends with, which are its lines after the first.
    #[track_caller]
    pub fn run_commands(&self) {
        let (_, script) = self.fix.split_once('\n').expect("the fix has no commands");
        // Every node has the machine's loop devices.
        let own = testkit::loops::attached();
        for device in script.split_whitespace().filter(|word| word.contains("/dev/loop")) {
            assert!(own.iter().any(|it| it == device), "{device} is not this test's: {self:#?}");
        }
        print!("{}", shell(script).run());
    }
}

/// Runs the doctor once.
pub fn findings() -> Vec<Finding> {
    let output = command("nodekit").args(["doctor", "--json", "--timeout", "60"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).expect("the doctor's report");
    let text = |finding: &Value, key| finding[key].as_str().unwrap_or_default().to_owned();
    let findings: Vec<_> = (report["findings"].as_array().unwrap().iter())
        .filter(|finding| finding["severity"] != "info")
        .map(|it| Finding {
            code: text(it, "code"),
            message: text(it, "message"),
            fix: text(it, "fix"),
        })
        .collect();
    assert_eq!(output.status.code(), Some((!findings.is_empty()).into()), "{report:#}");
    findings
}

/// Waits until the doctor has a finding with `code`, whose message or fix has all of `names`.
#[track_caller]
pub fn finding(code: &str, names: &[&str]) -> Finding {
    let found = eventually(&format!("the doctor reports {code} with {names:?}"), || {
        let mut findings = findings();
        let names_all = |it: &Finding| {
            names.iter().all(|name| it.message.contains(name) || it.fix.contains(name))
        };
        match findings.iter().position(|it| it.code == code && names_all(it)) {
            Some(at) => Ok(findings.swap_remove(at)),
            None => Err(format!("{findings:#?}")),
        }
    });
    println!("  {code}: {}\n  fix: {}", found.message, found.fix);
    found
}

/// Waits until the doctor has no warning and no error.
#[track_caller]
pub fn quiet() {
    eventually("the doctor is quiet", || {
        let findings = findings();
        if findings.is_empty() { Ok(()) } else { Err(format!("{findings:#?}")) }
    });
}

/// Checks that `nodekit repair` has a plan, carries that out, and checks that none is left.
#[track_caller]
pub fn repair() {
    let plan = command("nodekit").arg("repair").output().unwrap();
    assert_eq!(plan.status.code(), Some(1), "{plan:?}");
    print!("{}", command("nodekit").args(["repair", "--yes"]).run());
    command("nodekit").arg("repair").run();
}
