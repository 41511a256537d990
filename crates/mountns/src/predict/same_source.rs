//! Finds the other users of a mount's source, leaving out the copies that propagation made.

use std::sync::LazyLock;

use super::groups::PeerGroups;
use crate::Mount;
use crate::fs_type::directory_of;

impl<'t> Mount<'t> {
    /// Returns the other mounts in the table whose root is this mount's root or a path inside it.
    ///
    /// Copies that propagation made of this mount are left out, because they are unmounted with it
    /// and so are not users of it. A match says what is mounted, not what it was bound from. NFS
    /// lists every root as `/`, so there the path in the source is compared.
    ///
    /// ```
    /// let table = mountns::MountTable::parse(
    ///     b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
    ///       21 20 8:16 / /staging rw - ext4 /dev/sdb rw
    ///       22 20 8:16 /data /pod/volume rw - ext4 /dev/sdb rw",
    /// )?;
    /// let mut users = table.mounted_at("/staging").unwrap().same_source();
    /// assert_eq!(users.next(), table.mounted_at("/pod/volume"));
    /// # Ok::<(), mountns::Error>(())
    /// ```
    #[doc(alias = "GetMountRefs")]
    pub fn same_source(self) -> impl Iterator<Item = Self> {
        // Propagation never leaves a filesystem, so only the mounts of the parent's matter.
        let related = self.parent().into_iter().flat_map(|it| it.table().on_device(it.device()));
        let groups = LazyLock::new(move || PeerGroups::of_mounts(related));
        let is_copy = move |other: Self| {
            let Some((mine, theirs)) = self.parent().zip(other.parent()) else { return false };
            directory_of(self) == directory_of(other)
                && mine.path_in_filesystem(self.mount_point())
                    == theirs.path_in_filesystem(other.mount_point())
                && (groups.sends(mine, theirs) || groups.sends(theirs, mine))
        };
        let others = self.table().on_device(self.device()).filter(move |other| *other != self);
        let is_inside = move |other: Self| match crate::fs_type::is_nfs(self.fs_type()) {
            true => directory_of(other).starts_with(directory_of(self)),
            false => self.path_to(other.root()).is_some(),
        };
        others.filter(move |other| is_inside(*other) && !is_copy(*other))
    }
}
