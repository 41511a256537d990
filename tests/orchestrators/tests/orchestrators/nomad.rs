//! The example plugin under Nomad: with the docker driver, and as in docs/missing-mount.md.

use std::fs;

use nodekit_orchestrators::containerd_driver::ContainerdDriver;
use nodekit_orchestrators::docker::Engine;
use nodekit_orchestrators::image::Image;
use nodekit_orchestrators::node::{Run, eventually, shell};
use nodekit_orchestrators::nomad::{DATA_DIR, Nomad};
use nodekit_orchestrators::{example, page};
use testkit::Test;

use crate::deployment::{
    Images, assert_deleted, assert_no_warning, link_examples, mounts_with, printed, with_docker,
};

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![a_volume_lives_and_is_deleted, the_wrapper_cures_the_missing_mount];
    with_docker(tests, &["nomad", "ctr"]).into_iter().map(example::needing).collect()
}

/// Builds the example plugin's Dockerfile with the printed command, from the programs under test.
fn build_image(engine: &Engine) {
    let [printed] = printed("The image");
    let (base, context) = (example::base_image(), example::context());
    engine.sh(&format!(
        "docker load --input {}; target=built; mkdir -p target/built; mv {} target/built/release\n{}",
        base.display(),
        context.display(),
        printed.lines().last().unwrap()
    ));
}

fn a_volume_lives_and_is_deleted() {
    link_examples();
    let nomad = Nomad::start(|engine| {
        build_image(engine);
        engine.load(&Image::busybox("busybox:1"), &[]);
    });
    let [deploy, create, remove] = printed("Nomad");
    shell(&deploy).run();
    let plugin = nomad.plugin("nodekit-csi");
    shell(&create).run();
    let volume = nomad.wait_for("/v1/volume/csi/demo", |_| true);
    let read =
        "until test -s /data/starts; do sleep .1; done; stat -f -c %T /data; wc -l </data/starts";
    assert_eq!(nomad.exec("app", read).unwrap(), "ext2/ext3\n1\n");

    // The next allocation reads what the first wrote, after the volume has been detached.
    nomad.exec("app", "echo hello >/data/file").unwrap();
    nomad.stop("app");
    nomad.wait_until_unclaimed("demo");
    assert_eq!(testkit::loops::attached(), [""; 0]);
    nomad.run(&fs::read_to_string("examples/csi-plugin/deploy/app.nomad.hcl").unwrap());
    assert_eq!(nomad.exec("app", "cat /data/file").unwrap(), "hello\n");

    let (stop, delete) = remove.split_once('\n').unwrap();
    shell(stop).run();
    nomad.wait_until_unclaimed("demo");
    shell(delete).run();
    assert_deleted(volume["ExternalID"].as_str().unwrap());
    assert_eq!(mounts_with("/csi/"), [""; 0]);
    assert_no_warning(&nomad.output(&plugin, "plugin", "stderr"));
}

fn the_wrapper_cures_the_missing_mount() {
    let images = Images::new();
    let driver = ContainerdDriver::new(&images.plugin);
    let nomad = Nomad::start(|engine| images.load(engine));
    let start_plugin = || {
        nomad.run(&driver.plugin(|_| ()));
        nomad.plugin("nodekit-csi")
    };
    let start_workload = |script: &str, status| {
        nomad.run(&driver.workload(script));
        nomad.allocation("app", status)
    };
    let stop_workload = || {
        nomad.stop("app");
        nomad.wait_until_unclaimed("demo");
    };

    let plugin = start_plugin();
    shell("nomad volume create examples/csi-plugin/deploy/volume.hcl").run();
    let failed = start_workload("true", "failed");
    let root = format!("{DATA_DIR}/client/csi/monolith/nodekit-csi");
    let target = |allocation: &str| {
        format!("{root}/per-alloc/{allocation}/demo/rw-file-system-single-node-writer")
    };
    // The example plugin refuses to publish. Most plugins create the directories, and mount.
    let log = nomad.output(&plugin, "plugin", "stderr");
    assert!(log.contains("is not a directory in the plugin's container"), "{log}");
    let inside = target(&failed).replace(&root, "/local/csi");
    let publish = format!("mkdir -p {inside}; mount -t tmpfs volume {inside}");
    ContainerdDriver::exec("plugin", &plugin, &publish).unwrap();
    let said = ContainerdDriver::run_workload_by_hand(&failed).unwrap_err();
    assert!(said.contains(&format!("{}: no such file or directory", target(&failed))), "{said}");
    stop_workload();

    shell(&page::blocks("missing-mount", "Wrap the runtime", "sh")[0]).run();
    nomad.stop("nodekit-csi");
    let plugin = start_plugin();
    let log = fs::read_to_string(ContainerdDriver::bundle("plugin", &plugin).join("log.json"));
    assert!(log.unwrap().contains("nodekit: changed: moved /local/csi after /local"));
    for script in ["echo hello | tee /html/index", "cat /html/index"] {
        let allocation = start_workload(script, "running");
        eventually("the workload has used its volume", || {
            let said = nomad.output(&allocation, "app", "stdout");
            if said == "hello\n" { Ok(()) } else { Err(nomad.output(&allocation, "app", "stderr")) }
        });
        assert_eq!(mounts_with("/csi/"), [target(&allocation)]);
        stop_workload();
    }
    let volume = nomad.wait_for("/v1/volume/csi/demo", |_| true);
    shell("nomad volume delete demo").run();
    assert_deleted(volume["ExternalID"].as_str().unwrap());
    assert_eq!(mounts_with("/csi"), [""; 0]);
}
