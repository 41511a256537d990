//! Whether a mount at a path that a plugin is sent lands where the orchestrator looks.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use csipath::{BindRequest, MountPropagation};
use mountns::{Flags, Mount, Predictor};
use nodekit_types::Verdict;
use nodekit_types::text::printable;

use crate::node::{Location, Namespace, Node, View};

/// A directory under which a plugin must be able to mount for its orchestrator.
pub(super) struct Need<'a, 't> {
    pub(super) view: &'a View<'t>,
    /// The directory as the orchestrator spells it for itself.
    pub(super) source: PathBuf,
    /// The directory as the orchestrator spells it in requests.
    pub(super) sent: PathBuf,
}

/// Why a need is not met.
pub(super) struct Cause<'t> {
    pub(super) code: &'static str,
    pub(super) message: String,
    /// The plugin's bind mount of the directory, if it has one at the right path.
    pub(super) bind: Option<Mount<'t>>,
}

pub(super) struct Judge<'a, 't> {
    node: &'a Node<'t>,
    /// Built on the first fault, since a healthy bind is simply a peer of the orchestrator's mount.
    predictor: OnceCell<Predictor<'t>>,
}

/// Returns whether `mount`, covered or not, shows the directory `wanted` at `path`.
fn provides(mount: Mount<'_>, path: &Path, (device, wanted): &Location) -> bool {
    mount.device() == *device && mount.path_in_filesystem(path).as_ref() == Some(wanted)
}

impl<'a, 't> Judge<'a, 't> {
    pub(super) fn new(node: &'a Node<'t>) -> Self {
        Self { node, predictor: OnceCell::new() }
    }

    /// Returns the plugin's mount that shows the needed directory at the path that it is sent.
    pub(super) fn bind_for(&self, plugin: &'t Namespace, need: &Need<'_, 't>) -> Option<Mount<'t>> {
        let (wanted, path) =
            (self.node.locate(need.view, &need.source)?, self.node.resolve(plugin, &need.sent));
        let visible = plugin.table.holding(&path).filter(|mount| provides(*mount, &path, &wanted));
        visible.or_else(|| plugin.table.iter().rev().find(|mount| provides(*mount, &path, &wanted)))
    }

    /// Returns why the need is not met, or `None` if it is. The error says why the tables cannot tell.
    pub(super) fn check(
        &self,
        plugin: &'t Namespace,
        need: &Need<'_, 't>,
    ) -> Result<Option<Cause<'t>>, String> {
        match self.bind_for(plugin, need) {
            Some(bind) if bind.flags().contains(Flags::READ_ONLY) => {
                let message = format!(
                    "{} is read-only, so the plugin cannot create anything in it",
                    printable(bind.mount_point())
                );
                Ok(Some(Cause { code: "plugin-bind-read-only", message, bind: Some(bind) }))
            }
            Some(bind) => self.check_propagation(plugin, need, bind),
            None => Ok(Some(self.explain_missing(plugin, need))),
        }
    }

    /// Like [`check`](Self::check), for a bind mount that is known to be the one for the need.
    pub(super) fn check_propagation(
        &self,
        plugin: &'t Namespace,
        need: &Need<'_, 't>,
        bind: Mount<'t>,
    ) -> Result<Option<Cause<'t>>, String> {
        let path = self.node.resolve(plugin, &need.sent).join("volume");
        let expected = self.node.resolve(need.view.namespace, &need.source).join("volume");
        let group = bind.propagation().peer_group();
        let theirs =
            need.view.table.holding(&expected).and_then(|it| it.propagation().peer_group());
        if group.is_some() && group == theirs && plugin.table.holding(&path) == Some(bind) {
            return Ok(None);
        }
        let predictor = self.predictor.get_or_init(|| {
            let containers = self.node.containers.iter().map(|it| &it.namespace.table);
            Predictor::new(containers.chain(self.node.views.iter().map(|view| view.table)))
        });
        let reach = predictor.reach(&plugin.table, &path, need.view.table);
        let cause = |code, message| Ok(Some(Cause { code, message, bind: Some(bind) }));
        match (reach.verdict(), reach.finding(), bind.covered_by()) {
            (Verdict::No, Some(finding), _) => cause(finding.code(), finding.message().to_owned()),
            (_, Some(finding), _) => Err(finding.message().to_owned()),
            _ if reach.appears_at().any(|path| path == expected) => Ok(None),
            // The mount that covers it does propagate to the host, but to another path.
            (.., Some(cover)) => {
                let (under, over) = (printable(bind.mount_point()), printable(cover.mount_point()));
                let message = format!(
                    "{under} is covered by the later mount {over}, so volumes appear under the \
                     source of {over} instead"
                );
                cause("mount-covered", message)
            }
            _ => {
                let (directory, elsewhere) = (printable(&need.source), reach.appears_at().next());
                let elsewhere = elsewhere.and_then(Path::parent).unwrap_or(Path::new("/"));
                let message = format!(
                    "{bind} propagates to {}, but not to {directory}",
                    printable(elsewhere)
                );
                cause("other-peer-group", message)
            }
        }
    }

    /// Lists the plugin's binds that bear on a need, with their sources as the orchestrator would
    /// spell them. Their propagation is not in question here.
    fn given_binds(&self, plugin: &'t Namespace, need: &Need<'_, 't>) -> Vec<BindRequest> {
        let wanted = self.node.locate(need.view, &need.source);
        let holder = plugin.table.holding(&need.sent);
        let source_of = |mount: Mount<'t>| {
            let (_, wanted) = wanted.as_ref().filter(|(device, _)| *device == mount.device())?;
            match (mount.root().strip_prefix(wanted), wanted.strip_prefix(mount.root())) {
                (Ok(below), _) => Some(need.source.iter().chain(below).collect()),
                (_, Ok(above)) if need.source.ends_with(above) => {
                    need.source.ancestors().nth(above.iter().count()).map(Path::to_owned)
                }
                _ => None,
            }
        };
        let binds =
            plugin.table.iter().filter(|it| it.parent().is_some() && it.covered_by().is_none());
        let binds = binds.filter_map(|mount| {
            let other = || need.view.paths_to(mount).next().filter(|_| Some(mount) == holder);
            let source = source_of(mount).or_else(other)?;
            Some(BindRequest::new(source, mount.mount_point(), MountPropagation::Bidirectional))
        });
        binds.collect()
    }

    fn explain_missing(&self, plugin: &'t Namespace, need: &Need<'_, 't>) -> Cause<'t> {
        let (source, sent) = (printable(&need.source), printable(&need.sent));
        let leads_to = self.node.resolve(plugin, &need.sent);
        if leads_to != need.sent {
            let message = format!(
                "in the plugin, a symlink leads from {sent} to {}, where the host's {source} is \
                 not mounted",
                printable(&leads_to)
            );
            return Cause { code: "plugin-bind-symlink", message, bind: None };
        }
        let required = BindRequest::new(&need.source, &need.sent, MountPropagation::Bidirectional);
        let findings = csipath::shared::check_bind(&required, &self.given_binds(plugin, need));
        match findings.first().filter(|finding| finding.code() != "plugin-bind-leaks") {
            Some(finding) => {
                Cause { code: finding.code(), message: finding.message().to_owned(), bind: None }
            }
            // The paths agree, but the directories do not.
            None => {
                let message = format!(
                    "the plugin's {sent} is not the directory that the host has at {source}, \
                     which has been replaced or mounted over"
                );
                Cause { code: "plugin-bind-wrong-source", message, bind: None }
            }
        }
    }
}
