//! What holds for every subcommand.

use std::process::{Command, Stdio};

use testkit::sh;

use crate::run::{NODEKIT, nodekit};

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![
        completions_name_the_subcommands,
        every_subcommand_has_an_example,
        colour_can_be_forced_and_refused,
        a_closed_pipe_is_quiet_and_a_full_disk_is_not,
        an_error_names_a_file_whose_name_is_part_of_the_command_name,
    ]
}

fn completions_name_the_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(nodekit(["completions", shell]).exits(0).stdout.contains("doctor"));
    }
}

fn every_subcommand_has_an_example() {
    let (mut pending, mut leaves) = (vec![Vec::<String>::new()], 0);
    while let Some(words) = pending.pop() {
        let help = nodekit(words.iter().map(String::as_str).chain(["--help"])).exits(0).stdout;
        let Some((_, list)) = help.split_once("\nCommands:\n") else {
            assert!(help.contains("Example"), "{words:?}");
            leaves += 1;
            continue;
        };
        let names = list
            .lines()
            .map_while(|line| line.split_whitespace().next())
            .filter(|name| *name != "help");
        pending.extend(names.map(|name| [&words[..], &[name.to_owned()]].concat()));
    }
    assert!(leaves >= 10);
}

fn colour_can_be_forced_and_refused() {
    let is_coloured =
        |settings| sh(&format!("env -i {settings} {NODEKIT} mounts")).contains('\x1b');
    assert_eq!(
        ["", "CLICOLOR_FORCE=1", "CLICOLOR_FORCE=1 NO_COLOR=1"].map(is_coloured),
        [false, true, false]
    );
}

fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let run = |arguments: &[&str], stdout: Stdio| {
        Command::new(NODEKIT).args(arguments).stdout(stdout).output().unwrap()
    };
    for arguments in [&["mounts"][..], &["mounts", "--json"], &["completions", "bash"]] {
        let closed = run(arguments, std::io::pipe().unwrap().1.into());
        assert!(closed.status.success() && closed.stderr.is_empty(), "{closed:?}");
        let full = run(arguments, std::fs::File::create("/dev/full").unwrap().into());
        assert_eq!(full.status.code(), Some(2), "{full:?}");
    }
}

fn an_error_names_a_file_whose_name_is_part_of_the_command_name() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("node"), "not JSON").unwrap();
    let mut command = Command::new(NODEKIT);
    let run = command.args(["csi", "schedule", "node"]).current_dir(&directory).output().unwrap();
    assert!(run.stderr.starts_with(b"nodekit: node: "), "{run:?}");
}
