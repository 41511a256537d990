//! The runtime's side of `create`: the cgroup, the namespaces and the ID mappings.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use cgroupv2::Cgroup;
use ocispec_helpers::{CgroupDriver, Config as _, Document, Resources, Rootfs};
use rustix::process::{Pid, Signal, WaitOptions};

use crate::config::{Config, IdMapping, is_set};
use crate::container::{CGROUP_ROOT, Container, TIMEOUT, start_time};
use crate::init::{Init, READY};
use crate::sys;

#[derive(clap::Args)]
pub struct Options {
    /// The directory with config.json
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Write the ID of the container's process to this file
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Send the master of the container's terminal to this Unix socket
    #[arg(long, value_name = "SOCKET")]
    console_socket: Option<PathBuf>,
    /// Move the rootfs over / instead of calling pivot_root, for an initramfs
    #[arg(long)]
    no_pivot: bool,
    id: String,
}

/// Whether the caller is anything but root in the initial user namespace, whose inode is fixed.
pub fn is_rootless() -> bool {
    !rustix::process::geteuid().is_root()
        || fs::metadata("/proc/self/ns/user").is_ok_and(|it| it.ino() != 0xEFFF_FFFD)
}

/// Joins the namespaces that have a path, and returns the flags that create the others.
fn join_namespaces(config: &Config) -> Result<i32> {
    let mut flags = 0;
    for namespace in &config.linux.namespaces {
        let (name, path) = (&namespace.r#type, &namespace.path);
        let flag = match name.as_str() {
            // `Rootfs` creates it.
            "mount" => continue,
            "pid" => libc::CLONE_NEWPID,
            "network" => libc::CLONE_NEWNET,
            "ipc" => libc::CLONE_NEWIPC,
            "uts" => libc::CLONE_NEWUTS,
            "cgroup" => libc::CLONE_NEWCGROUP,
            "user" if config.creates("user") => libc::CLONE_NEWUSER,
            _ => bail!("this runtime cannot create or join the {name:?} namespace as asked"),
        };
        if path.as_os_str().is_empty() {
            flags |= flag;
        } else {
            // Opening a FIFO would block.
            File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(path)
                .and_then(|file| sys::join_namespace(file.as_fd(), flag))
                .with_context(|| format!("cannot join the {name} namespace {path:?}"))?;
        }
    }
    Ok(flags)
}

fn write_id_maps(pid: Pid, config: &Config) -> Result<()> {
    let write = |name: &str, text: &str| {
        fs::write(format!("/proc/{}/{name}", pid.as_raw_pid()), text).with_context(|| {
            format!("cannot write {name}; only root may map other IDs than its own")
        })
    };
    let lines = |ranges: &Option<Vec<IdMapping>>| -> String {
        let line = |it: &IdMapping| format!("{} {} {}\n", it.container_id, it.host_id, it.size);
        ranges.iter().flatten().map(line).collect()
    };
    if !rustix::process::geteuid().is_root() {
        write("setgroups", "deny")?;
    }
    write("uid_map", &lines(&config.linux.uid_mappings))?;
    write("gid_map", &lines(&config.linux.gid_mappings))
}

/// Root always gets a cgroup, for its device rules. Others get one if the config needs it.
fn create_cgroup(
    container: &mut Container,
    document: &Document,
    config: &Config,
    is_rootless: bool,
) -> Result<Option<Cgroup>> {
    let configured = document.cgroups_path(CgroupDriver::Cgroupfs)?;
    let mut limits = config.linux.resources.iter().flatten().filter(|(name, _)| *name != "devices");
    if is_rootless && configured.is_none() && !limits.any(|(_, value)| is_set(value)) {
        return Ok(None);
    }
    let root = Cgroup::open(CGROUP_ROOT)?;
    let default = format!("nodekit-runtime-{}", container.id());
    let path = configured.as_ref().map_or(default.as_str(), |it| it.as_str());
    let path = root.path().join(path.trim_start_matches('/'));
    // An empty one may belong to a stopped container, whose `delete` would kill this one.
    ensure!(!path.try_exists()?, "the cgroup {path:?} exists already: delete its container");
    // It is recorded first, so that `delete` finds it if this process is killed.
    container.record.cgroup = Some(path);
    container.save()?;
    let created = Resources::new().rootless(is_rootless).create_cgroup(document, &root, default);
    Ok(Some(created.inspect_err(|_| container.record.cgroup = None)?.0))
}

/// Creates a container whose process waits for `start`. The master of its terminal goes to
/// `--console-socket`, or else to `console`.
pub fn create(
    root: &Path,
    options: &Options,
    ignore_unsupported: bool,
    mut console: Option<UnixStream>,
) -> Result<Container> {
    let path = options.bundle.join("config.json");
    let mut text = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(Document::MAX_BYTES as u64 + 1).read_to_end(&mut text))
        .with_context(|| format!("cannot read {path:?}"))?;
    let document = Document::parse(&text).context("config.json")?;
    let config: Config = serde_json::from_str(document.as_str()).context("config.json")?;
    config.validate()?;
    let is_rootless = is_rootless();
    let unsupported = config.unsupported(is_rootless).join(", ");
    if !unsupported.is_empty() {
        let message = format!("this runtime does not apply {unsupported}");
        ensure!(ignore_unsupported, "{message}. To go on without, pass --ignore-unsupported");
        eprintln!("nodekit-runtime: warning: {message}");
    }
    for name in config.unknown_capabilities() {
        eprintln!("nodekit-runtime: warning: the capability {name:?} is unknown, and not granted");
    }
    if let Some(path) = &options.console_socket {
        console = Some(UnixStream::connect(path).context("cannot connect to --console-socket")?);
    }
    let console = console.filter(|_| config.process.terminal);
    ensure!(console.is_some() || !config.process.terminal, "a terminal needs --console-socket");

    let bundle = options.bundle.canonicalize()?;
    let rootfs = Rootfs::like_runc(&document, &bundle)?.no_pivot(options.no_pivot);
    let mut container = Container::claim(root, &options.id)?;
    container.record.bundle = bundle;
    container.record.annotations = config.annotations.clone().unwrap_or_default();
    let created = create_cgroup(&mut container, &document, &config, is_rootless)
        .and_then(|cgroup| spawn(&mut container, cgroup, &config, &rootfs, console))
        .and_then(|()| match &options.pid_file {
            Some(path) => fs::write(path, container.record.pid.to_string()).context("--pid-file"),
            None => Ok(()),
        });
    if let Err(error) = created {
        // It has not been reaped, so the ID is still its own.
        if let Some(pid) = Pid::from_raw(container.record.pid) {
            rustix::process::kill_process(pid, Signal::KILL)?;
            rustix::process::waitpid(Some(pid), WaitOptions::empty())?;
        }
        container.remove().with_context(|| format!("{error}; and cannot clean up"))?;
        return Err(error);
    }
    Ok(container)
}

