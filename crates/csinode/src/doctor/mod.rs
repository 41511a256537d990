//! Finds what is wrong with the CSI mounts of a node.
