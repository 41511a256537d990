//! Loop devices outlive a test's namespaces, so a test that fails must still detach its own.

use std::process::Command;

/// The loop devices over files in this test's scratch filesystem, after any that are stacked on them.
pub fn attached() -> Vec<String> {
    let scratch = rustix::fs::stat(testkit::scratch()).unwrap().st_dev;
    let scratch = format!("{}:{}", rustix::fs::major(scratch), rustix::fs::minor(scratch));
    let list = testkit::sh("losetup --list --noheadings --output NAME,BACK-MAJ:MIN,BACK-FILE");
    let rows: Vec<Vec<_>> = list.lines().map(|line| line.split_whitespace().collect()).collect();
    let with = |column: usize, values: &[String]| -> Vec<String> {
        let has = |row: &&Vec<&str>| values.iter().any(|it| row.get(column) == Some(&it.as_str()));
        rows.iter().filter(has).map(|row| row[0].to_owned()).collect()
    };
    let direct = with(1, &[scratch]);
    [with(2, &direct), direct].concat()
}

/// Detaches them when it is dropped.
pub struct Sweep;

impl Drop for Sweep {
    fn drop(&mut self) {
        for device in attached() {
            let _ = Command::new("losetup").args(["-d", &device]).status();
        }
    }
}
