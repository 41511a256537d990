//! Errors stay true and readable.

use std::fs;
use std::time::Instant;

use csinode::*;
use mountns::{Flags, MountStatus};
use testkit::{Namespace, Test};

use crate::rig::*;
use testkit::loops::Detach;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        masking_alters_no_path_and_no_id,
        a_path_made_of_a_secret_is_masked,
        a_fix_is_in_the_operators_words,
    ];
    tests.extend(on_loops(testkit::tests![
        the_rejected_option_is_named,
        the_flags_of_mount_8_are_accepted,
        a_fix_names_the_image_and_not_its_detached_device,
        a_fix_names_no_other_detached_device,
        the_plugin_is_not_its_own_holder,
    ]));
    tests
}

fn flagged(id: &str, flags: &[&str]) -> Request {
    with(id, MountVolume::new().mount_flags(flags.iter().copied()))
}

fn masking_alters_no_path_and_no_id() {
    directory("admin-db.dir");
    let request = flagged("admin-db", &["hard", "vers=4", "shard"]).secrets([("user", "admin")]);
    let path = at("admin/shard-0");
    let error = refused(
        node().stage(&request, &path, soon()),
        ErrorKind::Precondition,
        "directory-missing",
    );
    let start = format!("cannot stage volume admin-db: {} is not a directory", path.display());
    assert!(error.to_string().starts_with(&start) && error.path() == Some(&*path), "{error}");
}

fn a_fix_is_in_the_operators_words() {
    directory("v.dir");
    let fix = |error: Error| error.finding().unwrap().fix().unwrap().to_owned();
    let kubelet = format!("kubelet/plugins/kubernetes.io/csi/x/{}/globalmount", "0".repeat(64));
    let missing = node().stage(&writer("v"), at(&kubelet), soon());
    let said = fix(refused(missing, ErrorKind::Precondition, "directory-missing"));
    let whole = at("kubelet/plugins/kubernetes.io/csi");
    assert!(said.contains(&format!("`mountPath: {}`", whole.display())), "{said}");

    let nomad = "csi/staging/default/v/rw-file-system-single-node-writer";
    for (staging, words) in
        [(&*kubelet, "delete every pod"), (nomad, "nomad alloc stop"), ("s", "stop every workload")]
    {
        let request = writer("v").staging_path(directory(staging));
        let published = node().publish(&request, at("t"), soon());
        let said = fix(refused(published, ErrorKind::Precondition, "not-staged"));
        assert!(said.contains(words), "{said}");
    }

    node().stage(&writer("v"), at("s"), soon()).unwrap();
    let volume = "kubelet/pods/00000000-0000-4000-8000-00000000000b/volumes/kubernetes.io~csi/v";
    let parent = directory(volume);
    testkit::sh(&format!("mount -t tmpfs -o ro pods {}", parent.display()));
    let error = node().publish(&writer("v"), parent.join("mount"), soon()).unwrap_err();
    assert!(error.to_string().contains("remove `readOnly: true`"), "{error}");
}

struct Keyring;

impl Driver for Keyring {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        let file = format!("/no-keys/{}.pem", request.secret("key").unwrap().expose());
        Err(Error::io("read", &file, fs::read(&file).unwrap_err()))
    }
}

fn a_path_made_of_a_secret_is_masked() {
    let request = writer("v").secrets([("key", "hunter2")]);
    let error =
        Node::new(Keyring).host(Host::Here).stage(&request, directory("s"), soon()).unwrap_err();
    assert_eq!(error.path().unwrap().as_os_str(), "/no-keys/***.pem");
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

fn the_rejected_option_is_named() {
    let _detach = Detach;
    image("v", 16);
    for (flags, shown) in [
        (["discard", "hard"], "hard"),
        (["noatime", "nosuchflag"], "nosuchflag"),
        (["discard", "colour=red"], "colour"),
    ] {
        let error = node().stage(&flagged("v", &flags), directory("s"), soon()).unwrap_err();
        assert!(error.to_string().contains(shown), "{error}");
    }
}

fn the_flags_of_mount_8_are_accepted() {
    let (_detach, node) = (Detach, node());
    let _ = (image("v", 16), directory("d.dir"));
    let flags = ["defaults", "user", "x-systemd.automount", "nofail,_netdev", "shared", "bind"];
    for id in ["v", "d"] {
        assert!(
            !codes(node.stage(&flagged(id, &flags), directory("s"), soon()))
                .contains(&"mount-flags-ignored")
        );
        twice(|| node.publish(&flagged(id, &flags), at("t"), soon()));
        assert!(
            MountStatus::of(at("t")).unwrap().flags().contains(Flags::NO_EXEC | Flags::NO_SUID)
        );
        node.unpublish(id, at("t"), soon()).unwrap();
        node.unstage(id, at("s"), soon()).unwrap();
    }
}

fn a_fix_names_the_image_and_not_its_detached_device() {
    let _detach = Detach;
    fs::write(image_of("my disk"), vec![1; MIB as usize]).unwrap();
    let staged = node().stage(&writer("my disk"), directory("s"), soon());
    let error = refused(staged, ErrorKind::Precondition, "device-not-blank");
    let command = format!("`wipefs '{}'`", image_of("my disk").display());
    assert!(error.finding().unwrap().fix().unwrap().contains(&command), "{error}");
    assert!(!format!("{error} {:?}", error.finding()).contains("/dev/loop"), "{error}");
}

/// Its volume's file has no name, so it stands for a device that is no loop device.
struct Nameless(LoopDevice);

impl Driver for Nameless {
    fn attach(&self, _: &Request, _: Instant) -> Result<Source> {
        Ok(Source::device(self.0.path()))
    }

    fn locate(&self, _: &str, _: Instant) -> Result<Location> {
        Ok(Location::Attached(Source::device(self.0.path())))
    }

    fn detach(&self, _: &str, deadline: Instant) -> Result<()> {
        self.0.detach(deadline).map(drop)
    }
}

fn a_fix_names_no_other_detached_device() {
    let _detach = Detach;
    fs::write("file", vec![1; MIB as usize]).unwrap();
    let node =
        Node::new(Nameless(LoopDevice::attach(at("file"), soon()).unwrap())).host(Host::Here);
    fs::remove_file("file").unwrap();
    let staged = node.stage(&writer("v"), directory("s"), soon());
    let error = refused(staged, ErrorKind::Precondition, "device-not-blank");
    let fix = error.finding().unwrap().fix().unwrap();
    assert!(fix.contains("`wipefs DEVICE`") && error.to_string().contains(fix), "{error}");
}

fn the_plugin_is_not_its_own_holder() {
    let _detach = Detach;
    image("v", 16);
    node().stage(&writer("v"), directory("s"), soon()).unwrap();
    let _container = Namespace::copy();
    let error = refused(node().unstage("v", at("s"), soon()), ErrorKind::Busy, "device-busy");
    assert!(!error.to_string().contains(&format!("pid {})", std::process::id())), "{error}");
}
