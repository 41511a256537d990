//! `nodekit repair`, on containers that runc has started.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodekit_doctor::repair::{Plan, Repair, State};
use serde_json::{Value, json};
use testkit::runtime::{self, Bundle, Container, Runtime};
use testkit::{Bindfs, DeafFuse, Need, Test, scratch, sh, tmpfs};

use crate::run::nodekit;

const POD: &str = "aa738bdf-87ba-efd0-cb76-ac653799285e";
const NOMAD_PLUGIN: &str = "nomad/client/csi/node/nfs";
const NOMAD_TASK: &str = "nomad/alloc/0b0b0b0b-87ba-efd0-cb76-ac653799285e/plugin/local";
const NOMAD_SOCKET: &str = "nomad/client/csi/plugins/0b0b0b0b-87ba-efd0-cb76-ac653799285e";

pub fn tests() -> Vec<Test> {
    const BINDFS: Need = Need::Program("bindfs");
    let tests = testkit::tests![
        a_plugin_gets_its_bind_and_keeps_no_hidden_copy,
        a_volume_that_never_arrived_moves_into_the_new_bind,
        a_bind_that_stops_halfway_hides_no_volume,
        no_bind_hides_what_a_workload_wrote,
        no_bind_hides_a_file_leaks_or_grants_a_privilege,
        a_dead_mount_is_replaced_with_its_flags: [Need::Fuse, BINDFS],
        a_sub_path_is_put_back_but_not_through_a_symlink: [Need::Fuse, BINDFS],
        a_pinned_volume_is_released_once_it_is_not_in_use,
        a_mount_that_a_container_may_have_made_stays,
        a_workload_keeps_its_own_volume,
        a_dead_mount_without_a_working_volume_is_left_to_repair: [Need::Fuse, BINDFS],
        what_was_not_checked_is_no_success: [Need::Fuse],
        a_hung_volume_does_not_hold_up_a_repair: [Need::Fuse],
        duplicates_go_and_the_volume_stays,
        a_mount_that_is_no_duplicate_stays,
        a_node_that_has_changed_is_left_alone,
        repairs_that_race_keep_the_volume,
    ];
    let needs = || Runtime::Runc.needs().into_iter().chain([Need::PidNamespace]);
    tests.into_iter().map(|test| needs().fold(test, Test::needs)).collect()
}

/// kubelet's directories on a shared mount, with one pod.
struct Node {
    root: PathBuf,
    target: PathBuf,
    staging: PathBuf,
}

impl Node {
    fn new() -> Self {
        let root = tmpfs("node").join("kubelet");
        sh("mount --make-shared node");
        let volumes = root.join("pods").join(POD).join("volumes");
        let staged = root.join("plugins/kubernetes.io/csi/nfs").join("ab".repeat(32));
        let (target, staging) =
            (volumes.join("kubernetes.io~csi/web/mount"), staged.join("globalmount"));
        for directory in [&target, &staging, &root.join("plugins/nfs")] {
            fs::create_dir_all(directory).unwrap();
        }
        tmpfs(volumes.join("kubernetes.io~projected/token"));
        Self { root, target, staging }
    }

    /// Runs a script with `$T` for the target path and `$S` for the staging path.
    fn script(&self, script: &str) -> String {
        format!("T='{}'; S='{}'; {script}", self.target.display(), self.staging.display())
    }

    fn sh(&self, script: &str) -> String {
        sh(&self.script(script))
    }

    fn publish(&self) {
        self.sh("mount -t tmpfs volume $S; echo kept >$S/data; mount --bind $S $T");
    }

    fn plugin_config(&self, propagation: &str) -> Value {
        let (socket, root) = (self.root.join("plugins/nfs"), self.root.to_str().unwrap());
        config(&[(&socket, "/csi", "rprivate"), (&self.root, root, propagation)])
    }

    fn log_shipper(&self) -> Container {
        start("shipper", config(&[(self.root.parent().unwrap(), "/host", "rprivate")]))
    }

    fn in_shipper(&self, path: &Path) -> String {
        Path::new("/host/kubelet")
            .join(path.strip_prefix(&self.root).unwrap())
            .display()
            .to_string()
    }
}

fn config(binds: &[(&Path, &str, &str)]) -> Value {
    let mut config = runtime::config("exec sleep 600");
    for (source, destination, options) in binds {
        let options: Vec<_> = ["rbind"].into_iter().chain(options.split(',')).collect();
        let bind = json!({"destination": destination, "source": source, "options": options});
        config["mounts"].as_array_mut().unwrap().push(bind);
    }
    config
}

