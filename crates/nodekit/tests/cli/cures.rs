//! The cures in docs/missing-mount.md, run as they are printed, on the configs that the Roblox
//! containerd driver 0.9.3 wrote under Nomad 1.11.3. The fixtures lack only `linux.devices`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use testkit::runtime::{Bundle, Container, Runtime, under_each};
use testkit::{Need, Test, scratch, sh, tmpfs};

use crate::oci::mounts_below;
use crate::run::{NODEKIT, nodekit};

pub const PLUGIN: &str = include_str!("../fixtures/nomad-containerd-plugin.json");
pub const WORKLOAD: &str = include_str!("../fixtures/nomad-containerd-workload.json");
const NOMAD: &str = "/opt/nomad";
const ROOT: &str = "/opt/nomad/client/csi/monolith/nodekit-csi";
const VOLUME: &str =
    "per-alloc/225d8e15-2a47-7356-66c6-53977d7e5063/demo/rw-file-system-single-node-writer";

pub fn tests() -> Vec<Test> {
    type Case = (&'static str, fn(Runtime));
    let cases: [Case; 6] = [
        ("the_link", the_link),
        ("the_bind", the_bind),
        ("the_doctors_bind", the_doctors_bind),
        ("a_bind_without_peer_is_reported_once", a_bind_without_peer_is_reported_once),
        ("the_fix_in_place", the_fix_in_place),
        ("a_bind_that_cannot_help_is_refused", a_bind_that_cannot_help_is_refused),
    ];
    let tests = cases.map(|(name, body)| under_each(&Test::name_in(module_path!(), name), body));
    tests.into_iter().flatten().map(|test| test.needs(Need::PidNamespace)).collect()
}

/// Returns the first shell block under a heading of the page.
fn printed(heading: &str) -> String {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/missing-mount.md");
    let page = fs::read_to_string(page).unwrap();
    let (_, section) = page.split_once(&format!("### {heading}\n")).unwrap();
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0.to_owned()
}

struct Node {
    runtime: Runtime,
    plugin: Bundle,
    workload: Bundle,
}

/// Makes a bundle of a recorded config, with a script for its process and with no cgroup limits.
fn bundle(name: &str, recorded: &str, script: &str) -> Bundle {
    let mut config: Value = serde_json::from_str(recorded).unwrap();
    config["process"]["args"] = json!(["sh", "-ec", script]);
    let linux = config["linux"].as_object_mut().unwrap();
    linux.retain(|key, _| key != "resources" && key != "cgroupsPath");
    for mount in config["mounts"].as_array_mut().unwrap() {
        let source = PathBuf::from(mount["source"].as_str().unwrap());
        if source.ends_with("etc_hosts") {
            fs::write(source, "").unwrap();
        } else if source.starts_with(NOMAD) && !source.ends_with(VOLUME) {
            fs::create_dir_all(source).unwrap();
        } else if source.is_absolute() && !source.starts_with(NOMAD) {
            mount["source"] = json!(scratch().join(source.file_name().unwrap()));
        }
    }
    let bundle = Bundle::new(name);
    bundle.configure(config);
    bundle
}

impl Node {
    fn new(runtime: Runtime) -> Self {
        sh(&format!(
            "mkdir bin dev volumes upper work; touch hosts resolv.conf; mknod dev/null c 1 3
             cp {NODEKIT} \"$(command -v {runtime})\" bin
             mount -t overlay -o lowerdir=/opt,upperdir=upper,workdir=work opt /opt"
        ));
        tmpfs("/usr/local/sbin");
        tmpfs(NOMAD);
        sh("mount --make-shared /opt/nomad");
        let plugin = bundle("plugin", PLUGIN, "sleep 600");
        Self { runtime, plugin, workload: bundle("workload", WORKLOAD, "cat /html/index") }
    }

    /// Runs a script in the plugin's bundle, with the PATH that containerd would have.
    fn sh(&self, script: &str) -> String {
        let bin = scratch().join("bin");
        sh(&format!("PATH=/usr/local/sbin:{}:$PATH; cd plugin\n{script}", bin.display()))
    }

    /// Mounts the volume as the plugin would.
    fn publish(&self, plugin: &Container) {
        plugin.sh(&publish()).unwrap();
    }

    /// Starts the plugin with its recorded config, and sees the workload fail.
    fn fail(&self) -> Container {
        let plugin = self.plugin.start(self.runtime).unwrap();
        self.publish(&plugin);
        let complaint = self.workload.run(self.runtime).unwrap_err();
        assert!(complaint.to_lowercase().contains("no such file or directory"), "{complaint}");
        assert!(complaint.contains(VOLUME), "{complaint}");
        plugin
    }

    #[track_caller]
    fn assert_cured(&self) {
        assert_eq!(self.workload.run(self.runtime).unwrap(), "hello\n");
        assert_eq!(mounts_below(NOMAD.as_ref()), [NOMAD.into(), Path::new(ROOT).join(VOLUME)]);
    }
}

fn publish() -> String {
    format!("v=/local/csi/{VOLUME}; mkdir -p $v; mount -t tmpfs volume $v; echo hello >$v/index")
}

/// Returns the fix of the doctor's finding about the plugin, if it has one.
fn doctors_fix() -> Option<String> {
    let report = nodekit(["doctor", "--json"]).json();
    let mut findings = report["findings"].as_array().unwrap().iter();
    let finding = findings.find(|finding| finding["details"]["plugin"] == "nodekit-csi")?;
    Some(finding["fix"].as_str().unwrap().to_owned())
}

fn the_link(runtime: Runtime) {
    let node = Node::new(runtime);
    let (broken, cure) = (node.fail(), printed("Wrap the runtime"));
    assert!(doctors_fix().unwrap().lines().any(|line| line == cure.trim()));
    drop(broken);
    node.sh(&cure.replace("runc", runtime.name()));

    // These are the calls of containerd's shim.
    let command = runtime.command();
    let global: String = command.get_args().map(|it| it.to_str().unwrap()).collect();
    let shim = format!("{runtime} {global} --root /run/shim --log $PWD/log.json --log-format json");
    node.sh(&format!(
        "{shim} create --bundle $PWD --pid-file init.pid p </dev/null >output 2>&1
         {shim} start p
         {shim} exec p sh -ec '{}'",
        publish()
    ));
    let state: Value = serde_json::from_str(&node.sh(&format!("{shim} state p"))).unwrap();
    assert_eq!(state["status"], "running");
    assert_eq!(node.sh("cat output"), "");
    let log = node.sh("cat log.json");
    let entries: Vec<Value> = log.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let moved = "nodekit: changed: moved /local/csi after /local, which hid it";
    assert!(entries.contains(&json!({"level": "info", "msg": moved})), "{log}");
    assert_eq!(doctors_fix(), None);

    let before = sh("cat workload/config.json");
    assert_eq!(node.sh(&format!("{runtime} {global} run -b ../workload w 2>&1")), "hello\n");
    assert_eq!(sh("cat workload/config.json"), before);
    node.assert_cured();
    node.sh(&format!("{shim} delete --force p"));
    node.assert_cured();

    let mut failing = Command::new(format!("/usr/local/sbin/{runtime}"));
    let through_link = failing.args(["state", "absent"]).output().unwrap().status;
    assert_eq!(through_link, runtime.command().args(["state", "absent"]).output().unwrap().status);
}

fn the_bind(runtime: Runtime) {
    let node = Node::new(runtime);
    let plugin = node.fail();
    let cure = format!("PID={}\n{}", plugin.pid(), printed("Repair the running plugin"));
    assert_eq!(node.sh(&cure), "/local/csi: bound\n");
    node.publish(&plugin);
    node.assert_cured();
    assert_eq!(node.sh(&cure), "/local/csi: already bound\n");
    drop(plugin);
    node.assert_cured();

    // The next plugin is broken again. Once repaired, it can unmount what the first one mounted.
    let plugin = node.plugin.start(runtime).unwrap();
    node.sh(&format!("PID={}\n{}", plugin.pid(), printed("Repair the running plugin")));
    plugin.sh(&format!("umount /local/csi/{VOLUME}")).unwrap();
    assert_eq!(mounts_below(NOMAD.as_ref()), [Path::new(NOMAD)]);
}

fn the_doctors_bind(runtime: Runtime) {
    let node = Node::new(runtime);
    let plugin = node.fail();
    node.sh(doctors_fix().unwrap().lines().last().unwrap());
    node.publish(&plugin);
    node.assert_cured();
    assert_eq!(doctors_fix(), None);
}

fn a_bind_without_peer_is_reported_once(runtime: Runtime) {
    let node = Node::new(runtime);
    let plugin = node.fail();
    let cure = doctors_fix().unwrap().lines().last().unwrap().to_owned();
    node.sh(&cure.replace(" --peer", ""));
    let fix = doctors_fix().unwrap();
    assert!(!fix.contains("Do the same"), "{fix}");
    node.sh(&format!("nodekit unmount /local/csi --into {} --recursive\n{cure}", plugin.pid()));
    node.publish(&plugin);
    node.assert_cured();
}

fn the_fix_in_place(runtime: Runtime) {
    let node = Node::new(runtime);
    drop(node.fail());
    // The driver lists /etc/resolv.conf twice, and that warning remains.
    let said = node.sh(&format!("{} 2>&1 || echo status $?", printed("Fix a config").trim()));
    assert!(said.contains("/etc/resolv.conf") && said.ends_with("status 1\n"), "{said}");
    let plugin = node.plugin.start(runtime).unwrap();
    node.publish(&plugin);
    node.assert_cured();
}

fn a_bind_that_cannot_help_is_refused(runtime: Runtime) {
    let node = Node::new(runtime);
    let refusal = |plugin: Container| {
        let (pid, table) = (plugin.pid().to_string(), || plugin.sh("cat /proc/self/mountinfo"));
        let before = (table(), mounts_below(NOMAD.as_ref()));
        let run = nodekit(["bind", ROOT, "/local/csi", "--into", &pid, "--recursive", "--peer"]);
        assert_eq!((table(), mounts_below(NOMAD.as_ref())), before);
        run.exits(2).stderr
    };
    sh("mount --make-private /opt/nomad");
    let said = refusal(node.plugin.start(runtime).unwrap());
    assert!(said.contains("mount --make-shared /opt/nomad"), "{said}");
    sh("mount --make-shared /opt/nomad");

    // With a shared root, /local is a peer of a directory that Nomad deletes.
    let mut config: Value = serde_json::from_str(&sh("cat plugin/config.json")).unwrap();
    config["linux"]["rootfsPropagation"] = "shared".into();
    node.plugin.configure(&config);
    let said = refusal(node.plugin.start(runtime).unwrap());
    assert!(said.contains("would copy the bind mount to /opt/nomad/alloc/"), "{said}");

    config["linux"]["rootfsPropagation"] = "rslave".into();
    let mounts = config["mounts"].as_array_mut().unwrap();
    mounts.sort_by_key(|mount| mount["destination"] == "/local/csi");
    node.plugin.configure(&config);
    let said = refusal(node.plugin.start(runtime).unwrap());
    assert!(said.contains("has this source mounted as"), "{said}");
}
