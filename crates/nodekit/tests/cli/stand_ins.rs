//! Stand-ins for an orchestrator's process and for its containers, on the real kernel.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use serde_json::Value;
use testkit::{Namespace, scratch, sh};

use crate::run::nodekit;

/// An idle process with an orchestrator's name and flags.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(name: &str, arguments: &[&str]) -> Self {
        let program = scratch().join(format!("bin/{name}"));
        sh(&format!(
            "mkdir -p {0}/bin; ln -sf /bin/sh {1}",
            scratch().display(),
            program.display()
        ));
        Self::spawn(Command::new(program).args(["-c", "echo; read line", name]).args(arguments))
    }

    /// Starts a command, and waits for the line that it prints once it is ready.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A bind mount: its source, its destination, and `shared`, `slave` or `private`.
pub type Bind = (String, String, &'static str);

pub fn bind(source: impl Into<String>, destination: impl Into<String>, how: &'static str) -> Bind {
    (source.into(), destination.into(), how)
}

/// A container with a root of its own, in the bundle `bundles/<name>`. It has `/bin/sh`.
pub struct Container(Daemon);

impl Container {
    pub fn start(name: &str, binds: &[Bind]) -> Self {
        Self::with_environment(name, binds, &[])
    }

    pub fn with_environment(name: &str, binds: &[Bind], environment: &[(&str, &str)]) -> Self {
        let bundle = scratch().join("bundles").join(name);
        fs::create_dir_all(bundle.join("rootfs")).unwrap();
        let mounts =
            binds.iter().map(|it| serde_json::json!({"source": it.0, "destination": it.1}));
        let config = serde_json::json!({"mounts": Vec::from_iter(mounts)});
        fs::write(bundle.join("config.json"), config.to_string()).unwrap();

        // The bundles are on a private mount, so nothing here propagates back.
        let mut script = format!(
            "cd {}; mount --bind rootfs rootfs; cd rootfs; mkdir -p bin old; cp $(command -v busybox) bin
             ln -sf busybox bin/sh",
            bundle.display()
        );
        for (source, destination, how) in binds {
            script += &format!(
                "\nif [ -f '{source}' ]; then mkdir -p \"$(dirname '.{destination}')\"; touch '.{destination}'
                 else mkdir -p '.{destination}'; fi
                 mount --rbind '{source}' '.{destination}'; mount --make-r{how} '.{destination}'"
            );
        }
        script += "\nbin/busybox pivot_root . old
                   /bin/busybox mount --make-rprivate /old; /bin/busybox umount -l /old
                   cd /; exec /bin/sh -c 'echo; read line'";
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation=unchanged", "sh", "-ec", &script]);
        Self(Daemon::spawn(command.envs(environment.iter().copied())))
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }
}

/// Makes the test's namespace a node: `/var` is empty and shared, and the cgroups stay out of it.
pub fn make_node() {
    sh("mount --make-rprivate /; mount -t tmpfs none /sys/fs/cgroup; mount -t tmpfs none /opt
        mount -t tmpfs disk /var; mount --make-shared /var; mount --make-shared /opt
        mkdir -p /var/log/pods /var/lib");
}

/// Moves a new thread into a slave copy of the namespace, as OpenShift does with kubelet and CRI-O.
pub fn in_slave_namespace<T: Send>(namespace: &Namespace, work: impl FnOnce() -> T + Send) -> T {
    namespace.run(|| {
        sh("for d in /var /opt; do mount --make-rslave $d; mount --make-rshared $d; done");
        work()
    })
}

/// Answers GetPluginInfo and NodeGetCapabilities on a socket, for the rest of the test.
pub fn serve_csi(socket: &Path, driver: &str, stages: bool) {
    let listener = std::os::unix::net::UnixListener::bind(socket).unwrap();
    let name = [&[0x0a, driver.len() as u8], driver.as_bytes()].concat();
    let capabilities = if stages { vec![0x0a, 4, 0x0a, 2, 0x08, 1] } else { Vec::new() };
    let answers = [(1, name), (3, capabilities)].map(|(stream, message)| {
        let length = message.len() as u8;
        let data = [0, 0, length + 5, 0, 0, 0, 0, 0, stream, 0, 0, 0, 0, length];
        [&data[..], &message, &[0, 0, 0, 1, 5, 0, 0, 0, stream]].concat()
    });
    thread::spawn(move || {
        for mut doctor in listener.incoming().flatten() {
            let _ = doctor.write_all(&answers.concat());
            let _ = doctor.read_to_end(&mut Vec::new());
        }
    });
}

/// Runs the doctor, checks that its saved facts give the same report, and returns the findings.
#[track_caller]
pub fn findings() -> Vec<Value> {
    let saved = scratch().join("saved").display().to_string();
    let live = nodekit(["doctor", "--json", "--timeout", "60", "--save", &saved]);
    assert_eq!(
        nodekit(["doctor", "--json", "--from", &saved]).stdout,
        live.stdout,
        "{}",
        live.stderr
    );
    fs::remove_dir_all(saved).unwrap();
    assert_eq!(live.json()["unchecked"], serde_json::json!([]));
    serde_json::from_value(live.json()["findings"].take()).unwrap()
}

#[track_caller]
pub fn assert_quiet() {
    assert_eq!(findings(), [] as [Value; 0]);
}

/// Returns the only finding, after checking its code and that its text has each of `words`.
#[track_caller]
pub fn assert_finds(code: &str, words: &[&str]) -> Value {
    let mut findings = findings();
    assert!(findings.len() == 1 && findings[0]["code"] == code, "{code}: {findings:#?}");
    let finding = findings.remove(0);
    let text = ["message", "fix"].map(|field| finding[field].as_str().unwrap()).join("\n");
    words.iter().for_each(|word| assert!(text.contains(word), "{word}: {text}"));
    finding
}
