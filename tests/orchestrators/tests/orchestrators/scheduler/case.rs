//! Random volumes and services. No two cases share a volume, so all can be in one swarm at once.

use serde_json::{Value, json};
use testkit::Rng;

pub const DRIVER: &str = "shares";
pub const WORKERS: [&str; 2] = ["alpha", "beta"];

#[derive(Debug)]
pub struct Volume {
    pub name: String,
    group: String,
    scope: &'static str,
    sharing: &'static str,
    is_block: bool,
    pub is_refused: bool,
    /// A worker's name, or a zone.
    pub topology: Option<&'static str>,
    /// Its availability when it is created, and after the holders have been scheduled.
    pub availability: [&'static str; 2],
}

#[derive(Debug)]
pub struct Service {
    pub name: String,
    /// The hostname of the only node that its constraint allows.
    pub node: &'static str,
    is_global: bool,
    /// The source of each cluster mount, and whether it is read-only.
    pub mounts: Vec<(String, bool)>,
    ends_with_tmpfs: bool,
}

#[derive(Debug)]
pub struct Case {
    pub volumes: Vec<Volume>,
    /// Services that are scheduled first, and may get some of the volumes.
    pub holders: Vec<Service>,
    /// The service to diagnose.
    pub subject: Service,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[(T, usize)]) -> T {
    let all = choices.iter().flat_map(|(choice, weight)| vec![*choice; *weight]);
    rng.choice(Vec::from_iter(all)).unwrap()
}

fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

impl Case {
    pub fn new(number: u64, rng: &mut Rng) -> Self {
        let group = format!("g{number}");
        let volumes =
            (0..rng.usize(1..=3)).map(|it| Volume::new(format!("c{number}v{it}"), &group, rng));
        let volumes = Vec::from_iter(volumes);
        let holders = rng.usize(..=2);
        let mut service = |name| Service::new(format!("c{number}{name}"), &volumes, &group, rng);
        let holders = (0..holders).map(|it| service(format!("holder{it}"))).collect();
        Self { subject: service(String::new()), holders, volumes }
    }

    /// Whether a volume was made active after it was created, which the scheduler does not notice.
    pub fn has_activated_volume(&self) -> bool {
        self.volumes.iter().any(|volume| volume.availability == ["pause", "active"])
    }

    /// Whether the subject mounts a group with a volume that the scheduler still takes for active.
    pub fn may_pick_inactive_volume(&self) -> bool {
        let is_stale = |it: &&Volume| matches!(it.availability, ["active", "pause" | "drain"]);
        let mut groups =
            self.volumes.iter().filter(is_stale).map(|it| format!("group:{}", it.group));
        groups.any(|group| self.subject.mounts.iter().any(|(source, _)| *source == group))
    }
}

impl Volume {
    fn new(name: String, group: &str, rng: &mut Rng) -> Self {
        let availability = [
            (["active", "active"], 24),
            (["active", "pause"], 1),
            (["active", "drain"], 1),
            (["pause", "pause"], 1),
            (["pause", "active"], 1),
        ];
        Self {
            name,
            group: one_of(rng, &[(group, 4), ("other", 1)]).to_owned(),
            scope: one_of(rng, &[("single", 1), ("multi", 1)]),
            sharing: one_of(rng, &[("none", 3), ("readonly", 1), ("onewriter", 3), ("all", 2)]),
            is_block: one_in(rng, 10),
            is_refused: one_in(rng, 40),
            topology: one_of(
                rng,
                &[(None, 8), (Some("east"), 1), (Some("alpha"), 1), (Some("beta"), 1)],
            ),
            availability: one_of(rng, &availability),
        }
    }

    /// The body of `POST /volumes/create`.
    pub fn body(&self) -> Value {
        let access_type = if self.is_block { "BlockVolume" } else { "MountVolume" };
        let options = [("topology", self.topology), ("refuse", self.is_refused.then_some("yes"))];
        let options = options.into_iter().filter_map(|(key, value)| Some((key, value?)));
        json!({
            "Name": self.name,
            "Driver": DRIVER,
            "DriverOpts": Value::from_iter(options),
            "ClusterVolumeSpec": {
                "Group": self.group,
                "AccessMode": {"Scope": self.scope, "Sharing": self.sharing, access_type: {}},
                "Availability": self.availability[0],
            },
        })
    }
}

impl Service {
    fn new(name: String, volumes: &[Volume], group: &str, rng: &mut Rng) -> Self {
        let count = one_of(rng, &[(1, 5), (2, 4), (3, 1)]);
        let mount = |_| {
            let volume = &rng.choice(volumes).unwrap().name;
            let (group, misspelled) = (format!("group:{group}"), volume.to_uppercase());
            let source = one_of(rng, &[(volume, 25), (&group, 14), (&misspelled, 1)]).clone();
            (source, one_in(rng, 2))
        };
        Self {
            name,
            mounts: (0..count).map(mount).collect(),
            node: one_of(rng, &[("alpha", 20), ("beta", 20), ("node", 1)]),
            is_global: one_in(rng, 8),
            ends_with_tmpfs: one_in(rng, 6),
        }
    }

    /// The service's spec, with one task or with none.
    pub fn spec(&self, has_task: bool) -> Value {
        let mounts = self.mounts.iter().zip(0..).map(|((source, read_only), index)| {
            json!({"Type": "cluster", "Source": source, "Target": format!("/{index}"), "ReadOnly": read_only})
        });
        let tmpfs = self.ends_with_tmpfs.then(|| json!({"Type": "tmpfs", "Target": "/tmp"}));
        let node = if has_task || !self.is_global { self.node } else { "none" };
        let replicated = json!({"Replicated": {"Replicas": u8::from(has_task)}});
        json!({
            "Name": self.name,
            "Mode": if self.is_global { json!({"Global": {}}) } else { replicated },
            "TaskTemplate": {
                "ContainerSpec": {"Image": "unused", "Mounts": Value::from_iter(mounts.chain(tmpfs))},
                // Draining a volume ends its task, and a new one would compete with the subject.
                "RestartPolicy": {"Condition": "none"},
                "Placement": {"Constraints": [format!("node.hostname=={node}")]},
            },
        })
    }

    /// A global service gets no task on the drained manager.
    pub fn gets_a_task(&self) -> bool {
        !self.is_global || WORKERS.contains(&self.node)
    }

    /// A service with no mount, which any worker can take.
    pub fn plain(name: String) -> Self {
        Self {
            name,
            node: WORKERS[0],
            is_global: false,
            mounts: Vec::new(),
            ends_with_tmpfs: false,
        }
    }
}
