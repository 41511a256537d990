//! Mount tables, propagation-aware bind mounts and mount namespaces on Linux.
