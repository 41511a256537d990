//! A swarm whose manager is the test's node.

use std::thread;

use serde_json::Value;

use crate::docker::{ADDRESS, Engine};
use crate::node::eventually;

/// A running swarm.
#[derive(Debug)]
pub struct Swarm {
    /// The engine of the test's node, whose hostname is `node`.
    pub manager: Engine,
    /// The engines of the other hosts.
    pub workers: Vec<Engine>,
}

impl Swarm {
    /// Starts the manager and a worker for each hostname. `prepare` installs images and plugins on
    /// each engine before it joins, so that the node reports its plugins from the start.
    pub fn start(workers: &[&str], prepare: impl Fn(&Engine)) -> Self {
        let manager = Engine::start();
        let workers = workers.iter().zip(1..);
        let workers = workers.map(|(name, number)| Engine::start_on_other_host(name, number));
        let swarm = Self { manager, workers: workers.collect() };
        swarm.engines().for_each(prepare);
        // A busy machine must not make a node miss its heartbeat.
        let token = swarm.manager.sh(&format!(
            "docker swarm init --advertise-addr {ADDRESS} --listen-addr {ADDRESS} \
               --dispatcher-heartbeat 1h >&2
             docker swarm join-token --quiet worker"
        ));
        let join = format!("docker swarm join {ADDRESS}:2377 --token {token}");
        thread::scope(|scope| {
            for worker in &swarm.workers {
                scope.spawn(|| worker.sh(&join));
            }
        });
        eventually("every node is ready", || {
            let nodes = swarm.manager.get("/nodes");
            let ready = nodes.as_array().unwrap().iter();
            let ready = ready.filter(|node| node["Status"]["State"] == "ready").count();
            if ready == swarm.engines().count() { Ok(()) } else { Err(nodes.to_string()) }
        });
        swarm
    }

    /// The manager, and then the workers.
    pub fn engines(&self) -> impl Iterator<Item = &Engine> {
        [&self.manager].into_iter().chain(&self.workers)
    }

    /// Waits until `service` has a task with a status that `is_wanted`, and returns that task.
    #[track_caller]
    pub fn task(&self, service: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        eventually("the service has such a task", || {
            // A manager that has restarted answers only once it is the leader again.
            let get = |path: &str| self.manager.request(&format!("GET {path}"), &Value::Null);
            let id = get(&format!("/services/{service}"))?["ID"].take();
            let Value::Array(mut tasks) = get("/tasks")? else { unreachable!() };
            tasks.retain(|task| task["ServiceID"] == id);
            let found = tasks.iter().find(|task| is_wanted(&task["Status"])).cloned();
            found.ok_or_else(|| {
                Value::from_iter(tasks.iter().map(|it| it["Status"].clone())).to_string()
            })
        })
    }

    /// Waits for a running container of `service`, and runs a shell script in it.
    ///
    /// # Errors
    ///
    /// The script's output, if it fails.
    #[track_caller]
    pub fn exec(&self, service: &str, script: &str) -> Result<String, String> {
        let task = self.task(service, |status| status["State"] == "running");
        let id = task["ID"].as_str().unwrap();
        let on = |engine: &Engine| engine.container("com.docker.swarm.task.id", id).ok();
        let found = self.engines().find_map(|engine| Some((engine, on(engine)?)));
        let (engine, container) = found.ok_or("the task's container has ended")?;
        engine.exec(&container, script)
    }

    /// Waits until the plugin has created the cluster volume `name`, and returns the volume.
    #[track_caller]
    pub fn volume(&self, name: &str) -> Value {
        eventually("the volume is created", || {
            let volume = self.manager.get(&format!("/volumes/{name}"))["ClusterVolume"].take();
            if volume["Info"]["VolumeID"].is_string() {
                Ok(volume)
            } else {
                Err(volume.to_string())
            }
        })
    }

    /// Waits until no node has the cluster volume `name` published.
    #[track_caller]
    pub fn wait_until_unpublished(&self, name: &str) {
        eventually("the volume is unpublished", || {
            match self.volume(name)["PublishStatus"].take() {
                Value::Null => Ok(()),
                status => Err(status.to_string()),
            }
        });
    }
}
