//! Broken deployments under Nomad, each cured as the doctor says.

use std::fs;

use nodekit_orchestrators::containerd_driver::ContainerdDriver;
use nodekit_orchestrators::node::{Run, shell};
use nodekit_orchestrators::nomad::{DATA_DIR, Nomad};
use nodekit_orchestrators::rows;
use nodekit_orchestrators::rows::Finding;
use serde_json::{Value, json};
use testkit::Test;

use crate::deployment::{Images, printed, with_docker};

/// How the doctor names the plugin.
const PLUGIN: &str = "task plugin of job nodekit-csi";

/// Shell patterns for the paths of the volume, while it has one allocation.
const STAGING: &str = "/var/lib/nomad/client/csi/monolith/nodekit-csi/staging/default/demo/*";
const TARGET: &str = "/var/lib/nomad/client/csi/monolith/nodekit-csi/per-alloc/*/demo/*";

pub fn tests() -> Vec<Test> {
    with_docker(testkit::tests![each_is_named_and_cured], &["nomad", "ctr"])
}

fn each_is_named_and_cured() {
    rows::run(
        &Site::start(),
        rows![
            a_log_shipper_without_propagation,
            duplicates_on_a_target,
            the_staging_mount_is_gone,
            a_task_on_the_nodes_disk,
            the_plugins_job_is_stopped,
            the_data_directory_on_a_private_mount,
            the_bind_is_covered,
            the_bind_is_only_reordered,
            the_bind_is_shared_under_a_private_root,
            the_root_is_shared_and_the_volumes_leak,
            the_bind_is_missing,
        ],
    );
}

/// The example plugin, and the volume `demo` with a file.
struct Site {
    nomad: Nomad,
    driver: ContainerdDriver,
}

impl Site {
    fn start() -> Self {
        let images = Images::new();
        let driver = ContainerdDriver::new(&images.plugin);
        let site = Self { nomad: Nomad::start(|engine| images.load(engine)), driver };
        site.deploy_under_docker();
        shell("nomad volume create examples/csi-plugin/deploy/volume.hcl").run();
        site.run("first");
        site.nomad.exec("first", "echo kept >/data/file").unwrap();
        site.finish("first");
        site
    }

    fn submit_docker_plugin(&self) {
        shell(&printed::<3>("Nomad")[0]).run();
    }

    fn deploy_under_docker(&self) {
        self.submit_docker_plugin();
        self.nomad.plugin("nodekit-csi");
    }

    /// Replaces the plugin with one that has the containerd driver's config, after `edit`. Like most
    /// plugins, it does not check that its mounts reach the host.
    fn deploy_under_containerd(&self, edit: impl FnOnce(&mut Value)) {
        let node = self.nomad.wait_for("/v1/nodes", |_| true)[0]["ID"].take();
        self.nomad.stop("nodekit-csi");
        self.nomad.run(&self.driver.plugin(|config| {
            let arguments = config["process"]["args"].as_array_mut().unwrap();
            *arguments.iter_mut().find(|it| *it == "n1").unwrap() = node;
            edit(config);
        }));
        self.nomad.plugin("nodekit-csi");
    }

    /// Submits the shipped workload under another name.
    fn submit(&self, job: &str) {
        let shipped = fs::read_to_string("examples/csi-plugin/deploy/app.nomad.hcl").unwrap();
        self.nomad.run(&shipped.replace("job \"app\"", &format!("job {job:?}")));
    }

    #[track_caller]
    fn run(&self, job: &str) -> String {
        self.submit(job);
        self.nomad.allocation(job, "running")
    }

    /// Checks that a job with the volume cannot start.
    #[track_caller]
    fn fail(&self, job: &str) {
        self.submit(job);
        self.nomad.allocation(job, "failed");
        self.release(job);
    }

    #[track_caller]
    fn release(&self, job: &str) {
        self.nomad.stop(job);
        self.nomad.wait_until_unclaimed("demo");
    }

