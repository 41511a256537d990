//! Edited configs do under each runtime what was asked for.

use std::fs;
use std::path::Path;

use ocispec_helpers::oci_spec::runtime::Spec;
use ocispec_helpers::{
    BindRequest, CgroupDriver, CgroupsPath, Check, Config, Features, MountPropagation, Verdict,
};
use serde_json::json;
use testkit::runtime::{Bundle, Runtime};
use testkit::{Test, sh};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    let mut tests =
        under_each![each_propagation_is_as_asked, half_fixes_are_faults, the_cgroup_is_writable];
    let with_runc = testkit::tests![runc_uses_the_resolved_directory, runc_states_its_features];
    tests.extend(
        with_runc.into_iter().map(|test| Runtime::Runc.needs().into_iter().fold(test, Test::needs)),
    );
    tests
}

fn each_propagation_is_as_asked(runtime: Runtime) {
    let (host, bundle) = (shared_tmpfs("host"), Bundle::new("bundle"));
    sh("cd host; for name in old none in both ro; do mkdir -p $name/up $name/down; done");
    let start = config("sleep 600", "", [bind(host.join("old"), "/old", "rbind")]);
    let mut spec: Spec = serde_json::from_value(start).unwrap();
    let flows = [
        ("both", "/none/both", MountPropagation::Bidirectional),
        ("in", "/in", MountPropagation::HostToContainer),
        ("none", "/none", MountPropagation::None),
    ];
    for (name, destination, flow) in flows {
        spec.ensure_bind(&BindRequest::new(host.join(name), destination, flow)).unwrap();
    }
    let read_only =
        BindRequest::new(host.join("ro"), "/ro", MountPropagation::None).read_only(true);
    assert!(spec.ensure_bind(&read_only).unwrap().remaining().is_clean());
    // Nomad asks for this one, and its stock config has a tmpfs there.
    sh("mkdir host/dev; mknod host/dev/null c 1 3; ln -s pts/ptmx host/dev/ptmx");
    spec.ensure_bind(&BindRequest::new(host.join("dev"), "/dev", MountPropagation::None)).unwrap();
    bundle.configure(serde_json::to_string(&spec).unwrap());

    let container = bundle.start(runtime).unwrap();
    assert!(container.sh("touch /ro/file").unwrap_err().contains("Read-only"));
    for (name, destination, flow) in
        flows.into_iter().chain([("old", "/old", MountPropagation::None)])
    {
        sh(&format!("mount -t tmpfs down host/{name}/down; touch host/{name}/down/file"));
        container
            .sh(&format!("mount -t tmpfs up {destination}/up; touch {destination}/up/file"))
            .unwrap();
        let came_down = container.enter(|| Path::new(destination).join("down/file").exists());
        assert_eq!(came_down, flow != MountPropagation::None, "{name}");
        assert_eq!(
            host.join(name).join("up/file").exists(),
            flow == MountPropagation::Bidirectional,
            "{name}"
        );
    }
    assert_eq!(mounts_below(&host.join("none")), [host.join("none/down")]);
}

/// The table of half fixes in docs/missing-mount.md.
fn half_fixes_are_faults(runtime: Runtime) {
    let bundle = Bundle::new("bundle");
    let rows = [
        ("rbind", "", "rbind", false, 0, Some("csi-bind-not-bidirectional")),
        ("rbind,rshared", "", "rbind", false, 0, Some("root-defeats-propagation")),
        ("rbind,rshared", "shared", "rbind", true, 2, Some("mount-leaks")),
        ("rbind,rshared", "shared", "rbind,rprivate", true, 0, None),
    ];
    for (row, (csi_options, root_mode, local_options, arrives, leaks, code)) in
        rows.into_iter().enumerate()
    {
        let data = shared_tmpfs(format!("data{row}"));
        let (csi, local) = (data.join("csi/node/nfs"), data.join("local"));
        [&csi, &local].map(fs::create_dir_all).into_iter().for_each(Result::unwrap);
        let publish = "v=/local/csi/volume; mkdir $v; mount -t tmpfs volume $v; touch $v/file";
        let config = config(
            publish,
            root_mode,
            [bind(&local, "/local", local_options), bind(&csi, "/local/csi", csi_options)],
        );
        let report = Check::new().run(&document(&config)).unwrap();
        assert_eq!(report.findings().first().map(|finding| finding.code()), code);
        bundle.configure(config);
        bundle.run(runtime).unwrap();
        assert!(csi.join("volume").exists());
        assert_eq!(csi.join("volume/file").exists(), arrives);
        assert_eq!(mounts_below(&local).len(), leaks);
    }
}

fn the_cgroup_is_writable(runtime: Runtime) {
    let bundle = Bundle::new("bundle");
    let stock = [
        json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]}),
        json!({"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["nosuid", "ro"]}),
    ];
    let script =
        "cd /sys/fs/cgroup; mkdir job; echo 0 >job/cgroup.procs; grep ^0: /proc/self/cgroup
        echo 0 >cgroup.procs; rmdir job";
    for mounts in [&stock[..], &stock[..1], &[]] {
        let mut config = document(&config(script, "", mounts.to_vec()));
        bundle.configure(&config);
        bundle.run(runtime).unwrap_err();
        assert!(config.ensure_writable_cgroup().unwrap().remaining().is_clean());
        bundle.configure(&config);
        assert_eq!(bundle.run(runtime).unwrap(), "0::/job\n");
    }
}

fn runc_uses_the_resolved_directory() {
    let bundle = Bundle::new("bundle");
    let path = CgroupsPath::new(CgroupDriver::Cgroupfs, "/jobs//web/").unwrap();
    let mut config = document(&config("sleep 600", "", []));
    config.set_cgroups_path(&path).unwrap();
    bundle.configure(&config);
    let container = bundle.start(Runtime::Runc).unwrap();
    let members =
        fs::read_to_string(path.directory("/sys/fs/cgroup").unwrap().join("cgroup.procs"));
    assert_eq!(members.unwrap().trim(), container.pid().to_string());
}

fn runc_states_its_features() {
    let output = Runtime::Runc.command().arg("features").output().unwrap();
    let features = Features::parse(&output.stdout).unwrap();
    assert_eq!(features.mount_option("rro"), Verdict::Yes);
    assert_eq!(features.mount_option("copy-symlink"), Verdict::No);
    assert_eq!(features.namespace("cgroup"), Verdict::Yes);
    let states_it = Runtime::Runc.version() >= (1, 2);
    assert_eq!(
        features.id_mapped_mounts(),
        if states_it { Verdict::Yes } else { Verdict::Unknown }
    );
}
