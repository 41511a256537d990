//! Bundles with changes that may stop them: if the check finds no fault, the runtime starts the
//! process, and if it finds an error, the runtime does not.
//!
//! Each change is tried alone. `NODEKIT_OCI_CONFIGS` is how many random mixtures follow.

use std::fs;

use ocispec_helpers::mountns::MountTable;
use ocispec_helpers::{Check, Report, Severity};
use serde_json::{Value, json};
use testkit::runtime::{Bundle, Runtime};
use testkit::{Namespace, Rng, count_from_env, scratch, sh};

use crate::common::*;

pub fn tests() -> Vec<testkit::Test> {
    under_each![differential_no_fault_means_that_it_starts]
}

/// The code that a change must give under runc, or `-`, and the change. Its steps are `PATH=JSON`
/// to set a field, `DESTINATION:TYPE:OPTIONS` to mount, with a source in place of the type for a
/// bind, `+KIND` or `-KIND` for a namespace, and `userns`.
const CHANGES: &str = r#"
-                          /new:tmpfs:size=1m,mode=1777,uid=5
-                          /etc/file:./file:bind
-                          /etc/dir:./dir:rbind
-                          /link/new:./file:bind
-                          /sys:sysfs:ro /sys/kernel:tmpfs:
-                          /proc/meminfo:./file:bind
-                          /dev/pts:devpts:newinstance,ptmxmode=0666,gid=5
-                          /new:ramfs:
mount-point-mismatch       /etc/file:./dir:rbind
mount-point-mismatch       /etc/file:tmpfs:
mount-point-mismatch       /etc/file/below:./file:bind
mount-point-mismatch       /etc/dir:./file:bind
mount-point-mismatch       /new:./file:bind /new/below:tmpfs:
mount-point-mismatch       /new:./dir:rbind /new/inner:tmpfs:
mount-point-mismatch       /link:sysfs:
mount-point-missing        /sys:sysfs: /sys/absent:tmpfs:
mount-point-missing        /sys:/sys:rbind /sys/absent:tmpfs:
source-missing             /new:./absent:rbind
filesystem-type-missing    /new::
filesystem-type-missing    /new:none:ro
filesystem-unknown         /new:tmp:
filesystem-option-invalid  /new:tmpfs:sise=1m
filesystem-option-invalid  /new:tmpfs:size=1MB
filesystem-option-invalid  /new:tmpfs:mode=888
mount-in-proc              /proc:./dir:rbind
mount-in-proc              /proc/sys:./dir:rbind
mount-in-proc              /proc/version:./file:bind
-                          userns
-                          userns +network /sys:sysfs:ro
-                          userns +ipc /dev/mqueue:mqueue:
filesystem-needs-namespace userns /sys:sysfs:ro
filesystem-needs-namespace userns /sys:sysfs:
filesystem-needs-namespace userns /dev/mqueue:mqueue:
filesystem-needs-namespace userns -pid
filesystem-needs-namespace userns /new:hugetlbfs:
id-not-mapped              userns /dev/pts:devpts:gid=5000
id-not-mapped              userns process.user={"uid":5000,"gid":0}
id-not-mapped              userns process.user={"uid":0,"gid":0,"additionalGids":[5000]}
id-not-mapped              +user
namespace-missing          userns -user
namespace-missing          hostname=HOSTNAME
-                          +uts hostname=HOSTNAME
namespace-missing          linux.namespaces=[{"type":"mount"},{"type":"ipc","path":"/absent"}]
field-invalid              +net
field-invalid              +pid
field-invalid              process.args=[]
field-invalid              process.args="sh"
field-invalid              process.cwd="etc"
field-invalid              process.env=["PATH=/bin","word"]
field-invalid              process.oomScoreAdj=2000
field-invalid              process.rlimits=[{"type":"NOFILE","soft":99,"hard":99}]
field-invalid              process.rlimits=[{"type":"RLIMIT_NOFILE","soft":99,"hard":98}]
field-missing              process.cwd=null
field-missing              process=null
-                          ociVersion=null
-                          ociVersion="2.0.0"
-                          process.cwd="/new/directory"
cwd-unusable               process.cwd="/etc/file"
-                          process.args=["/etc/script"]
-                          process.cwd="/etc" process.args=["./script"]
program-missing            process.args=["absent"]
program-missing            process.env=["PATH=/etc"]
program-missing            process.env=[]
program-missing            /bin:./dir:rbind
program-missing            process.args=["/etc/crlf"]
program-missing            process.args=["/etc/dynamic"]
program-not-executable     process.args=["/etc/file"]
program-not-executable     process.args=["/etc/dir"]
program-not-executable     process.args=["/etc/text"]
program-not-executable     /new:./dir:rbind,noexec process.args=["/new/inner"]
hook-cannot-run            hooks={"createRuntime":[{"path":"/absent"}]}
-                          hooks={"createRuntime":[{"path":"/bin/true"}]}
standard-mount-missing     mounts=[]
"#;

