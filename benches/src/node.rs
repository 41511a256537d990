//! The mounts of a made-up Kubernetes node under containerd: the same for every run.
//!
//! About two in five are overlay roots with long options, and one in nine is a CSI volume's.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use csipath::kubelet::HandleHash;
use fastrand::Rng;

const SNAPSHOTS: &str = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots";
pub const KUBELET: &str = "/var/lib/kubelet";
const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi";
/// The name of the example plugin.
pub const DRIVER: &str = "nodekit-csi";
/// A pod that is none of the node's own.
pub const POD_UID: &str = "00000000-0000-4000-8000-000000000000";

/// The size of the node that the doctor examines.
pub const MOUNTS: usize = 10_000;
pub const CONTAINERS: usize = 200;
/// The code of the one fault that it has: files in a target path on which nothing is mounted.
pub const FAULT: &str = "target-not-empty";

/// What is mounted at a path.
#[derive(Clone, Debug)]
pub enum Source {
    /// A filesystem of its own.
    New { fs_type: &'static str, name: String, options: String },
    /// A directory of the filesystem that an earlier mount has.
    Bind { of: String, root: &'static str },
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub point: String,
    pub source: Source,
}

/// A CSI volume that is staged and published.
pub struct Volume {
    pub handle: String,
    pub staging: String,
    pub target: String,
}

pub struct Pod {
    pub uid: String,
    /// The position of its first mount among the node's.
    pub first_mount: usize,
    token: String,
    pub volume: Option<Volume>,
}

impl Pod {
    pub fn name(&self) -> String {
        format!("app-{}", self.first_mount)
    }

    /// The sources and destinations of its container's eight bind mounts.
    pub fn binds(&self) -> impl Iterator<Item = (String, String)> {
        let mounted = self.volume.iter().map(|it| &it.target).chain([&self.token]).cloned();
        let volumes = format!("{KUBELET}/pods/{}/volumes", self.uid);
        let plain = (0..).map(move |n| format!("{volumes}/kubernetes.io~configmap/{n}"));
        mounted.chain(plain).zip((0..8).map(|n| format!("/mnt/{n}")))
    }

    /// A target path that has no volume.
    pub fn unmounted_target(&self) -> String {
        format!("{KUBELET}/pods/{}/volumes/kubernetes.io~csi/unmounted/mount", self.uid)
    }
}

struct Builder {
    rng: Rng,
    mounts: Vec<Mount>,
}

impl Builder {
    fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.rng.digit(16)).collect()
    }

