//! Matches a path against the orchestrators' path patterns.
//!
//! Each pattern is tried at every depth, because any directory can be an orchestrator's root and
//! an id can be spelled like a fixed component of a pattern.

use std::path::Path;

use crate::AccessType::{Block, Mount};
use crate::Orchestrator;
use crate::id::{self, DOCKER_PLUGIN, DRIVER, NAME, NAMESPACE, SOCKET, SWARM_VOLUME};
use crate::kubelet::{ESCAPED_PLUGIN, HandleHash, VOL_DATA};
use crate::nomad::{DEFAULT_BASE_DIR, DEFAULT_MOUNT_DIR, PluginType, Usage};
use crate::parsed_path::{ParsedPath, Parts, Role, Side};
use crate::path::{self, Components};
use crate::string_enum::find_exact;

/// Parses `path` as a CSI path of Nomad, kubelet or Swarm, and returns every interpretation, the
/// most likely first.
///
/// The result is empty for any other path, which costs one pass over its bytes and no allocation.
/// It is also empty for a path that [`HostPath::new`](crate::HostPath::new) would reject. Use the
/// result only as information: a plugin must still serve a request whose paths do not parse.
///
/// ```
/// let parsed = csipath::parse("/local/csi/staging/prod/db/rw-file-system-single-node-writer");
/// assert_eq!(parsed[0].to_string(), "nomad staging: volume prod/db");
/// assert!(csipath::parse("/var/lib/docker/overlay2/1f/merged").is_empty());
/// ```
pub fn parse(path: impl AsRef<Path>) -> Vec<ParsedPath> {
    let path = path.as_ref();
    if !path::names(path).any(is_keyword) {
        return Vec::new();
    }
    let Some(components) = Components::new(path) else { return Vec::new() };
    let mut matcher = Matcher { components: &components, results: Vec::new() };
    for at in 0..components.text.len() {
        matcher.nomad(at);
        matcher.kubelet_pod(at);
        matcher.kubelet_plugin(at);
        matcher.swarm(at);
    }
    matcher.sockets();
    matcher.results.sort_by_key(|parsed| {
        (parsed.remainder().map_or(0, |rest| path::names(rest).count()), needs_custom_root(parsed))
    });
    matcher.results
}

/// Returns the CSI volume that a mount at `mount_point` belongs to, if any.
///
/// This is the first result of [`parse`] that is a staging path, a target path, or kubelet's bind
/// mount of a block device or of a `subPath`. kubelet uses the same `subPath` directories for
/// every kind of volume, so such a mount counts only if `is_mount_point` returns true for the CSI
/// target path of the same volume in the same pod.
///
/// ```
/// let sub_path = "/k/pods/6d1f0c52/volume-subpaths/pvc-1/app/0";
/// let target = "/k/pods/6d1f0c52/volumes/kubernetes.io~csi/pvc-1/mount";
///
/// let parsed = csipath::parse_mount_point(sub_path, |path| path.as_os_str() == target).unwrap();
/// assert_eq!(parsed.volume(), Some("pvc-1"));
/// assert_eq!(csipath::parse_mount_point(sub_path, |_| false), None);
/// ```
pub fn parse_mount_point(
    mount_point: impl AsRef<Path>,
    mut is_mount_point: impl FnMut(&Path) -> bool,
) -> Option<ParsedPath> {
    parse(mount_point).into_iter().find(|parsed| match parsed.role {
        Role::Staging | Role::Target | Role::DeviceMap => true,
        Role::SubPath => parsed
            .kubelet_volume_directory()
            .is_some_and(|directory| is_mount_point(directory.child(&["mount"]).as_path())),
        _ => false,
    })
}

/// Every pattern contains one of these components, so a path without them needs no matching.
fn is_keyword(name: &[u8]) -> bool {
    match name {
        b"staging" | b"per-alloc" => true,
        b"kubernetes.io" | b"kubernetes.io~csi" | b"volume-subpaths" | b"plugins_registry" => true,
        b"staged" | b"published" | b"propagated-mount" => true,
        _ => name.ends_with(b".sock"),
    }
}

/// Returns true if the interpretation requires a Nomad job to have changed a default directory.
fn needs_custom_root(parsed: &ParsedPath) -> bool {
    let defaults = [DEFAULT_BASE_DIR, DEFAULT_MOUNT_DIR].map(Path::new);
    parsed.side == Side::Plugin && parsed.root().is_some_and(|root| !defaults.contains(&root))
}

/// Collects the interpretations of one path. `at`, `root` and `end` are indexes of components.
struct Matcher<'a> {
    components: &'a Components<'a>,
    results: Vec<ParsedPath>,
}

