use std::fmt;

use rustix::mount::MountPropagationFlags;

use crate::PeerGroup;

/// A propagation type to give to a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Propagation {
    /// It neither sends nor receives mounts.
    Private,
    /// It receives mounts from its former peers, and sends none back.
    Slave,
    /// It sends mounts to its peers and slaves, and receives them from its peers.
    Shared,
    /// It is private, and cannot be the source of a bind.
    Unbindable,
}

impl Propagation {
    /// The type that a mount option such as `rshared` names.
    pub(crate) fn from_option(word: &[u8]) -> Option<Self> {
        match word.strip_prefix(b"r").unwrap_or(word) {
            b"private" => Some(Self::Private),
            b"slave" => Some(Self::Slave),
            b"shared" => Some(Self::Shared),
            b"unbindable" => Some(Self::Unbindable),
            _ => None,
        }
    }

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

/// How a mount propagates now. It can be shared and a slave at once.
///
/// It prints as mountinfo's tags (`shared:7 master:1`), or as `private`.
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
    /// Its peer group, if it is shared.
    pub fn peer_group(self) -> Option<PeerGroup> {
        group(self.shared)
    }

    /// The group that it receives from, if it is a slave.
    pub fn master(self) -> Option<PeerGroup> {
        group(self.master)
    }

    /// Whether it has a peer group. That does not say who else is in it.
    pub fn is_shared(self) -> bool {
        self.shared != 0
    }

    /// Whether it has a master.
    pub fn is_slave(self) -> bool {
        self.master != 0
    }

    /// Whether it is neither shared nor a slave. An unbindable mount is private too.
    pub fn is_private(self) -> bool {
        !self.is_shared() && !self.is_slave()
    }

    /// Whether binding it is forbidden.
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
