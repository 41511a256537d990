//! What holds for every subcommand.

use crate::run::nodekit;

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![completions_name_the_subcommands]
}

fn completions_name_the_subcommands() {
    assert!(nodekit(["completions", "bash"]).exits(0).stdout.contains("cgroup"));
}
