//! Takes commands and files from the manual, so that a test uses them as they are printed.

use std::fs;

use crate::node::repository;

/// The blocks in `language` under `heading` of the page `docs/NAME.md`, up to the next heading.
#[track_caller]
pub fn blocks(name: &str, heading: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(repository(&format!("docs/{name}.md"))).unwrap();
    let (_, rest) = page.split_once(&format!("# {heading}\n")).expect(heading);
    let section = rest.split("\n##").next().unwrap();
    let fenced = section.split("```").skip(1).step_by(2);
    let in_language = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    in_language.map(str::to_owned).collect()
}
