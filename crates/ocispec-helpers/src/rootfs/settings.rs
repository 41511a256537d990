//! What a config says about its root filesystem, validated.

use std::path::{Path, PathBuf};

use mountns::Propagation;
use mountns::shared::PropagationOption;
use nodekit_types::text::printable;

use super::devices::{DeviceNode, with_standard_devices};
use crate::ErrorKind::{InvalidInput, TooLarge, Unsupported};
use crate::json::{Node, Source};
use crate::layout::{Entry, Layout, MAX_MOUNTS, clean};
use crate::mounts::{Defaults, MountOperation};
use crate::proc_mounts::{ProcRefusal, proc_refusal};
use crate::{Config, Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) defaults: Defaults,
    /// `root.path`, made absolute.
    pub(super) path: PathBuf,
    pub(super) read_only: bool,
    pub(super) propagation: Option<PropagationOption>,
    pub(super) mounts: Vec<MountOperation>,
    /// `None` if `/dev` is a bind mount, which is left as it is.
    pub(super) devices: Option<Vec<DeviceNode>>,
    pub(super) has_user_namespace: bool,
    pub(super) masked_paths: Vec<PathBuf>,
    pub(super) read_only_paths: Vec<PathBuf>,
    /// `linux.mountLabel`. Empty if it is unset.
    pub(super) label: String,
    /// `process.cwd`. Empty if it is unset.
    pub(super) working_directory: PathBuf,
}

fn require_new_mount_namespace(layout: &Layout) -> Result<()> {
    match layout.namespace("mount") {
        Some(namespace) if !namespace.joined => Ok(()),
        _ => Unsupported.fail(
            "the root filesystem is built only in a new mount namespace: give linux.namespaces an \
             item with the type \"mount\" and no path",
        ),
    }
}

fn root_propagation(layout: &Layout) -> Result<Option<PropagationOption>> {
    match layout.rootfs_option() {
        None if !layout.rootfs_propagation.is_empty() => InvalidInput.fail(format!(
            "linux.rootfsPropagation is \"{}\", and not one of private, slave, shared and \
             unbindable, with or without a leading r",
            printable(&layout.rootfs_propagation)
        )),
        option => Ok(option),
    }
}

fn read_mount(
    entry: &Entry,
    layout: &Layout,
    bundle: &Path,
    defaults: Defaults,
) -> Result<MountOperation> {
    // The resolved path is checked again when it is mounted.
    if let Some(refusal @ ProcRefusal::InsideProc) = proc_refusal(&entry.target(), false) {
        return InvalidInput.fail(refusal.to_string());
    }
    MountOperation::new(entry, layout, bundle, defaults)
}

impl Settings {
    pub(super) fn read(
        config: &(impl Config + ?Sized),
        bundle: &Path,
        defaults: Defaults,
    ) -> Result<Self> {
        let layout = config.layout()?;
        if layout.root.as_os_str().is_empty() {
            return InvalidInput.fail("root.path is not set");
        }
        require_new_mount_namespace(&layout)?;
        // The working directory changes along the way.
        let bundle = std::path::absolute(bundle).map_err(|error| Error::from_io(bundle, error))?;
        let read = |(index, entry): (usize, &Entry)| {
            read_mount(entry, &layout, &bundle, defaults)
                .map_err(|error| error.in_mount(index, &entry.destination))
        };
        let mounts = layout.mounts.iter().enumerate().map(read).collect::<Result<_>>()?;

        let text = config.rootfs_json()?;
        let source = Source::of_valid(&text)?;
        let top = source.root().object()?;
        let linux = top.section("linux")?;
        let paths = |key| linux.list(key, |node| node.string().map(PathBuf::from));
        let (masked_paths, read_only_paths) = (paths("maskedPaths")?, paths("readonlyPaths")?);
        let devices = linux.list("devices", DeviceNode::read)?;
        if devices.len() + masked_paths.len() + read_only_paths.len() > MAX_MOUNTS {
            return TooLarge.fail(format!(
                "devices, maskedPaths and readonlyPaths together exceed the limit of {MAX_MOUNTS}"
            ));
        }
        let binds_dev = |it: &Entry| it.is_bind() && clean(&it.destination) == Path::new("/dev");
        Ok(Self {
            defaults,
            path: bundle.join(&layout.root),
            read_only: top.section("root")?.optional("readonly", Node::boolean)? == Some(true),
            propagation: root_propagation(&layout)?,
            mounts,
            devices: (!layout.mounts.iter().any(binds_dev)).then(|| with_standard_devices(devices)),
            has_user_namespace: layout.namespace("user").is_some(),
            masked_paths,
            read_only_paths,
            label: linux.text("mountLabel")?,
            working_directory: top.section("process")?.text("cwd")?.into(),
        })
    }

    /// The propagation that the new namespace's mounts get first. runc's default is `rslave`.
    pub(super) fn first_propagation(&self) -> PropagationOption {
        self.propagation.unwrap_or(PropagationOption { kind: Propagation::Slave, recursive: true })
    }
}
