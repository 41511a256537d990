//! The propagation types of mount_namespaces(7).

use std::fmt;

use rustix::mount::MountPropagationFlags;

use crate::PeerGroup;

/// A propagation type to give to a mount, as described in mount_namespaces(7).
///
/// It prints as the mount option of the same name.
///
/// ```
/// assert_eq!(mountns::Propagation::Slave.to_string(), "slave");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Propagation {
    /// The mount neither sends nor receives mounts and unmounts.
    #[doc(alias = "MS_PRIVATE", alias = "rprivate")]
    Private,
    /// The mount receives from its former peers, and sends nothing back.
    #[doc(alias = "MS_SLAVE", alias = "rslave", alias = "HostToContainer")]
    Slave,
    /// The mount sends to its peers and slaves, and receives from its peers.
    #[doc(alias = "MS_SHARED", alias = "rshared", alias = "Bidirectional")]
    Shared,
    /// The mount is private, and cannot be the source of a bind.
    #[doc(alias = "MS_UNBINDABLE", alias = "runbindable")]
    Unbindable,
}

impl Propagation {
    pub(crate) fn mount_flags(self) -> MountPropagationFlags {
        match self {
            Self::Private => MountPropagationFlags::PRIVATE,
            Self::Slave => MountPropagationFlags::DOWNSTREAM,
            Self::Shared => MountPropagationFlags::SHARED,
            Self::Unbindable => MountPropagationFlags::UNBINDABLE,
        }
    }
}

impl fmt::Display for Propagation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Private => "private",
            Self::Slave => "slave",
            Self::Shared => "shared",
            Self::Unbindable => "unbindable",
        })
    }
}

/// The peer group and the master of a mount. A mount can be shared and a slave at once.
///
/// It prints as the optional fields of mountinfo (`shared:7 master:1`), or as `private`.
///
/// ```
/// let table = mountns::MountTable::parse(b"20 1 8:1 / / rw shared:7 master:1 - ext4 /dev/sda1 rw")?;
/// let state = table.holding("/").unwrap().propagation();
/// assert!(state.is_shared() && state.is_slave());
/// assert_eq!(state.master(), Some(1.into()));
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PropagationState {
    // The kernel numbers groups from 1, so 0 stands for none.
    pub(crate) shared: u32,
    pub(crate) master: u32,
    pub(crate) unbindable: bool,
}

pub(crate) fn group(number: u32) -> Option<PeerGroup> {
    (number != 0).then_some(PeerGroup(number))
}

impl PropagationState {
    /// Returns the mount's peer group, if it is shared.
    pub fn peer_group(self) -> Option<PeerGroup> {
        group(self.shared)
    }

    /// Returns the peer group that the mount receives from, if it is a slave.
    pub fn master(self) -> Option<PeerGroup> {
        group(self.master)
    }

    /// Returns true if the mount is in a peer group. It may be the group's only member.
    pub fn is_shared(self) -> bool {
        self.shared != 0
    }

    /// Returns true if the mount has a master.
    pub fn is_slave(self) -> bool {
        self.master != 0
    }

    /// Returns true if the mount is neither shared nor a slave. An unbindable mount is private too.
    pub fn is_private(self) -> bool {
        !self.is_shared() && !self.is_slave()
    }

    /// Returns true if the mount cannot be the source of a bind.
    pub fn is_unbindable(self) -> bool {
        self.unbindable
    }
}

impl fmt::Display for PropagationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.shared, self.master) {
            (0, 0) => f.write_str(if self.unbindable { "unbindable" } else { "private" }),
            (shared, 0) => write!(f, "shared:{shared}"),
            (0, master) => write!(f, "master:{master}"),
            (shared, master) => write!(f, "shared:{shared} master:{master}"),
        }
    }
}
