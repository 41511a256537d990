//! `nodekit oci`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};
use testkit::runtime::{self, Bundle, Runtime, under_each};
use testkit::{Need, Test, scratch, sh};

use crate::run::{Run, nodekit};

pub fn tests() -> Vec<Test> {
    let named = |function| Test::name_in(module_path!(), function);
    let mut tests = testkit::tests![
        a_saved_table_shows_a_private_host,
        fix_prints_findings_as_check_does,
        bad_input_is_located,
        a_wrapped_config_is_read_and_never_overwritten,
        a_bundle_on_this_host_needs_its_rootfs,
        resources_are_files,
        a_rootfs_beside_the_config_is_used,
        an_unreadable_rootfs_is_not_called_absent,
        other_peoples_configs_come_back_unchanged: [Need::Env("NODEKIT_OCI_SAMPLES")],
    ];
    tests.extend(under_each(&named("the_missing_mount_is_found_and_fixed"), missing_mount));
    tests.extend(under_each(&named("stock_configs_are_clean"), stock_configs));
    tests.extend(under_each(&named("a_slave_source_is_noted_and_fixed"), slave_source));
    tests
}

fn oci(verb: &str, config: impl AsRef<Path>, more: &[&str]) -> Run {
    nodekit(["oci", verb, config.as_ref().to_str().unwrap()].iter().chain(more))
}

fn save(config: impl ToString) -> &'static str {
    fs::write("config.json", config.to_string()).unwrap();
    "config.json"
}

fn with_binds(script: &str, binds: &[(&Path, &str)]) -> Value {
    let mut config = runtime::config(script);
    config["mounts"].as_array_mut().unwrap().extend(binds.iter().map(|(source, destination)| {
        json!({"destination": destination, "type": "bind", "source": source, "options": ["rbind"]})
    }));
    config
}

pub fn mounts_below(path: &Path) -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let points = table.lines().map(|line| PathBuf::from(line.split(' ').nth(4).unwrap()));
    points.filter(|point| point.starts_with(path)).collect()
}

fn missing_mount(runtime: Runtime) {
    const VOLUME: &str = "per-alloc/7f3a/nginx/rw-file-system-multi-node-multi-writer";
    let data = testkit::tmpfs("nomad");
    let csi = data.join("client/csi/node/nfs");
    let local = data.join("alloc/aa738bdf-87ba-efd0-cb76-ac653799285e/plugin/local");
    let volume = csi.join(VOLUME);
    fs::create_dir_all(volume.parent().unwrap()).unwrap();
    fs::create_dir_all(&local).unwrap();
    sh("mount --make-shared nomad");

    let (plugin, workload) = (Bundle::new("plugin"), Bundle::new("workload"));
    let faulty = with_binds("sleep 600", &[(&csi, "/local/csi"), (&local, "/local")]);
    let config = plugin.configure(&faulty);
    let workload_config = workload.configure(with_binds("cat /srv/index", &[(&volume, "/srv")]));
    let publish = format!(
        "v=/local/csi/{VOLUME}; mkdir -p $v; mount -t tmpfs volume $v; echo hello >$v/index"
    );
    let pid = std::process::id().to_string();
    let host = ["--host", pid.as_str(), "--json"];

    // The plugin reports success, and the workload does not start.
    let container = plugin.start(runtime).unwrap();
    container.sh(&publish).unwrap();
    let complaint = workload.run(runtime).unwrap_err().to_lowercase();
    assert!(complaint.contains("no such file or directory"), "{complaint}");
    assert!(complaint.contains(VOLUME), "{complaint}");
    drop(container);

    assert_eq!(oci("check", workload_config, &host).exits(1).codes(), ["source-missing"]);
    let check = oci("check", &config, &host).exits(1);
    assert_eq!(check.codes(), ["mount-covered", "csi-bind-not-bidirectional"]);
    let finding = &check.json()["findings"][0];
    assert_eq!(finding["paths"], json!(["/local/csi", "/local"]));
    assert!(finding["fix"].as_str().unwrap().contains("--bidirectional /local/csi"));

    // Without --bidirectional, the harmless failure is not traded for lost data.
    let unaided = oci("fix", &config, &[]).exits(1);
    assert_eq!(unaided.stdout, faulty.to_string());
    assert!(unaided.stderr.contains("--bidirectional /local/csi"), "{unaided:?}");

    let fixed = oci("fix", &config, &["--bidirectional", "/local/csi"]).exits(0);
    assert_eq!(fixed.stderr.matches("changed: ").count(), 4, "{fixed:?}");
    plugin.configure(&fixed.stdout);
    assert_eq!(
        oci("check", &config, &host).exits(0).json(),
        json!({"findings": [], "unchecked": []})
    );
    let again = oci("fix", &config, &["--bidirectional", "/local/csi"]).exits(0);
    assert_eq!(again.stdout, fixed.stdout);

    let container = plugin.start(runtime).unwrap();
    container.sh(&publish).unwrap();
    assert_eq!(workload.run(runtime).unwrap(), "hello\n");
    assert_eq!(mounts_below(&data), [data.as_path(), &volume]);
    drop(container);
    assert_eq!(mounts_below(&data), [data.as_path(), &volume]);
    assert_eq!(workload.run(runtime).unwrap(), "hello\n");
}

