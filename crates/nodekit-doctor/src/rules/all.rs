//! The list of rules. Causes come before their effects, and a report keeps that order.

use nodekit_types::{Finding, Severity};

use super::outcome::Outcome;
use super::{
    dead_mounts, drivers, growth, health, leaks, node_disk, orphans, pins, plugins, roots, staging,
};
use crate::facts::Probes;
use crate::node::Node;

fn node_unseen(node: &Node<'_>) -> Option<Finding> {
    let (message, fix) = if node.is_confined() {
        (
            "the doctor cannot see the node. It runs in a container with a PID namespace of its \
             own, so it has checked only that container",
            "run it on the node, or in a privileged container with the node's processes: `kubectl \
             debug node/NAME --profile=sysadmin`, or `docker run --privileged --pid=host`",
        )
    } else if node.survey.lacked_privilege {
        (
            "the doctor cannot see the whole node. This user cannot read some mount namespaces, \
             and a plugin may be in one",
            "run it as root, with CAP_SYS_PTRACE. With `kubectl debug`, add `--profile=sysadmin`",
        )
    } else {
        return None;
    };
    Some(Finding::new(Severity::Warning, "node-unseen", message).with_fix(fix))
}

/// Runs the rules that need no probe of the volumes.
pub(crate) fn check_setup(node: &Node<'_>, mount_max: Option<usize>) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.report.extend(node_unseen(node));
    let plugins = node.plugins();
    let explained_roots = plugins::check(node, &plugins, &mut outcome);
    outcome.report.extend(roots::not_shared(node, &explained_roots));
    outcome.report.extend(roots::wrong_registry(node, &outcome.faults.missing_binds));
    outcome.report.extend(roots::swarm_manifests(node));
    outcome.report.extend(node_disk::empty_staging(node));
    outcome.report.extend(node_disk::workloads(node));
    pins::check(node, &plugins, &mut outcome);
    for view in &node.views {
        // An orchestrator's namespace that is a copy of the host's has the host's faults too.
        let found = leaks::check(node, view).into_iter().chain(growth::check(node, view));
        let earlier = if view.is_host { &[] } else { outcome.report.findings() };
        let is_new = |new: &Finding| !earlier.iter().any(|it| it.message() == new.message());
        let found: Vec<_> = found.filter(is_new).collect();
        outcome.report.extend(found);
    }
    outcome.faults.stacks = growth::stacks(node);
    match mount_max {
        Some(limit) => outcome.report.extend(growth::near_limit(node, limit)),
        None => {
            outcome.report.push_unchecked("the number of mounts, since fs.mount-max is not known")
        }
    }
    outcome
}

pub(crate) fn check_volumes(node: &Node<'_>, probes: &Probes) -> Outcome {
    let mut outcome = Outcome::default();
    let (plugins, conditions) = (node.plugins(), health::Conditions::new(probes));
    outcome.report.extend(drivers::not_running(node, &plugins, probes));
    outcome.report.merge(health::check(node, &conditions));
    dead_mounts::check(node, probes, &conditions, &mut outcome);
    outcome.report.extend(node_disk::files_in_targets(node, probes));
    outcome.report.extend(staging::gone(node, &plugins, probes));
    outcome.report.extend(orphans::loops(node, probes));
    outcome.report.extend(orphans::of_workloads(node, probes));
    outcome.report.extend(staging::unused(node, probes));
    probes.unchecked.iter().for_each(|what| outcome.report.push_unchecked(what));
    outcome
}
