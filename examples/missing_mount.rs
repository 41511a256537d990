//! The mount that never arrives, on the real kernel: `cargo run --example missing_mount`.
//!
//! It builds a host and a CSI plugin's container in namespaces of its own, three times. Each
//! time it predicts from their mount tables whether the host will see the plugin's volume, then
//! mounts one and looks. It needs no root, and changes nothing outside those namespaces.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use mountns::{Bind, Filesystem, Namespace, Propagation, Remount, Target, Verdict};
use rustix::thread::UnshareFlags;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CSI_ON_HOST: &str = "/opt/nomad/client/csi/node/nfs";
const LOCAL_ON_HOST: &str = "/opt/nomad/alloc/plugin/local";
const VOLUME: &str = "per-alloc/aa738bdf/nginx/rw-file-system-multi-node-multi-writer";

/// How a task driver might set up the plugin's container.
struct Driver {
    description: &'static str,
    /// The runtime's `rootfsPropagation`.
    root: Propagation,
    /// In mount order: the host's directory, the container's directory and the propagation type.
    binds: [(&'static str, &'static str, Propagation); 2],
}

const CSI: (&str, &str, Propagation) = (CSI_ON_HOST, "/local/csi", Propagation::Shared);
const LOCAL: (&str, &str, Propagation) = (LOCAL_ON_HOST, "/local", Propagation::Private);

const DRIVERS: [Driver; 3] = [
    Driver {
        description: "The driver binds /local/csi, then /local",
        root: Propagation::Slave,
        binds: [(CSI.0, CSI.1, Propagation::Slave), LOCAL],
    },
    Driver {
        description: "It binds them in the right order, with rshared on /local/csi",
        root: Propagation::Slave,
        binds: [LOCAL, CSI],
    },
    Driver {
        description: "It also sets rootfsPropagation to shared",
        root: Propagation::Shared,
        binds: [LOCAL, CSI],
    },
];

#[allow(unsafe_code)]
fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the descriptor table is never unshared, so every descriptor stays valid.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

/// Leaves the machine's mount namespace, by way of a user namespace if that is not allowed.
fn enter_private_namespace() -> Result<()> {
    if unshare(UnshareFlags::NEWNS).is_err() {
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {} 1", uid.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("0 {} 1", gid.as_raw()))?;
    }
    Remount::new().propagation(Propagation::Private).recursive(true).ensure("/")?;
    Ok(())
}

/// Copies the namespace `from`, runs `prepare_root` in the copy, and makes `root` its root directory.
fn namespace(
    from: &Namespace,
    root: &Path,
    prepare_root: impl Fn() -> Result<()> + Sync,
) -> Result<Namespace> {
    from.run(|| {
        unshare(UnshareFlags::NEWNS)?;
        prepare_root()?;
        rustix::process::chroot(root)?;
        Ok(Namespace::current()?)
    })?
}

fn build_host() -> Result<Namespace> {
    let root = env::temp_dir().canonicalize()?;
    let host =
        namespace(&Namespace::current()?, &root, || Ok(Filesystem::tmpfs().mount(&root, soon())?))?;
    host.run(|| -> Result<()> {
        // Nomad creates the target's parent, and the plugin creates the target.
        fs::create_dir_all(Path::new(CSI_ON_HOST).join(VOLUME).with_file_name(""))?;
        [LOCAL_ON_HOST, "/tmp"].into_iter().try_for_each(fs::create_dir_all)?;
        Filesystem::tmpfs().create_target(true).ensure("/rootfs", soon())?;
        Remount::new().propagation(Propagation::Shared).ensure("/")?;
        Ok(())
    })??;
    Ok(host)
}

fn build_plugin(host: &Namespace, driver: &Driver) -> Result<Namespace> {
    namespace(host, Path::new("/rootfs"), || {
        Remount::new().propagation(driver.root).ensure("/")?;
        for (source, destination, propagation) in driver.binds {
            let bind = Bind::new(source).propagation(propagation).create_parents(true);
            bind.mount(Target::beneath("/rootfs", destination))?;
        }
        Ok(fs::create_dir("/rootfs/tmp")?)
    })
}

/// Runs one driver's setup, and returns whether the kernel did what was predicted.
fn show(driver: &Driver) -> Result<bool> {
    let host = build_host()?;
    let plugin = build_plugin(&host, driver)?;
    let (in_plugin, on_host) = (Path::new(CSI.1).join(VOLUME), Path::new(CSI_ON_HOST).join(VOLUME));

    let reach = plugin.table()?.reach(&in_plugin, &host.table()?);
    match reach.finding() {
        Some(finding) => {
            println!("   predicted: {}: {}", reach.verdict(), finding.message());
            println!("   fix:       {}", finding.fix().unwrap_or_default());
        }
        None => println!("   predicted: {reach}"),
    }

    plugin.run(|| -> Result<()> {
        Filesystem::tmpfs().create_parents(true).ensure(&in_plugin, soon())?;
        Ok(fs::write(in_plugin.join("index.html"), "written in the plugin")?)
    })??;
    let (directory, file) =
        host.run(|| (fs::metadata(&on_host), fs::read_to_string(on_host.join("index.html"))))?;
    match (&directory, &file) {
        (Err(error), _) => println!("   the host:  the volume's path: {error}"),
        (_, Err(_)) => println!(
            "   the host:  an empty directory, so a workload would write to the node's disk"
        ),
        (_, Ok(text)) => println!("   the host:  reads {text:?} from index.html"),
    }
    Ok(reach.verdict() == Verdict::from(file.is_ok()))
}

fn main() -> ExitCode {
    if let Err(error) = enter_private_namespace() {
        eprintln!(
            "This user may not create a mount namespace, and \
             user namespaces are forbidden: {error}\n\
             To go on, do one of these:\n  \
             run it as root:      sudo {}\n  \
             on Ubuntu:           sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\n  \
             on other systems:    sudo sysctl user.max_user_namespaces=10000\n  \
             in Docker or Podman: start the container with --privileged",
            env::current_exe().unwrap_or_default().display()
        );
        return ExitCode::from(2);
    }
    println!("A CSI plugin mounts a volume at {}/{VOLUME}.\nWill the host see it?", CSI.1);
    for (number, driver) in (1..).zip(&DRIVERS) {
        println!("\n{number}. {}.", driver.description);
        match show(driver) {
            Ok(true) => continue,
            Ok(false) => {
                eprintln!("The prediction was wrong. Please report this, with `uname -r`.")
            }
            Err(error) => eprintln!("{error}"),
        }
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
