//! Compiles the Rust snippets in the Markdown pages, as documentation tests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "README.md",
    changelog: "CHANGELOG.md",
    contributing: "CONTRIBUTING.md",
    architecture: "docs/architecture.md",
    busy_cgroup: "docs/busy-cgroup.md",
    cgroupv2: "docs/cgroupv2.md",
    csicontroller: "docs/csicontroller.md",
    csinode: "docs/csinode.md",
    csipath: "docs/csipath.md",
    csiswarm: "docs/csiswarm.md",
    deploy: "docs/deploy.md",
    doctor: "docs/doctor.md",
    missing_mount: "docs/missing-mount.md",
    missing_volume: "docs/missing-volume.md",
    mountns: "docs/mountns.md",
    network_volumes: "docs/network-volumes.md",
    ocispec_helpers: "docs/ocispec-helpers.md",
    performance: "docs/performance.md",
    repair: "docs/repair.md",
    runtime: "docs/runtime.md",
    testing: "docs/testing.md",
    cgroupv2_readme: "crates/cgroupv2/README.md",
    csicontroller_readme: "crates/csicontroller/README.md",
    csinode_readme: "crates/csinode/README.md",
    csipath_readme: "crates/csipath/README.md",
    csiswarm_readme: "crates/csiswarm/README.md",
    mountns_readme: "crates/mountns/README.md",
    nodekit_doctor_readme: "crates/nodekit-doctor/README.md",
    nodekit_types_readme: "crates/nodekit-types/README.md",
    nodekit_readme: "crates/nodekit/README.md",
    ocispec_helpers_readme: "crates/ocispec-helpers/README.md",
}

#[test]
fn every_page_is_listed() {
    use std::path::Path;

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap();
    let entries = |directory: &Path| directory.read_dir().unwrap().map(|it| it.unwrap().path());
    let directories = entries(&root.join("crates")).chain([root.clone(), root.join("docs")]);
    let files = directories.flat_map(|directory| entries(&directory));
    let mut found: Vec<_> = files.filter(|file| file.extension() == Some("md".as_ref())).collect();
    let mut listed: Vec<_> = PAGES.iter().map(|page| root.join(page)).collect();
    found.sort();
    listed.sort();
    assert_eq!(found, listed);
}

/// The example is formatted and linted with the rest of the workspace.
#[test]
fn the_whole_plugin_has_under_100_lines() {
    let example = include_str!("../../crates/csicontroller/examples/directories.rs");
    let page = include_str!("../csicontroller.md");
    assert!(page.contains(&format!("```rust,no_run\n{example}```")));
    assert!(example.lines().count() < 100);
}
