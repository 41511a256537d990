//! Prints a run's ratios against the targets as a Markdown table, and plots them if given a path.

mod plot;
mod targets;

use std::{env, fs};

use nodekit_benches::results::{self, Measure, Record, Suite};
use nodekit_benches::run_directory;

use crate::targets::{Target, WORKS};

#[derive(Clone, Copy)]
struct Summary {
    least: f64,
    median: f64,
}

struct Row {
    work: &'static str,
    beside: &'static str,
    target: Target,
    measure: Measure,
    /// nodekit's and the other side's, or why the row was skipped.
    sides: Result<(Summary, Summary), String>,
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

fn amount(measure: Measure, value: f64) -> String {
    let (value, unit) = match value {
        _ if measure == Measure::PeakBytes => (value / f64::from(1 << 20), "MiB"),
        ..1e-3 => (value * 1e6, "µs"),
        ..1.0 => (value * 1e3, "ms"),
        _ => (value, "s"),
    };
    format!("{} {unit}", three_digits(value))
}

/// Why a suite has no results, from testkit's list of lines such as `[reason] name: test`.
fn excuse(suite: Suite) -> String {
    let list = fs::read_to_string(run_directory().join("ignored")).unwrap_or_default();
    let end = format!("] {}: test", suite.name());
    let reason = list.lines().find_map(|line| line.strip_prefix('[')?.strip_suffix(&end));
    reason.unwrap_or("its suite did not run").to_owned()
}

fn summary(records: &[Record], suite: Suite, measure: Measure) -> Result<Summary, String> {
    let mut values = Vec::new();
    for record in records.iter().filter(|record| record.measure == measure) {
        values.extend(record.values.clone()?);
    }
    values.sort_by(f64::total_cmp);
    let least = *values.first().ok_or_else(|| excuse(suite))?;
    Ok(Summary { least, median: values[values.len() / 2] })
}

fn rows(records: &[Record]) -> Vec<Row> {
    let rows = WORKS.iter().flat_map(|work| {
        work.beside.iter().map(|&(beside, theirs, target)| {
            let summary = |measure| summary(records, work.suite, measure);
            let sides = summary(work.measure).and_then(|ours| Ok((ours, summary(theirs)?)));
            Row { work: work.name, beside, target, measure: work.measure, sides }
        })
    });
    rows.collect()
}

impl Row {
    fn cells(&self) -> [String; 8] {
        let (work, beside, target) = (self.work.into(), self.beside.into(), self.target);
        let [ours, theirs, medians, minimums, verdict] = match &self.sides {
            Err(reason) => ["", "", "", "", &format!("skipped: {reason}")].map(String::from),
            Ok((ours, theirs)) => {
                let ratio = target.ratio(ours.median, theirs.median);
                [
                    amount(self.measure, ours.median),
                    amount(self.measure, theirs.median),
                    target.describe(ratio),
                    three_digits(target.ratio(ours.least, theirs.least)),
                    if target.margin(ratio) >= 1.0 { "met" } else { "MISSED" }.into(),
                ]
            }
        };
        [work, ours, beside, theirs, medians, minimums, target.to_string(), verdict]
    }
}

fn print_table(rows: &[Row]) {
    let head = ["work", "nodekit", "beside", "its figure", "ratio", "by minimums", "target", ""];
    let mut lines = vec![head.map(String::from), ["---"; 8].map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    for line in &lines {
        let (last, cells) = line.split_last().unwrap();
        for (column, cell) in cells.iter().enumerate() {
            print!("| {cell:0$} ", width(column).unwrap());
        }
        println!("| {last} |");
    }
}

fn main() {
    let rows = rows(&results::records());
    print_table(&rows);
    if let Some(path) = env::args_os().nth(1) {
        fs::write(path, plot::svg(&rows)).unwrap();
    }
}
