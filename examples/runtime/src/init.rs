//! The container's side of `create`: from the fork to the program.

use std::env;
use std::fs::File;
use std::io::{PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, exit};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::SigSet;
use ocispec_helpers::{EnteredRootfs, Rootfs};
use rustix::fs::{Access, FileType, Gid, Mode, Uid};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::config::{Config, Process, capability};
use crate::container::TIMEOUT;
use crate::error::describe;
use crate::sys;

/// What the process writes to its status pipe if nothing has failed.
pub const READY: &str = "\0";

const RLIMITS: [(&str, Resource); 16] = {
    use Resource::*;
    [
        ("AS", As),
        ("CORE", Core),
        ("CPU", Cpu),
        ("DATA", Data),
        ("FSIZE", Fsize),
        ("LOCKS", Locks),
        ("MEMLOCK", Memlock),
        ("MSGQUEUE", Msgqueue),
        ("NICE", Nice),
        ("NOFILE", Nofile),
        ("NPROC", Nproc),
        ("RSS", Rss),
        ("RTPRIO", Rtprio),
        ("RTTIME", Rttime),
        ("SIGPENDING", Sigpending),
        ("STACK", Stack),
    ]
};

pub struct Init<'a> {
    pub config: &'a Config,
    pub rootfs: &'a Rootfs,
    pub runtime: UnixStream,
    pub asks_for_sources: bool,
    /// The namespaces to create after becoming root in the user namespace.
    pub later: i32,
    pub console: Option<UnixStream>,
    pub status: PipeWriter,
    pub fifo: File,
}

impl Init<'_> {
    pub fn run(mut self) -> ! {
        let mut command = self.set_up().unwrap_or_else(|error| {
            let _ = self.status.write_all(describe(&error).as_bytes());
            exit(1)
        });
        let told = self.status.write_all(READY.as_bytes());
        drop(self.status);
        let error = told.and_then(|()| self.fifo.read_exact(&mut [0])).err();
        eprintln!("nodekit-runtime: cannot start: {}", error.unwrap_or_else(|| command.exec()));
        exit(127)
    }

    fn set_up(&mut self) -> Result<Command> {
        let (config, deadline) = (self.config, Instant::now() + TIMEOUT);
        rustix::process::setsid()?;
        if config.creates("user") {
            self.wait_for_runtime()?;
            thread::set_thread_uid(Uid::ROOT).context("linux.uidMappings has no user 0")?;
            sys::unshare(self.later).context("cannot create the namespaces")?;
            set_ids(0, 0, &[]).context("linux.gidMappings has no group 0")?;
        }
        let mounted = match self.asks_for_sources {
            true => self.rootfs.mount_with_sources(&self.runtime, deadline)?,
            false => self.rootfs.mount(deadline)?,
        };
        // A runtime with hooks runs `createRuntime` and `createContainer` here.
        let entered = mounted.enter()?;
        self.set_up_streams(&entered)?;
        entered.finish()?;

        sys::set_names(config.hostname.as_deref(), config.domainname.as_deref())
            .context("cannot set the hostname")?;
        if config.creates("network") {
            sys::bring_loopback_up().context("cannot bring lo up")?;
        }
        if !config.creates("user") {
            self.wait_for_runtime()?;
        }
        // Through /proc/self/fd, an open directory of the host would be a way out.
        sys::close_all_but([self.status.as_raw_fd(), self.fifo.as_raw_fd()])?;
        drop_privileges(&config.process)?;
        let cwd = &config.process.cwd;
        env::set_current_dir(cwd).with_context(|| format!("cannot enter process.cwd {cwd:?}"))?;
        let is_inside = rustix::process::getcwd(Vec::new())?.as_bytes().starts_with(b"/");
        ensure!(is_inside, "process.cwd is outside the container");
        // Others in the container's namespaces must not reach this program through /proc.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        SigSet::empty().thread_set_mask()?;
        command(&config.process)
    }

    /// Returns once the runtime has recorded this process and written its ID mappings. A process
    /// that is not on record must not wait for `start`, because `delete` could not find it.
    fn wait_for_runtime(&mut self) -> Result<()> {
        self.runtime.read_exact(&mut [0]).context("the runtime has ended")
    }

    fn set_up_streams(&self, rootfs: &EnteredRootfs<'_>) -> Result<()> {
        if let Some(console) = &self.console {
            let (master, terminal) = sys::open_terminal().context("cannot open /dev/pts/ptmx")?;
            rootfs.bind_console(&terminal)?;
            rustix::fs::fchown(&terminal, Some(Uid::from_raw(self.config.process.user.uid)), None)?;
            sys::send_fd(console, master.as_fd())?;
            rustix::process::ioctl_tiocsctty(&terminal)?;
            return Ok((0..3).try_for_each(|stream| sys::replace_stream(stream, terminal.as_fd()))?);
        }
        let (input, output, errors) = (std::io::stdin(), std::io::stdout(), std::io::stderr());
        for stream in [input.as_fd(), output.as_fd(), errors.as_fd()] {
            let stat = rustix::fs::fstat(stream)?;
            let is_device = FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice;
            if is_device && stat.st_rdev == rustix::fs::makedev(1, 3) {
                sys::replace_stream(stream.as_raw_fd(), rootfs.open_null()?.as_fd())?;
            }
        }
        Ok(())
    }
}