fn start(name: &str, config: Value) -> Container {
    let bundle = Bundle::new(name);
    bundle.configure(config);
    bundle.start(Runtime::Runc).unwrap()
}

fn table(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap()
}

fn count(pid: u32, mount_point: impl AsRef<Path>) -> usize {
    let is_there = |line: &&str| line.split(' ').nth(4) == mount_point.as_ref().to_str();
    table(pid).lines().filter(is_there).count()
}

fn all_tables() -> Vec<String> {
    mountns::Namespace::list().unwrap().iter().map(|process| table(process.pid())).collect()
}

/// Checks that the plan changes nothing, that it is carried out, and that a repeat does nothing.
#[track_caller]
fn repair(action: &str) -> Value {
    let before = all_tables();
    let plan = nodekit(["repair", "--json"]).exits(1).json();
    assert_eq!(all_tables(), before);
    let repairs = plan["repairs"].as_array().unwrap();
    assert!(
        repairs.iter().all(|it| it["action"] == action && it["state"] == "planned"),
        "{plan:#}"
    );
    let done = nodekit(["repair", "--yes", "--json"]).exits(0).json();
    assert_eq!(done["repairs"][0]["state"], "done", "{done:#}");
    let after = all_tables();
    assert!(nodekit(["repair", "--yes"]).exits(0).stdout.contains("Nothing is left to repair"));
    assert_eq!(all_tables(), after);
    done
}

/// Returns the doctor's warnings and errors, but for those about the test's own cgroup.
fn faults(done: &Value) -> Vec<&str> {
    let findings = done["doctor"]["findings"].as_array().unwrap().iter();
    let codes =
        findings.filter(|it| it["severity"] != "info").map(|it| it["code"].as_str().unwrap());
    codes.filter(|code| !code.starts_with("cgroup-") && !code.starts_with("process-")).collect()
}

/// Checks that a repair is refused for this reason, and that it leaves `container` as it was.
#[track_caller]
fn assert_refused(reason: &str, pid: u32, mount_point: impl AsRef<Path>) {
    let before = (table(1), count(pid, &mount_point));
    let said = nodekit(["repair", "--yes"]).exits(1).stdout;
    assert!(said.contains("refused: ") && said.contains(reason), "{said}");
    assert_eq!((table(1), count(pid, &mount_point)), before);
}

fn a_plugin_gets_its_bind_and_keeps_no_hidden_copy() {
    let node = Node::new();
    node.publish();
    let plugin = start("plugin", node.plugin_config("rprivate"));
    let host = table(1);
    assert_eq!(faults(&repair("bind-into-plugin")), [""; 0]);
    assert_eq!(table(1), host);
    plugin
        .sh(&node.script("umount $T; rmdir $T; mkdir $T; mount -t tmpfs new $T; echo new >$T/data"))
        .unwrap();
    assert_eq!(node.sh("cat $T/data").trim(), "new");
}

/// The plugin that Nomad's containerd driver starts, whose `/local` covers `/local/csi`.
fn nomad_config(local: &str) -> Value {
    let node = tmpfs("node");
    sh(&format!(
        "mount --make-shared node; cd node; mkdir -p {NOMAD_PLUGIN} {NOMAD_TASK} {NOMAD_SOCKET}"
    ));
    let [socket, volumes, task] = [NOMAD_SOCKET, NOMAD_PLUGIN, NOMAD_TASK].map(|it| node.join(it));
    config(&[
        (&socket, "/csi", "rprivate"),
        (&volumes, "/local/csi", "rprivate"),
        (&task, "/local", local),
    ])
}

fn a_volume_that_never_arrived_moves_into_the_new_bind() {
    let plugin = start("plugin", nomad_config("rprivate"));
    let volume = format!("per-alloc/{POD}/web/rw-file-system-single-node-writer");
    let inside = format!("/local/csi/{volume}");
    plugin
        .sh(&format!(
            "mkdir -p {inside}; mount -t tmpfs -o nosuid v {inside}; echo kept >{inside}/data"
        ))
        .unwrap();
    repair("bind-into-plugin");
    let on_host = scratch().join("node").join(NOMAD_PLUGIN).join(volume);
    assert_eq!(fs::read_to_string(on_host.join("data")).unwrap(), "kept\n");
    assert!(table(1).contains(&format!("{} rw,nosuid", on_host.display())));
    assert_eq!(count(plugin.pid(), &inside), 1);
    plugin.sh(&format!("umount {inside}")).unwrap();
    assert_eq!(count(1, &on_host), 0);
}

