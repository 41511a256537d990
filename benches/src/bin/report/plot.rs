//! A bar for each comparison, as long as its lead over its target, on a logarithmic scale.

use crate::Row;
use crate::targets::Target;

const WIDTH: f64 = 900.0;
const TOP: f64 = 50.0;
const ROW_HEIGHT: f64 = 26.0;
const LABELS_END: f64 = 400.0;
/// Where a ratio that just meets its target lies.
const TARGET: f64 = 490.0;
const PER_DOUBLING: f64 = 80.0;

fn x_of(margin: f64) -> f64 {
    TARGET + PER_DOUBLING * margin.clamp(0.5, 8.0).log2()
}

fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{text}</text>"#)
}

fn bar(row: &Row, y: f64) -> Vec<String> {
    let baseline = y + 13.0;
    let label = text(LABELS_END, baseline, "end", &format!("{} / {}", row.work, row.beside));
    let ratio = row.comparison.as_ref().ok().map(|found| found.ratio);
    let Some((ratio, margin)) = ratio.zip(ratio.and_then(|ratio| row.target.margin(ratio))) else {
        return vec![label, text(TARGET + 6.0, baseline, "start", "skipped")];
    };
    let end = x_of(margin);
    let (x, width) = (end.min(TARGET), (end - TARGET).abs().max(1.0));
    let colour = if end >= TARGET { "#2b7bba" } else { "#d9542b" };
    let figure = format!("{} ({})", row.target.describe(ratio), row.target);
    vec![
        label,
        format!(r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="18" fill="{colour}"/>"#),
        text(end.max(TARGET) + 6.0, baseline, "start", &figure),
    ]
}

pub fn svg(rows: &[Row]) -> String {
    let rows: Vec<_> = rows.iter().filter(|row| !matches!(row.target, Target::Floor)).collect();
    let y_of = |row: usize| TOP + ROW_HEIGHT * row as f64;
    let height = y_of(rows.len()) + 6.0;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text(x_of(2.0), 18.0, "middle", "times better than the target"),
    ];
    for margin in [0.5, 1.0, 2.0, 4.0, 8.0] {
        let (x, colour) = (x_of(margin), if margin == 1.0 { "black" } else { "#e4e4e4" });
        parts.push(format!(r#"<path d="M{x} {}V{height}" stroke="{colour}"/>"#, TOP - 6.0));
        parts.push(text(x, TOP - 12.0, "middle", &margin.to_string()));
    }
    parts.extend(rows.iter().enumerate().flat_map(|(number, row)| bar(row, y_of(number))));
    parts.join("\n") + "\n</svg>\n"
}