fn spawn(
    container: &mut Container,
    cgroup: Option<Cgroup>,
    config: &Config,
    rootfs: &Rootfs,
    console: Option<UnixStream>,
) -> Result<()> {
    let fifo = container.create_fifo()?;
    let ((mut socket, runtime), (mut outcome, status)) = (UnixStream::pair()?, io::pipe()?);
    let has_user_namespace = config.creates("user");
    let asks_for_sources = has_user_namespace && rustix::process::geteuid().is_root();
    // Their files belong to the user who creates them, so in a user namespace they wait for its root.
    let namespaces = join_namespaces(config)?;
    let later =
        namespaces & if has_user_namespace { libc::CLONE_NEWNET | libc::CLONE_NEWIPC } else { 0 };
    let init = Init { config, rootfs, runtime, asks_for_sources, later, console, status, fifo };

    let Some(pid) = sys::fork(namespaces & !later, cgroup.as_ref())? else {
        drop((socket, outcome));
        init.run()
    };
    drop(init);
    container.record.pid = pid.as_raw_pid();
    container.record.start_time = start_time(pid.as_raw_pid())?.context("the process is gone")?;
    container.save()?;
    if let Some(score) = config.process.oom_score_adj {
        fs::write(format!("/proc/{}/oom_score_adj", pid.as_raw_pid()), score.to_string())
            .context("cannot apply process.oomScoreAdj")?;
    }
    if has_user_namespace {
        write_id_maps(pid, config)?;
    }
    match socket.write_all(b"!") {
        // The process has failed, and says why below.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        result => result?,
    }
    if asks_for_sources {
        rootfs.serve_sources(pid.as_raw_pid() as u32, &socket, Instant::now() + TIMEOUT)?;
    }
    let mut message = String::new();
    outcome.read_to_string(&mut message)?;
    match message.as_str() {
        READY => container.mark_created(),
        "" => bail!("the container's process was killed while it was being set up"),
        _ => bail!(message),
    }
}