fn a_bind_that_stops_halfway_hides_no_volume() {
    let plugin = start("plugin", nomad_config("rprivate"));
    let on_host = scratch().join("node").join(NOMAD_PLUGIN);
    let volumes =
        ["a", "b"].map(|it| format!("per-alloc/{POD}/{it}/rw-file-system-single-node-writer"));
    for volume in &volumes {
        let at = format!("/local/csi/{volume}");
        plugin.sh(&format!("mkdir -p {at}; mount -t tmpfs v {at}; echo kept >{at}/data")).unwrap();
    }
    // The second volume's mount point cannot be created on the host.
    let host = on_host.display();
    sh(&format!("mkdir -p {host}/{}; mount -o remount,bind,ro node", volumes[0]));
    let said = nodekit(["repair", "--yes"]).exits(2).stdout;
    assert!(said.contains("the host has 1 of the plugin's volumes, but then"), "{said}");
    plugin.sh(&format!("cat /local/csi/{}/data", volumes[1])).unwrap();

    sh("mount -o remount,bind,rw node");
    repair("bind-into-plugin");
    for volume in &volumes {
        assert_eq!(fs::read_to_string(on_host.join(volume).join("data")).unwrap(), "kept\n");
        assert_eq!(count(plugin.pid(), format!("/local/csi/{volume}")), 1);
    }
}

fn no_bind_hides_what_a_workload_wrote() {
    let node = Node::new();
    let (plugin, pods) = (start("plugin", node.plugin_config("rslave")), node.root.join("pods"));
    plugin.sh(&node.script("mount -t tmpfs volume $T; echo volume >$T/data")).unwrap();
    let workload = start("workload", config(&[(&node.target, "/data", "rprivate")]));
    assert_refused("Stop that workload", plugin.pid(), &pods);
    workload.sh("echo written >/data/file").unwrap();
    drop(workload);
    assert_refused("would hide", plugin.pid(), &pods);
    assert_eq!(node.sh("cat $T/file; rm $T/file").trim(), "written");
    repair("bind-into-plugin");
    assert_eq!(node.sh("cat $T/data").trim(), "volume");
    plugin.sh(&node.script("umount $T; rmdir $T")).unwrap();
}

fn no_bind_hides_a_file_leaks_or_grants_a_privilege() {
    let mut config = nomad_config("rprivate");
    let plugin = start("writer", config.clone());
    plugin.sh("mkdir -p /local/csi/a/b; touch /local/csi/a/b/file").unwrap();
    assert_refused("would hide /local/csi/a/b/file", plugin.pid(), "/local/csi");
    sh(&format!("rm node/{NOMAD_TASK}/csi/a/b/file; mount --make-private node"));
    assert_refused("mount --make-shared", plugin.pid(), "/local/csi");
    drop(plugin);
    sh("mount --make-shared node");

    let mut unprivileged = config.clone();
    unprivileged["process"]["capabilities"] = json!({});
    let plugin = start("unprivileged", unprivileged);
    assert_refused("not privileged", plugin.pid(), "/local/csi");
    drop(plugin);

    config["mounts"][4]["options"] = json!(["rbind", "rshared"]);
    config["linux"]["rootfsPropagation"] = "shared".into();
    let plugin = start("leaking", config);
    assert_refused("would also appear at", plugin.pid(), "/local/csi");
}

/// Kills the volume's server, and mounts the volume again as its plugin would.
fn restart(node: &Node, server: Bindfs) -> Bindfs {
    drop(server);
    node.sh("umount $T");
    Bindfs::uncached("files", &node.target)
}

/// Starts a container with the files that show which pod it belongs to.
fn workload(node: &Node, source: &Path, options: &str) -> Container {
    let hosts = node.root.join("pods").join(POD).join("etc-hosts");
    fs::write(&hosts, "").unwrap();
    start("workload", config(&[(&hosts, "/etc/hosts", "rprivate"), (source, "/data", options)]))
}

