//! The short plugin of `docs/csicontroller.md`, which `cargo test` builds beside this program.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use csicontroller::CreateRequest;
use csinode::grpc::tonic::Code;
use testkit::{Need, Test, scratch};

use crate::client::Kind;
use crate::plugin::{self, Plugin};

fn program() -> PathBuf {
    Path::new(plugin::PROGRAM).with_file_name("examples").join("directories")
}

pub fn tests() -> Vec<Test> {
    let built = Need::Probe("examples", || {
        program().is_file().then_some(()).ok_or("run `cargo test` with no -p or --test".into())
    });
    testkit::tests![a_volume_goes_through_its_life_cycle: [built]]
}

fn a_volume_goes_through_its_life_cycle() {
    let (kind, staging, target) = (Kind("directory"), scratch().join("s"), scratch().join("t"));
    fs::create_dir("data").and_then(|()| fs::create_dir(&staging)).unwrap();
    let endpoint = format!("unix://{}", plugin::socket().display());
    let plugin = Plugin::spawn(Command::new(program()).args([&endpoint, "data", "n1"]));
    let client = plugin::wait_for(&plugin::socket());

    for name in ["../v", &"v".repeat(256), "v\0"] {
        let refused = client.create(CreateRequest::new(name, kind.capability()));
        assert_eq!(refused.unwrap_err().code(), Code::InvalidArgument);
        client.delete(name).unwrap();
    }
    let id = client.volume(kind, "v");
    client.stage(&id, kind, &staging).unwrap();
    client.publish(&id, kind, &staging, &target, false).unwrap();
    fs::write(target.join("file"), "kept").unwrap();
    assert_eq!(client.delete(&id).unwrap_err().code(), Code::FailedPrecondition);
    client.unpublish(&id, &target).and_then(|()| client.unstage(&id, &staging)).unwrap();
    client.delete("..").unwrap();
    assert_eq!(fs::read("data/v/file").unwrap(), b"kept");
    client.delete(&id).and_then(|()| client.delete(&id)).unwrap();
    assert_eq!(fs::read_dir("data").unwrap().count(), 0);
    assert!(plugin.terminate().success());
}
