//! Recognizes a CSI node plugin's config, and fixes it where no person decides.

use std::fs;
use std::path::{Path, PathBuf};

use csipath::{Directory, DirectoryKind};
use mountns::MountTable;
use nodekit_types::text::printable;
use nodekit_types::{Finding, MountPropagation, Report, Severity, Verdict};

use crate::config::Store;
use crate::layout::{Entry, Layout};
use crate::{Changes, Check, Document, Error, ErrorKind, Fix, Result, Runtime};

/// The config of one of Nomad's CSI node plugins, for a program that stands in front of the runtime.
///
/// Such a program sees configs that any job's author has shaped, so this is stricter than
/// [`Fix::csi_plugin`]. Swarm's plugins and kubelet's are not recognized: their engines pass on the
/// propagation that was asked for.
///
/// ```no_run
/// use ocispec_helpers::{Document, NodePlugin, Runtime};
///
/// let config = Document::parse(&std::fs::read("/bundle/config.json")?)?;
/// if let Some(plugin) = NodePlugin::recognize(&config) {
///     let (fixed, changes) = plugin.fix("/bundle", Some(Runtime::Runc))?;
///     println!("{} changes give {} bytes", changes.list().len(), fixed.as_str().len());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct NodePlugin<'a> {
    config: &'a Document,
    /// The host's directory for the plugin's volumes, and its destination.
    source: PathBuf,
    destination: PathBuf,
}

impl<'a> NodePlugin<'a> {
    /// Returns the plugin, if `config` is one's. It makes no system call.
    ///
    /// The config must have a writable bind of Nomad's `csi/node/ID` or `csi/monolith/ID`. It must
    /// also have a bind of the socket directory `csi/plugins/ALLOCATION` beside it, or else have the
    /// first bind at `/local/csi` with no option that restricts its propagation.
    pub fn recognize(config: &'a Document) -> Option<Self> {
        let layout = config.layout().ok()?;
        let is_for_volumes = |entry: &&Entry| {
            let is_usual = entry.target() == Path::new("/local/csi")
                && entry.direction().is_none_or(|it| it == MountPropagation::Bidirectional);
            entry.is_csi_directory()
                && is_plugin_root(&entry.source)
                && (is_usual || has_socket_beside(&layout, &entry.source))
        };
        // Nomad's own mounts follow those that the job asks for.
        let entry = layout.mounts.iter().rfind(is_for_volumes)?;
        Some(Self { config, source: entry.source.clone(), destination: entry.target() })
    }

    /// Returns the config with the plugin's directory bidirectional, and the changes.
    ///
    /// Call it in the mount namespace where the runtime will start `bundle`, since it reads that
    /// namespace's mount table and files. With no `runtime`, the result must suit runc and crun.
    ///
    /// # Errors
    ///
    /// After any error, give the runtime the original config.
    ///
    /// - `PermissionDenied` if the config does not let the container mount: `CAP_SYS_ADMIN` must be
    ///   in its bounding and effective sets. Also if a symlink leads the source to a directory that
    ///   is not Nomad's for a plugin.
    /// - `Conflict` if the volumes would still not reach the host, or if the fix would cause a new
    ///   fault, such as a leak. Half a fix lets workloads write to the node's disk.
    /// - Any error of [`Fix::apply`], and of reading the bundle, the source or the mount table.
    pub fn fix(
        &self,
        bundle: impl AsRef<Path>,
        runtime: Option<Runtime>,
    ) -> Result<(Document, Changes)> {
        if !self.config.layout()?.startup.may_mount() {
            return ErrorKind::PermissionDenied
                .fail("the container lacks CAP_SYS_ADMIN; a CSI node plugin must be privileged");
        }
        let resolved = resolve(&self.source)?;
        if !is_plugin_root(&resolved) {
            let (source, resolved) = (printable(&self.source), printable(&resolved));
            return ErrorKind::PermissionDenied.fail(format!(
                "{source} leads to {resolved}, which is not Nomad's directory for a plugin"
            ));
        }

        let (bundle, table) = (resolve(bundle.as_ref())?, MountTable::current()?);
        let rootfs = bundle.join(&self.config.layout()?.root);
        let mut check = Check::new().host(&table).host_root("/").bundle(bundle).rootfs(rootfs);
        if let Some(runtime) = runtime {
            check = check.runtime(runtime);
        }
        let mut fixed = self.config.clone();
        let fix = Fix::new().check(check.clone()).bidirectional(&self.destination);
        let changes = fix.apply(&mut fixed)?;

        if let Some(fault) = self.first_obstacle(&check.run(self.config)?, changes.remaining()) {
            let cure = fault.fix().map(|fix| format!(". Fix: {}", fix.replace('\n', ". ")));
            let (fault, cure) = (fault.message(), cure.unwrap_or_default());
            return ErrorKind::Conflict.fail(format!("with the config fixed, {fault}{cure}"));
        }
        if !self.surely_reaches_host(&check, &fixed)? {
            return ErrorKind::Conflict.fail(format!(
                "even with the config fixed, mounts made below {} may not reach the host",
                printable(&self.destination)
            ));
        }
        Ok((fixed, changes))
    }

    /// Returns a fault of the fixed config that is new, or that concerns the plugin's directory.
    fn first_obstacle<'r>(&self, before: &Report, after: &'r Report) -> Option<&'r Finding> {
        let is_obstacle = |fault: &&Finding| {
            let is_same =
                |old: &Finding| old.code() == fault.code() && old.paths().eq(fault.paths());
            fault.paths().any(|path| path == self.destination)
                || !before.findings().iter().any(is_same)
        };
        after.findings().iter().filter(|it| it.severity() >= Severity::Warning).find(is_obstacle)
    }

    fn surely_reaches_host(&self, check: &Check, fixed: &Document) -> Result<bool> {
        let (layout, prediction) = (fixed.layout()?, check.predict(fixed)?);
        let mut mounts = layout.mounts.iter().zip(prediction.mounts());
        let last = mounts.rfind(|(entry, _)| entry.target() == self.destination);
        Ok(last.is_some_and(|(entry, predicted)| {
            entry.source == self.source
                && predicted.covered() == Verdict::No
                && predicted.sends() == Verdict::Yes
        }))
    }
}

fn resolve(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).map_err(|error| Error::from_io(path, error))
}

/// Whether `path` is Nomad's directory for a node plugin. A job can make a directory of the same
/// name in its allocation or in a volume, and those do not count.
fn is_plugin_root(path: &Path) -> bool {
    let has_its_name = |path: &Path| {
        Directory::given_to_plugin(path)
            .is_some_and(|it| it.kind() == DirectoryKind::NomadPluginRoot)
    };
    has_its_name(path)
        && Directory::deleted_above(path).is_none()
        && !path.ancestors().skip(1).any(has_its_name)
}

/// Whether the config binds a socket directory of the Nomad client that has `plugin_root`.
fn has_socket_beside(layout: &Layout, plugin_root: &Path) -> bool {
    layout.mounts.iter().any(|entry| {
        entry.is_bind()
            && entry.source.ancestors().nth(2) == plugin_root.ancestors().nth(2)
            && Directory::deleted_above(&entry.source)
                .is_some_and(|it| it.kind() == DirectoryKind::NomadSocket)
    })
}
