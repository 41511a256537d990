//! The job files in `deploy` under a real Nomad, where the environment names its program.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::{env, path::PathBuf};

use csipath::nomad::{Layout, PluginType, Usage};
use csipath::{AccessMode, AccessType, PluginPath};
use serde_json::Value;
use testkit::runtime::{self, Bundle, Runtime};
use testkit::{Need, Test, sh, wait_until};

use crate::plugin::PROGRAM;
use testkit::loops::{Detach, attached};

const OLD: &str = "NODEKIT_NOMAD_1_6";
const NEW: &str = "NODEKIT_NOMAD";
const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
/// Short, because the plugin's socket lies deep below it.
const DATA_DIR: &str = "/run/nomad";

pub fn tests() -> Vec<Test> {
    // `Container` leaves Nomad a network of loopback alone.
    let mut tests = testkit::tests![
        a_workload_writes_to_a_volume: [Need::Env(OLD), Need::Container, Need::Loop],
        the_plugin_registers_and_creates_a_volume: [Need::Env(NEW), Need::Container],
    ];
    let first = Runtime::Runc.needs().into_iter().fold(tests.remove(0), Test::needs);
    tests.push(first);
    tests
}

struct Nomad {
    program: PathBuf,
    agent: Child,
}

impl Nomad {
    /// Starts an agent that looks nothing up, and runs the plugin on it.
    fn with_plugin(variable: &str, raw_exec: &str) -> Self {
        let config = format!(
            r#"
            data_dir = "{DATA_DIR}"
            bind_addr = "127.0.0.1"
            disable_update_check = true
            advertise {{ http = "127.0.0.1" rpc = "127.0.0.1" serf = "127.0.0.1" }}
            consul {{ auto_advertise = false server_auto_join = false client_auto_join = false }}
            server {{ enabled = true bootstrap_expect = 1 }}
            client {{
              enabled = true
              servers = ["127.0.0.1:4647"]
              network_interface = "lo"
              cpu_total_compute = 2000
              chroot_env {{ "/etc/passwd" = "/etc/passwd" }}
              options = {{
                "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
                "driver.allowlist" = "raw_exec,exec"
              }}
            }}
            plugin "raw_exec" {{ config {{ enabled = true {raw_exec} }} }}
            "#
        );
        fs::write("agent.hcl", config).unwrap();
        let (program, log) =
            (PathBuf::from(env::var_os(variable).unwrap()), File::create("agent.log").unwrap());
        let mut command = Command::new(&program);
        command.args(["agent", "-config", "agent.hcl"]).stdin(Stdio::null());
        let agent = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let nomad = Self { program, agent };
        println!("{}", nomad.run(&["version"]).unwrap().lines().next().unwrap());
        wait_until("the node is ready", || nomad.get("/v1/nodes")[0]["Status"] == "ready");
        let variables = [
            format!("-var=program={PROGRAM}"),
            format!("-var=state_dir={DATA_DIR}/client"),
            format!("-var=volumes_dir={}/data", testkit::scratch().display()),
        ];
        let [a, b, c] = variables.each_ref().map(String::as_str);
        nomad
            .run(&["job", "run", "-detach", a, b, c, &format!("{DEPLOY}/plugin.nomad.hcl")])
            .unwrap();
        wait_until("the plugin is healthy", || {
            let plugin = nomad.get("/v1/plugin/csi/nodekit-csi");
            plugin["ControllersHealthy"] == 1 && plugin["NodesHealthy"] == 1
        });
        nomad
    }

    fn run(&self, args: &[&str]) -> Result<String, String> {
        let mut command = Command::new(&self.program);
        let output =
            command.args(args).env("NOMAD_ADDR", "http://127.0.0.1:4646").output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(said) } else { Err(said) }
    }

    fn get(&self, path: &str) -> Value {
        let text = self.run(&["operator", "api", "-X", "GET", path]).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Creates the volume of `volume.hcl`, and gives the plugin's id for it.
    fn create_volume(&self) -> String {
        self.run(&["volume", "create", &format!("{DEPLOY}/volume.hcl")]).unwrap();
        let id = self.get("/v1/volume/csi/demo")["ExternalID"].as_str().unwrap().to_owned();
        assert_eq!(fs::metadata(format!("data/{id}/image")).unwrap().len(), 64 << 20);
        id
    }

    fn allocation_of(&self, job: &str) -> Value {
        self.get(&format!("/v1/job/{job}/allocations"))[0].take()
    }

    fn plugin_log(&self) -> String {
        let id = self.allocation_of("nodekit-csi")["ID"].as_str().unwrap_or_default().to_owned();
        fs::read_to_string(format!("{DATA_DIR}/alloc/{id}/alloc/logs/plugin.stderr.0"))
            .unwrap_or_default()
    }
}

