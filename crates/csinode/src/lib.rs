//! The duties of a CSI node service.
