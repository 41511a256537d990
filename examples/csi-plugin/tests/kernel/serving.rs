//! The process, its socket and its log.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use csinode::grpc::tonic::Code;
use csinode::{AccessMode, AccessType, Capability, MountVolume, Request};
use testkit::{Test, scratch, wait_until};

use crate::client::{Client, Kind};
use crate::plugin::{self, Plugin};

const DIRECTORY: Kind = Kind("directory");

pub fn tests() -> Vec<Test> {
    testkit::tests![
        the_socket_is_private_and_goes_with_the_plugin,
        a_served_socket_and_a_file_are_refused,
        volumes_stay_published_across_a_restart,
        secrets_reach_neither_the_log_nor_the_client,
        the_log_has_times_and_routine_calls_only_on_request,
        bad_arguments_are_named,
        the_server_sleeps_while_it_has_no_descriptor_for_accept,
        a_call_that_is_cancelled_behind_another_process_never_runs,
    ]
}

fn the_socket_is_private_and_goes_with_the_plugin() {
    let plugin = Plugin::start(&[]);
    assert_eq!(fs::metadata(plugin::socket()).unwrap().permissions().mode() & 0o777, 0o600);
    // A client that has stopped reading must not hold up the end.
    let idle = Client::new(plugin::socket());
    idle.probe().unwrap();
    assert!(plugin.terminate().success());
    assert!(!plugin::socket().exists());
}

fn complaint(more: &[&str]) -> String {
    let output = plugin::command(more).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

fn a_served_socket_and_a_file_are_refused() {
    let first = Plugin::start(&[]);
    assert!(complaint(&[]).contains("is served by another process"));
    Client::new(plugin::socket()).probe().unwrap();
    first.terminate();
    fs::write(plugin::socket(), "precious").unwrap();
    assert!(complaint(&[]).contains("is not a socket"));
    assert_eq!(fs::read(plugin::socket()).unwrap(), b"precious");
}

fn volumes_stay_published_across_a_restart() {
    let (plugin, client) = (Plugin::start(&["--no-staging"]), Client::new(plugin::socket()));
    let (id, target) = (client.volume(DIRECTORY, "v"), scratch().join("t"));
    assert_eq!(client.stage(&id, DIRECTORY, &scratch()).unwrap_err().code(), Code::Unimplemented);
    client.publish(&id, DIRECTORY, "".as_ref(), &target, false).unwrap();
    assert!(plugin.terminate().success());
    fs::write(target.join("file"), "kept").unwrap();

    let _plugin = Plugin::start(&["--no-staging"]);
    client.publish(&id, DIRECTORY, "".as_ref(), &target, false).unwrap();
    let other = client.publish(&id, DIRECTORY, "".as_ref(), &target, true);
    assert_eq!(other.unwrap_err().code(), Code::AlreadyExists);
    assert_eq!(client.delete(&id).unwrap_err().code(), Code::FailedPrecondition);
    client.unpublish(&id, &target).unwrap();
    assert_eq!(fs::read(format!("data/{id}/files/file")).unwrap(), b"kept");
}

fn secrets_reach_neither_the_log_nor_the_client() {
    let (_plugin, client) = (Plugin::start(&[]), Client::new(plugin::socket()));
    let id = client.volume(DIRECTORY, "v");
    fs::create_dir("s").unwrap();
    let stage = |flag: &str| {
        let flags = MountVolume::new().mount_flags([flag]);
        let capability = Capability::new(AccessType::Mount, AccessMode::SingleNodeWriter, flags);
        let request = Request::new(&id, capability.unwrap()).secrets([("key", "hunter2")]);
        client.call(async |it| it.node_stage(&request, scratch().join("s")).await)
    };
    let refusal = stage("auth=\"hunter2").unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    stage("auth=hunter2").unwrap();
    let said = plugin::log() + refusal.message();
    assert!(said.contains("mount-flags-ignored") && !said.contains("hunter2"), "{said}");
}

fn the_log_has_times_and_routine_calls_only_on_request() {
    let (plugin, client) = Plugin::with_client(&[]);
    client.volume(DIRECTORY, "v");
    client.stats("lost", &scratch()).unwrap_err();
    plugin.terminate();
    let log = plugin::log();
    assert!(log.contains("Z  INFO CreateVolume v (") && !log.contains("Probe"), "{log}");
    assert!(log.contains("Z  WARN NodeGetVolumeStats lost at "), "{log}");
    assert!(log.lines().all(|line| line.starts_with("20") && line[10..].starts_with('T')), "{log}");
    let _plugin = Plugin::start(&["--verbose"]);
    assert!(plugin::log().contains("Z DEBUG Probe ("));
}

fn bad_arguments_are_named() {
    assert!(complaint(&["--fs-type", "zfs"]).contains("ext4, xfs and btrfs"));
    assert!(complaint(&["--host", "nearby"]).contains("caller, here"));
}

fn the_server_sleeps_while_it_has_no_descriptor_for_accept() {
    let plugin = Plugin::start(&[]);
    let limit = plugin.descriptors() + 2;
    plugin.limit_descriptors(limit);
    let clients: Vec<_> = (0..8).map(|_| UnixStream::connect(plugin::socket()).unwrap()).collect();
    wait_until("its descriptors are used up", || plugin.descriptors() >= limit);
    // A server that tries again at once is always running or waiting to run.
    let status = format!("/proc/{}/status", plugin.pid().as_raw_nonzero());
    for _ in 0..20 {
        thread::sleep(Duration::from_millis(10));
        wait_until("it sleeps", || fs::read_to_string(&status).unwrap().contains("S (sleeping)"));
    }
    drop(clients);
    Client::new(plugin::socket()).probe().unwrap();
}

fn a_call_that_is_cancelled_behind_another_process_never_runs() {
    let (_plugin, client) = (Plugin::start(&[]), Client::new(plugin::socket()));
    let id = client.volume(DIRECTORY, "v");
    let staging = testkit::tmpfs("top").join("s");
    fs::create_dir(&staging).unwrap();
    plugin::while_locked(&id, || {
        let request = Request::new(&id, DIRECTORY.capability());
        client.give_up(Duration::from_secs(1), async |it| it.node_stage(&request, &staging).await);
        wait_until("the call has ended", || plugin::log().contains("cancelled before it began"));
    });
    assert!(!mountns::is_mount_point(&staging).unwrap());
}
