//! How runc and crun differ: the table in docs/ocispec-helpers.md, with the checker beside it.

use std::path::{Path, PathBuf};

use ocispec_helpers::mountns::{Flags, MountTable};
use ocispec_helpers::{Check, Report};
use serde_json::{Value, json};
use testkit::runtime::{Bundle, Runtime};
use testkit::sh;

use crate::common::*;

pub fn tests() -> Vec<testkit::Test> {
    under_each![
        rootfs_propagation,
        propagation_options,
        flag_options,
        other_options,
        read_only_parents
    ]
}

/// A bundle, and a shared `nosuid` source with a shared mount below it.
struct Bench {
    runtime: Runtime,
    bundle: Bundle,
    source: PathBuf,
    is_crun: bool,
    is_new_runc: bool,
}

/// What the checker said of a config, and the container's table if it started.
struct Tried {
    report: Report,
    table: Result<MountTable, String>,
}

impl Tried {
    #[track_caller]
    fn finds(self, code: &str, expected: bool) -> Self {
        assert_eq!(self.report.find(code).is_some(), expected, "{code}: {}", self.report);
        self
    }

    #[track_caller]
    fn starts(self, expected: bool) -> Self {
        assert_eq!(self.table.is_ok(), expected, "{:?}", self.table.as_ref().err());
        self
    }

    fn at(&self, path: &str) -> Option<ocispec_helpers::mountns::Mount<'_>> {
        self.table.as_ref().unwrap().mounted_at(path)
    }

    fn has(&self, path: &str, flag: Flags) -> bool {
        self.at(path).unwrap().flags().contains(flag)
    }

    /// The first word of the mount's propagation: `shared`, `master`, `private` or `unbindable`.
    fn sharing(&self, path: &str) -> String {
        self.at(path).unwrap().propagation().to_string().split(':').next().unwrap().to_owned()
    }
}

impl Bench {
    fn new(runtime: Runtime) -> Self {
        let source = shared_tmpfs("src");
        sh("mount -o remount,bind,nosuid src");
        shared_tmpfs("src/sub");
        let is_crun = runtime == Runtime::Crun;
        let is_new_runc = !is_crun && runtime.version() >= (1, 2);
        Self { runtime, bundle: Bundle::new("bundle"), source, is_crun, is_new_runc }
    }

    fn mounts(&self, root_mode: &str, mounts: impl IntoIterator<Item = Value>) -> Tried {
        let config = config("cat /proc/self/mountinfo", root_mode, mounts);
        let host = MountTable::current().unwrap();
        let check = Check::new().host(&host).host_root("/").runtime(modelled(self.runtime));
        let report = check.run(&document(&config)).unwrap();
        self.bundle.configure(config);
        let table =
            self.bundle.run(self.runtime).map(|text| MountTable::parse(text.as_bytes()).unwrap());
        Tried { report, table }
    }

    fn bind(&self, root_mode: &str, options: &str) -> Tried {
        self.mounts(root_mode, [bind(&self.source, "/a", options)])
    }

    /// Some builds of crun are made without mount_setattr(2).
    fn has_recursive_attributes(&self) -> bool {
        self.bind("", "rbind,rro").table.is_ok()
    }
}

fn rootfs_propagation(runtime: Runtime) {
    let bench = Bench::new(runtime);
    let unset = bench.bind("", "rbind,rslave").finds("root-defeats-propagation", bench.is_crun);
    assert_eq!(unset.sharing("/a"), if bench.is_crun { "private" } else { "master" });

    let unknown =
        bench.bind("Shared", "rbind").finds("unknown-root-mode", true).starts(bench.is_crun);
    assert!(!bench.is_crun || unknown.sharing("/a") == "private");

    let shared = bench.bind("shared", "rbind,rprivate");
    let shows = bench.is_crun || runtime.version() >= (1, 4);
    if shows || !bench.is_new_runc {
        assert_eq!(shared.sharing("/"), if shows { "shared" } else { "private" });
    }
    bench.bind("runbindable", "rbind").finds("source-unbindable", true).starts(false);
}

fn propagation_options(runtime: Runtime) {
    let bench = Bench::new(runtime);
    for root_mode in ["shared", "slave", "private"] {
        assert_eq!(
            bench.bind(root_mode, "rbind").finds("bind-leaks", true).sharing("/a"),
            "shared"
        );
    }
    let top_only = bench.bind("shared", "rbind,private").finds("bind-leaks", !bench.is_crun);
    assert_eq!(top_only.sharing("/a/sub"), if bench.is_crun { "private" } else { "shared" });

    let lent = bench.bind("", "bind,rprivate").finds("bind-made-recursive", bench.is_crun);
    assert_eq!(lent.at("/a/sub").is_some(), bench.is_crun);

    bench
        .bind("shared", "rbind,rprivate,rshared")
        .finds("contradictory-options", true)
        .starts(!bench.is_crun);
}

