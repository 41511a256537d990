//! The order in which the facts are gathered, and the time that each part has.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::background::Background;
use super::files::Files;
use super::{daemons, directories, health, links, loops, metadata, sockets};
use crate::facts::{Probes, Survey};
use crate::node::{Namespace, Node};

/// The longest wait for the plugins to answer on their sockets.
const MAX_ANSWER_TIME: Duration = Duration::from_secs(2);

/// The tables of this machine.
#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) host: Arc<Namespace>,
    pub(crate) others: Arc<Vec<Namespace>>,
    /// Whether the caller has the host's root directory.
    pub(crate) shares_root: bool,
}

impl Machine {
    fn node<'t>(&'t self, survey: &'t Survey) -> Node<'t> {
        Node::new(&self.host, &self.others, survey)
    }

    fn files(&self) -> Files {
        Files::new(self.shares_root.then_some(self.host.pid))
    }
}

/// Completes a survey that so far lists only the namespaces.
pub(crate) fn survey(machine: &Machine, start: Survey, deadline: Instant) -> Survey {
    const STEPS: [&str; 4] = [
        "the orchestrators' processes",
        "the names of workloads and Docker's plugins",
        "the plugins' sockets",
        "the symlinks in the orchestrators' directories",
    ];
    let (machine, mut survey) = (machine.clone(), start.clone());
    let work = Background::start(STEPS.into(), move |report| {
        let mut files = machine.files();
        let mut steps = STEPS.into_iter();
        let mut done = |survey: &mut Survey, files: &mut Files| {
            survey.unchecked.extend(steps.next().and_then(|step| files.take_failures(step)));
            report(survey.clone());
        };
        survey.daemons = daemons::find(&survey, &mut files);
        done(&mut survey, &mut files);

        // The next two steps need only the orchestrators, so one index serves both.
        let so_far = survey.clone();
        let node = machine.node(&so_far);
        metadata::read(&node, &mut files, &mut survey);
        done(&mut survey, &mut files);

        let time_left = deadline.saturating_duration_since(Instant::now());
        let due = Instant::now() + MAX_ANSWER_TIME.min(time_left * 3 / 4);
        survey.sockets = Some(sockets::find(&node, &mut files, due));
        done(&mut survey, &mut files);

        survey.links = Some(links::find(&machine.node(&survey), &mut files));
        done(&mut survey, &mut files);
    });
    let (latest, unfinished) = work.finish(deadline);
    let mut survey = latest.unwrap_or(start);
    survey.unchecked.extend(unfinished);
    survey
}

/// Probes the volumes, and meanwhile looks at their directories and loop devices.
pub(crate) fn probe(machine: &Machine, survey: &Survey, deadline: Instant) -> Probes {
    const STEPS: [&str; 2] = ["the files in staging and target paths", "the loop devices"];
    let (shared, known) = (machine.clone(), survey.clone());
    let work = Background::start(STEPS.into(), move |report| {
        let (node, mut files, mut probes) =
            (shared.node(&known), shared.files(), Probes::default());
        probes.directories = directories::find(&node, &mut files);
        probes.workloads = directories::of_workloads(&node, &mut files);
        // Once a process has exited, every path through its root seems not to exist.
        for view in &node.views {
            if let Err(error) = fs::metadata(files.path(view.namespace.pid, Path::new("/"))) {
                files.fail(format!("{}'s root: {error}", view.namespace.name));
                probes.workloads.clear();
            }
        }
        probes.unchecked.extend(files.take_failures(STEPS[0]));
        report(probes.clone());

        (probes.unhealthy, probes.idle_loops) = loops::examine(&node, &mut files);
        probes.unchecked.extend(files.take_failures(STEPS[1]));
        report(probes);
    });
    let unhealthy = health::probe(&machine.node(survey), &machine.files(), deadline);
    let (latest, unfinished) = work.finish(deadline);
    let mut probes = latest.unwrap_or_default();
    probes.unhealthy.extend(unhealthy);
    probes.unchecked.extend(unfinished);
    probes
}