fn apply(config: &mut Value, step: &str) {
    let namespaces = config["linux"]["namespaces"].as_array_mut().unwrap();
    if step == "userns" {
        namespaces.retain(|it| it["type"] != "user");
        namespaces.push(json!({"type": "user"}));
        let ids = json!([{"containerID": 0, "hostID": 0, "size": 1000}]);
        config["linux"]["uidMappings"] = ids.clone();
        config["linux"]["gidMappings"] = ids;
    } else if let Some(kind) = step.strip_prefix('+') {
        namespaces.push(json!({"type": kind}));
    } else if let Some(kind) = step.strip_prefix('-') {
        namespaces.retain(|it| it["type"] != kind);
    } else if step.starts_with('/') {
        let [destination, what, options] = step.split(':').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let mut mount = tmpfs(destination, options);
        match what.contains('/') {
            true => mount = bind(scratch().join(what), destination, options),
            false if what.is_empty() => _ = mount.as_object_mut().unwrap().remove("type"),
            false => mount["type"] = what.into(),
        }
        config["mounts"].as_array_mut().unwrap().push(mount);
    } else {
        let (path, value) = step.split_once('=').unwrap();
        // The machine's own name, so that nothing changes if a runtime should set it.
        let hostname = json!(fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
        let (mut keys, value) = (path.split('.'), value.replace("HOSTNAME", &hostname.to_string()));
        let last = keys.next_back().unwrap();
        let parent = keys.fold(config, |object, key| &mut object[key]);
        parent[last] = value.parse().unwrap();
        parent.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    }
}

/// Returns the report, and what the runtime said if the process did not run.
fn try_steps(runtime: Runtime, steps: &str) -> (Report, Result<(), String>) {
    let bundle = Bundle::new("bundle");
    sh(&format!(
        r"cd {}; mkdir -p etc/dir; touch etc/file; ln -s etc/dir link; cd etc; cp /bin/true dynamic
          printf '#!/bin/sh\necho started' >script; printf '#!/bin/sh\r\necho started' >crlf
          echo 'echo started' >text; chmod +x script crlf text",
        bundle.rootfs().display()
    ));
    let mut config = config("echo started", "", []);
    steps.split(' ').for_each(|step| apply(&mut config, step));
    bundle.configure(&config);
    let table = MountTable::current().unwrap();
    let check = Check::new().host(&table).host_root("/").runtime(modelled(runtime));
    let check = check.bundle(bundle.path()).rootfs(bundle.rootfs());
    let report = check.run(&document(&config)).unwrap();
    let started = bundle.run(runtime);
    (report, started.map(|output| assert_eq!(output, "started\n")))
}

fn differential_no_fault_means_that_it_starts(runtime: Runtime) {
    sh(r"mkdir dir; touch file; printf '#!/bin/sh\necho started' >dir/inner; chmod +x dir/inner");
    let changes: Vec<_> = CHANGES.trim().lines().map(|it| it.split_once(' ').unwrap()).collect();
    let mut rng = Rng::with_seed(count_from_env("NODEKIT_OCI_SEED", 0));
    let harmless: Vec<_> = changes.iter().filter(|(code, _)| *code == "-").collect();
    let mixtures = (0..count_from_env("NODEKIT_OCI_CONFIGS", 16)).map(|_| {
        let [one, two] = [(); 2].map(|()| harmless[rng.usize(..harmless.len())].1.trim());
        (None, [one, changes[rng.usize(..changes.len())].1.trim(), two].join(" "))
    });
    let alone = changes.iter().map(|(code, steps)| (Some(*code), steps.trim().to_owned()));

    let mut wrong = Vec::new();
    for (code, steps) in alone.chain(mixtures) {
        let (report, started) = Namespace::copy().run(|| try_steps(runtime, &steps));
        // A hidden mount is an error in a container that starts.
        let mut findings = report.findings().iter().filter(|it| it.code() != "mount-covered");
        let is_right = match &started {
            Ok(()) => findings.all(|finding| finding.severity() < Severity::Error),
            Err(_) => findings.any(|finding| finding.severity() > Severity::Info),
        };
        let has_code = match code.filter(|_| runtime == Runtime::Runc) {
            Some("-") => report.is_clean(),
            Some(code) => report.find(code).is_some(),
            None => true,
        };
        if !(is_right && has_code) {
            wrong.push(format!("{steps}\n{report}{started:?}\n"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
