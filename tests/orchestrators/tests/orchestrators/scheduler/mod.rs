//! Compares `csi schedule` with the real scheduler.
//!
//! The manager is drained and the workers' engines are stopped by a signal, so the scheduler assigns
//! tasks and nothing runs them. That is quick, and what it has decided stays as it is.

mod case;

use std::collections::{BTreeMap, HashMap, HashSet};

use csiswarm::{Diagnosis, Snapshot, Verdict};
use nodekit_orchestrators::docker::Engine;
use nodekit_orchestrators::node::eventually;
use serde_json::{Value, json};
use testkit::{Rng, Test, count_from_env};

use self::case::{Case, DRIVER, Service, WORKERS};
use crate::deployment::with_docker;
use crate::swarm::with_shares;

const OUT_OF_REACH: &str = "volume-out-of-reach";

pub fn tests() -> Vec<Test> {
    with_docker(testkit::tests![the_diagnosis_agrees_with_swarm], &[])
}

/// What the scheduler did with a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    GotItsVolumes,
    /// It was assigned a volume that is accessible only from the other worker.
    GotAFarVolume,
    /// It was assigned a volume that Swarm does not publish on its node.
    GotAnUnpublishedVolume,
    /// It waits, or it was assigned to a node without volumes, which that node would reject.
    Refused,
}

fn list(manager: &Engine, path: &str) -> Vec<Value> {
    let mut answer = manager.get(path);
    let list = if path == "/volumes" { answer["Volumes"].take() } else { answer };
    serde_json::from_value(list).unwrap()
}

fn snapshot(manager: &Engine, tasks: &HashMap<String, Value>) -> Snapshot {
    let answers = ["/nodes", "/services", "/volumes"].map(|it| manager.get(it).to_string());
    let tasks = Value::from_iter(tasks.values().cloned()).to_string();
    Snapshot::parse((answers.concat() + &tasks).as_bytes()).unwrap()
}

/// The task of each service that has one, by the service's name.
fn tasks(manager: &Engine) -> HashMap<String, Value> {
    let tasks = list(manager, "/tasks").into_iter();
    let names = list(manager, "/services");
    let names: HashMap<_, _> = names.iter().map(|it| (&it["ID"], &it["Spec"]["Name"])).collect();
    tasks.map(|task| (names[&task["ServiceID"]].as_str().unwrap().to_owned(), task)).collect()
}

/// Waits until the scheduler has seen a task of each service. It leaves no mark on one whose volume
/// was paused, but it takes all pending tasks at once, so the assignment of a later one shows that.
fn wait_for_scheduler<'a>(
    manager: &Engine,
    services: impl Iterator<Item = &'a Service>,
    last: &str,
) {
    let wait = |names: &[&str], states: &[&str]| {
        eventually("the scheduler has the tasks", || {
            let tasks = tasks(manager);
            let state = |name: &str| tasks.get(name)?["Status"]["State"].as_str();
            let late = names.iter().find(|it| !state(it).is_some_and(|it| states.contains(&it)));
            late.map_or(Ok(()), |name| Err(format!("{name}: {:?}", tasks.get(*name))))
        });
    };
    let names = services.filter(|it| it.gets_a_task()).map(|it| it.name.as_str());
    wait(&Vec::from_iter(names), &["pending", "assigned"]);
    manager.request("POST /services/create", &Service::plain(last.into()).spec(true)).unwrap();
    wait(&[last], &["assigned"]);
}

