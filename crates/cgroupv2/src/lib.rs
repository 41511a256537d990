//! cgroup v2 handles, delegation, limits and statistics.
