//! The image of the example plugin, without a registry or a Debian archive.
//!
//! Its Dockerfile starts from Debian's image and installs packages. Here that image is busybox, with
//! an `apt-get` that installs the machine's own copies of those packages' programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use testkit::{Need, Test, scratch};

use crate::image::Image;
use crate::node::{Run, built, command, repository, which};

/// The Dockerfile, in the repository.
pub const DOCKERFILE: &str = "examples/csi-plugin/Dockerfile";

/// The name that the deployment files give the image.
pub const IMAGE: &str = "nodekit-csi:local";

/// The programs that the Dockerfile copies from its context.
const PROGRAMS: [&str; 2] = ["nodekit-csi", "nodekit"];

/// The packages that `apt-get` knows, each with the programs that a plugin runs.
const PACKAGES: [(&str, &[&str]); 4] = [
    ("btrfs-progs", &["btrfs", "mkfs.btrfs"]),
    ("e2fsprogs", &["e2fsck", "mkfs.ext3", "mkfs.ext4", "resize2fs"]),
    ("util-linux", &["blkid"]),
    ("xfsprogs", &["mkfs.xfs", "xfs_growfs", "xfs_repair"]),
];

const APT_GET: &str = r#"#!/bin/sh -e
for word; do
  case $word in
    update | install | -*) ;;
    *) mv /packages/"$word"/* /usr/bin ;;
  esac
done
"#;

/// Adds to `test` the programs that the image is made of.
pub fn needing(test: Test) -> Test {
    let programs = PACKAGES.iter().flat_map(|(_, programs)| *programs).chain(&["strip"]);
    programs.map(|name| Need::Program(name)).fold(test, Test::needs)
}

fn base(name: &str) -> Image {
    let mut image = Image::busybox(name);
    let root = image.root();
    for (package, programs) in PACKAGES {
        let directory = root.join("packages").join(package);
        fs::create_dir_all(&directory).unwrap();
        for program in programs {
            image = image.with(&which(program));
            fs::rename(root.join("usr/bin").join(program), directory.join(program)).unwrap();
        }
    }
    // The programs under test are linked dynamically, and Debian's image has their libraries.
    for program in PROGRAMS {
        image = image.with(&built(program));
        fs::remove_file(root.join("usr/bin").join(program)).unwrap();
    }
    fs::write(root.join("usr/bin/apt-get"), APT_GET).unwrap();
    fs::set_permissions(root.join("usr/bin/apt-get"), PermissionsExt::from_mode(0o755)).unwrap();
    image
}

/// An archive of the stand-in for `debian:12-slim`. An engine that has loaded it can build the
/// Dockerfile as it is.
pub fn base_image() -> PathBuf {
    base("debian:12-slim").archive(&[])
}

/// The context for that build: a directory with the programs under test.
pub fn context() -> PathBuf {
    let context = scratch().join("context");
    fs::create_dir_all(&context).unwrap();
    for program in PROGRAMS {
        command("strip").arg(built(program)).arg("-o").arg(context.join(program)).run();
    }
    context
}

/// An archive of the image, for a node without Docker. It takes the Dockerfile's steps itself.
pub fn image() -> PathBuf {
    let dockerfile = fs::read_to_string(repository(DOCKERFILE)).unwrap().replace("\\\n", "");
    let (image, context) = (base(IMAGE), context());
    let mut entrypoint = Vec::new();
    for line in dockerfile.lines().filter(|line| !line.starts_with('#')) {
        match line.split_once(' ') {
            Some(("FROM", "debian:12-slim")) => {}
            Some(("RUN", script)) => {
                command("chroot").arg(image.root()).args(["/bin/sh", "-c", script]).run();
            }
            Some(("COPY", words)) => {
                let (files, directory) = words.rsplit_once(" /").unwrap();
                let directory = image.root().join(directory);
                fs::create_dir_all(&directory).unwrap();
                command("cp").args(files.split(' ')).arg(directory).current_dir(&context).run();
            }
            Some(("ENTRYPOINT", words)) => entrypoint = serde_json::from_str(words).unwrap(),
            _ => panic!("{DOCKERFILE} has a step that is not known here: {line}"),
        }
    }
    image.archive(&entrypoint)
}
