//! The duties of a CSI node service.
#![cfg(target_os = "linux")]

pub mod doctor;
