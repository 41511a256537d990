//! The CSI paths and access modes of Nomad, kubelet and Docker Swarm.