    /// The end of a row: `job` has the volume's file and can write, and the doctor is quiet.
    #[track_caller]
    fn finish(&self, job: &str) {
        let read = self.nomad.exec(job, "date >/data/date; sync /data/date; cat /data/file");
        assert_eq!(read.unwrap(), "kept\n");
        rows::quiet();
        self.release(job);
        assert_eq!(testkit::loops::attached(), [""; 0]);
    }

    /// Follows a fix that asks for the volume's allocations to be stopped.
    #[track_caller]
    fn mount_again(&self, job: &str, finding: &Finding) {
        let old = self.nomad.allocation(job, "running");
        shell(&format!("{} -detach {old}", finding.quoted("nomad alloc stop"))).run();
        self.nomad.wait_for(&format!("/v1/allocation/{old}"), |it| it["NextAllocation"] != "");
        self.finish(job);
    }
}

/// Runs the one line of a fix that starts with `start`.
#[track_caller]
fn run_line(finding: &Finding, start: &str) {
    let line = finding.fix.lines().find(|line| line.starts_with(start));
    shell(line.unwrap_or_else(|| panic!("{finding:#?}"))).run();
}

fn log_shipper(bind_options: &str) -> String {
    format!(
        r#"job "shipper" {{
          task "tail" {{
            driver = "docker"
            config {{
              image        = "busybox:1"
              args         = ["sleep", "infinity"]
              init         = true
              network_mode = "none"
              mount {{
                type   = "bind"
                source = "{DATA_DIR}"
                target = "/nomad"
                bind_options {{ {bind_options} }}
              }}
            }}
          }}
        }}"#
    )
}

fn a_log_shipper_without_propagation(site: &Site) {
    site.run("pinned");
    site.nomad.run(&log_shipper(""));
    let names = ["task tail of job shipper", "volume demo of job pinned", "mount at /nomad"];
    let finding = rows::finding("volume-pinned", &names);
    site.nomad.stop("shipper");
    site.nomad.run(&log_shipper(finding.quoted("propagation =")));
    site.nomad.allocation("shipper", "running");
    site.finish("pinned");
    site.nomad.stop("shipper");
}

fn duplicates_on_a_target(site: &Site) {
    let target = TARGET.replacen('*', &site.run("stacked"), 1);
    shell(&format!("mount --bind {STAGING} {target}")).run();
    rows::finding("mounts-stacked", &["volume demo of job stacked", "`nodekit repair`"]);
    rows::repair();
    site.finish("stacked");
}

fn the_staging_mount_is_gone(site: &Site) {
    site.run("unstaged");
    shell(&format!("umount {STAGING}")).run();
    site.mount_again("unstaged", &rows::finding("staging-gone", &["volume demo of job unstaged"]));
}

fn a_task_on_the_nodes_disk(site: &Site) {
    let names = ["task writer of job local", "volume demo"];
    let allocation = site.run("local");
    shell(&format!("umount {}", TARGET.replacen('*', &allocation, 1))).run();
    rows::finding("workload-mount-stale", &names);
    shell(&format!("nomad alloc restart {allocation}")).run();
    let finding = rows::finding("workload-on-node-disk", &names);
    site.nomad.exec("local", "until test -s /data/starts; do sleep .1; done").unwrap();
    assert!(finding.fix.starts_with("copy out what it has written to /data"));
    site.nomad.exec("local", "test ! -e /data/file; mv /data/starts /tmp").unwrap();
    site.mount_again("local", &finding);
}

fn the_plugins_job_is_stopped(site: &Site) {
    site.run("alone");
    site.nomad.stop("nodekit-csi");
    let names = ["plugin nodekit-csi", "volume demo of job alone", "run the plugin's job again"];
    rows::finding("driver-not-running", &names);
    site.deploy_under_docker();
    site.finish("alone");
}

