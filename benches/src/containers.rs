//! Bundles whose program is `true`, and the commands that run them.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use testkit::runtime::{Bundle, Runtime};
use testkit::{Need, scratch};

/// How many mounts a larger config has beyond the stock one's.
pub const MORE: usize = 200;

/// What is added to the config that `runc spec` writes.
#[derive(Clone, Copy, Debug)]
pub enum Extra {
    Nothing,
    Binds,
    Tmpfs,
}

/// What a suite that uses this module needs.
pub fn needs() -> Vec<Need> {
    let others = [Need::Program("runc"), Need::PidNamespace, Need::Syscall("mount_setattr", 442)];
    Runtime::Crun.needs().into_iter().chain(others).collect()
}

/// Makes a bundle. Its mount points exist after the first run.
pub fn bundle(extra: Extra) -> Bundle {
    let bundle = Bundle::new(format!("{extra:?}"));
    symlink("busybox", bundle.rootfs().join("bin/true")).unwrap();
    assert!(
        Runtime::Runc.command().arg("spec").current_dir(bundle.path()).status().unwrap().success()
    );
    let text = fs::read_to_string(bundle.path().join("config.json")).unwrap();
    let mut config: Value = text.parse().unwrap();
    config["process"]["terminal"] = false.into();
    config["process"]["args"] = json!(["true"]);
    let mount = |index| {
        let (destination, source) = (format!("/mnt/{index}"), scratch().join(format!("{index}")));
        let (fs_type, source, options) = match extra {
            Extra::Nothing => return None,
            Extra::Binds => {
                fs::create_dir(&source).unwrap();
                ("bind", source, ["rbind", "ro"])
            }
            Extra::Tmpfs => ("tmpfs", "tmpfs".into(), ["nosuid", "size=1m"]),
        };
        Some(
            json!({"destination": destination, "type": fs_type, "source": source, "options": options}),
        )
    };
    config["mounts"].as_array_mut().unwrap().extend((0..MORE).filter_map(mount));
    bundle.configure(config);
    bundle
}

/// Runs a bundle to its end. `runtime` is the command up to its subcommand.
pub fn run(mut runtime: Command, bundle: &Bundle) {
    runtime.args(["run", "--bundle"]).arg(bundle.path()).arg("one").stdin(Stdio::null());
    assert!(runtime.stdout(Stdio::null()).status().unwrap().success());
}
