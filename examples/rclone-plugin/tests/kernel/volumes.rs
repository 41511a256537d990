//! What is written reaches the server, although the server, the daemon or the plugin goes away.

use std::fs;

use csicontroller::CreateRequest;
use csinode::grpc::tonic::{Code, Status};
use csinode::{AccessMode, Capability, Request};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use testkit::{Test, sh, wait_until};

use crate::rig::*;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        an_unstage_waits_for_the_uploads,
        a_dead_daemons_files_are_uploaded_by_the_next,
        only_volumes_are_mounted_or_deleted,
    ]
}

fn capability() -> Capability {
    Capability::mount(AccessMode::MultiNodeMultiWriter)
}

fn create(name: &str) -> Result<(), Status> {
    call(async |it| it.create_volume(&CreateRequest::new(name, capability())).await.map(drop))
}

fn delete(id: &str) -> Result<(), Status> {
    call(async |it| it.delete_volume(id).await)
}

fn stage(id: &str) -> Result<(), Status> {
    fs::create_dir_all("staging").unwrap();
    call(async |it| it.node_stage(&Request::new(id, capability()), at("staging")).await)
}

fn publish() {
    let request = Request::new("v", capability()).staging_path(at("staging"));
    let request = request.secrets([("unused", "one workload's own")]);
    call(async |it| it.node_publish(&request, at("target")).await).unwrap();
}

fn unpublish_and_unstage() -> Result<(), Status> {
    call(async |it| {
        it.node_unpublish("v", at("target")).await.unwrap();
        it.node_unstage("v", at("staging")).await
    })
}

fn on_server(name: &str) -> Option<String> {
    fs::read_to_string(format!("server/volumes/v/files/{name}")).ok()
}

fn kill_daemon() {
    let [daemon] = daemons()[..] else { panic!("{:?}", daemons()) };
    kill_process(Pid::from_raw(daemon).unwrap(), Signal::KILL).unwrap();
    wait_until("the mount is broken", || {
        rustix::fs::statfs("target").err() == Some(Errno::NOTCONN)
    });
}

/// Writes a file, and waits until rclone, which hears of the close later, has recorded its size.
fn write(name: &str) {
    fs::write(format!("target/{name}"), name).unwrap();
    let size = format!(r#"find cache -path '*/vfsMeta/*/{name}' -exec cat {{}} +"#);
    wait_until("the cache has it", || sh(&size).contains(&format!("\"Size\": {},", name.len())));
}

fn an_unstage_waits_for_the_uploads() {
    let (server, _plugin) = (Process::server(), Process::plugin(&["--flush-timeout=1"]));
    create("v").unwrap();
    for _ in 0..2 {
        stage("v").unwrap();
        publish();
    }
    assert_eq!(daemons().len(), 1);
    assert_eq!(fs::read_dir("target").unwrap().count(), 0);
    drop(server);
    write("late");
    let refusal = unpublish_and_unstage().unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable, "{refusal}");
    assert!(refusal.message().contains("/late"), "{refusal}");
    assert_eq!(fs::read_to_string("staging/late").unwrap(), "late");
    // A server that is down does not make the volume count as deleted.
    assert_eq!(delete("v").unwrap_err().code(), Code::Unavailable);

    let _server = Process::server();
    wait_until("the unstage succeeds", || unpublish_and_unstage().is_ok());
    assert_eq!(on_server("late").as_deref(), Some("late"));
    delete("v").unwrap();
    assert_nothing_is_left();
}

fn a_dead_daemons_files_are_uploaded_by_the_next() {
    let (server, plugin) = (Process::server(), Process::plugin(&[]));
    create("v").and_then(|()| stage("v")).unwrap();
    publish();
    assert_eq!(fs::read_dir("target").unwrap().count(), 0);
    drop(server);
    write("first");
    drop(plugin);
    kill_daemon();

    let (server, _plugin) = (Process::server(), Process::plugin(&[]));
    assert!(sh("cat plugin.log").contains("volume v is broken"));
    publish();
    assert_eq!(fs::read_to_string("target/first").unwrap(), "first");
    assert_eq!(fs::read_dir("target").unwrap().count(), 1);
    drop(server);
    write("second");
    kill_daemon();
    unpublish_and_unstage().unwrap();
    wait_until("the plugin warns", || sh("cat plugin.log").contains("not-flushed"));
    assert_eq!(on_server("second"), None);

    let _server = Process::server();
    stage("v").and_then(|()| unpublish_and_unstage()).unwrap();
    assert_eq!(["first", "second"].map(|it| on_server(it).unwrap()), ["first", "second"]);
    delete("v").unwrap();
    assert_nothing_is_left();
}

fn only_volumes_are_mounted_or_deleted() {
    sh(
        "mkdir -p server/volumes/other/files; echo 1 | tee server/capacity server/volumes/other/kept",
    );
    let _running = (Process::server(), Process::plugin(&[]));
    for id in ["other", "..", ".", "other/..", "a,b"] {
        assert_eq!(stage(id).unwrap_err().code(), Code::NotFound, "{id}");
        delete(id).unwrap();
    }
    assert_eq!(create("../v").unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(sh("find server -type f | sort"), "server/capacity\nserver/volumes/other/kept\n");
}
