//! A node as the rules see it: its orchestrators, their plugins and their workloads. Everything here
//! is derived from the mount tables and the saved facts, with no system call.

mod index;
mod names;
mod namespace;
mod plugins;
mod roots;
mod view;
mod workloads;

pub(crate) use index::{Node, Volume};
pub(crate) use names::Label;
pub(crate) use namespace::{
    Namespace, attached_to, downwards, has_csi_name, is_stacked, source_of,
};
pub(crate) use plugins::{Plugin, kubelet_root_above};
pub(crate) use roots::{Evidence, KUBELET_ROOT, Root};
pub(crate) use view::{Location, View};
pub(crate) use workloads::is_copy;
