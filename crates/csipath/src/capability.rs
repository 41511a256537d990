use nodekit_types::Secret;

use crate::{AccessMode, AccessType, Error, ErrorKind, Result};

/// How a filesystem is to be mounted: CSI's `VolumeCapability.MountVolume`.
///
/// As in the protocol, an empty string means that the field is not set. The flags may hold
/// passwords, so `Debug` hides them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MountVolume {
    fs_type: String,
    mount_flags: Secret<Vec<String>>,
    mount_group: String,
}

impl MountVolume {
    /// Leaves everything to the plugin.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the filesystem's type.
    #[must_use]
    pub fn fs_type(mut self, fs_type: impl Into<String>) -> Self {
        self.fs_type = fs_type.into();
        self
    }

    /// Sets the mount options.
    #[must_use]
    pub fn mount_flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mount_flags = Secret::new(flags.into_iter().map(Into::into).collect());
        self
    }

    /// Sets `volume_mount_group`, the group that is to own the files.
    #[must_use]
    pub fn mount_group(mut self, group: impl Into<String>) -> Self {
        self.mount_group = group.into();
        self
    }
}

/// How a volume is to be used: CSI's `VolumeCapability`.
///
/// ```
/// use csipath::{AccessMode, AccessType, Capability, MountVolume};
///
/// let options = MountVolume::new().fs_type("cifs").mount_flags(["password=hunter2"]);
/// let capability = Capability::new(AccessType::Mount, AccessMode::try_from(5)?, options.clone())?;
/// assert_eq!(capability.fs_type(), Some("cifs"));
/// assert!(!format!("{capability:?}").contains("hunter2"));
/// assert!(Capability::new(AccessType::Block, AccessMode::SingleNodeWriter, options).is_err());
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    access_type: AccessType,
    access_mode: AccessMode,
    options: MountVolume,
}

impl Capability {
    /// A filesystem with no options.
    pub fn mount(access_mode: AccessMode) -> Self {
        Self { access_type: AccessType::Mount, access_mode, options: MountVolume::new() }
    }

    /// A block device.
    pub fn block(access_mode: AccessMode) -> Self {
        Self { access_type: AccessType::Block, access_mode, options: MountVolume::new() }
    }

    /// Refuses options on a block device, NUL, and what is past CSI's limits: 128 bytes for a
    /// string and 4 KiB for all the flags.
    pub fn new(
        access_type: AccessType,
        access_mode: AccessMode,
        options: MountVolume,
    ) -> Result<Self> {
        if access_type == AccessType::Block && options != MountVolume::new() {
            return Err(Error::invalid(
                "a block volume is not mounted, so it takes no filesystem type, mount flags or \
                 mount group; drop them, or ask for a mount volume",
            ));
        }
        for (field, texts, limit) in [
            ("fs_type", std::slice::from_ref(&options.fs_type), 128),
            ("volume_mount_group", std::slice::from_ref(&options.mount_group), 128),
            ("mount_flags", options.mount_flags.expose().as_slice(), 4096),
        ] {
            let length: usize = texts.iter().map(String::len).sum();
            if length > limit {
                let message = format!("{field} has {length} bytes, and CSI allows {limit}");
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            if texts.iter().any(|text| text.contains('\0')) {
                return Err(Error::invalid(format!("{field} holds a NUL byte")));
            }
        }
        Ok(Self { access_type, access_mode, options })
    }

    /// Filesystem or device.
    pub fn access_type(&self) -> AccessType {
        self.access_type
    }

    /// Who may read and write.
    pub fn access_mode(&self) -> AccessMode {
        self.access_mode
    }

    /// The filesystem's type, if one is asked for.
    pub fn fs_type(&self) -> Option<&str> {
        Some(self.options.fs_type.as_str()).filter(|text| !text.is_empty())
    }

    /// The mount options, which may hold passwords.
    pub fn mount_flags(&self) -> &Secret<Vec<String>> {
        &self.options.mount_flags
    }

    /// The group that is to own the files, if one is asked for.
    pub fn mount_group(&self) -> Option<&str> {
        Some(self.options.mount_group.as_str()).filter(|text| !text.is_empty())
    }
}
