//! Prints a run's ratios against the targets as a Markdown table. Given the `docs` directory, it
//! also replaces the table in `performance.md` and the plot.

mod plot;
mod targets;

use std::path::PathBuf;
use std::{env, fs};

use nodekit_benches::results::{self, Measure, Record, Suite};
use nodekit_benches::run_directory;

use crate::targets::{Target, WORKS};

#[derive(Clone, Copy)]
struct Comparison {
    ours: f64,
    theirs: f64,
    /// The median, the least and the greatest of the rounds' ratios.
    ratio: f64,
    least: f64,
    greatest: f64,
}

struct Row {
    work: &'static str,
    beside: &'static str,
    target: Target,
    measure: Measure,
    /// The error is why the row was skipped.
    comparison: Result<Comparison, String>,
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

fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// The median of each round, in the order in which they ran.
fn rounds(records: &[Record], suite: Suite, measure: Measure) -> Result<Vec<f64>, String> {
    let records = records.iter().filter(|record| record.measure == measure);
    let medians = records.map(|record| Ok(median(&mut record.values.clone()?)));
    let medians = medians.collect::<Result<Vec<_>, String>>()?;
    if medians.is_empty() { Err(excuse(suite)) } else { Ok(medians) }
}

/// Holds each of our rounds against the other side's next to it, when the machine was most alike.
fn compare(mut ours: Vec<f64>, mut theirs: Vec<f64>, target: Target) -> Comparison {
    let pairs = ours.iter().zip(&theirs);
    let mut ratios: Vec<_> = pairs.map(|(ours, theirs)| target.ratio(*ours, *theirs)).collect();
    let ratio = median(&mut ratios);
    let (least, greatest) = (ratios[0], ratios[ratios.len() - 1]);
    Comparison { ours: median(&mut ours), theirs: median(&mut theirs), ratio, least, greatest }
}

fn rows(records: &[Record]) -> Vec<Row> {
    let rows = WORKS.iter().flat_map(|work| {
        work.beside.iter().map(|&(beside, theirs, target)| {
            let rounds = |measure| rounds(records, work.suite, measure);
            let comparison =
                rounds(work.measure).and_then(|ours| Ok(compare(ours, rounds(theirs)?, target)));
            Row { work: work.name, beside, target, measure: work.measure, comparison }
        })
    });
    rows.collect()
}

impl Row {
    fn cells(&self) -> [String; 8] {
        let (work, beside, target) = (self.work.into(), self.beside.into(), self.target);
        let [ours, theirs, ratio, range, verdict] = match &self.comparison {
            Err(reason) => ["", "", "", "", &format!("skipped: {reason}")].map(String::from),
            Ok(found) => [
                amount(self.measure, found.ours),
                amount(self.measure, found.theirs),
                target.describe(found.ratio),
                format!("{} to {}", three_digits(found.least), three_digits(found.greatest)),
                match target.margin(found.ratio) {
                    None => "floor",
                    Some(1.0..) => "met",
                    Some(_) => "MISSED",
                }
                .into(),
            ],
        };
        [work, ours, beside, theirs, ratio, range, target.to_string(), verdict]
    }
}

fn table(rows: &[Row]) -> String {
    let head = ["work", "nodekit", "beside", "its figure", "ratio", "rounds", "target", "verdict"];
    let mut lines = vec![head.map(String::from), ["---"; 8].map(String::from)];
    lines.extend(rows.iter().map(Row::cells));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let mut table = String::new();
    for line in &lines {
        let (last, cells) = line.split_last().unwrap();
        for (column, cell) in cells.iter().enumerate() {
            table += &format!("| {cell:0$} ", width(column).unwrap());
        }
        table += &format!("| {last} |\n");
    }
    table
}

fn main() {
    let rows = rows(&results::records());
    let table = table(&rows);
    print!("{table}");
    if let Some(docs) = env::args_os().nth(1).map(PathBuf::from) {
        let mut page = fs::read_to_string(docs.join("performance.md")).unwrap();
        let start = page.find("| work ").expect("a table of figures");
        let length = page[start..].find("\n\n").expect("a blank line after the table") + 1;
        page.replace_range(start..start + length, &table);
        fs::write(docs.join("performance.md"), page).unwrap();
        fs::write(docs.join("performance.svg"), plot::svg(&rows)).unwrap();
    }
}
