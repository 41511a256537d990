//! Loop devices outlive a test's namespaces, so a test that fails must still detach its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Stat, major, minor, stat};

use crate::scratch;

/// An attached loop device.
struct Loop {
    device: String,
    /// The path of its file in the namespace that attached it, which may be a container's.
    path: String,
    /// The device number and the inode number of its file, as losetup prints them.
    file: Vec<String>,
}

impl Loop {
    fn read(name: &Path) -> Option<Self> {
        // Those of other tests come and go.
        let path = fs::read_to_string(name.join("loop/backing_file")).ok()?.trim_end().to_owned();
        let device = format!("/dev/{}", name.file_name()?.display());
        // Asking about another test's file could wait for a server that the test has stopped.
        let known =
            [scratch().parent()?, "/dev".as_ref()].map(|it| Path::new(&path).starts_with(it));
        let mut file = Vec::new();
        if known == [false; 2] {
            let arguments = ["-n", "-O", "BACK-MAJ:MIN,BACK-INO", &device];
            let printed = Command::new("losetup").args(arguments).output().unwrap().stdout;
            file.extend(String::from_utf8_lossy(&printed).split_whitespace().map(str::to_owned));
        }
        Some(Self { device, path, file })
    }

    fn is_in_scratch(&self) -> bool {
        Path::new(&self.path).starts_with(scratch())
            || self.file.first() == Some(&device_number(&stat(scratch()).unwrap()))
    }

    fn is_over(&self, device: &str) -> bool {
        let node = stat(device).unwrap();
        self.path == device || self.file == [device_number(&node), node.st_ino.to_string()]
    }
}

fn device_number(file: &Stat) -> String {
    format!("{}:{}", major(file.st_dev), minor(file.st_dev))
}

/// The loop devices over files in this test's scratch filesystem, after any that are stacked on them.
pub fn attached() -> Vec<String> {
    let names = fs::read_dir("/sys/block").unwrap();
    let all = names.filter_map(|name| Loop::read(&name.unwrap().path()));
    let (mut layer, mut others): (Vec<_>, Vec<_>) = all.partition(Loop::is_in_scratch);
    let mut ours = Vec::new();
    while !layer.is_empty() {
        ours.splice(..0, layer.into_iter().map(|found| found.device));
        (layer, others) = others.into_iter().partition(|it| ours.iter().any(|d| it.is_over(d)));
    }
    ours
}

/// Detaches them when it is dropped.
#[derive(Debug)]
pub struct Detach;

impl Drop for Detach {
    fn drop(&mut self) {
        for device in attached() {
            let _ = Command::new("losetup").args(["-d", &device]).status();
        }
    }
}

/// Thaws the filesystem that is mounted at `path`, and returns whether it was frozen.
pub fn thaw(path: impl AsRef<Path>) -> bool {
    let ran = Command::new("fsfreeze").arg("--unfreeze").arg(path.as_ref()).output();
    ran.expect("start fsfreeze").status.success()
}

/// Thaws the filesystems on this test's loop devices when it is dropped. One that stayed frozen
/// would keep its device for ever.
#[derive(Debug)]
pub struct Thaw;

impl Drop for Thaw {
    fn drop(&mut self) {
        let (devices, table) = (attached(), fs::read_to_string("/proc/self/mounts").unwrap());
        for mut fields in table.lines().map(|line| line.split(' ')) {
            if let (Some(source), Some(point)) = (fields.next(), fields.next())
                && devices.iter().any(|device| device == source)
            {
                thaw(point);
            }
        }
    }
}