fn a_dead_mount_is_replaced_with_its_flags() {
    let node = Node::new();
    let server = Bindfs::uncached("files", &node.target);
    sh("echo kept >files/data");
    let workload = workload(&node, &node.target, "rprivate,ro,noexec");
    let _server = restart(&node, server);
    workload.sh("cat /data/data").unwrap_err();
    let host = table(1);
    repair("replace-dead-mount");
    assert_eq!(workload.sh("cat /data/data").unwrap(), "kept\n");
    assert!(workload.sh("touch /data/new").unwrap_err().contains("Read-only"));
    let table_inside = table(workload.pid());
    let line = table_inside.lines().rfind(|line| line.contains(" /data ")).unwrap();
    assert!(
        line.contains("noexec") && !line.contains("shared:") && !line.contains("master:"),
        "{line}"
    );
    assert_eq!(table(1), host);
    node.sh("touch $T/new");
}

fn a_sub_path_is_put_back_but_not_through_a_symlink() {
    let node = Node::new();
    let server = Bindfs::uncached("files", &node.target);
    sh("mkdir files/part; echo part >files/part/data");
    let workload = workload(&node, &node.target.join("part"), "rprivate");
    let _server = restart(&node, server);
    sh("mv files/part files/moved; ln -s /etc files/part");
    assert_refused("is a symlink", workload.pid(), "/data");
    sh("rm files/part; mv files/moved files/part");
    repair("replace-dead-mount");
    assert_eq!(workload.sh("cat /data/data; touch /data/new").unwrap(), "part\n");
}

fn a_pinned_volume_is_released_once_it_is_not_in_use() {
    let node = Node::new();
    node.publish();
    let (shipper, copy) = (node.log_shipper(), node.in_shipper(&node.target));
    let workload = workload(&node, &node.target, "rprivate");
    let open_file = fs::File::open(format!("/proc/{}/root{copy}/data", shipper.pid())).unwrap();
    assert_refused("try again when it has finished", shipper.pid(), &copy);
    drop(open_file);
    assert_eq!(faults(&repair("release-volume")), [""; 0]);
    assert!(!table(shipper.pid()).contains(" volume "));
    assert_eq!(node.sh("cat $T/data").trim(), "kept");
    assert_eq!(workload.sh("cat /data/data").unwrap(), "kept\n");
}

fn a_mount_that_a_container_may_have_made_stays() {
    let node = Node::new();
    let (privileged, own) = (node.log_shipper(), node.in_shipper(&node.target));
    privileged.sh(&format!("mount -t tmpfs own {own}; echo kept >{own}/data")).unwrap();
    assert_refused("may have made the mount itself", privileged.pid(), &own);
    assert_eq!(privileged.sh(&format!("cat {own}/data")).unwrap(), "kept\n");
    drop(privileged);

    node.publish();
    let mut config = config(&[(node.root.parent().unwrap(), "/host", "rprivate")]);
    config["process"]["capabilities"] = json!({});
    let unprivileged = start("unprivileged", config);
    node.sh("umount $T $S");
    repair("release-volume");
    assert_eq!(count(unprivileged.pid(), &own), 0);
}

fn a_workload_keeps_its_own_volume() {
    let node = Node::new();
    node.sh("mount -t tmpfs volume $T; echo kept >$T/data");
    let workload = workload(&node, node.target.parent().unwrap(), "rprivate");
    assert_eq!(nodekit(["repair", "--yes", "--json"]).exits(0).json()["repairs"], json!([]));
    assert_eq!(workload.sh("cat /data/mount/data").unwrap(), "kept\n");
}

fn a_dead_mount_without_a_working_volume_is_left_to_repair() {
    let node = Node::new();
    let server = Bindfs::uncached("files", &node.target);
    let workload = workload(&node, &node.target, "rprivate");
    drop(server);
    node.sh("umount $T");
    assert_refused("no working mount", workload.pid(), "/data");

    // Without the runtime's config, nothing shows that the pod ever had a volume.
    sh("rm workload/config.json");
    assert_refused("no working mount", workload.pid(), "/data");
    let _server = Bindfs::uncached("files", &node.target);
    repair("replace-dead-mount");
}

fn what_was_not_checked_is_no_success() {
    let node = Node::new();
    // The kernel lets only its owner ask a FUSE mount that lacks `allow_other`.
    node.sh("mount -i -t fuse -o fd=3,rootmode=40000,user_id=7,group_id=7 denied $T 3<>/dev/fuse");
    for arguments in [&["repair"][..], &["repair", "--yes"]] {
        let said = nodekit(arguments.iter().copied()).exits(1).stdout;
        assert_eq!(said.matches("not checked: the health of").count(), 1, "{said}");
        assert!(!said.contains("Nothing is left"), "{said}");
    }
    node.sh("umount -i $T");
    nodekit(["repair"]).exits(0);
}

