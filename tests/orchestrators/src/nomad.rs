//! One Nomad agent that is both server and client, with the docker and raw_exec drivers.

use std::fs;
use std::net::TcpStream;

use serde_json::Value;

use crate::docker::Engine;
use crate::http;
use crate::node::{Run, command, eventually};

/// The agent's data directory.
pub const DATA_DIR: &str = "/var/lib/nomad";

/// The agent looks for no update, no cloud and no Consul.
const AGENT: &str = r#"
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise { http = "127.0.0.1" rpc = "127.0.0.1" serf = "127.0.0.1" }
consul { auto_advertise = false server_auto_join = false client_auto_join = false }
server { enabled = true bootstrap_expect = 1 heartbeat_grace = "1h" }
client {
  enabled           = true
  servers           = ["127.0.0.1:4647"]
  network_interface = "lo"
  cpu_total_compute = 8000
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "docker,raw_exec"
  }
}
plugin "raw_exec" { config { enabled = true } }
plugin "docker" {
  config {
    endpoint         = "unix:///run/docker.sock"
    allow_privileged = true
    volumes { enabled = true }
    gc { image = false }
  }
}"#;

/// A running agent, which the `nomad` command reaches at its default address.
#[derive(Debug)]
pub struct Nomad {
    /// The engine of the docker driver.
    pub engine: Engine,
}

impl Nomad {
    /// Starts an engine and the agent. `prepare` loads the images while the agent starts.
    pub fn start(prepare: impl FnOnce(&Engine)) -> Self {
        let nomad = Self { engine: Engine::start() };
        fs::write("agent.hcl", AGENT).unwrap();
        // In development mode the client reports to the server after one second, and not up to 30.
        let arguments =
            ["agent", "-dev", "-log-level", "info", "-config", "agent.hcl", "-data-dir", DATA_DIR];
        // It runs until the node ends.
        drop(command("nomad").args(arguments).env("CHECKPOINT_DISABLE", "1").start("nomad"));
        prepare(&nomad.engine);
        nomad.wait_for("/v1/nodes", |nodes| {
            nodes[0]["Status"] == "ready" && nodes[0]["Drivers"]["docker"]["Healthy"] == true
        });
        nomad
    }

    /// Sends the HTTP API a request such as `GET /v1/jobs`.
    ///
    /// # Errors
    ///
    /// The agent's answer, if it is not a success.
    pub fn request(&self, request: &str, body: &Value) -> Result<Value, String> {
        http::exchange(TcpStream::connect("127.0.0.1:4646"), request, body)
    }

    /// Repeats `GET path` until the answer `is_wanted`, and returns that answer.
    #[track_caller]
    pub fn wait_for(&self, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{path} has the expected answer"), || {
            let answer = self.request(&format!("GET {path}"), &Value::Null)?;
            if is_wanted(&answer) { Ok(answer) } else { Err(answer.to_string()) }
        })
    }

    /// Submits a job that is written in HCL.
    #[track_caller]
    pub fn run(&self, job: &str) {
        let hcl = serde_json::json!({"JobHCL": job});
        let job = self.request("POST /v1/jobs/parse", &hcl).unwrap();
        self.request("POST /v1/jobs", &serde_json::json!({"Job": job})).unwrap();
    }

    /// Waits until the latest allocation of `job` has this client status, and returns its ID.
    #[track_caller]
    pub fn allocation(&self, job: &str, status: &str) -> String {
        let latest = |allocations: &Value| {
            let allocations = allocations.as_array().unwrap().iter();
            allocations.max_by_key(|it| it["CreateIndex"].as_u64()).cloned().unwrap_or_default()
        };
        let is_wanted = |allocations: &Value| latest(allocations)["ClientStatus"] == status;
        let allocations = self.wait_for(&format!("/v1/job/{job}/allocations"), is_wanted);
        latest(&allocations)["ID"].as_str().unwrap().to_owned()
    }

    /// Stops `job`, and waits until each of its allocations has ended.
    #[track_caller]
    pub fn stop(&self, job: &str) {
        self.request(&format!("DELETE /v1/job/{job}"), &Value::Null).unwrap();
        self.wait_for(&format!("/v1/job/{job}/allocations?all=true"), |allocations| {
            let has_ended =
                |it: &Value| it["ClientStatus"] == "complete" || it["ClientStatus"] == "failed";
            allocations.as_array().unwrap().iter().all(has_ended)
        });
    }

    /// Waits until the CSI plugin `id` is healthy in the latest allocation of the job of that name,
    /// and returns the allocation's ID.
    #[track_caller]
    pub fn plugin(&self, id: &str) -> String {
        let allocation = self.allocation(id, "running");
        self.wait_for(&format!("/v1/plugin/csi/{id}"), |plugin| {
            ["Controllers", "Nodes"].into_iter().all(|service| {
                let mut instances = plugin[service].as_object().into_iter().flatten();
                instances.any(|(_, it)| it["Healthy"] == true && it["AllocID"] == *allocation)
            })
        });
        allocation
    }

    /// Waits until no allocation has a claim on the CSI volume `id`.
    #[track_caller]
    pub fn wait_until_unclaimed(&self, id: &str) {
        self.wait_for(&format!("/v1/volume/csi/{id}"), |volume| {
            let is_empty = |key| volume[key].as_object().is_none_or(|it| it.is_empty());
            ["ReadAllocs", "WriteAllocs", "PastClaims"].into_iter().all(is_empty)
        });
    }

    /// Waits until `job` runs under the docker driver, and runs a shell script in its container.
    ///
    /// # Errors
    ///
    /// The script's output, if it fails.
    #[track_caller]
    pub fn exec(&self, job: &str, script: &str) -> Result<String, String> {
        let allocation = self.allocation(job, "running");
        let container = self.engine.container("com.hashicorp.nomad.alloc_id", &allocation)?;
        self.engine.exec(&container, script)
    }

    /// What a task has written to its `stdout` or `stderr`.
    pub fn output(&self, allocation: &str, task: &str, stream: &str) -> String {
        let log = format!("{DATA_DIR}/alloc/{allocation}/alloc/logs/{task}.{stream}.0");
        fs::read_to_string(log).unwrap_or_default()
    }
}
