//! Write, check, mend and apply the mounts and cgroups of an OCI runtime config.
