//! Undoing a write to an interface file.

use std::fmt::Display;

use rustix::io::Errno;

use super::planner::is_keyed;
use crate::{Cgroup, FileWrite, Result};

/// The values that are needed to undo one write. They are read before that write.
pub(super) struct Undo<'a> {
    write: &'a FileWrite,
    inverse: Option<String>,
    /// For a cpuset file that was empty, the list that was in effect.
    effective: Option<String>,
    /// `cpu.idle` resets the weight, so this is written back after it.
    weight: Option<String>,
}

impl<'a> Undo<'a> {
    /// `before` is the file's text, unless the file can only be written.
    pub(super) fn prepare(
        write: &'a FileWrite,
        before: Option<&str>,
        cgroup: &Cgroup,
    ) -> Result<Self> {
        let inverse = before.and_then(|before| inverse(write, before));
        let mut undo = Self { write, inverse, effective: None, weight: None };
        match (write.file(), before) {
            (file @ ("cpuset.cpus" | "cpuset.mems"), Some("")) => {
                undo.effective = Some(cgroup.read(&format!("{file}.effective"))?);
            }
            ("cpu.idle", Some("0")) => undo.weight = cgroup.read_if_present("cpu.weight")?,
            _ => {}
        }
        Ok(undo)
    }

    /// Undoes the write by calling `write_to` with a file's name and a value. Returns the changes
    /// that remain.
    pub(super) fn run(&self, write_to: impl Fn(&str, &str) -> Result<(), Errno>) -> Vec<String> {
        let (file, value) = (self.write.file(), self.write.value());
        let still_set = |why: &dyn Display| format!("{file} is still {value} ({why})");
        let Some(inverse) = &self.inverse else {
            return vec![still_set(&"its old value is not known")];
        };
        let mut left = Vec::new();
        match (write_to(file, inverse), &self.effective) {
            (Ok(()), _) => {}
            (Err(Errno::NOSPC), Some(list)) => {
                let why = "since it cannot be emptied while the cgroup has processes";
                left.push(match write_to(file, list) {
                    Ok(()) => format!("{file} is {list}, the previous effective list, {why}"),
                    Err(errno) => still_set(&errno),
                });
            }
            (Err(errno), _) => left.push(still_set(&errno)),
        }
        if let Some(weight) = &self.weight
            && let Err(errno) = write_to("cpu.weight", weight)
        {
            left.push(format!("cpu.weight is no longer {weight} ({errno})"));
        }
        left
    }
}

/// Returns the value that restores what `write` changes, given the file's text `before` it.
fn inverse(write: &FileWrite, before: &str) -> Option<String> {
    let file = write.file();
    if file == "cpuset.cpus.partition" {
        // The text may continue with "invalid (reason)".
        return before.split(' ').next().map(str::to_owned);
    }
    if !is_keyed(file) && !before.contains('\n') {
        return Some(before.to_owned());
    }
    let (key, _) = write.value().split_once(' ').unwrap_or(("default", ""));
    if let Some(line) = before.lines().find(|line| line.split(' ').next() == Some(key)) {
        return Some(line.to_owned());
    }
    // A device with no line has its defaults.
    match file {
        "io.max" => Some(format!("{key} rbps=max wbps=max riops=max wiops=max")),
        "io.latency" => Some(format!("{key} target=max")),
        "io.weight" | "io.bfq.weight" if key != "default" => Some(format!("{key} default")),
        // Before Linux 5.4 it is a bare number.
        "io.bfq.weight" => Some(before.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use rstest::rstest;

    use super::*;
    use crate::cgroup::tests::fake;

    /// Returns the accepted writes and the remaining changes, if one value gets `ENOSPC`.
    fn undone(write: FileWrite, before: Option<&str>, refused: &str) -> (String, Vec<String>) {
        let (_directory, cgroup) = fake(&[
            ("cpuset.cpus.effective", "0-7\n"),
            ("cpuset.mems.effective", "0-1\n"),
            ("cpu.weight", "7\n"),
        ]);
        let taken = RefCell::new(Vec::new());
        let left = Undo::prepare(&write, before, &cgroup).unwrap().run(|file, value| {
            if value == refused {
                return Err(Errno::NOSPC);
            }
            taken.borrow_mut().push(format!("{file}={value}"));
            Ok(())
        });
        (taken.into_inner().join(" "), left)
    }

    #[rstest]
    #[case("cpuset.cpus", "0-7")]
    #[case("cpuset.mems", "0-1")]
    fn a_cpuset_that_cannot_be_emptied_gets_the_list_that_was_in_effect(
        #[case] file: &str,
        #[case] list: &str,
    ) {
        let (taken, left) = undone(FileWrite::new(file, "1"), Some(""), "");
        assert_eq!((taken, left.len()), (format!("{file}={list}"), 1));
        assert!(left[0].starts_with(&format!("{file} is {list}, ")), "{left:?}");
        assert_eq!(
            undone(FileWrite::new(file, "1"), Some(""), "none"),
            (format!("{file}="), vec![])
        );
    }

    #[test]
    fn the_weight_comes_back_after_idleness_ends() {
        let (taken, left) = undone(FileWrite::new("cpu.idle", "1"), Some("0"), "none");
        assert_eq!((taken.as_str(), left), ("cpu.idle=0 cpu.weight=7", vec![]));
    }

    #[test]
    fn what_cannot_be_undone_is_listed() {
        let left = |before| undone(FileWrite::new("a.max", "1"), before, "2").1.concat();
        assert_eq!(left(None), "a.max is still 1 (its old value is not known)");
        assert!(left(Some("2")).starts_with("a.max is still 1 (No space"));
    }

    #[rstest]
    #[case("memory.max", "4096", "max", Some("max"))]
    #[case("cpu.max", "1000 5000", "max 100000", Some("max 100000"))]
    #[case("cpuset.cpus", "1", "", Some(""))]
    #[case("cpuset.cpus.partition", "member", "root invalid (Parent is not a root)", Some("root"))]
    #[case(
        "io.max",
        "8:1 rbps=9",
        "8:16 rbps=2",
        Some("8:1 rbps=max wbps=max riops=max wiops=max")
    )]
    #[case("io.max", "8:0 rbps=9", "7:0 wbps=3\n8:0 rbps=2 wbps=max", Some("8:0 rbps=2 wbps=max"))]
    #[case("io.weight", "50", "default 100\n8:0 7", Some("default 100"))]
    #[case("io.weight", "8:0 50", "default 100", Some("8:0 default"))]
    #[case("io.bfq.weight", "50", "100", Some("100"))]
    #[case("misc.max", "sev 1", "sev_es 4\nsev max", Some("sev max"))]
    #[case("future.max", "c 1", "a 1\nb 2", None)]
    fn a_write_has_an_inverse(
        #[case] file: &str,
        #[case] value: &str,
        #[case] before: &str,
        #[case] expected: Option<&str>,
    ) {
        assert_eq!(inverse(&FileWrite::new(file, value), before).as_deref(), expected);
    }
}