/// Creates the volumes, lets the holders take some, and creates each subject with no task.
fn set_up(manager: &Engine, cases: &[Case]) -> HashMap<String, String> {
    let volumes = || cases.iter().flat_map(|case| &case.volumes);
    for volume in volumes() {
        manager.request("POST /volumes/create", &volume.body()).unwrap();
    }
    let names = eventually("the plugin has created the volumes", || {
        let created = list(manager, "/volumes").into_iter().filter_map(|volume| {
            let text = |pointer| volume.pointer(pointer)?.as_str().map(str::to_owned);
            text("/ClusterVolume/ID").zip(text("/ClusterVolume/Info/VolumeID"))
        });
        let created: HashMap<_, _> = created.collect();
        let is_all = created.len() == volumes().filter(|it| !it.is_refused).count();
        if is_all { Ok(created) } else { Err(format!("only {}", created.len())) }
    });
    let holders = || cases.iter().flat_map(|case| &case.holders);
    for holder in holders() {
        manager.request("POST /services/create", &holder.spec(true)).unwrap();
    }
    wait_for_scheduler(manager, holders(), "after-holders");
    for (name, _) in tasks(manager).iter().filter(|(_, it)| it["Status"]["State"] == "pending") {
        manager.request(&format!("DELETE /services/{name}"), &Value::Null).unwrap();
    }
    for volume in volumes().filter(|it| it.availability[0] != it.availability[1]) {
        eventually("the volume is updated", || {
            let now = manager.get(&format!("/volumes/{}", volume.name))["ClusterVolume"].take();
            let (id, version) = (now["ID"].as_str().unwrap(), &now["Version"]["Index"]);
            let spec = json!({"Spec": {"Availability": volume.availability[1]}});
            manager.request(&format!("PUT /volumes/{id}?version={version}"), &spec)
        });
    }
    for case in cases {
        manager.request("POST /services/create", &case.subject.spec(false)).unwrap();
    }
    names
}

/// The ids of each volume and node for which Swarm has a publish status.
fn published(manager: &Engine) -> HashSet<(Value, Value)> {
    let mut published = HashSet::new();
    for volume in list(manager, "/volumes").iter().map(|it| &it["ClusterVolume"]) {
        let statuses = volume["PublishStatus"].as_array().into_iter().flatten();
        published.extend(statuses.map(|it| (volume["ID"].clone(), it["NodeID"].clone())));
    }
    published
}

fn outcome(
    case: &Case,
    task: Option<&Value>,
    volume_names: &HashMap<String, String>,
    published: &HashSet<(Value, Value)>,
) -> Outcome {
    let assigned = task.filter(|task| task["Status"]["State"] == "assigned");
    let Some((task, volumes)) = assigned.and_then(|task| Some((task, task["Volumes"].as_array()?)))
    else {
        return Outcome::Refused;
    };
    assert_eq!(volumes.len(), case.subject.mounts.len());
    if volumes.iter().any(|it| !published.contains(&(it["ID"].clone(), task["NodeID"].clone()))) {
        return Outcome::GotAnUnpublishedVolume;
    }
    let is_far = |assignment: &Value| {
        let name = &volume_names[assignment["ID"].as_str().unwrap()];
        let topology = case.volumes.iter().find(|it| it.name == *name).unwrap().topology;
        topology.is_some_and(|it| WORKERS.contains(&it) && it != case.subject.node)
    };
    if volumes.iter().any(is_far) { Outcome::GotAFarVolume } else { Outcome::GotItsVolumes }
}

/// The verdict on the subject's node, and its codes.
fn on_node(diagnosis: &Diagnosis, case: &Case) -> (Verdict, Vec<&'static str>) {
    let node = diagnosis.nodes().iter().find(|it| it.hostname() == case.subject.node).unwrap();
    (node.verdict(), node.codes().to_vec())
}

fn agrees((verdict, codes): &(Verdict, Vec<&str>), outcome: Outcome) -> bool {
    match outcome {
        Outcome::GotItsVolumes => *verdict != Verdict::No,
        Outcome::GotAFarVolume => *verdict != Verdict::Yes && codes.contains(&OUT_OF_REACH),
        Outcome::GotAnUnpublishedVolume => {
            *verdict != Verdict::Yes && codes.contains(&"volume-mounted-twice")
        }
        Outcome::Refused => *verdict != Verdict::Yes && codes[..] != [OUT_OF_REACH],
    }
}