fn slave_source(runtime: Runtime) {
    testkit::tmpfs("master");
    sh("mount --make-shared master; mkdir slave; mount --bind master slave");
    sh("mount --make-slave slave; mkdir master/a master/b master/c");
    let (bundle, pid) = (Bundle::new("bundle"), std::process::id().to_string());
    let check = |option: &str| {
        let mut config = with_binds("sleep 600", &[(&scratch().join("slave"), "/v")]);
        let mounts = config["mounts"].as_array_mut().unwrap();
        mounts.last_mut().unwrap()["options"] = json!(["rbind", option]);
        bundle.configure(oci("fix", save(config), &[]).stdout);
        oci("check", bundle.path(), &["--host", &pid, "--json"])
    };
    let arrived = "grep -o ' /v/. ' /proc/self/mountinfo | tr -d ' \n'";

    assert_eq!(check("rshared").exits(1).codes(), ["host-defeats-propagation"]);
    assert_eq!(check("rslave").exits(0).json()["findings"][0]["severity"], "info");
    let container = bundle.start(runtime).unwrap();
    sh("mount -t tmpfs a master/a; mount -t tmpfs b slave/b");
    assert_eq!(container.sh(arrived).unwrap(), "/v/a");
    drop(container);

    sh("umount master/a slave/b; mount --make-shared slave");
    assert_eq!(check("rslave").exits(0).json()["findings"], json!([]));
    let container = bundle.start(runtime).unwrap();
    sh("mount -t tmpfs a master/a; mount -t tmpfs b slave/b");
    assert_eq!(container.sh(arrived).unwrap(), "/v/a/v/b");
    drop(container);

    assert_eq!(check("rshared").exits(0).json()["findings"], json!([]));
    let container = bundle.start(runtime).unwrap();
    container.sh("mount -t tmpfs c /v/c").unwrap();
    let count = |path| mounts_below(&scratch().join(path)).len();
    assert_eq!((count("slave/c"), count("master/c")), (1, 0));
}

fn stock_configs(runtime: Runtime) {
    let pid = std::process::id().to_string();
    for flags in [&["spec"][..], &["spec", "--rootless"]] {
        let bundle = Bundle::new(flags.concat());
        assert!(
            runtime.command().args(flags).current_dir(bundle.path()).status().unwrap().success()
        );
        let text = fs::read_to_string(bundle.path().join("config.json")).unwrap();
        oci("check", save(&text), &[]).exits(0);
        oci("check", bundle.path(), &["--host", &pid]).exits(0);
        assert_eq!(oci("fix", bundle.path(), &[]).exits(0).stdout, text);
        assert_eq!(
            oci("resources", bundle.path(), &["--json"]).exits(0).json()["files"],
            json!({})
        );
    }
}

fn a_saved_table_shows_a_private_host() {
    let config = save(json!({
        "root": {"path": "rootfs"},
        "mounts": [{"destination": "/v", "source": "/srv/v", "options": ["rbind", "rshared"]}],
        "linux": {"rootfsPropagation": "shared"},
    }));
    let alone = oci("check", config, &[]).exits(0);
    assert!(
        alone.stdout.contains("not checked: whether the host's mounts are shared"),
        "{alone:?}"
    );
    fs::write("shared", "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n").unwrap();
    oci("check", config, &["--host", "shared"]).exits(0);
    sh("cp shared private; echo '2 1 8:2 / /srv rw - xfs /dev/sda2 rw' >>private");
    let check = oci("check", config, &["--host", "private", "--json"]).exits(1);
    assert_eq!(check.codes(), ["host-defeats-propagation"]);
    assert_eq!(check.json()["findings"][0]["fix"], "mount --make-shared /srv");
    let empty = oci("check", config, &["--host", "/dev/null"]).exits(2);
    assert!(empty.stderr.contains("lists no mounts"), "{empty:?}");
    let fix = oci("fix", config, &["--host", "private"]).exits(1);
    assert!(fix.stderr.contains("still has faults"), "{fix:?}");
}

fn fix_prints_findings_as_check_does() {
    let config = save(json!({
        "mounts": [{"destination": "/v", "source": "/srv", "options": ["rbind", "rshared"]}],
        "linux": {"rootfsPropagation": "shared"},
    }));
    fs::write("slave", "1 0 8:1 / / rw master:1 - ext4 /dev/sda1 rw\n").unwrap();
    let check = oci("check", config, &["--host", "slave"]).exits(1).stdout;
    for part in ["\n  fix: bind", "\n       If the master", "\nnot checked: "] {
        assert!(check.contains(part), "{check}");
    }
    let fix = oci("fix", config, &["--host", "slave"]).exits(1);
    assert_eq!(fix.stderr, check + "the config still has faults\n");
    assert_eq!(oci("fix", config, &["--host", "slave", "--json"]).exits(1).stdout, fix.stdout);
}

