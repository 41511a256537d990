//! What `nodekit oci wrap` adds to the start of a container that is no CSI plugin.

use std::fs;
use std::process::{Command, Stdio};

use nodekit_benches::nodekit;
use nodekit_benches::results::Measure;
use serde_json::{Value, json};
use testkit::runtime::{Bundle, Runtime};

use crate::clock::{rounds, time};

pub fn left_alone() {
    let bundle = Bundle::new("bundle");
    let run = |command: &mut Command| {
        let command = command.current_dir(bundle.path()).stdin(Stdio::null()).stdout(Stdio::null());
        assert!(command.status().unwrap().success());
    };
    run(Runtime::Runc.command().arg("spec"));
    let path = bundle.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    (config["process"]["args"], config["process"]["terminal"]) = (json!(["echo"]), json!(false));
    // Raising a limit takes CAP_SYS_RESOURCE.
    config["process"]["rlimits"] = json!([]);
    bundle.configure(&config);
    let arguments = ["run", "--bundle", ".", "container"];
    for _ in rounds() {
        time(Measure::WrapRunc, || run(Runtime::Runc.command().args(arguments)));
        // `true` stands for the runtime. The difference of two runs of runc would be lost in noise.
        time(Measure::Wrap, || {
            run(Command::new(nodekit()).args(["oci", "wrap", "/bin/true"]).args(arguments));
        });
        time(Measure::WrapFloor, || run(Command::new("/usr/bin/env").arg("/bin/true")));
    }
    assert_eq!(fs::read_to_string(path).unwrap(), config.to_string());
}