impl Drop for Nomad {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}{}", fs::read_to_string("agent.log").unwrap(), self.plugin_log());
        }
        let _ = self.agent.kill();
        let _ = self.agent.wait();
    }
}

fn the_plugin_registers_and_creates_a_volume() {
    let nomad = Nomad::with_plugin(NEW, "");
    let id = nomad.create_volume();
    nomad.run(&["volume", "delete", "demo"]).unwrap();
    assert!(!fs::exists(format!("data/{id}")).unwrap());
}

/// Nomad's exec driver needs cgroup controllers that a test may lack, so the workload is a raw_exec
/// task that starts runc on the path where Nomad has the volume published. Nomad wants a task whose
/// driver can mount volumes, and the one after the end is there for that alone.
const WORKLOAD: &str = r#"
job "writer" {
  type = "batch"
  group "writer" {
    volume "demo" {
      type            = "csi"
      source          = "demo"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    task "write" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-ec", "cd BUNDLE; sed -i s/ALLOC/$NOMAD_ALLOC_ID/ config.json; runc run writer"]
      }
    }
    task "unused" {
      driver = "exec"
      lifecycle { hook = "poststop" }
      config { command = "/bin/true" }
    }
  }
}
"#;

fn a_workload_writes_to_a_volume() {
    let (_detach, nomad) = (Detach, Nomad::with_plugin(OLD, "no_cgroups = true"));
    let id = nomad.create_volume();
    let layout =
        Layout::new(format!("{DATA_DIR}/client"), PluginType::Monolith, "nodekit-csi").unwrap();
    let base = PluginPath::new(layout.root()).unwrap();
    let plugin_alloc = nomad.allocation_of("nodekit-csi")["ID"].as_str().unwrap().to_owned();
    let layout = layout.version("1.6.3".parse().unwrap()).stage_publish_base_dir(base);
    let layout = layout.filesystem_isolation(false).plugin_alloc(&plugin_alloc).unwrap();
    let usage = Usage::new(AccessType::Mount, AccessMode::SingleNodeWriter, false).unwrap();

    let (bundle, mut config) = (Bundle::new("writer"), runtime::config("echo hello >/volume/file"));
    let source = layout.to_host(&layout.target(&plugin_alloc, "demo", usage).unwrap()).unwrap();
    let source = source.to_string().replace(&plugin_alloc, "ALLOC");
    let mount =
        serde_json::json!({"source": source, "destination": "/volume", "options": ["rbind"]});
    config["mounts"].as_array_mut().unwrap().push(mount);
    bundle.configure(config);
    fs::write("writer.hcl", WORKLOAD.replace("BUNDLE", bundle.path().to_str().unwrap())).unwrap();
    nomad.run(&["job", "run", "-detach", "writer.hcl"]).unwrap();
    wait_until("the volume is unstaged", || nomad.plugin_log().contains("NodeUnstageVolume"));

    let (allocation, log) = (nomad.allocation_of("writer"), nomad.plugin_log());
    println!("{log}");
    let staging = layout.staging("default", "demo", usage).unwrap();
    let target = layout.target(allocation["ID"].as_str().unwrap(), "demo", usage).unwrap();
    let calls =
        [("Stage", &staging), ("Publish", &target), ("Unpublish", &target), ("Unstage", &staging)];
    let mut lines = log.lines();
    assert!(lines.any(|line| line.ends_with(&format!(" serving {}", layout.endpoint().unwrap()))));
    for (verb, path) in calls {
        let call = format!("Node{verb}Volume {id} at {path} (");
        assert!(lines.any(|line| line.contains(&call) && line.contains("): ok")), "{call}");
    }
    assert!(!target.as_path().exists() && attached().is_empty());
    assert_eq!(sh(&format!("debugfs -R 'cat /file' data/{id}/image")), "hello\n");
}
