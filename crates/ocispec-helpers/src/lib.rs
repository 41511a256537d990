//! Write, check, fix and apply the mounts and cgroups of an OCI runtime config.
//!
//! A [`Config`] is either an [`oci_spec::runtime::Spec`] or a [`Document`], which keeps a file's
//! text. Everything here works on both.
//!
//! | To | Use |
//! | --- | --- |
//! | write a config, as a driver does | [`Config::ensure_bind`], [`Config::ensure_writable_cgroup`], [`CgroupsPath`] |
//! | learn what a runtime supports | [`Features`] |
//! | find and fix the mistakes in a config | [`Check`], [`Fix`] |
//! | fix a CSI plugin's config on its way to the runtime | [`NodePlugin`] |
//! | run a config, as a runtime does | [`Rootfs`], [`Mounts`], [`Resources`] |
//!
//! ```
//! use ocispec_helpers::oci_spec::runtime::Spec;
//! use ocispec_helpers::{BindRequest, Check, Config, MountPropagation};
//!
//! let mut spec = Spec::default();
//! let volumes = BindRequest::new("/var/lib/volumes", "/volumes", MountPropagation::Bidirectional);
//! for change in spec.ensure_bind(&volumes)?.list() {
//!     println!("{change}");
//! }
//! assert!(Check::new().run(&spec)?.is_clean());
//! # Ok::<(), ocispec_helpers::Error>(())
//! ```
//!
//! # Cargo features
//!
//! - `serde`: findings, reports and cgroup plans implement `Serialize`.
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod cgroups_path;
mod changes;
mod check;
mod config;
mod document;
mod edit;
mod error;
mod features;
mod inspect;
mod json;
mod layout;
mod model;
mod mounts;
mod nesting;
mod node_plugin;
mod options;
mod proc_mounts;
mod resources;
mod rootfs;
mod runtime;
mod spec;
mod startup;

pub use cgroups_path::{CgroupDriver, CgroupsPath};
pub use changes::{Change, ChangeKind, Changes};
pub use check::{Check, PredictedMount, Prediction};
pub use config::Config;
pub use document::Document;
pub use edit::Fix;
pub use error::{Error, ErrorKind, Result};
pub use features::Features;
pub use mounts::{MountAction, MountOperation, Mounts};
pub use node_plugin::NodePlugin;
pub use nodekit_types::{
    BindRequest, Finding, MountPropagation, Outcome, Report, Severity, UnknownPropagation, Verdict,
};
pub use resources::{ConvertedResources, ResourceSource, Resources, SharesFormula};
pub use rootfs::{EnteredRootfs, MountedRootfs, Rootfs};
pub use runtime::Runtime;
pub use {cgroupv2, mountns, oci_spec};

// The earlier names of these types.
#[doc(no_inline)]
pub use nodekit_types::{Flow, UnknownFlow};
#[doc(no_inline)]
pub use {ConvertedResources as Converted, MountAction as Action, MountOperation as Operation};
