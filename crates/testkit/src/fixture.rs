//! A set of mounts and files that a sweep builds afresh for each trial, and can compare.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::mount::{self, MountPropagationFlags as Type, UnmountFlags};

use crate::{Namespace, scratch, sh, sys, tmpfs};

/// The directory `w` in [`scratch`], with a second mount namespace that is a copy of the test's.
///
/// `w` is a bind of the tmpfs `disk`, on which nothing else is mounted, so every file can be read
/// whatever covers it in `w`. The temporary directory and `/run` are on that tmpfs too.
#[derive(Debug)]
pub struct Fixture {
    other: Namespace,
}

impl Fixture {
    /// Runs `script` in `w` and then copies the namespace. In the script, `volume PATH` mounts a new
    /// directory that holds the file `data`.
    pub fn new(script: &str) -> Self {
        let (disk, top) = (tmpfs("disk"), scratch().join("w"));
        for directory in [&top, &disk.join("tmp"), &disk.join("run")] {
            fs::create_dir_all(directory).unwrap();
        }
        mount::mount_bind(&disk, &top).unwrap();
        mount::mount_bind(disk.join("run"), "/run").unwrap();
        sys::set_temp_dir(&top.join("tmp"));
        let volume = r#"n=$((n + 1)); mkdir -p "$1" ../disk/volume$n
            echo "$1" >../disk/volume$n/data; mount -n --bind ../disk/volume$n "$1""#;
        sh(&format!("volume() {{ {volume}; }}; cd {}; {script}", top.display()));
        Self { other: Namespace::copy() }
    }

    /// The second namespace.
    pub fn other(&self) -> &Namespace {
        &self.other
    }

    /// The mounts of both namespaces, and the files.
    pub fn state(&self) -> State {
        let mut facts = file_facts();
        let mut groups = HashMap::new();
        for (side, process) in [("here", "self".into()), ("there", self.other.pid().to_string())] {
            let table = fs::read_to_string(format!("/proc/{process}/mountinfo")).unwrap();
            for line in table.lines() {
                facts.extend(mount_facts(side, line, &mut groups));
            }
        }
        facts.sort();
        State(facts)
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        for top in ["/run".into(), scratch().join("w"), scratch().join("disk")] {
            let _ = mount::mount_change(&top, Type::PRIVATE | Type::REC);
            let _ = mount::unmount(&top, UnmountFlags::DETACH);
        }
    }
}

fn relative(path: &Path, base: &Path) -> String {
    path.strip_prefix(base).unwrap_or(path).display().to_string()
}

fn file_facts() -> Vec<String> {
    let disk = scratch().join("disk");
    let (mut facts, mut pending) = (Vec::new(), Vec::<PathBuf>::from([disk.clone()]));
    while let Some(path) = pending.pop() {
        let name = relative(&path, &disk);
        if let Ok(link) = fs::read_link(&path) {
            facts.push(format!("file {name} leads to {}", link.display()));
        } else if path.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            facts.push(format!("file {name} is a directory"));
        } else {
            facts.push(format!("file {name} holds {:?}", fs::read_to_string(&path).unwrap()));
        }
    }
    facts
}

/// The kernel's numbers for peer groups differ between trials, so each group is named after the
/// first mount that shows it.
fn mount_facts(side: &str, line: &str, groups: &mut HashMap<String, String>) -> [String; 2] {
    let (mount, filesystem) = line.split_once(" - ").unwrap();
    let fields: Vec<_> = mount.split(' ').collect();
    let (root, flags) = (fields[3], fields[5]);
    let point = relative(fields[4].as_ref(), &scratch());
    let name = |tag: &&str| match tag.split_once(':') {
        Some((kind, group)) => {
            format!("{kind}:{}", groups.entry(group.to_owned()).or_insert(point.clone()))
        }
        None => (*tag).to_owned(),
    };
    let tags: Vec<_> = fields[6..].iter().map(name).collect();
    [
        format!("mount {point} {side} shows {root} of {filesystem} as {flags}"),
        format!("propagation {point} {side} is [{}]", tags.join(" ")),
    ]
}

/// What a [`Fixture`] held at one moment, as a list of facts. Each starts with `file`, `mount` or
/// `propagation`, and then a path.
#[derive(Clone, Debug)]
pub struct State(Vec<String>);

impl State {
    /// The facts that ceased to hold, each after a `-`, and those that came to hold, after a `+`.
    pub fn since(&self, earlier: &Self) -> Vec<String> {
        let (mut changes, mut came) = (Vec::new(), self.0.clone());
        for fact in &earlier.0 {
            match came.binary_search(fact) {
                Ok(index) => drop(came.remove(index)),
                Err(_) => changes.push(format!("-{fact}")),
            }
        }
        changes.extend(came.iter().map(|fact| format!("+{fact}")));
        changes
    }

    /// Panics with the differences, if there are any.
    #[track_caller]
    pub fn assert_is(&self, wanted: &Self, why: impl std::fmt::Display) {
        let changes = self.since(wanted);
        assert!(changes.is_empty(), "{why}: {changes:#?}");
    }
}
