use nodekit_types::Secret;

use crate::{AccessMode, AccessType, Error, ErrorKind, Result};

/// The options for mounting a filesystem volume, as in CSI's `VolumeCapability.MountVolume`.
///
/// As in the protocol, an empty string means that a field is not set. Mount flags may contain
/// passwords, so `Debug` hides them.
///
/// ```
/// let options = csipath::MountVolume::new().fs_type("cifs").mount_flags(["password=hunter2"]);
/// assert!(!format!("{options:?}").contains("hunter2"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MountVolume {
    fs_type: String,
    mount_flags: Secret<Vec<String>>,
    mount_group: String,
}

impl MountVolume {
    /// Creates empty options, which leave every choice to the plugin.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the filesystem type.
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

    /// Sets `volume_mount_group`, the group that should own the files.
    #[must_use]
    pub fn mount_group(mut self, group: impl Into<String>) -> Self {
        self.mount_group = group.into();
        self
    }
}

/// The access type, access mode and mount options of a volume, as in CSI's `VolumeCapability`.
///
/// ```
/// use csipath::{AccessMode, AccessType, Capability};
///
/// let filesystem = Capability::mount(AccessMode::MultiNodeMultiWriter);
/// assert_eq!((filesystem.access_type(), filesystem.fs_type()), (AccessType::Mount, None));
/// assert_eq!(Capability::block(AccessMode::SingleNodeWriter).access_type(), AccessType::Block);
/// ```
#[doc(alias = "VolumeCapability")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    access_type: AccessType,
    access_mode: AccessMode,
    options: MountVolume,
}

impl Capability {
    /// Creates the capability of a filesystem volume with no mount options.
    pub fn mount(access_mode: AccessMode) -> Self {
        Self { access_type: AccessType::Mount, access_mode, options: MountVolume::new() }
    }

    /// Creates the capability of a block volume.
    pub fn block(access_mode: AccessMode) -> Self {
        Self { access_type: AccessType::Block, access_mode, options: MountVolume::new() }
    }

    /// Creates a capability from the fields of a CSI request.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if a block volume has any option, or if an option contains NUL.
    /// Fails with `TooLarge` if a field exceeds CSI's limit, which is 128 bytes for a string and 4
    /// KiB for all the mount flags together.
    ///
    /// ```
    /// use csipath::{AccessMode, AccessType, Capability, MountVolume};
    ///
    /// let (mode, options) = (AccessMode::SingleNodeWriter, MountVolume::new().fs_type("xfs"));
    /// assert_eq!(Capability::new(AccessType::Mount, mode, options.clone())?.fs_type(), Some("xfs"));
    /// assert!(Capability::new(AccessType::Block, mode, options).is_err());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn new(
        access_type: AccessType,
        access_mode: AccessMode,
        options: MountVolume,
    ) -> Result<Self> {
        if access_type == AccessType::Block && options != MountVolume::new() {
            return Err(Error::invalid(
                "a block volume is not mounted, so it cannot have a filesystem type, mount flags \
                 or a mount group; remove them, or request a mount volume",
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
                return Err(Error::invalid(format!("{field} contains a NUL byte")));
            }
        }
        Ok(Self { access_type, access_mode, options })
    }

    /// Returns whether the volume is a filesystem or a block device.
    pub fn access_type(&self) -> AccessType {
        self.access_type
    }

    /// Returns which nodes and workloads may read and write the volume.
    pub fn access_mode(&self) -> AccessMode {
        self.access_mode
    }

    /// Returns the filesystem type, if one is requested.
    pub fn fs_type(&self) -> Option<&str> {
        Some(self.options.fs_type.as_str()).filter(|text| !text.is_empty())
    }

    /// Returns the mount options, which may contain passwords.
    pub fn mount_flags(&self) -> &Secret<Vec<String>> {
        &self.options.mount_flags
    }

    /// Returns the group that should own the files, if one is requested.
    pub fn mount_group(&self) -> Option<&str> {
        Some(self.options.mount_group.as_str()).filter(|text| !text.is_empty())
    }
}