fn bad_input_is_located() {
    for (text, expected) in [
        ("{\n  \"mounts\": [,]\n}", "line 2 column 14"),
        (r#"{"mounts": [{"destination": "/a", "options": ["ro", 1]}]}"#, "mounts[0].options[1]"),
        ("", "not JSON"),
        (r#"{"name": "left-pad"}"#, "not an OCI runtime config"),
    ] {
        for verb in ["check", "fix", "resources"] {
            let run = oci(verb, save(text), &[]).exits(2);
            assert!(run.stdout.is_empty() && run.stderr.contains(expected), "{run:?}");
        }
    }
    assert!(oci("check", "/dev/zero", &[]).exits(2).stderr.contains("16 MiB"));
    let config = save(with_binds("", &[(Path::new("/srv"), "/data")]));
    let run = oci("fix", config, &["--bidirectional", "/dta"]).exits(2);
    assert!(run.stdout.is_empty() && run.stderr.contains("the binds are at /data"), "{run:?}");
}

fn a_wrapped_config_is_read_and_never_overwritten() {
    let config = with_binds("", &[(Path::new("/srv/b"), "/a/b"), (Path::new("/srv/a"), "/a")]);
    let printed = json!({"status": {"id": "c1"}, "info": {"runtimeSpec": config}});
    let file = save(&printed);
    assert_eq!(oci("check", file, &["--json"]).exits(1).codes(), ["mount-covered"]);
    assert_eq!(oci("fix", file, &[]).exits(0).json()["mounts"][3]["destination"], "/a/b");
    assert!(oci("fix", file, &["--in-place"]).exits(2).stderr.contains("only contains one"));
    assert_eq!(fs::read_to_string(file).unwrap(), printed.to_string());
    assert!(oci("check", ".", &[]).exits(2).stderr.contains("no runtime can start"));

    let before = "root@node:~# crictl inspect c1\n\x1b[33mWARN\x1b[0m[0000] default endpoints";
    fs::write(file, format!("{before}\n{printed:#}\nroot@node:~# ")).unwrap();
    assert_eq!(oci("check", file, &["--json"]).exits(1).codes(), ["mount-covered"]);

    fs::write(file, format!("```json\r\n\x1b[1;39m{config}\x1b[0m\r\n```\r\n")).unwrap();
    assert_eq!(oci("check", file, &["--json"]).exits(1).codes(), ["mount-covered"]);
    assert!(oci("fix", file, &["--in-place"]).exits(2).stderr.contains("only contains one"));
}

fn a_bundle_on_this_host_needs_its_rootfs() {
    save(runtime::config(""));
    assert!(oci("check", ".", &[]).exits(0).stdout.ends_with("in what could be checked.\n"));
    let host = ["--host", &std::process::id().to_string(), "--json"];
    assert_eq!(oci("check", ".", &host).exits(1).codes(), ["rootfs-missing"]);
}

fn resources_are_files() {
    let limits = json!({"cpu": {"shares": 1024}, "memory": {"swappiness": 10}});
    let config = save(json!({"linux": {"resources": limits}}));
    assert!(oci("resources", config, &[]).exits(2).stderr.contains("memory.swappiness"));
    for (formula, weight) in [("quadratic", "100"), ("linear", "39")] {
        let flags = ["--json", "--omit-unsupported", "--shares-formula", formula];
        let run = oci("resources", config, &flags).exits(1);
        assert_eq!(run.json()["files"], json!({"cpu.weight": weight}));
        assert_eq!(run.codes(), ["resource-omitted"]);
    }
}

fn an_unreadable_rootfs_is_not_called_absent() {
    let mounts = [json!({"destination": "/a", "type": "tmpfs", "source": "tmpfs"})];
    let config = save(json!({"ociVersion": "1.0.2", "root": {"path": "loop"}, "mounts": mounts}));
    sh("ln -s loop loop");
    let said = oci("check", config, &[]).stdout;
    assert!(said.contains("loop/a: Too many levels") && !said.contains("--rootfs"), "{said}");
    assert!(
        oci("check", config, &["--rootfs", "loop"]).exits(2).stderr.contains("Too many levels")
    );
}

fn a_rootfs_beside_the_config_is_used() {
    sh("mkdir src");
    let source = scratch().join("src");
    let config = save(with_binds("", &[(&source, "/var/run/x"), (&source, "/run")]));
    oci("check", config, &[]).exits(0);
    sh("mkdir -p rootfs/var rootfs/bin; ln -s /run rootfs/var/run");
    sh("printf '\\177ELF' >rootfs/bin/sh; chmod +x rootfs/bin/sh");
    assert_eq!(oci("check", config, &["--json"]).exits(1).codes(), ["mount-covered"]);
    assert_eq!(oci("fix", config, &[]).exits(0).json()["mounts"][3]["destination"], "/var/run/x");
}

/// The variable names a directory of valid configs from other projects.
fn other_peoples_configs_come_back_unchanged() {
    let entries = fs::read_dir(env::var_os("NODEKIT_OCI_SAMPLES").unwrap()).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    assert!(!files.is_empty());
    for file in files {
        assert_eq!(oci("fix", &file, &[]).stdout, fs::read_to_string(&file).unwrap());
    }
}
