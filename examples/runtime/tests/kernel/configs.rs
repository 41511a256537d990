//! Random configs, and the host that they run on.

use serde_json::{Value, json};
use testkit::{Rng, scratch};

/// Who runs the runtime, and whether the container has a user namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    Root,
    UserNamespace,
    Rootless,
}

impl Privilege {
    /// The host's ID for the container's root.
    pub fn host_id(self) -> u32 {
        match self {
            Self::Root => 0,
            Self::UserNamespace => 100_000,
            Self::Rootless => 65_534,
        }
    }
}

/// Builds the host in `w`. `$OWNER` is the container's root, and `$ROOTFS` holds the flags of the
/// rootfs if it is a mount of its own.
pub const HOST: &str = r#"
    new() { mkdir -p $1; mount -n -t tmpfs -o mode=755,$2 $1 $1; }
    new w shared; cd w
    new shared shared; new shared/sub shared,nodev; new private private,noatime
    new strict shared,nosuid,nodev,noexec,nosymfollow; new sealed shared; new dev shared
    new closed/volume shared; mkdir slave plain shared/in sealed/in; mount -n --bind shared slave
    mount -n --make-slave slave; echo text >file; mknod -m 666 dev/null c 1 3
    if [ "$ROOTFS" ]; then new rootfs $ROOTFS; fi
    mkdir -p rootfs/bin rootfs/etc/in rootfs/run rootfs/var; cd rootfs
    cp ../../busybox bin/sh; echo text >etc/file; echo text >etc/in/file
    ln -s /run var/run; ln -s ../etc/file var/file; ln -s file etc/link; ln -s /made/here dangling
    cd ..; chown -hR $OWNER:$OWNER .; chmod 750 rootfs/etc; chmod 1770 rootfs/run
    chmod 4750 rootfs/etc/file; mount -n -o remount,bind,ro sealed
    chown 5:5 closed; chmod 700 closed"#;

