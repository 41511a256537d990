//! Docker Swarm cluster volumes, from flags or a compose file.
