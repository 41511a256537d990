//! Volumes whose driver is no longer running, so that nothing can unmount them.

use std::collections::{BTreeMap, HashMap, HashSet};

use csipath::Orchestrator::{self, Kubelet, Nomad, Swarm};
use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, Severity};

use super::messages;
use crate::facts::SocketRole::{KubeletPlugin, KubeletRegistration, NomadPlugin};
use crate::facts::{NodeService, Probes, Socket, SocketState};
use crate::node::{Node, Plugin};

fn may_listen(socket: &&Socket) -> bool {
    matches!(socket.state, SocketState::Listening | SocketState::Unknown)
}

/// Returns whether the sockets show that a driver of kubelet is down, if they show either.
fn is_down_for_kubelet(node: &Node<'_>, driver: &str) -> Option<bool> {
    let is_its = |it: &&Socket| it.driver.as_deref().or(it.directory_name()) == Some(driver);
    let mut own = node
        .sockets(KubeletPlugin)
        .filter(|it| is_its(it) && it.state != SocketState::NotTried)
        .peekable();
    if own.peek().is_some() {
        return Some(!own.any(|it| may_listen(&it)));
    }
    // A plugin that has not said its name may be this one.
    let is_nameless = |it: &Socket| {
        it.driver.is_none() && !it.directory_name().is_some_and(|it| it.contains('.'))
    };
    let may_register = |it: &Socket| {
        let name = it.path.file_name().unwrap_or_default().to_string_lossy();
        name.contains(driver) || !name.ends_with("-reg.sock")
    };
    let may_run = node.sockets(KubeletRegistration).filter(may_listen).any(may_register)
        || node.sockets(KubeletPlugin).filter(may_listen).any(is_nameless);
    may_run.then_some(false)
}

fn fix(orchestrator: Orchestrator, name: &str) -> String {
    let name = shell_word(name);
    match orchestrator {
        Kubelet => {
            "start the driver's pod on this node again. Its DaemonSet may have been deleted, \
                    or its container may keep failing"
                .to_owned()
        }
        Nomad => {
            format!("run the plugin's job again. `nomad plugin status {name}` shows its health")
        }
        _ => format!("enable the plugin:\ndocker plugin enable {name}"),
    }
}

pub(super) fn not_running(
    node: &Node<'_>,
    plugins: &[Plugin<'_>],
    probes: &Probes,
) -> Vec<Finding> {
    // Without a view of every process and socket, a plugin that runs may have been missed.
    if node.survey.sockets.is_none() || node.survey.lacked_privilege || node.is_confined() {
        return Vec::new();
    }
    let recorded = probes
        .directories
        .iter()
        .filter_map(|it| Some((it.path.as_os_str(), it.driver.as_deref()?)));
    let recorded: HashMap<_, _> = recorded.collect();
    let mut by_driver: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for volume in node.volumes() {
        let recorded = recorded.get(volume.parsed.path().as_os_str()).copied();
        let from_path = volume.parsed.plugin().filter(|_| node.roots[volume.root].is_running);
        if let Some(driver) = recorded.or(from_path) {
            by_driver.entry(driver).or_default().push(messages::path_of(volume));
        }
    }
    // Docker unmounts the volumes of a plugin that it disables, so only their containers show them.
    let requested = node.survey.requested_binds.iter().flat_map(|it| csipath::parse(&*it.source));
    let requested: Vec<_> = requested.filter(|it| it.orchestrator() == Swarm).collect();
    let mut listed: HashSet<_> = node.volumes().map(|volume| volume.parsed.path()).collect();
    for parsed in requested.iter().filter(|it| listed.insert(it.path())) {
        if let Some(id) = parsed.plugin().filter(|id| node.survey.docker_plugins.contains_key(*id))
        {
            by_driver.entry(id).or_default().push((parsed.path(), parsed));
        }
    }
    let running: HashSet<_> = plugins.iter().filter_map(|plugin| plugin.name.as_deref()).collect();
    let named = plugins.iter().filter(|plugin| plugin.name.is_some());
    let named: HashSet<_> = named.map(|plugin| Some(plugin.namespace.pid)).collect();
    // The socket of a Nomad plugin is named after its allocation.
    let has_nameless_nomad_plugin = node
        .sockets(NomadPlugin)
        .filter(may_listen)
        .any(|it| it.node_service != Some(NodeService::Refused) && !named.contains(&it.listener));

    let mut findings = Vec::new();
    for (driver, mut paths) in by_driver {
        let orchestrator = paths[0].1.orchestrator();
        let is_down = match orchestrator {
            Kubelet => is_down_for_kubelet(node, driver),
            Nomad => has_nameless_nomad_plugin.then_some(false),
            _ => None,
        };
        if !is_down.unwrap_or(!running.contains(driver)) {
            continue;
        }
        paths.sort_by_key(|(_, parsed)| parsed.workload().is_none());
        let name = node.plugin_name(driver);
        let message = format!(
            "plugin {} is not running, so {} cannot mount or unmount its volumes. It has mounted {}",
            printable(name),
            messages::daemon(orchestrator),
            messages::list_volumes(node, &paths)
        );
        let finding = Finding::new(Severity::Error, "driver-not-running", message)
            .with_fix(fix(orchestrator, name));
        findings.push(messages::with_volumes(node, finding, &paths).with_detail("plugin", driver));
    }
    findings
}