fn flag_options(runtime: Runtime) {
    let bench = Bench::new(runtime);
    let both = |options| bench.bind("", options).finds("contradictory-options", true);
    assert_eq!(both("bind,ro,rw").has("/a", Flags::READ_ONLY), bench.is_crun);
    assert!(both("bind,rw,ro").has("/a", Flags::READ_ONLY));

    assert_eq!(bench.bind("", "bind").has("/a", Flags::NO_SUID), !bench.is_crun);
    assert_eq!(
        bench.bind("", "bind,rw").has("/a", Flags::NO_SUID),
        !bench.is_crun && !bench.is_new_runc
    );
    assert!(!bench.bind("", "bind,nodev").has("/a", Flags::NO_SUID));

    let top = bench.bind("", "rbind,ro").finds("submounts-writable", true);
    assert!(!top.has("/a/sub", Flags::READ_ONLY));
    if bench.has_recursive_attributes() {
        assert!(
            bench
                .bind("", "rbind,rro")
                .finds("submounts-writable", false)
                .has("/a/sub", Flags::READ_ONLY)
        );
        let new =
            bench.mounts("", [tmpfs("/a", "rro")]).finds("unsupported-option", !bench.is_crun);
        assert_eq!(new.has("/a", Flags::READ_ONLY), bench.is_crun);
    }

    let links = bench.bind("", "bind,nosymfollow").finds("unsupported-option", bench.is_crun);
    assert_eq!(links.has("/a", Flags::NO_SYM_FOLLOW), !bench.is_crun);
    for name in ["nosymfollow", "iversion", "silent"] {
        bench
            .mounts("", [tmpfs("/a", name)])
            .finds("unsupported-option", bench.is_crun)
            .starts(!bench.is_crun);
    }
    assert!(
        bench
            .mounts("", [tmpfs("/a", "lazytime")])
            .at("/a")
            .unwrap()
            .fs_options()
            .contains("lazytime")
    );
}

fn other_options(runtime: Runtime) {
    let bench = Bench::new(runtime);
    for options in ["bind,mode=777", "bind,defaults"] {
        bench.bind("", options).finds("useless-option", true).starts(!bench.is_new_runc);
    }
    bench.mounts("", [tmpfs("/a", "defaults")]).finds("useless-option", true).starts(bench.is_crun);
    bench.bind("", "bind,tmpcopyup").finds("useless-option", true).starts(!bench.is_crun);
    let typed = bench.bind("", "ro").finds("bind-option-missing", true);
    assert!(typed.table.unwrap_err().to_lowercase().contains("no such device"));

    let bare =
        bench.mounts("", [json!({"destination": "/dev/shm", "type": "tmpfs", "source": "shm"})]);
    assert_eq!(bare.has("/dev/shm", Flags::NO_EXEC), bench.is_crun);

    let miscased = json!({"destination": "/a", "type": "tmpfs", "source": "a", "Options": ["ro"]});
    let miscased = bench.mounts("", [miscased]).finds("miscased-key", bench.is_crun);
    assert_eq!(miscased.has("/a", Flags::READ_ONLY), !bench.is_crun);

    if bench.has_recursive_attributes() {
        let mut mapped = bind(&bench.source, "/a", "bind");
        mapped["uidMappings"] = json!([{"containerID": 0, "hostID": 1000, "size": 1}]);
        mapped["gidMappings"] = mapped["uidMappings"].clone();
        let mapped = bench.mounts("", [mapped]).finds("id-mapping-incomplete", true);
        assert_eq!(mapped.at("/a").unwrap().is_id_mapped(), bench.is_crun || bench.is_new_runc);
    }
}

fn read_only_parents(runtime: Runtime) {
    let bench = Bench::new(runtime);
    let under =
        |parent: Value, name: &str| bench.mounts("", [parent, tmpfs(&format!("/a/{name}"), "")]);
    let parent = |options| bind(&bench.source, "/a", options);
    under(parent("rbind,ro"), "new")
        .finds("mount-point-missing", !bench.is_crun)
        .starts(bench.is_crun);
    assert_eq!(Path::new("src/new").exists(), bench.is_crun);
    under(parent("rbind,ro"), "sub/new").finds("mount-point-missing", false).starts(true);
    under(tmpfs("/a", "ro"), "new").finds("mount-point-missing", false).starts(true);
    under(parent("rbind,rro"), "sub/other").finds("mount-point-missing", true).starts(false);
    sh("mkdir src/there");
    under(parent("rbind,ro"), "there").finds("mount-point-missing", false).starts(true);
    sh("mount -o remount,bind,ro src");
    under(parent("rbind"), "other")
        .finds("mount-point-missing", !bench.is_crun)
        .starts(bench.is_crun);
}
