//! Gathering a config, and what it is to be checked against.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use mountns::MountTable;
use nodekit_types::text::printable;
use ocispec_helpers::{CgroupDriver, Check, Config, Document, Features, Runtime};

use crate::input;

#[derive(clap::Args)]
pub struct Subject {
    /// A config.json, its bundle directory, or - for standard input
    config: PathBuf,
    /// Where the runtime starts: a process id, or a saved mountinfo file
    #[arg(long, value_name = "NS")]
    host: Option<PathBuf>,
    /// The container's root filesystem [default: the config's root.path, if it is there]
    #[arg(long, value_name = "DIR")]
    rootfs: Option<PathBuf>,
    /// runc or crun [default: both]
    #[arg(long)]
    runtime: Option<Runtime>,
    /// The runtime's cgroup driver: cgroupfs or systemd
    #[arg(long, value_name = "DRIVER")]
    cgroup_driver: Option<CgroupDriver>,
    /// The saved output of `runc features` or `crun features`
    #[arg(long, value_name = "FILE")]
    features: Option<PathBuf>,
}

/// Everything that a check borrows.
pub struct Surroundings {
    check: Check<'static>,
    table: Option<MountTable>,
    features: Option<Features>,
}

/// The config, and the directory that it lies in if it is a file.
pub fn read_config(path: &Path) -> anyhow::Result<(Document, Option<PathBuf>)> {
    let is_bundle = path != Path::new("-") && inspect(path)?.is_dir();
    let path = if is_bundle { path.join("config.json") } else { path.to_owned() };
    let config = Document::parse(&input::read(&path, Document::MAX_BYTES)?)
        .with_context(|| printable(&path).to_string())?;
    if path == Path::new("-") || !inspect(&path)?.is_file() {
        return Ok((config, None));
    }
    let find = || std::path::absolute(&path)?.parent().map(fs::canonicalize).transpose();
    match find() {
        // The file was reached through the working directory, whose ancestors may be shut.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok((config, None)),
        found => {
            Ok((config, found.with_context(|| format!("cannot resolve {}", printable(&path)))?))
        }
    }
}

fn inspect(path: &Path) -> anyhow::Result<fs::Metadata> {
    fs::metadata(path).with_context(|| format!("cannot read {}", printable(path)))
}

fn read_features(path: &Path) -> anyhow::Result<Features> {
    Features::parse(&input::read(path, Features::MAX_BYTES)?)
        .with_context(|| printable(path).to_string())
}

/// Whether `path` may be a directory with something in it. An engine leaves an empty one behind.
/// One that cannot be read is left to the check, which lists the lookups that fail.
fn may_be_filled(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}

impl Subject {
    pub fn load(&self) -> anyhow::Result<(Document, Surroundings)> {
        let (config, bundle) = read_config(&self.config)?;
        if let Some(rootfs) = &self.rootfs {
            let refusal = format!("--rootfs {} is not a directory", printable(rootfs));
            match fs::metadata(rootfs) {
                Ok(metadata) => ensure!(metadata.is_dir(), refusal),
                Err(error) if error.kind() == ErrorKind::NotFound => bail!(refusal),
                Err(error) => bail!("cannot read --rootfs {}: {error}", printable(rootfs)),
            }
        }
        let named =
            bundle.as_ref().zip(config.root_path()?).map(|(bundle, root)| bundle.join(root));
        let is_here = self.rootfs.is_some() || named.as_ref().is_some_and(|path| path.is_dir());
        let rootfs = self.rootfs.clone().or(named.filter(|path| may_be_filled(path)));
        let pid = self.host.as_ref().and_then(|host| host.to_str()?.parse::<u32>().ok());
        let table = match (pid, &self.host) {
            (Some(pid), _) => Some(MountTable::of_process(pid)?),
            (None, Some(file)) => Some(
                MountTable::parse(&input::read(file, MountTable::MAX_BYTES)?)
                    .with_context(|| printable(file).to_string())?,
            ),
            (None, None) => None,
        };
        // A saved table may be another machine's. A bundle with its rootfs is taken to be ours.
        let host_root = match (pid, &self.host) {
            (Some(pid), _) => Some(PathBuf::from(format!("/proc/{pid}/root/"))),
            (None, None) if is_here => Some(PathBuf::from("/")),
            (None, _) => None,
        };
        let mut check = Check::new();
        check = host_root.into_iter().filter(|root| root.is_dir()).fold(check, Check::host_root);
        check = bundle.into_iter().fold(check, Check::bundle);
        check = rootfs.into_iter().fold(check, Check::rootfs);
        check = self.runtime.into_iter().fold(check, Check::runtime);
        check = self.cgroup_driver.into_iter().fold(check, Check::cgroup_driver);
        let features = self.features.as_deref().map(read_features).transpose()?;
        Ok((config, Surroundings { check, table, features }))
    }
}

impl Surroundings {
    pub fn check(&self) -> Check<'_> {
        let check = self.table.iter().fold(self.check.clone(), Check::host);
        self.features.iter().fold(check, Check::features)
    }
}
