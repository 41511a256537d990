//! The shapes of the paths. Each is tried at every depth, since any directory can be a root and
//! an id can be spelt like a keyword.

use std::path::Path;

use super::{Orchestrator, ParsedPath, Role, Side};
use crate::AccessType::{self, Block, Mount};
use crate::id::{self, is_docker_plugin, is_driver, is_name, is_swarm_volume};
use crate::kubelet::{ESCAPED_PLUGIN, HandleHash, VOL_DATA};
use crate::nomad::{DEFAULT_BASE_DIR, DEFAULT_MOUNT_DIR, PluginType, Usage};
use crate::path::{self, Split};

/// Every way to read `path` as a CSI path of Nomad, kubelet or Swarm, the likeliest first.
///
/// An ordinary path has none, and costs one pass over its bytes and no allocation. A path that
/// [`HostPath::new`](crate::HostPath::new) would refuse has none either. A reading is
/// information: a plugin must serve a request whose paths have none.
///
/// ```
/// let readings = csipath::parse("/local/csi/staging/prod/db/rw-file-system-single-node-writer");
/// assert_eq!(readings[0].to_string(), "nomad staging: volume prod/db");
/// assert!(csipath::parse("/var/lib/docker/overlay2/1f/merged").is_empty());
/// ```
pub fn parse(path: impl AsRef<Path>) -> Vec<ParsedPath> {
    let path = path.as_ref();
    let Some(split) = path::names(path).any(is_landmark).then(|| Split::new(path)).flatten() else {
        return Vec::new();
    };
    let mut found = Found { split: &split, readings: Vec::new() };
    for at in 0..split.text.len() {
        found.nomad(at);
        found.pod(at);
        found.kubelet_plugin(at);
        found.swarm(at);
    }
    found.sockets();
    let mut readings = found.readings;
    readings.sort_by_key(|reading| {
        (reading.remainder().map_or(0, |rest| path::names(rest).count()), !has_usual_root(reading))
    });
    readings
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
        Role::SubPath => parsed.kubelet_target().is_some_and(|target| is_mount_point(&target)),
        _ => false,
    })
}

/// Every shape has one of these names in it.
fn is_landmark(name: &[u8]) -> bool {
    match name {
        b"staging" | b"per-alloc" => true,
        b"kubernetes.io" | b"kubernetes.io~csi" | b"volume-subpaths" | b"plugins_registry" => true,
        b"staged" | b"published" | b"propagated-mount" => true,
        _ => name.ends_with(b".sock"),
    }
}

/// False where a Nomad plugin's directory would have to be a custom one for the reading to hold.
fn has_usual_root(reading: &ParsedPath) -> bool {
    let is_default =
        |root: &Path| root == Path::new(DEFAULT_BASE_DIR) || root == Path::new(DEFAULT_MOUNT_DIR);
    reading.side != Side::Plugin || reading.root().is_none_or(is_default)
}

struct Found<'a> {
    split: &'a Split<'a>,
    readings: Vec<ParsedPath>,
}

impl ParsedPath {
    fn of_plugin(&mut self, plugin: &str) -> &mut Self {
        self.plugin = Some(plugin.to_owned());
        self
    }

    fn of_volume(&mut self, volume: &str, access_type: Option<AccessType>) -> &mut Self {
        self.volume = Some(volume.to_owned());
        self.access_type = access_type;
        self
    }

    fn of_workload(&mut self, workload: &str) -> &mut Self {
        self.workload = Some(workload.to_owned());
        self
    }
}