fn set_ids(uid: u32, gid: u32, groups: &[u32]) -> Result<()> {
    // To the kernel, this ID means "leave it as it is".
    ensure!(![uid, gid].iter().chain(groups).any(|id| *id == u32::MAX), "an ID is out of range");
    match thread::set_thread_groups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw))) {
        // A user namespace that was made without privilege keeps its groups.
        Err(Errno::PERM) if groups.is_empty() => {}
        result => result?,
    }
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

fn drop_privileges(process: &Process) -> Result<()> {
    for limit in process.rlimits.iter().flatten() {
        let name = &limit.r#type;
        let known = RLIMITS.iter().find(|(known, _)| name.strip_prefix("RLIMIT_") == Some(known));
        let value = Rlimit { current: Some(limit.soft), maximum: Some(limit.hard) };
        rustix::process::setrlimit(known.with_context(|| format!("no limit {name:?}"))?.1, value)
            .with_context(|| format!("cannot set {name}"))?;
    }
    // A capability that is unknown, or that the runtime lacks, is not granted.
    let own = thread::capabilities(None)?.permitted;
    let set = |name: &str| -> CapabilitySet {
        let names = process.capabilities.iter().flat_map(|all| all.get(name)).flatten().flatten();
        own & names.filter_map(|name| capability(name)).collect()
    };
    let unwanted = !set("bounding").bits();
    for bit in (0..64).map(|number| 1 << number).filter(|bit| unwanted & bit != 0) {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(bit)) {
            // That was the kernel's last capability.
            Err(Errno::INVAL) => break,
            result => result.context("cannot drop capabilities")?,
        }
    }
    let user = &process.user;
    rustix::process::umask(Mode::from_raw_mode(user.umask.unwrap_or(0o022)));
    thread::set_keep_capabilities(true)?;
    set_ids(user.uid, user.gid, user.additional_gids.as_deref().unwrap_or_default())
        .context("cannot change to process.user")?;
    let (effective, permitted, inheritable) =
        (set("effective"), set("permitted"), set("inheritable"));
    thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })
        .context("cannot apply process.capabilities")?;
    thread::clear_ambient_capability_set()?;
    for capability in set("ambient") & permitted & inheritable {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    if process.no_new_privileges {
        thread::set_no_new_privs(true)?;
    }
    Ok(())
}

/// Finds the program now, so that `create` fails if it is missing.
fn command(process: &Process) -> Result<Command> {
    let [name, arguments @ ..] = &process.args[..] else { bail!("process.args is empty") };
    let variables = process.env.iter().flatten().filter_map(|it| it.split_once('='));
    let path = variables.clone().rfind(|(name, _)| *name == "PATH").map_or("", |(_, path)| path);
    let places = match name.contains('/') {
        true => vec![PathBuf::from(name)],
        false => env::split_paths(path).map(|it| PathBuf::from(".").join(it).join(name)).collect(),
    };
    let can_run = |it: &PathBuf| it.is_file() && rustix::fs::access(it, Access::EXEC_OK).is_ok();
    let program = places.into_iter().find(can_run);
    let mut command =
        Command::new(program.with_context(|| format!("no program {name:?} is found"))?);
    command.arg0(name).args(arguments).env_clear().envs(variables);
    Ok(command)
}
