//! Nomad jobs whose containers get the configs that the Roblox containerd driver 0.9.3 wrote.
//!
//! That driver is not packaged. So a raw_exec task gives the recorded config to containerd, with
//! the ID of its own allocation in place of the recorded one.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use testkit::{scratch, tmpfs};

use crate::image::Image;
use crate::node::{Run, command, repository, shell};
use crate::nomad::DATA_DIR;

const PLUGIN: &str = r#"
job "nodekit-csi" {
  type = "system"
  group "g" {
    task "plugin" {
      driver = "raw_exec"
      CONFIG
      csi_plugin {
        id   = "nodekit-csi"
        type = "monolith"
      }
    }
  }
}"#;

/// Nomad accepts a CSI volume only if some task's driver can mount one, hence the second task.
const WORKLOAD: &str = r#"
job "app" {
  group "g" {
    volume "demo" {
      type            = "csi"
      source          = "demo"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    restart { attempts = 0 }
    reschedule {
      attempts  = 0
      unlimited = false
    }
    task "app" {
      driver = "raw_exec"
      CONFIG
    }
    task "unused" {
      driver = "docker"
      lifecycle { hook = "poststop" }
      logs { disabled = true }
      config {
        image        = "busybox:1"
        args         = ["true"]
        network_mode = "none"
      }
    }
  }
}"#;

/// Makes jobs whose containers all have one image.
#[derive(Debug)]
pub struct ContainerdDriver {
    root: PathBuf,
}

impl ContainerdDriver {
    /// `image` must have busybox, and the example plugin and its tools in `/usr/bin`.
    pub fn new(image: &Image) -> Self {
        let root = tmpfs("containerd-driver");
        command("cp").arg("--archive").args([&image.root().join("."), &root]).run();
        std::os::unix::fs::symlink("bin", root.join("usr/sbin")).unwrap();
        fs::create_dir_all("/var/lib/nodekit-csi").unwrap();
        Self { root }
    }

    /// The job `nodekit-csi`, whose task `plugin` has the recorded config after `edit`.
    pub fn plugin(&self, edit: impl FnOnce(&mut Value)) -> String {
        PLUGIN.replace("CONFIG", &self.config("plugin", edit))
    }

    /// The job `app`, whose task `app` has the volume `demo` at `/html`. It runs `script`, and then
    /// waits until it is stopped.
    pub fn workload(&self, script: &str) -> String {
        let script = format!("trap exit INT TERM; {script}; sleep infinity & wait");
        let edit = |config: &mut Value| config["process"]["args"] = json!(["sh", "-ec", script]);
        // Nomad replaces a failed allocation only if its task has changed.
        let block = format!("{}\nenv {{ SCRIPT = {script:?} }}", self.config("workload", edit));
        WORKLOAD.replace("CONFIG", &block)
    }

    /// Starts the container of the last [`workload`](Self::workload) for an allocation that has ended.
    ///
    /// # Errors
    ///
    /// What containerd says, if it fails.
    pub fn run_workload_by_hand(allocation: &str) -> Result<String, String> {
        let variables = [("NOMAD_TASK_NAME", "app"), ("NOMAD_ALLOC_ID", allocation)];
        shell(&start_script("workload")).envs(variables).attempt()
    }

    /// Runs a shell script in a task's container.
    ///
    /// # Errors
    ///
    /// The script's output, if it fails.
    pub fn exec(task: &str, allocation: &str, script: &str) -> Result<String, String> {
        let mut ctr = command("ctr");
        ctr.args(["--namespace", "nomad", "tasks", "exec", "--exec-id", "test"]);
        ctr.args([&format!("{task}-{allocation}"), "sh", "-ec", script]).attempt()
    }

    /// The bundle of a running task, which has the runtime's `log.json`.
    pub fn bundle(task: &str, allocation: &str) -> PathBuf {
        Path::new("/run/containerd/io.containerd.runtime.v2.task/nomad")
            .join(format!("{task}-{allocation}"))
    }

    /// Writes a recorded config, and returns the `config` block of a task that runs it.
    fn config(&self, name: &str, edit: impl FnOnce(&mut Value)) -> String {
        let file =
            repository(&format!("crates/nodekit/tests/fixtures/nomad-containerd-{name}.json"));
        let text = fs::read_to_string(file).unwrap();
        let allocation = &text.split_once("NOMAD_ALLOC_ID=").unwrap().1[..36];
        let text = (text.replace(allocation, "@ALLOCATION@"))
            .replace("/opt/nomad", DATA_DIR)
            .replace("/srv/volumes", "/var/lib/nodekit-csi")
            .replace("JOB_NAME=plugin", "JOB_NAME=nodekit-csi")
            .replace("JOB_ID=plugin", "JOB_ID=nodekit-csi");
        let mut config: Value = serde_json::from_str(&text).unwrap();
        config["root"]["path"] = json!(self.root);
        edit(&mut config);
        fs::write(format!("{name}.json"), config.to_string()).unwrap();
        let script = format!("touch local/etc_hosts; {}", start_script(name));
        format!("config {{\n command = \"/bin/sh\"\n args = [\"-ec\", {script:?}]\n }}")
    }
}

/// Runs the config `NAME.json` for the task and the allocation that Nomad's variables name.
fn start_script(name: &str) -> String {
    format!(
        "sed s/@ALLOCATION@/$NOMAD_ALLOC_ID/g {}/{name}.json >config.json; \
         exec ctr --namespace nomad run --rm --config config.json $NOMAD_TASK_NAME-$NOMAD_ALLOC_ID",
        scratch().display()
    )
}