    fn uuid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|digits| self.hex(digits)).join("-")
    }

    fn percent(&mut self, chance: u8) -> bool {
        self.rng.u8(..100) < chance
    }

    fn mount(&mut self, point: &str, fs_type: &'static str, name: &str, options: &str) {
        let source = Source::New { fs_type, name: name.into(), options: options.into() };
        self.mounts.push(Mount { point: point.into(), source });
    }

    fn bind(&mut self, point: String, of: &str, root: &'static str) {
        self.mounts.push(Mount { point, source: Source::Bind { of: of.into(), root } });
    }

    fn rootfs(&mut self, layers: usize) {
        let lower: Vec<_> =
            (0..layers).map(|_| format!("{SNAPSHOTS}/{}/fs", self.rng.u16(1..300))).collect();
        let (lower, own) = (lower.join(":"), format!("{SNAPSHOTS}/{}", 300 + self.mounts.len()));
        let task = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{}", self.hex(64));
        let options = format!("rw,lowerdir={lower},upperdir={own}/fs,workdir={own}/work");
        self.mount(&format!("{task}/rootfs"), "overlay", "overlay", &options);
    }

    fn csi_volume(&mut self, pod: &str) -> Volume {
        let claim = format!("pvc-{}", self.uuid());
        let staging = format!("{STAGING}/{DRIVER}/{}/globalmount", HandleHash::of(&claim));
        let target = format!("{pod}/volumes/kubernetes.io~csi/{claim}/mount");
        self.mount(&staging, "ext4", &format!("/dev/nvme{}n1", self.mounts.len()), "rw");
        self.bind(target.clone(), &staging, "/");
        if self.percent(40) {
            let root = if self.rng.bool() { "/data" } else { "/my data" };
            self.bind(format!("{pod}/volume-subpaths/{claim}/app/0"), &staging, root);
        }
        Volume { handle: claim, staging, target }
    }

    fn pod(&mut self) -> Pod {
        let (uid, first_mount) = (self.uuid(), self.mounts.len());
        let pod = format!("{KUBELET}/pods/{uid}");
        let token =
            format!("{pod}/volumes/kubernetes.io~projected/kube-api-access-{}", self.hex(5));
        self.mount(&token, "tmpfs", "tmpfs", "rw,size=524288k,inode64");
        let volume = self.percent(30).then(|| self.csi_volume(&pod));
        if self.percent(15) {
            let share = ["media", "models", "team share"][self.rng.usize(..3)];
            let options = "rw,vers=4.1,rsize=1048576,wsize=1048576,namlen=255,hard,proto=tcp,\
                           timeo=600,retrans=2,sec=sys,clientaddr=192.0.2.10,addr=192.0.2.20";
            let point = format!("{pod}/volumes/kubernetes.io~nfs/{share}");
            self.mount(&point, "nfs4", &format!("192.0.2.20:/export/{share}"), options);
        }
        let (network, sandbox) = (self.uuid(), self.hex(64));
        self.mount(&format!("/run/netns/cni-{network}"), "nsfs", "nsfs", "rw");
        let shm = format!("/run/containerd/io.containerd.grpc.v1.cri/sandboxes/{sandbox}/shm");
        self.mount(&shm, "tmpfs", "shm", "rw,size=65536k,inode64");
        self.rootfs(1);
        for _ in 0..self.rng.usize(..4).max(1) {
            let layers = [2, 3, 5, 7, 9, 12, 18, 30][self.rng.usize(..8)];
            self.rootfs(layers);
        }
        Pod { uid, first_mount, token, volume }
    }
}

/// Gives `count` mounts, each after the one that it is a bind of, and the pods that they belong to.
pub fn pods(count: usize) -> (Vec<Mount>, Vec<Pod>) {
    let (mut builder, mut pods) =
        (Builder { rng: Rng::with_seed(1), mounts: Vec::new() }, Vec::new());
    while builder.mounts.len() < count {
        pods.push(builder.pod());
    }
    // The last pod may not fit, so other containers' roots take its place.
    builder.mounts.truncate(pods.pop().map_or(0, |last| last.first_mount));
    while builder.mounts.len() < count {
        builder.rootfs(1);
    }
    (builder.mounts, pods)
}

/// The node's table, with this many lines.
pub fn table(lines: usize) -> String {
    const ROOT: usize = 22;
    const RUN: usize = 23;
    let mut file = String::new();
    writeln!(file, "{ROOT} 1 259:1 / / rw,relatime shared:1 - ext4 /dev/nvme0n1p1 rw").unwrap();
    writeln!(file, "{RUN} {ROOT} 0:5 / /run rw,nosuid,nodev shared:2 - tmpfs tmpfs rw").unwrap();
    let ((mounts, _), mut filesystems) = (pods(lines - 2), HashMap::new());
    for (id, mount) in (RUN + 1..).zip(&mounts) {
        let (owner, root) = match &mount.source {
            Source::New { fs_type, name, options } => {
                filesystems.insert(&mount.point, (id, fs_type, name, options));
                (&mount.point, "/")
            }
            Source::Bind { of, root } => (of, *root),
        };
        let (first, fs_type, name, options) = filesystems[owner];
        let tags = match root {
            "/" => format!("shared:{first}"),
            _ => format!("shared:{id} master:{first}"),
        };
        let parent = if mount.point.starts_with("/run/") { RUN } else { ROOT };
        let [root, point, name] = [root, &mount.point, name].map(|text| text.replace(' ', r"\040"));
        let place = format!("{id} {parent} 0:{first} {root} {point}");
        writeln!(file, "{place} rw,relatime {tags} - {fs_type} {name} {options}").unwrap();
    }
    file
}

/// Saves the node's table in the working directory.
pub fn saved_table(lines: usize) -> PathBuf {
    let path = std::path::absolute(format!("{lines}.mountinfo")).unwrap();
    std::fs::write(&path, table(lines)).unwrap();
    path
}
