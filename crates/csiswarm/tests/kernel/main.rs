//! Compares our output with what the real `docker` client sends to the test's own socket.

mod engine;

use std::fs;

use csiswarm::{AccessType, Compose, Plan, Topology, Volume, VolumeBuilder};
use engine::Engine;
use nodekit_types::text::shell_word;
use serde_json::Value;
use testkit::Need;

const DOCKER: Need = Need::Probe("docker", || {
    let (output, _) = Engine::start().run("docker volume create --help");
    let knows = String::from_utf8_lossy(&output.stdout).contains("--topology-required");
    knows.then_some(()).ok_or("no client of version 23 or later is on PATH".into())
});

fn main() {
    testkit::main(testkit::tests![
        the_client_sends_our_body_for_the_same_flags: [DOCKER],
        the_client_reads_sizes_as_we_do: [DOCKER],
        our_command_makes_the_client_send_our_body: [DOCKER],
        our_curl_command_sends_our_body: [DOCKER, Need::Program("curl")],
        stack_deploy_sends_our_mounts_and_creates_no_volume: [DOCKER],
        the_fix_creates_the_volume_that_the_mount_asks_for: [DOCKER],
        stack_deploy_refuses_the_files_that_we_say_it_does: [DOCKER],
        stack_deploy_fills_in_variables_as_we_do_unless_we_warn: [DOCKER],
    ]);
}

fn json(text: impl AsRef<str>) -> Value {
    serde_json::from_str(text.as_ref()).unwrap()
}

fn vectors(kind: &str) -> Vec<Value> {
    let all = include_str!("../data/swarm-volumes.jsonl").lines().map(json);
    all.filter(|vector| vector["kind"] == kind).collect()
}

/// The body that `command` sends to create a volume, unless it fails.
fn created(engine: &Engine, command: &str) -> Option<Value> {
    let (output, mut posts) = engine.run(command);
    let (path, body) = posts.pop().filter(|_| output.status.success())?;
    assert_eq!((path.as_str(), posts.len()), ("/volumes/create", 0));
    Some(body)
}

fn create(engine: &Engine, flags: &[&str]) -> Option<Value> {
    let arguments: Vec<_> = flags.iter().map(|flag| shell_word(flag).to_string()).collect();
    created(engine, &format!("docker volume create {}", arguments.join(" ")))
}

/// The cluster mounts that deploying `file` sends, or the client's error.
fn deploy(engine: &Engine, file: &str) -> Result<Vec<Value>, String> {
    fs::write(engine.directory().join("compose.yml"), file).unwrap();
    let command = "docker stack deploy --resolve-image never -c compose.yml web";
    let (output, posts) = engine.run(&format!("PREFIX=prod EMPTY= {command}"));
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    assert!(posts.iter().all(|(path, _)| !path.starts_with("/volumes")), "{posts:?}");
    let (_, service) = posts.iter().find(|(path, _)| path == "/services/create").unwrap();
    let mounts = service["TaskTemplate"]["ContainerSpec"]["Mounts"].as_array().unwrap();
    Ok(mounts.iter().filter(|mount| mount["Type"] == "cluster").cloned().collect())
}

fn plan(file: &str) -> Plan {
    let compose = Compose::parse(file.as_bytes()).unwrap();
    compose.stack("web").variables([("PREFIX", "prod"), ("EMPTY", "")]).plan().unwrap()
}

fn our_mounts(file: &str) -> Vec<Value> {
    plan(file).mounts().iter().map(|mount| json(mount.to_body())).collect()
}

fn one_mount(mount: &str, volume: &str) -> String {
    let service = format!("{{image: x, volumes: [{{type: cluster, target: /v, {mount}}}]}}");
    format!("services:\n  a: {service}\nvolumes:\n  v: {volume}\n")
}