fn a_hung_volume_does_not_hold_up_a_repair() {
    let node = Node::new();
    let _server = DeafFuse::mount(&node.target);
    let (shipper, copy) = (node.log_shipper(), node.in_shipper(&node.target));
    nodekit(["repair", "--yes", "--timeout", "20"]).exits(0);
    assert_eq!((count(shipper.pid(), copy), count(1, &node.target)), (0, 1));
}

fn duplicates_go_and_the_volume_stays() {
    let node = Node::new();
    node.publish();
    let workload = workload(&node, &node.target, "rslave");
    // Each of these lands on the staging path too, as the two are peers.
    node.sh("for n in 1 2 3; do mount --bind $S $T; done");
    assert!(count(1, &node.target) > 4 && count(1, &node.staging) > 1);
    assert_eq!(faults(&repair("remove-duplicates")), [""; 0]);
    assert_eq!((count(1, &node.target), count(1, &node.staging)), (1, 1));
    assert_eq!(workload.sh("cat /data/data").unwrap(), "kept\n");
}

fn a_mount_that_is_no_duplicate_stays() {
    let node = Node::new();
    node.sh("mount -t tmpfs one $T; mount -t tmpfs other $T");
    nodekit(["repair", "--yes"]).exits(0);
    node.sh("umount $T; mount --bind -o ro $T $T");
    assert_refused("flags differ", 1, &node.target);
    node.sh("umount $T; mount --bind $T $T; mount --make-private $T; mkdir $T/in; mount -t tmpfs in $T/in");
    assert_refused("is mounted inside", 1, &node.target);

    // A slave of the volume has a mount of its own where the duplicate's copy would be.
    node.sh("umount $T/in $T; mkdir slave; mount --bind $T slave; mount --make-slave slave");
    node.sh("mount --bind $T $T; umount slave; mount -t tmpfs own slave");
    assert_refused("could propagate to", 1, &node.target);
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(120)
}

#[track_caller]
fn planned() -> Vec<Repair> {
    let repairs = Plan::new(1, deadline()).unwrap().into_repairs();
    assert!(
        !repairs.is_empty() && repairs.iter().all(|it| it.state() == State::Planned),
        "{repairs:?}"
    );
    repairs
}

#[track_caller]
fn assert_changes_nothing(mut repair: Repair, deadline: Instant, state: State) {
    let before = all_tables();
    assert_eq!(repair.apply(deadline), state, "{repair:?}");
    assert_eq!(all_tables(), before);
}

fn a_node_that_has_changed_is_left_alone() {
    let node = Node::new();
    node.sh("mount -t tmpfs volume $T; mount --bind $T $T");
    let stack = planned().remove(0);
    assert_changes_nothing(stack.clone(), Instant::now(), State::Failed);
    node.sh("umount $T");
    assert_changes_nothing(stack.clone(), deadline(), State::Outdated);
    // The kernel gives this mount the ID that the duplicate had.
    node.sh("mount -t tmpfs other $T");
    assert_changes_nothing(stack, deadline(), State::Outdated);
    node.sh("umount $T");

    let (shipper, copy) = (node.log_shipper(), node.in_shipper(&node.target));
    let pin = planned().remove(0);
    shipper.sh(&format!("mount -t tmpfs own {copy}")).unwrap();
    assert_changes_nothing(pin.clone(), deadline(), State::Refused);
    shipper.sh(&format!("umount {copy}; umount {copy}; mount -t tmpfs own {copy}")).unwrap();
    assert_changes_nothing(pin.clone(), deadline(), State::Outdated);
    drop(shipper);
    assert_changes_nothing(pin, deadline(), State::Outdated);
    node.sh("umount $T");

    let plugin = start("plugin", node.plugin_config("rprivate"));
    let bind = planned().into_iter().find(|it| node.target.starts_with(it.path())).unwrap();
    plugin.sh(&node.script("mount -t tmpfs volume $T")).unwrap();
    node.sh("touch $T/written");
    assert_changes_nothing(bind, deadline(), State::Refused);
}

fn repairs_that_race_keep_the_volume() {
    let node = Node::new();
    node.sh("mount -t tmpfs volume $T; for n in $(seq 40); do mount --make-private $T; mount --bind $T $T; done");
    let stack = planned().remove(0);
    let states = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| stack.clone().apply(deadline())))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(states.iter().filter(|state| **state == State::Done).count(), 1, "{states:?}");
    assert_eq!(count(1, &node.target), 1);
}
