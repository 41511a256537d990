//! Reading an OCI config, and the facts that it is checked against.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nodekit_types::text::printable;
use ocispec_helpers::{CgroupDriver, Check, Config, Document, Features, Runtime};

use crate::input::{self, TableSource};
use crate::pasted;

#[derive(clap::Args)]
pub struct InputArgs {
    /// A config.json, its bundle directory, the output of `crictl inspect` or the like, or - for
    /// standard input
    config: PathBuf,
    /// The mount namespace in which the runtime starts: a process ID, or a saved mountinfo file
    #[arg(long, value_name = "NS")]
    host: Option<TableSource>,
    /// The container's root filesystem [default: the config's root.path, if it exists]
    #[arg(long, value_name = "DIR")]
    rootfs: Option<PathBuf>,
    /// The runtime to check for: runc or crun [default: both]
    #[arg(long)]
    runtime: Option<Runtime>,
    /// The runtime's cgroup driver: cgroupfs or systemd
    #[arg(long, value_name = "DRIVER")]
    cgroup_driver: Option<CgroupDriver>,
    /// A file with the output of `runc features` or `crun features`
    #[arg(long, value_name = "FILE")]
    features: Option<PathBuf>,
}

/// Returns the config, and its bundle directory if it is the whole of a regular file.
pub fn read_config(path: &Path) -> anyhow::Result<(Document, Option<PathBuf>)> {
    let (given, path) = (path, config_file(path)?);
    let (config, is_wrapped) = extract(&path)?;
    if is_wrapped && given != path {
        bail!("{} only contains a config, so no runtime can start this bundle", printable(&path));
    }
    if is_wrapped || path == Path::new("-") || !metadata(&path)?.is_file() {
        return Ok((config, None));
    }
    let resolve_parent = || std::path::absolute(&path)?.parent().map(fs::canonicalize).transpose();
    let bundle = match resolve_parent() {
        // The file was reached from the working directory, whose ancestors may deny access.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
        bundle => bundle.with_context(|| format!("cannot resolve {}", printable(&path)))?,
    };
    Ok((config, bundle))
}

/// Returns the config in a file, and whether the file has more, as an inspect command's output does.
fn extract(path: &Path) -> anyhow::Result<(Document, bool)> {
    input::parse(path, Document::MAX_BYTES, |bytes| {
        let plain = pasted::plain(bytes, Document::MAX_BYTES);
        let config = Document::extract(plain.as_deref().unwrap_or(bytes))?;
        let is_wrapped = plain.is_some() || !bytes.ends_with(config.as_str().as_bytes());
        anyhow::Ok((config, is_wrapped))
    })
}

fn config_file(path: &Path) -> anyhow::Result<PathBuf> {
    let is_bundle = path != Path::new("-") && metadata(path)?.is_dir();
    Ok(if is_bundle { path.join("config.json") } else { path.to_owned() })
}

fn metadata(path: &Path) -> anyhow::Result<fs::Metadata> {
    fs::metadata(path).with_context(|| format!("cannot read {}", printable(path)))
}

/// Returns whether `path` may be a directory with files in it. A container engine leaves an empty
/// rootfs behind. One that cannot be read is passed to the check, which lists the failed lookups.
fn may_have_files(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}

impl InputArgs {
    /// Returns the config's file, which `--in-place` requires to be a regular one.
    pub fn file_to_replace(&self) -> anyhow::Result<PathBuf> {
        let path = config_file(&self.config)?;
        if path == Path::new("-") || !metadata(&path)?.is_file() {
            bail!("--in-place requires a regular file, and {} is not one", printable(&path));
        }
        if extract(&path)?.1 {
            bail!("--in-place requires a config, and {} only contains one", printable(&path));
        }
        Ok(path)
    }

    /// Reads the inputs, and runs `command` with the config and a check that borrows the rest.
    pub fn load<T>(
        &self,
        command: impl FnOnce(Document, Check<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (config, bundle) = read_config(&self.config)?;
        if let Some(rootfs) = &self.rootfs
            && !metadata(rootfs).context("--rootfs")?.is_dir()
        {
            bail!("--rootfs: {} is not a directory", printable(rootfs));
        }
        let bundle_rootfs =
            bundle.as_ref().zip(config.root_path()?).map(|(it, root)| it.join(root));
        let has_rootfs =
            self.rootfs.is_some() || bundle_rootfs.as_deref().is_some_and(Path::is_dir);
        let table = self.host.as_ref().map(TableSource::read).transpose()?;
        let read_features = |path| input::parse(path, Features::MAX_BYTES, Features::parse);
        let features = self.features.as_deref().map(read_features).transpose()?;
        // A saved table may come from another machine. A bundle with a rootfs belongs to this one.
        let host_root = match self.host {
            Some(TableSource::Process(pid)) => Some(PathBuf::from(format!("/proc/{pid}/root/"))),
            None if has_rootfs => Some(PathBuf::from("/")),
            _ => None,
        };

        let mut check = Check::new();
        if let Some(root) = host_root.filter(|root| root.is_dir()) {
            check = check.host_root(root);
        }
        if let Some(bundle) = bundle {
            check = check.bundle(bundle);
        }
        // A bundle that is to start on this machine must have its rootfs. A copy of one need not.
        let is_to_start =
            matches!(self.host, Some(TableSource::Process(_))) && self.config.is_dir();
        let is_of_use = |it: &PathBuf| may_have_files(it) || (is_to_start && !it.is_dir());
        if let Some(rootfs) = self.rootfs.clone().or(bundle_rootfs.filter(is_of_use)) {
            check = check.rootfs(rootfs);
        }
        if let Some(runtime) = self.runtime {
            check = check.runtime(runtime);
        }
        if let Some(driver) = self.cgroup_driver {
            check = check.cgroup_driver(driver);
        }
        if let Some(table) = &table {
            check = check.host(table);
        }
        if let Some(features) = &features {
            check = check.features(features);
        }
        command(config, check)
    }
}
