//! The example plugin under Docker, deployed from the files that it ships.

use std::fs;
use std::os::unix::fs::symlink;

use nodekit_orchestrators::docker::{self, Engine};
use nodekit_orchestrators::image::Image;
use nodekit_orchestrators::node::{Run, built, command, eventually, needing, repository, which};
use nodekit_orchestrators::page;
use testkit::Test;

const TOOLS: [&str; 5] = ["blkid", "mkfs.ext4", "e2fsck", "resize2fs", "dumpe2fs"];

/// Adds to each test what Docker and the example plugin need, and `programs`.
pub fn with_docker(tests: Vec<Test>, programs: &[&'static str]) -> Vec<Test> {
    let programs = [docker::PROGRAMS, &TOOLS, &["strip"], programs].concat();
    tests.into_iter().map(|test| needing(test, &programs)).collect()
}

/// Adds `program` to `image` without its debugging information, which an engine would compress.
fn with_stripped(image: Image, program: &std::path::Path) -> Image {
    let image = image.with(program);
    command("strip").arg(image.root().join("usr/bin").join(program.file_name().unwrap())).run();
    image
}

/// Links `examples` into the scratch directory, where the manual's commands then run.
pub fn link_examples() {
    symlink(repository("examples"), "examples").unwrap();
}

/// The images `nodekit-csi:local` and `busybox:1`.
pub struct Images {
    pub plugin: Image,
    busybox: Image,
}

impl Images {
    /// The plugin's image has only the tools for ext4, so that an engine loads it quickly.
    pub fn new() -> Self {
        link_examples();
        let plugin = with_stripped(Image::busybox("nodekit-csi:local"), &built("nodekit-csi"));
        let plugin = TOOLS.iter().fold(plugin, |image, tool| image.with(&which(tool)));
        Self { plugin, busybox: Image::busybox("busybox:1") }
    }

    pub fn load(&self, engine: &Engine) {
        engine.load(&self.plugin, &["nodekit-csi"]);
        engine.load(&self.busybox, &[]);
    }
}

/// The shell blocks of a section of docs/deploy.md.
#[track_caller]
pub fn printed<const COUNT: usize>(heading: &str) -> [String; COUNT] {
    page::blocks("deploy", heading, "sh").try_into().unwrap()
}

#[track_caller]
pub fn assert_no_warning(log: &str) {
    assert!(log.contains("NodePublishVolume"), "{log}");
    let signs = ["warning[", "error[", " WARN ", " ERROR "];
    assert!(!signs.iter().any(|sign| log.contains(sign)), "{log}");
}

/// The mount points on the node that contain `part`.
pub fn mounts_with(part: &str) -> Vec<String> {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let points = table.lines().map(|line| line.split(' ').nth(4).unwrap());
    points.filter(|point| point.contains(part)).map(str::to_owned).collect()
}

/// Waits until the plugin has deleted the volume with its `id`, and checks that nothing of it is left.
#[track_caller]
pub fn assert_deleted(id: &str) {
    eventually("the volume's files are deleted", || {
        let found =
            command("find").args(["/var/lib/nodekit-csi", "-name", &format!("*{id}*")]).run();
        if found.is_empty() { Ok(()) } else { Err(found) }
    });
    assert_eq!(testkit::loops::attached(), [""; 0]);
}
