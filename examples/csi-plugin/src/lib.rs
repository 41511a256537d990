//! A CSI plugin built on `csinode`.