fn the_client_sends_our_body_for_the_same_flags() {
    let engine = Engine::start();
    for vector in vectors("flags") {
        let flags = vector["args"].as_array().unwrap().iter();
        let flags: Vec<_> = flags.map(|flag| flag.as_str().unwrap()).collect();
        let sent = create(&engine, &flags).unwrap();
        let mode = &sent["ClusterVolumeSpec"]["AccessMode"];
        match Volume::from_flags(&flags).map_err(|error| error.finding().unwrap().code()) {
            Ok((volume, _)) => assert_eq!(json(volume.to_body()), sent),
            Err("cluster-flags-ignored") => assert_eq!(sent["ClusterVolumeSpec"], Value::Null),
            Err("unknown-scope") => assert_eq!(mode["Scope"], "multiple"),
            Err(_) => assert_eq!(*mode, json(r#"{"Scope": "single", "Sharing": "none"}"#)),
        }
    }
}

fn the_client_reads_sizes_as_we_do() {
    let engine = Engine::start();
    let sizes =
        "7|7B|1.5 k|.5M|3.MB|1gIb|0.1t|1e3|+2p|9007199254740993|10Gi|1bb|1  G|-1|1,5G|G|1E|";
    for size in sizes.split('|') {
        let flags = ["-d", "x", "--required-bytes", size, "v"];
        let ours = Volume::from_flags(flags).ok().map(|(volume, _)| json(volume.to_body()));
        assert_eq!(ours, create(&engine, &flags), "{size:?}");
    }
}

const AWKWARD: [&str; 6] =
    ["a b", "it's \"so\"", "$(touch x);`touch x`", "-x=\\", "a\n\x1b[2Jé", "*"];

fn our_command_makes_the_client_send_our_body() {
    let engine = Engine::start();
    for text in AWKWARD {
        let volume = VolumeBuilder::new(text, text, AccessType::Mount)
            .group(text)
            .label("label", text)
            .driver_opt("option", text)
            .secret("secret", text)
            .topology_preferred(Topology::from_iter([("zone", text), ("rack", "")]))
            .build()
            .unwrap();
        assert_eq!(created(&engine, &volume.to_command()), Some(json(volume.to_body())));
    }
    assert!(!engine.directory().join("x").exists());

    let found = plan(&one_mount("source: v", "{driver: d, driver_opts: {password: \"a 'b\"}}"));
    let finding = found.report().find("cluster-volume-never-created").unwrap();
    let command = finding.detail("command").unwrap();
    assert_eq!(created(&engine, command), None);
    let sent = created(&engine, &format!("OPT_PASSWORD=\"a 'b\"; {command}"));
    assert_eq!(sent, Some(json(found.volumes()[0].to_body())));
}

fn our_curl_command_sends_our_body() {
    let engine = Engine::start();
    let volume =
        VolumeBuilder::new("v", "d", AccessType::Mount).fs_type("xfs").mount_flags(AWKWARD);
    let volume = volume.build().unwrap();
    let command = volume.to_command();
    assert_eq!(created(&engine, &command), Some(json(volume.to_body())));

    let other = Engine::start();
    let context = format!("host=unix://{}/engine.sock", other.directory().display());
    let script = format!(
        "docker context create other --docker {context}; unset DOCKER_HOST; \
         export DOCKER_CONTEXT=other; {command}"
    );
    let (output, posts) = engine.run(&script);
    assert!(output.status.success() && posts.is_empty(), "{output:?}");
    assert_eq!(other.run("").1, [("/volumes/create".to_owned(), json(volume.to_body()))]);
}

fn stack_deploy_sends_our_mounts_and_creates_no_volume() {
    let engine = Engine::start();
    let vectors = vectors("compose");
    let sound = vectors.iter().filter(|vector| vector["expect"]["mounts"].is_array());
    let mut files: Vec<_> = sound.map(|vector| vector["compose"].to_string()).collect();
    let written = include_str!("../data/as-written.yml");
    files.extend([written.to_owned(), format!("\u{feff}{}", written.replace('\n', "\r\n"))]);
    files.push(one_mount("source: v", "{external: {name: other}}"));
    for file in files {
        assert_eq!(deploy(&engine, &file), Ok(our_mounts(&file)), "{file}");
    }
}

fn the_fix_creates_the_volume_that_the_mount_asks_for() {
    let engine = Engine::start();
    let file = include_str!("../data/never-made.yml");
    let (services, _) = file.split_once("\nvolumes:").unwrap();
    let found = plan(file);
    let source_with = |code| {
        let lines = found.report().find(code).unwrap().detail("compose").unwrap();
        deploy(&engine, &format!("{services}\n{lines}")).unwrap()[0]["Source"].clone()
    };
    let never = found.report().find("cluster-volume-never-created").unwrap();
    let body = created(&engine, never.detail("command").unwrap()).unwrap();
    assert_eq!(body, json(found.volumes()[0].to_body()));
    assert_eq!(source_with(never.code()), body["Name"]);
    assert_eq!(source_with("stack-prefix-on-volume"), "proxy");
}

fn stack_deploy_refuses_the_files_that_we_say_it_does() {
    let engine = Engine::start();
    let number = one_mount("source: v", "{x-cluster-spec: {capacity_range: {limit_bytes: 9}}}");
    let external = |mount| one_mount(mount, "{external: true}");
    for (file, code, complaint) in [
        (number.clone(), "size-must-be-string", "must be a string"),
        (external("source: v").replace("cluster", "Cluster"), "unknown-mount-type", "type must be"),
        (external("source: w"), "undefined-volume", "undefined volume"),
        (external("read_only: true"), "invalid-cluster-mount", "source cannot be empty"),
        (external("source: v, volume: {nocopy: true}"), "invalid-cluster-mount", "incompatible"),
        (external("source: v, readonly: true"), "invalid-cluster-mount", "not allowed"),
        (
            one_mount("source: v", "{external: true, driver: d}"),
            "external-volume-has-options",
            "conflicting",
        ),
    ] {
        assert!(plan(&file).report().find(code).is_some(), "{file}");
        let said = deploy(&engine, &file).unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
    let old = format!("version: '3.9'\n{number}");
    assert_eq!(deploy(&engine, &old), Ok(our_mounts(&old)));
}

fn stack_deploy_fills_in_variables_as_we_do_unless_we_warn() {
    let engine = Engine::start();
    let names = "$PREFIX.${PREFIX}$$ ${EMPTY:-a}${EMPTY-b}${UNSET-c} ${PREFIX:?}${EMPTY?} a${UNSET} \
        ${UNSET:-${PREFIX}} ${PREFIX:+a} $PREFIX-db ${UNSET:-$PREFIX} ${UNSET:-a$$b}";
    for name in names.split(' ') {
        let file = one_mount("source: v", &format!("{{name: '{name}'}}"));
        let warns = plan(&file).report().find("interpolation-differs").is_some();
        assert_eq!(deploy(&engine, &file) != Ok(our_mounts(&file)), warns, "{name}");
    }
}
