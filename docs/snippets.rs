//! Compiles the Rust snippets of the Markdown pages, as documentation tests.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("architecture.md")]
mod architecture {}

#[cfg(doctest)]
#[doc = include_str!("busy-cgroup.md")]
mod busy_cgroup {}

#[cfg(doctest)]
#[doc = include_str!("cgroupv2.md")]
mod cgroupv2 {}

#[cfg(doctest)]
#[doc = include_str!("csinode.md")]
mod csinode {}

#[cfg(doctest)]
#[doc = include_str!("csipath.md")]
mod csipath {}

#[cfg(doctest)]
#[doc = include_str!("csiswarm.md")]
mod csiswarm {}

#[cfg(doctest)]
#[doc = include_str!("doctor.md")]
mod doctor {}

#[cfg(doctest)]
#[doc = include_str!("missing-mount.md")]
mod missing_mount {}

#[cfg(doctest)]
#[doc = include_str!("missing-volume.md")]
mod missing_volume {}

#[cfg(doctest)]
#[doc = include_str!("mountns.md")]
mod mountns {}

#[cfg(doctest)]
#[doc = include_str!("ocispec-helpers.md")]
mod ocispec_helpers {}

#[cfg(doctest)]
#[doc = include_str!("performance.md")]
mod performance {}

#[cfg(doctest)]
#[doc = include_str!("testing.md")]
mod testing {}