impl Found<'_> {
    /// Adds a reading whose root is the first `root` names, and whose path is the first `end`.
    fn add(
        &mut self,
        (orchestrator, role, side): (Orchestrator, Role, Side),
        root: Option<usize>,
        end: usize,
    ) -> &mut ParsedPath {
        let place = self.readings.len();
        self.readings.push(ParsedPath {
            orchestrator,
            role,
            side,
            path: self.split.head(end),
            root: root.map(|count| self.split.head(count)),
            remainder: self.split.tail(end),
            plugin: None,
            plugin_type: None,
            namespace: None,
            volume: None,
            handle_hash: None,
            workload: None,
            access_type: None,
            usage: None,
            container: None,
        });
        &mut self.readings[place]
    }

    /// Adds a Nomad reading for what starts at `at`: on the host if a plugin's root lies before.
    fn add_nomad(&mut self, role: Role, at: usize, end: usize) -> &mut ParsedPath {
        if let [.., "csi", plugin_type, plugin] = self.split.text[..at]
            && let Some(plugin_type) = PluginType::from_name(plugin_type)
            && is_name(plugin)
        {
            let reading = self.add((Orchestrator::Nomad, role, Side::Host), Some(at - 3), end);
            reading.plugin_type = Some(plugin_type);
            return reading.of_plugin(plugin);
        }
        self.add((Orchestrator::Nomad, role, Side::Plugin), Some(at), end)
    }

    fn add_nomad_volume(
        &mut self,
        role: Role,
        at: usize,
        length: usize,
    ) -> Option<&mut ParsedPath> {
        let [.., volume, usage] = *self.split.text.get(at..at + length)? else { return None };
        let usage = Usage::from_name(usage).filter(|_| is_name(volume))?;
        let reading = self.add_nomad(role, at, at + length);
        reading.usage = Some(usage);
        Some(reading.of_volume(volume, Some(usage.access_type())))
    }

    fn nomad(&mut self, at: usize) {
        match self.split.text[at..] {
            ["per-alloc", alloc, ..] if is_name(alloc) => {
                if let Some(reading) = self.add_nomad_volume(Role::Target, at, 4) {
                    reading.of_workload(alloc);
                }
            }
            ["staging", namespace, ..] => {
                if id::is_namespace(namespace)
                    && let Some(reading) = self.add_nomad_volume(Role::Staging, at, 4)
                {
                    reading.namespace = Some(namespace.to_owned());
                }
                self.add_nomad_volume(Role::Staging, at, 3);
            }
            _ => {}
        }
    }

    /// Adds a kubelet reading of `length` names under the root that ends at `at`.
    fn add_kubelet(&mut self, role: Role, at: usize, length: usize) -> &mut ParsedPath {
        let is_sent = matches!(role, Role::Staging | Role::Target);
        let side = if is_sent { Side::Both } else { Side::Host };
        self.add((Orchestrator::Kubelet, role, side), Some(at), at + length)
    }

    fn pod(&mut self, at: usize) {
        let ["pods", pod, ref rest @ ..] = self.split.text[at..] else { return };
        let mut container = None;
        let (role, length, volume, access_type) = match *rest {
            ["volumes", ESCAPED_PLUGIN, name, "mount", ..] => (Role::Target, 6, name, Mount),
            ["volumes", ESCAPED_PLUGIN, name, VOL_DATA, ..] => (Role::VolData, 6, name, Mount),
            ["volumeDevices", ESCAPED_PLUGIN, name, ..] => (Role::DeviceLink, 5, name, Block),
            ["volume-subpaths", name, user, index, ..] if is_name(user) => {
                let number = index.parse().ok().filter(|number: &u32| number.to_string() == index);
                let Some(number) = number else { return };
                container = Some((user.to_owned(), number));
                (Role::SubPath, 6, name, Mount)
            }
            _ => return,
        };
        if is_name(pod) && is_name(volume) {
            let reading = self.add_kubelet(role, at, length);
            reading.of_volume(volume, Some(access_type)).of_workload(pod).container = container;
        }
    }

    fn kubelet_plugin(&mut self, at: usize) {
        let ["plugins", "kubernetes.io", "csi", ref rest @ ..] = self.split.text[at..] else {
            return;
        };
        if let [driver, name, last @ ("globalmount" | VOL_DATA), ..] = *rest {
            let role = if last == VOL_DATA { Role::VolData } else { Role::Staging };
            if driver == "pv" && is_name(name) {
                self.add_kubelet(role, at, 6).of_volume(name, Some(Mount));
            }
            if let Some(hash) = HandleHash::from_name(name).filter(|_| is_driver(driver)) {
                let reading = self.add_kubelet(role, at, 6).of_plugin(driver);
                (reading.handle_hash, reading.access_type) = (Some(hash), Some(Mount));
            }
        }
        let ["volumeDevices", ref rest @ ..] = *rest else { return };
        let mut block = |role, length, volume, pod: Option<&str>| {
            if is_name(volume) && pod.is_none_or(is_name) {
                let reading = self.add_kubelet(role, at, length).of_volume(volume, Some(Block));
                reading.workload = pod.map(str::to_owned);
            }
        };
        match *rest {
            ["staging", volume, ..] => block(Role::Staging, 6, volume, None),
            ["publish", volume, pod, ..] => block(Role::Target, 7, volume, Some(pod)),
            _ => {}
        }
        match *rest {
            [volume, "dev", pod, ..] => block(Role::DeviceMap, 7, volume, Some(pod)),
            [volume, "data", VOL_DATA, ..] => block(Role::VolData, 7, volume, None),
            _ => {}
        }
    }

    fn swarm(&mut self, at: usize) {
        let (plugin, start) = match self.split.text[at..] {
            ["plugins", plugin, "propagated-mount", ..] if is_docker_plugin(plugin) => {
                (Some(plugin), at + 3)
            }
            ["data", "staged" | "published", ..] if at == 0 => (None, 0),
            _ => return,
        };
        // The host's path lacks as much of the plugin's as propagatedMount names.
        let (role, length, volume) = match self.split.text[start..] {
            ["data", "staged", volume, ..] => (Role::Staging, 3, volume),
            ["data", "published", volume, ..] => (Role::Target, 3, volume),
            ["staged", volume, ..] => (Role::Staging, 2, volume),
            ["published", volume, ..] => (Role::Target, 2, volume),
            [volume, ..] => (Role::Target, 1, volume),
            [] => return,
        };
        if is_swarm_volume(volume) {
            let side = if plugin.is_some() { Side::Host } else { Side::Plugin };
            let reading =
                self.add((Orchestrator::Swarm, role, side), plugin.map(|_| at), start + length);
            reading.of_volume(volume, None).plugin = plugin.map(str::to_owned);
        }
    }

    /// Nothing lies below a socket, so these shapes end the path.
    fn sockets(&mut self) {
        use Orchestrator::{Kubelet, Nomad, Swarm};
        let text = self.split.text.as_slice();
        let (end, before) = (text.len(), self.readings.len());
        if let [.., "csi", "plugins", alloc, "csi.sock"] = *text
            && is_name(alloc)
        {
            self.add((Nomad, Role::Socket, Side::Host), Some(end - 4), end).of_workload(alloc);
        }
        match *text {
            [.., "plugins", driver, "csi.sock"] if is_driver(driver) && !id::is_uuid(driver) => {
                self.add_kubelet(Role::Socket, end - 3, 3).of_plugin(driver);
            }
            [.., "run", "docker", "plugins", plugin, name]
                if is_docker_plugin(plugin) && id::is_socket(name) =>
            {
                self.add((Swarm, Role::Socket, Side::Host), None, end).of_plugin(plugin);
            }
            ["run", "docker", "plugins", name] if id::is_socket(name) => {
                self.add((Swarm, Role::Socket, Side::Plugin), None, end);
            }
            [.., "plugins_registry", name] if is_name(name) && !name.starts_with('.') => {
                self.add_kubelet(Role::Registration, end - 2, 2).plugin = registered_driver(name);
            }
            ["registration", name] if registered_driver(name).is_some() => {
                let reading = self.add((Kubelet, Role::Registration, Side::Plugin), None, end);
                reading.plugin = registered_driver(name);
            }
            _ => {}
        }
        // Any directory can be Nomad's mount_dir, which is worth saying only if nothing else fits.
        if text.last() == Some(&"csi.sock") && self.readings.len() == before {
            self.add_nomad(Role::Socket, end - 1, end);
        }
        if text == ["csi", "csi.sock"] {
            self.add((Kubelet, Role::Socket, Side::Plugin), None, end);
        }
    }
}

fn registered_driver(socket: &str) -> Option<String> {
    socket.strip_suffix("-reg.sock").filter(|driver| is_driver(driver)).map(str::to_owned)
}