fn the_data_directory_on_a_private_mount(site: &Site) {
    site.nomad.stop("nodekit-csi");
    shell("mount --make-private /var/lib").run();
    site.submit_docker_plugin();
    site.nomad.wait_for("/v1/job/nodekit-csi/allocations", |allocations| {
        allocations.to_string().contains("not a shared mount")
    });
    shell(rows::finding("root-not-shared", &["Nomad", DATA_DIR]).quoted("mount ")).run();
    // Nomad would try again after 15 seconds.
    site.nomad.stop("nodekit-csi");
    site.deploy_under_docker();
    site.run("unshared");
    site.finish("unshared");
}

/// This row and the next three are the rows of the table in docs/missing-mount.md.
fn the_bind_is_covered(site: &Site) {
    site.deploy_under_containerd(|_| ());
    site.fail("covered");
    run_line(&rows::finding("mount-covered", &[PLUGIN]), "nodekit bind");
    site.run("uncovered");
    site.finish("uncovered");
}

/// Takes the bind at `/local/csi` out of a config.
fn take_bind(config: &mut Value) -> Value {
    let mounts = config["mounts"].as_array_mut().unwrap();
    mounts.remove(mounts.iter().position(|it| it["destination"] == "/local/csi").unwrap())
}

/// Lists the bind at `/local/csi` last, with these options.
fn reorder(config: &mut Value, options: &[&str]) {
    let mut bind = take_bind(config);
    bind["options"] = json!(options);
    config["mounts"].as_array_mut().unwrap().push(bind);
}

/// Checks that `job` starts on the node's disk, and stops it with nothing left there.
#[track_caller]
fn start_without_the_volume(site: &Site, job: &str) {
    site.run(job);
    rows::finding("workload-on-node-disk", &[&format!("task writer of job {job}"), "volume demo"]);
    let script = "until test -s /data/starts; do sleep .1; done; ls /data; rm /data/starts";
    assert_eq!(site.nomad.exec(job, script).unwrap(), "starts\n");
    site.release(job);
}

fn the_bind_is_only_reordered(site: &Site) {
    site.deploy_under_containerd(|config| reorder(config, &["rbind"]));
    start_without_the_volume(site, "reordered");
    rows::finding("mount-slave", &[PLUGIN]);
    rows::repair();
    site.run("repaired");
    site.finish("repaired");
}

fn the_bind_is_shared_under_a_private_root(site: &Site) {
    let deploy = || site.deploy_under_containerd(|config| reorder(config, &["rbind", "rshared"]));
    deploy();
    start_without_the_volume(site, "slave");
    run_line(&rows::finding("mount-slave", &[PLUGIN]), "ln -s");
    deploy();
    site.run("wrapped");
    site.finish("wrapped");
    fs::remove_file("/usr/local/sbin/runc").unwrap();
}

fn the_root_is_shared_and_the_volumes_leak(site: &Site) {
    let half_fix = |config: &mut Value| {
        reorder(config, &["rbind", "rshared"]);
        config["linux"]["rootfsPropagation"] = json!("shared");
    };
    site.deploy_under_containerd(half_fix);
    site.run("leaked");
    let finding = rows::finding("volume-leaked", &["volume demo of job leaked"]);
    finding.run_commands();
    site.deploy_under_containerd(|config| {
        half_fix(config);
        fs::write("half-fixed.json", config.to_string()).unwrap();
        // It exits with 1, because the driver lists /etc/resolv.conf twice.
        let fix = format!("{} half-fixed.json || test $? = 1", finding.quoted("nodekit oci fix"));
        *config = serde_json::from_str(&shell(&fix).run()).unwrap();
    });
    site.finish("leaked");
}

fn the_bind_is_missing(site: &Site) {
    site.deploy_under_containerd(|config| drop(take_bind(config)));
    site.fail("unbound");
    let finding = rows::finding("plugin-bind-missing", &[PLUGIN]);
    assert_eq!(finding.quoted("driver"), "driver = \"docker\"");
    site.nomad.stop("nodekit-csi");
    site.deploy_under_docker();
    site.run("bound");
    site.finish("bound");
}
