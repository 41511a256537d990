//! Loop devices outlive a test's namespaces, so a test that fails must still detach its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::scratch;

/// Whether the file behind `device` is in this test's scratch filesystem. `file` is its path in the
/// namespace that attached it, which may be a container's.
fn is_ours(device: &str, file: &Path) -> bool {
    // Asking for the device of another test's file could wait for a server that the test has stopped.
    if file.starts_with(scratch().parent().unwrap()) || file.starts_with("/dev") {
        return file.starts_with(scratch());
    }
    let ours = rustix::fs::stat(scratch()).unwrap().st_dev;
    let ours = format!("{}:{}", rustix::fs::major(ours), rustix::fs::minor(ours));
    let asked = Command::new("losetup").args(["-n", "-O", "BACK-MAJ:MIN", device]).output();
    asked.unwrap().stdout.trim_ascii() == ours.as_bytes()
}

/// The loop devices over files in this test's scratch filesystem, after any that are stacked on them.
pub fn attached() -> Vec<String> {
    let mut all = Vec::new();
    for entry in fs::read_dir("/sys/block").unwrap().map(Result::unwrap) {
        // Those of other tests come and go.
        if let Ok(file) = fs::read_to_string(entry.path().join("loop/backing_file")) {
            all.push((format!("/dev/{}", entry.file_name().display()), file.trim_end().to_owned()));
        }
    }
    let ours = all.iter().filter(|(device, file)| is_ours(device, file.as_ref()));
    let direct: Vec<_> = ours.map(|(device, _)| device.clone()).collect();
    let stacked = all.iter().filter(|(_, file)| direct.contains(file));
    stacked.map(|(device, _)| device.clone()).chain(direct.clone()).collect()
}

/// Detaches them when it is dropped.
pub struct Detach;

impl Drop for Detach {
    fn drop(&mut self) {
        for device in attached() {
            let _ = Command::new("losetup").args(["-d", &device]).status();
        }
    }
}