impl Matcher<'_> {
    /// Adds a result whose root is the first `root` components, and whose path is the first `end`.
    /// The caller fills in the parts.
    fn add(
        &mut self,
        (orchestrator, role, side): (Orchestrator, Role, Side),
        root: Option<usize>,
        end: usize,
    ) -> &mut Parts {
        let root = root.map(|count| self.components.head(count));
        let (path, remainder) = (self.components.head(end), self.components.tail(end));
        let (index, parts) = (self.results.len(), Parts::default());
        self.results.push(ParsedPath { orchestrator, role, side, path, root, remainder, parts });
        &mut self.results[index].parts
    }

    /// Adds a Nomad result. It is a host path if the components before `at` are a plugin's root.
    fn add_nomad(&mut self, role: Role, at: usize, end: usize) -> &mut Parts {
        if let [.., "csi", plugin_type, plugin] = self.components.text[..at]
            && let Some(plugin_type) = find_exact(PluginType::NAMES, plugin_type)
            && NAME.matches(plugin)
        {
            let parts = self.add((Orchestrator::Nomad, role, Side::Host), Some(at - 3), end);
            (parts.plugin, parts.plugin_type) = (Some(plugin.into()), Some(plugin_type));
            return parts;
        }
        self.add((Orchestrator::Nomad, role, Side::Plugin), Some(at), end)
    }

    /// Adds a Nomad result if the `length` components from `at` end with a volume and its usage.
    fn add_nomad_volume(&mut self, role: Role, at: usize, length: usize) -> Option<&mut Parts> {
        let [.., volume, usage] = *self.components.text.get(at..at + length)? else { return None };
        let usage = Usage::from_name(usage).filter(|_| NAME.matches(volume))?;
        let parts = self.add_nomad(role, at, at + length);
        (parts.volume, parts.access_type) = (Some(volume.into()), Some(usage.access_type()));
        parts.usage = Some(usage);
        Some(parts)
    }

    fn nomad(&mut self, at: usize) {
        if let ["per-alloc", alloc, ..] = self.components.text[at..]
            && NAME.matches(alloc)
            && let Some(parts) = self.add_nomad_volume(Role::Target, at, 4)
        {
            parts.workload = Some(alloc.into());
        }
        if let ["staging", namespace, ..] = self.components.text[at..] {
            if NAMESPACE.matches(namespace)
                && let Some(parts) = self.add_nomad_volume(Role::Staging, at, 4)
            {
                parts.namespace = Some(namespace.into());
            }
            self.add_nomad_volume(Role::Staging, at, 3);
        }
    }

    /// Adds a kubelet result of `length` components under a root that ends at `at`.
    fn add_kubelet(&mut self, role: Role, at: usize, length: usize) -> &mut Parts {
        let is_in_requests = matches!(role, Role::Staging | Role::Target);
        let side = if is_in_requests { Side::Both } else { Side::Host };
        self.add((Orchestrator::Kubelet, role, side), Some(at), at + length)
    }

    fn kubelet_pod(&mut self, at: usize) {
        let ["pods", pod, ref rest @ ..] = self.components.text[at..] else { return };
        let mut container = None;
        let (role, length, volume, access_type) = match *rest {
            ["volumes", ESCAPED_PLUGIN, name, "mount", ..] => (Role::Target, 6, name, Mount),
            ["volumes", ESCAPED_PLUGIN, name, VOL_DATA, ..] => (Role::VolData, 6, name, Mount),
            ["volumeDevices", ESCAPED_PLUGIN, name, ..] => (Role::DeviceLink, 5, name, Block),
            ["volume-subpaths", name, user, index, ..] if NAME.matches(user) => {
                let number = index.parse().ok().filter(|number: &u32| number.to_string() == index);
                let Some(number) = number else { return };
                container = Some((user.to_owned(), number));
                (Role::SubPath, 6, name, Mount)
            }
            _ => return,
        };
        if NAME.matches(pod) && NAME.matches(volume) {
            let parts = self.add_kubelet(role, at, length);
            (parts.volume, parts.access_type) = (Some(volume.into()), Some(access_type));
            (parts.workload, parts.container) = (Some(pod.into()), container);
        }
    }

    fn kubelet_plugin(&mut self, at: usize) {
        let ["plugins", "kubernetes.io", "csi", ref rest @ ..] = self.components.text[at..] else {
            return;
        };
        if let [driver, name, last @ ("globalmount" | VOL_DATA), ..] = *rest {
            let role = if last == VOL_DATA { Role::VolData } else { Role::Staging };
            if driver == "pv" && NAME.matches(name) {
                let parts = self.add_kubelet(role, at, 6);
                (parts.volume, parts.access_type) = (Some(name.into()), Some(Mount));
            }
            if let Some(hash) = HandleHash::from_name(name).filter(|_| DRIVER.matches(driver)) {
                let parts = self.add_kubelet(role, at, 6);
                (parts.handle_hash, parts.access_type) = (Some(hash), Some(Mount));
                parts.plugin = Some(driver.into());
            }
        }
        let ["volumeDevices", ref rest @ ..] = *rest else { return };
        let mut add_block = |role, length, volume, pod: Option<&str>| {
            if NAME.matches(volume) && pod.is_none_or(|pod| NAME.matches(pod)) {
                let parts = self.add_kubelet(role, at, length);
                (parts.volume, parts.access_type) = (Some(volume.into()), Some(Block));
                parts.workload = pod.map(str::to_owned);
            }
        };
        // There are two matches, because a volume can be named "staging" or "publish".
        match *rest {
            ["staging", volume, ..] => add_block(Role::Staging, 6, volume, None),
            ["publish", volume, pod, ..] => add_block(Role::Target, 7, volume, Some(pod)),
            _ => {}
        }
        match *rest {
            [volume, "dev", pod, ..] => add_block(Role::DeviceMap, 7, volume, Some(pod)),
            [volume, "data", VOL_DATA, ..] => add_block(Role::VolData, 7, volume, None),
            _ => {}
        }
    }

    fn swarm(&mut self, at: usize) {
        let (plugin, side, start) = match self.components.text[at..] {
            ["plugins", plugin, "propagated-mount", ..] if DOCKER_PLUGIN.matches(plugin) => {
                (Some(plugin), Side::Host, at + 3)
            }
            ["data", "staged" | "published", ..] if at == 0 => (None, Side::Plugin, 0),
            _ => return,
        };
        // The host's path omits the prefix of the plugin's path that is set as propagatedMount.
        let (role, length, volume) = match self.components.text[start..] {
            ["data", "staged", volume, ..] => (Role::Staging, 3, volume),
            ["data", "published", volume, ..] => (Role::Target, 3, volume),
            ["staged", volume, ..] => (Role::Staging, 2, volume),
            ["published", volume, ..] => (Role::Target, 2, volume),
            [volume, ..] => (Role::Target, 1, volume),
            [] => return,
        };
        if SWARM_VOLUME.matches(volume) {
            let parts =
                self.add((Orchestrator::Swarm, role, side), plugin.and(Some(at)), start + length);
            (parts.volume, parts.plugin) = (Some(volume.into()), plugin.map(str::to_owned));
        }
    }

    /// A socket is not a directory, so these patterns match only at the end of the path.
    fn sockets(&mut self) {
        use Orchestrator::{Kubelet, Nomad, Swarm};
        let text = self.components.text.as_slice();
        let (end, earlier_results) = (text.len(), self.results.len());
        if let [.., "csi", "plugins", alloc, "csi.sock"] = *text
            && NAME.matches(alloc)
        {
            let parts = self.add((Nomad, Role::Socket, Side::Host), Some(end - 4), end);
            parts.workload = Some(alloc.into());
        }
        match *text {
            [.., "plugins", name, "csi.sock"] if DRIVER.matches(name) && !id::is_uuid(name) => {
                self.add_kubelet(Role::Socket, end - 3, 3).plugin = Some(name.into());
            }
            [.., "run", "docker", "plugins", plugin, name]
                if DOCKER_PLUGIN.matches(plugin) && SOCKET.matches(name) =>
            {
                self.add((Swarm, Role::Socket, Side::Host), None, end).plugin = Some(plugin.into());
            }
            ["run", "docker", "plugins", name] if SOCKET.matches(name) => {
                self.add((Swarm, Role::Socket, Side::Plugin), None, end);
            }
            [.., "plugins_registry", name] if NAME.matches(name) && !name.starts_with('.') => {
                self.add_kubelet(Role::Registration, end - 2, 2).plugin = registered_driver(name);
            }
            ["registration", name] if registered_driver(name).is_some() => {
                let parts = self.add((Kubelet, Role::Registration, Side::Plugin), None, end);
                parts.plugin = registered_driver(name);
            }
            _ => {}
        }
        // Any directory can be Nomad's mount_dir, so this result is only a last resort.
        if text.last() == Some(&"csi.sock") && self.results.len() == earlier_results {
            self.add_nomad(Role::Socket, end - 1, end);
        }
        if text == ["csi", "csi.sock"] {
            self.add((Kubelet, Role::Socket, Side::Plugin), None, end);
        }
    }
}

fn registered_driver(socket: &str) -> Option<String> {
    socket.strip_suffix("-reg.sock").filter(|driver| DRIVER.matches(driver)).map(str::to_owned)
}
