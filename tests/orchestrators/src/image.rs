//! Container images made from the machine's own programs, so that no registry is needed.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use testkit::scratch;

use crate::node::{Run, command, shell};

/// The root filesystem of an image.
#[derive(Debug)]
pub struct Image {
    name: String,
    directory: PathBuf,
}

impl Image {
    /// An image called `name`, such as `busybox:1`, with busybox and its applets in `/bin`.
    pub fn busybox(name: &str) -> Self {
        let directory = scratch().join("images").join(name.replace([':', '/'], "-"));
        let image = Self { name: name.to_owned(), directory };
        for directory in ["bin", "etc", "tmp", "usr/bin"] {
            fs::create_dir_all(image.root().join(directory)).unwrap();
        }
        fs::copy(testkit::runtime::busybox().unwrap(), image.root().join("bin/busybox")).unwrap();
        command("chroot").arg(image.root()).args(["/bin/busybox", "--install", "-s", "/bin"]).run();
        image
    }

    /// The directory that becomes `/`.
    pub fn root(&self) -> PathBuf {
        self.directory.join("root")
    }

    /// Adds `program` to `/usr/bin`, which is before `/bin` on the image's `PATH`, and the shared
    /// libraries that it loads.
    #[must_use]
    pub fn with(self, program: &Path) -> Self {
        fs::copy(program, self.root().join("usr/bin").join(program.file_name().unwrap())).unwrap();
        // ldd fails for a static program.
        let libraries = command("ldd").arg(program).attempt().unwrap_or_default();
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            command("cp").args(["--dereference", "--parents", library]).arg(self.root()).run();
        }
        self
    }

    /// Writes an archive that `docker load` and `ctr images import` read.
    pub fn archive(&self, entrypoint: &[&str]) -> PathBuf {
        let run = |script| shell(script).current_dir(&self.directory).run();
        let digest = run("tar -C root -cf layer.tar . && sha256sum layer.tar")[..64].to_owned();
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Entrypoint": entrypoint},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [self.name], "Layers": ["layer.tar"]}]);
        fs::write(self.directory.join("config.json"), config.to_string()).unwrap();
        fs::write(self.directory.join("manifest.json"), manifest.to_string()).unwrap();
        run("tar --remove-files -cf image.tar manifest.json config.json layer.tar");
        self.directory.join("image.tar")
    }
}