/// Prints the mount table, and then the files in `/dev`, those that mounts can change, and the root
/// of each mount.
const LOOK: &str = "cat /proc/self/mountinfo; echo; cd /
    stat -c '%N %F %a %u:%g %t:%T' dev/* dev/*/* etc etc/* etc/*/* run a a/* made/* 2>&1
    cut -d' ' -f5 /proc/self/mountinfo | sort -u | xargs stat -c 'mode of %n: %a %u:%g' 2>&1; true";

const PROPAGATION: [&str; 8] =
    ["private", "rprivate", "slave", "rslave", "shared", "rshared", "unbindable", "runbindable"];
const FLAGS: [&str; 10] = [
    "ro",
    "ro",
    "nosuid",
    "nodev",
    "noexec",
    "noatime",
    "relatime",
    "strictatime",
    "nodiratime",
    "nosymfollow",
];
const CLEARING: [&str; 6] = ["rw", "suid", "dev", "exec", "atime", "symfollow"];
const RECURSIVE: [&str; 5] = ["rro", "rnosuid", "rnodev", "rnoexec", "rrw"];
const DIRECTORIES: [&str; 12] = [
    "/a",
    "/a/in",
    "/a/sub",
    "/b/c/d",
    "/etc",
    "/etc/in",
    "/run",
    "/var/run/x",
    "/dangling",
    "/dev/extra",
    "/../b",
    "/e/",
];
const FILES: [&str; 5] = ["/etc/file", "/var/file", "/f/file", "/dev/random", "/proc/meminfo"];
const PROTECTED: [&str; 13] = [
    "/proc/sys",
    "/proc/version",
    "/proc/tty",
    "/sys/kernel",
    "/etc",
    "/etc/in",
    "/etc/link",
    "/a",
    "/a/sub",
    "/var/run",
    "/dev/zero",
    "/absent",
    "/b",
];

pub struct Case {
    pub privilege: Privilege,
    pub rootfs_flags: &'static str,
    pub config: Value,
}

struct Generator {
    rng: Rng,
    privilege: Privilege,
    /// runc is 1.4 or later. Earlier ones differ from it, in cases that a config then avoids.
    is_recent: bool,
    namespaces: Vec<&'static str>,
    root_propagation: &'static str,
}

fn mount(destination: &str, fs_type: &str, source: &str, options: &[&str]) -> Value {
    json!({"destination": destination, "type": fs_type, "source": source, "options": options})
}

impl Generator {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn one<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())]
    }

    /// Up to `most` different ones, and often none.
    fn some(&mut self, all: &[&'static str], most: usize) -> Vec<&'static str> {
        let mut chosen = all.to_vec();
        chosen.dedup();
        self.rng.shuffle(&mut chosen);
        chosen.truncate(self.rng.usize(..=most));
        chosen
    }

    fn standard_mounts(&mut self) -> Vec<Value> {
        let strict = ["nosuid", "noexec", "nodev"];
        let mut mounts = vec![mount("/proc", "proc", "proc", &self.some(&strict, 3))];
        match self.rng.u32(..10) {
            0 => {}
            1 => mounts.push(mount("/dev", "bind", "dev", &["rbind"])),
            2 | 3 => mounts.push(mount("/dev", "tmpfs", "tmpfs", &["ro", "mode=755"])),
            _ => {
                mounts.push(mount("/dev", "tmpfs", "tmpfs", &["nosuid", "strictatime", "mode=755"]))
            }
        }
        let pts = ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"];
        let has_own_sysfs =
            self.namespaces.contains(&"network") || self.privilege == Privilege::Root;
        let sys = match has_own_sysfs {
            true => mount("/sys", "sysfs", "sysfs", &["nosuid", "noexec", "nodev", "ro"]),
            false => mount("/sys", "none", "/sys", &["rbind", "nosuid", "noexec", "nodev", "ro"]),
        };
        let optional = [
            mount("/dev/pts", "devpts", "devpts", &pts),
            mount("/dev/shm", "tmpfs", "shm", &["nosuid", "nodev", "mode=1777", "size=65536k"]),
            mount("/dev/mqueue", "mqueue", "mqueue", &strict),
            sys,
            mount("/sys/fs/cgroup", "cgroup", "cgroup", &["nosuid", "nodev", "relatime", "ro"]),
        ];
        // On top of the cgroup2 that an rbind of /sys has brought, runc falls back to a bind.
        let count =
            optional.len() - usize::from(!has_own_sysfs && self.namespaces.contains(&"cgroup"));
        mounts.extend(optional.into_iter().take(count).filter(|_| self.chance(75)));
        mounts
    }

    fn options(&mut self) -> Vec<&'static str> {
        let mut options = self.some(&FLAGS, 2);
        if self.is_recent && self.chance(20) {
            options.push(self.one(&CLEARING));
        }
        if self.chance(50) {
            options.extend(self.some(&PROPAGATION, 2));
        }
        self.rng.shuffle(&mut options);
        options
    }

    fn tmpfs(&mut self, index: usize) -> Vec<Value> {
        let mut options = self.options();
        options.extend(self.some(&["size=1m", "nr_inodes=500", "sync", "rro"], 2));
        // runc copies by way of a bind of /tmp, which an unbindable root does not allow.
        if self.chance(30) && !self.root_propagation.ends_with("unbindable") {
            options.retain(|option| !PROPAGATION.contains(option));
            options.push("tmpcopyup");
        }
        if self.is_recent && self.chance(30) {
            options.push("mode=711");
        }
        if !options.contains(&"ro") {
            return vec![mount(self.one(&DIRECTORIES), "tmpfs", "tmpfs", &options)];
        }
        // runc remounts it by its path in the end, so nothing may cover it.
        let path = format!("/sealed{index}");
        let inner = mount(&format!("{path}/inner"), "tmpfs", "inner", &[]);
        vec![mount(&path, "tmpfs", "tmpfs", &options), inner]
    }

    fn bind(&mut self) -> Value {
        let mut options = self.options();
        // A user namespace may change no access time flag, and leave out no submount.
        let is_tame = self.privilege != Privilege::Root && self.chance(90);
        options.retain(|option| !(is_tame && option.contains("time")));
        options.push(if is_tame { "rbind" } else { self.one(&["bind", "rbind"]) });
        if self.chance(15) {
            options.push(self.one(&RECURSIVE));
        }
        if self.chance(20) {
            return mount(self.one(&FILES), "bind", "file", &options);
        }
        let sources = ["shared", "slave", "private", "strict", "sealed", "plain", "closed/volume"];
        let source = self.one(&sources[..6 + usize::from(self.privilege != Privilege::Rootless)]);
        if !self.is_recent
            && self.privilege != Privilege::Root
            && ["strict", "sealed"].contains(&source)
        {
            // runc 1.1 tries to clear the flags that the kernel has locked.
            options.retain(|option| !FLAGS.contains(option));
        }
        let source = scratch().join("w").join(source).display().to_string();
        let mut bind = mount(self.one(&DIRECTORIES), "bind", &source, &options);
        if self.is_recent && self.privilege != Privilege::Rootless && self.chance(10) {
            let map = json!([{"containerID": 0, "hostID": 0, "size": 200_000}]);
            (bind["uidMappings"], bind["gidMappings"]) = (map.clone(), map);
            bind["options"].as_array_mut().unwrap().push(self.one(&["idmap", "ridmap"]).into());
        }
        bind
    }

    fn devices(&mut self) -> Vec<Value> {
        let mut all = vec![
            json!({"path": "/dev/zero", "type": "c", "major": 1, "minor": 5, "fileMode": 0o600}),
            json!({"path": "/dev/ptmx", "type": "c", "major": 5, "minor": 2}),
        ];
        // A user namespace gets only what the host has at the same path.
        if self.privilege == Privilege::Root {
            all.extend([
                json!({"path": "/dev/in/disk", "type": "b", "major": 240, "minor": 300, "gid": 6}),
                json!({"path": "/dev/own", "type": "u", "major": 240, "minor": 1, "uid": 7}),
                json!({"path": "/dev/pipe", "type": "p", "fileMode": 0o640}),
            ]);
        }
        all.retain(|_| self.chance(25));
        all
    }
}

pub fn generate(seed: u64, is_recent: bool) -> Case {
    use Privilege::{Root, Rootless, UserNamespace};
    let privilege = [Root, UserNamespace, Root, Rootless][seed as usize % 4];
    let mut rng = Rng::with_seed(seed);
    let mut namespaces = vec!["pid", "mount", "ipc"];
    namespaces.extend(["network", "cgroup"].into_iter().filter(|_| rng.bool()));
    namespaces.extend((privilege != Root).then_some("user"));
    let modes = &PROPAGATION[..if is_recent { 8 } else { 3 }];
    let mut root_propagation = modes.get(rng.usize(..modes.len() * 2)).copied().unwrap_or_default();
    // It makes every bind fail.
    if root_propagation == "runbindable" && rng.u32(..4) > 0 {
        root_propagation = "rshared";
    }
    let mut it = Generator { rng, privilege, is_recent, namespaces, root_propagation };

    let mut mounts = it.standard_mounts();
    for index in 0..it.rng.usize(..7) {
        let more = if it.chance(40) { it.tmpfs(index) } else { vec![it.bind()] };
        mounts.extend(more);
    }

    let mut config = testkit::runtime::config(LOOK);
    config["process"]["args"] = json!(["sh", "-c", LOOK]);
    config["process"]["cwd"] = it.one(&["/", "/", "/made/home"]).into();
    config["root"]["readonly"] = it.chance(40).into();
    config["mounts"] = mounts.into();
    config["linux"] = json!({
        "namespaces": Value::from_iter(it.namespaces.iter().map(|name| json!({"type": name}))),
        "devices": it.devices(),
        // runc reads /proc/sys after it has masked the paths.
        "maskedPaths": it.some(&PROTECTED[1..], 3),
        "readonlyPaths": it.some(&PROTECTED, 3),
    });
    if !root_propagation.is_empty() {
        config["linux"]["rootfsPropagation"] = root_propagation.into();
    }
    if privilege != Root {
        let size = if privilege == Rootless { 1 } else { 1000 };
        let map = json!([{"containerID": 0, "hostID": privilege.host_id(), "size": size}]);
        (config["linux"]["uidMappings"], config["linux"]["gidMappings"]) = (map.clone(), map);
    }
    // runc 1.1 leaves the root a slave of a shared rootfs, where later versions make it private.
    let rootfs_flags = match is_recent {
        true => it.one(&["", "shared", "private", "shared,nosuid,noatime"]),
        false => it.one(&["private", "private,nosuid,noatime"]),
    };
    Case { privilege, rootfs_flags, config }
}
