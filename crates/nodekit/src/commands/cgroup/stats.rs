//! `nodekit cgroup stats`.

use std::path::Path;

use anstyle::Style;
use cgroupv2::Stats;
use nodekit_types::text::printable;
use serde_json::Value;

use crate::output::{Output, Status};

pub fn run(path: &Path, out: &mut Output) -> anyhow::Result<Status> {
    let stats = Stats::from_directory(path)?;
    let sections = serde_json::to_value(&stats)?;
    out.json_or(&stats, |out| print_sections(&sections, out));
    Ok(Status::Success)
}

fn print_sections(sections: &Value, out: &mut Output) {
    for (section, value) in sections.as_object().into_iter().flatten() {
        let mut rows = Vec::new();
        flatten("", value, &mut rows);
        let width = rows.iter().map(|(key, _)| key.len()).max().unwrap_or(0).min(40);
        out.styled(Style::new().bold(), section).raw("\n");
        for (key, value) in rows {
            out.line(format_args!("  {key:width$}  {value}"));
        }
    }
}

/// Adds a row for each value that is not null, labelled with the keys that lead to it.
fn flatten(key: &str, value: &Value, rows: &mut Vec<(String, String)>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            for (name, field) in fields {
                flatten(format!("{key} {}", printable(name)).trim_start(), field, rows);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| flatten(key, item, rows)),
        Value::String(text) => rows.push((key.to_owned(), printable(text).to_string())),
        _ => rows.push((key.to_owned(), value.to_string())),
    }
}