/// What Swarm has recorded of a case's holders and volumes, for the report of a disagreement.
fn held(manager: &Engine, case: &Case, tasks: &HashMap<String, Value>) -> Value {
    let holders = case
        .holders
        .iter()
        .map(|it| json!(tasks.get(&it.name).map(|task| [&task["NodeID"], &task["Volumes"]])));
    let volumes = case.volumes.iter().map(|it| {
        let volume = &manager.get(&format!("/volumes/{}", it.name))["ClusterVolume"];
        json!([volume["ID"], volume["PublishStatus"]])
    });
    holders.chain(volumes).collect()
}

fn the_diagnosis_agrees_with_swarm() {
    let swarm = with_shares(DRIVER, &WORKERS);
    let manager = &swarm.manager;
    manager.sh("docker node update --availability drain node");
    eventually("the workers report the plugin", || {
        let nodes = list(manager, "/nodes");
        let lacking = nodes.iter().find(|node| node["Description"]["CSIInfo"].is_null());
        lacking.map_or(Ok(()), |node| Err(node.to_string()))
    });
    swarm.workers.iter().for_each(|worker| worker.signal("STOP"));

    let mut rng = Rng::with_seed(count_from_env("NODEKIT_SEED", 15));
    let count = count_from_env("NODEKIT_SWARM_CASES", 300);
    let cases = Vec::from_iter((0..count).map(|number| Case::new(number, &mut rng)));
    let volume_names = set_up(manager, &cases);
    let diagnose =
        |snapshot: &Snapshot, case: &Case| snapshot.diagnose(Some(&case.subject.name)).unwrap();
    let before = snapshot(manager, &tasks(manager));
    let expected = Vec::from_iter(cases.iter().map(|case| on_node(&diagnose(&before, case), case)));
    let name = &cases[0].subject.name;
    let printed =
        manager.sh(&format!("nodekit csi schedule --json --service {name} || test $? = 1"));
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap(),
        json!(diagnose(&before, &cases[0]))
    );

    for Case { subject, .. } in &cases {
        let version =
            manager.get(&format!("/services/{}", subject.name))["Version"]["Index"].take();
        let update = format!("POST /services/{}/update?version={version}", subject.name);
        manager.request(&update, &subject.spec(true)).unwrap();
    }
    wait_for_scheduler(manager, cases.iter().map(|case| &case.subject), "after-subjects");
    let tasks = tasks(manager);
    let after = snapshot(manager, &tasks);
    let (mut totals, mut reasons) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    let mut disagreements = Vec::new();
    let published = published(manager);
    for (case, mut expected) in cases.iter().zip(expected) {
        let task = tasks.get(&case.subject.name);
        let outcome = outcome(case, task, &volume_names, &published);
        let later = on_node(&diagnose(&after, case), case);
        // Only a refused task shows that the scheduler has missed the update of a volume.
        let status = task.map_or(&Value::Null, |task| &task["Status"]);
        let waits_silently = status["State"] == "pending" && status["Err"].is_null();
        let may_be_stale =
            case.has_activated_volume() || (waits_silently && case.may_pick_inactive_volume());
        if may_be_stale && outcome == Outcome::Refused {
            expected = later.clone();
        }
        let is_false_alarm = later.1.contains(&"volume-stale-in-scheduler")
            && case.volumes.iter().all(|it| it.availability[0] == it.availability[1]);
        if !agrees(&expected, outcome) || is_false_alarm {
            disagreements.push(format!(
                "{expected:?}, then {later:?}, but {outcome:?} {status}\n  {case:?}\n  {}",
                held(manager, case, &tasks)
            ));
        }
        *totals.entry((expected.0.to_string(), outcome)).or_default() += 1;
        expected.1.into_iter().for_each(|code| *reasons.entry(code).or_default() += 1);
    }
    println!("{totals:?}\n{reasons:?}");
    assert!(
        disagreements.is_empty(),
        "{} disagree:\n{}",
        disagreements.len(),
        disagreements.join("\n")
    );
    let share = |verdict| {
        totals.iter().filter(|((it, _), _)| it == verdict).map(|it| it.1).sum::<u64>() * 100 / count
    };
    assert!(share("yes") >= 20 && share("no") >= 20 && share("unknown") <= 15);
}
