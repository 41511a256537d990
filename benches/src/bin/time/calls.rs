//! The node service of the example plugin, over gRPC.

use std::process::Command;
use std::rc::Rc;
use std::{env, fs};

use mountns::MountStatus;
use nodekit_benches::plugin::{self, Plugin, Volume};
use nodekit_benches::results::{Call, Kind, Measure, Server};
use nodekit_benches::{crowd, live, sibling};
use testkit::scratch;
use tokio::task::{JoinSet, LocalSet};

use crate::clock::{elapsed, rounds, time, time_by, time_steps};

/// Names the Go hostpath driver's program.
pub const HOSTPATH: &str = "NODEKIT_HOSTPATH";

fn bare_plugin(server: Server) -> (Server, Plugin) {
    let mut command = Command::new(sibling("bare-plugin"));
    command
        .arg(live::directory("bare"))
        .args((server == Server::BareOnThread).then_some("--thread"));
    (server, Plugin::start(&mut command, scratch().join(format!("{server:?}.sock"))))
}

/// The driver gets a `PATH` with only the programs that it needs. If it found systemd-run, which
/// its image lacks, it would try that before each mount.
fn hostpath_driver() -> Plugin {
    let (path, programs) = (env::var_os("PATH").unwrap(), live::directory("programs"));
    for name in ["findmnt", "mount", "umount"] {
        let found = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
        std::os::unix::fs::symlink(found.expect(name), programs.join(name)).unwrap();
    }
    let mut command = Command::new(fs::canonicalize(env::var_os(HOSTPATH).unwrap()).unwrap());
    command
        .args(["--nodeid", "node", "--capacity", "directory=1Ti", "--statedir"])
        .arg(live::directory("hostpath"));
    Plugin::start(command.env("PATH", programs), scratch().join("hostpath.sock"))
}

async fn directory_volume(server: Server, plugin: &Plugin, number: usize) -> Volume {
    let name = format!("{server:?}-{number}");
    match server {
        Server::Bare | Server::BareOnThread => {
            Volume::existing(plugin, &name, Kind::Directory).await
        }
        _ => Volume::create(plugin, &name, Kind::Directory).await,
    }
}

pub fn beside_probe() {
    live::fill(100);
    let runtime = plugin::runtime();
    let plugins = [
        (Server::Example, Plugin::example()),
        bare_plugin(Server::Bare),
        bare_plugin(Server::BareOnThread),
    ];
    // The example's own `Probe` starts a thread to check the data directory.
    let client = runtime.block_on(plugins[1].1.connect());
    let volumes = plugins.each_ref().map(|(server, plugin)| {
        let volume = runtime.block_on(directory_volume(*server, plugin, 0));
        runtime.block_on(volume.call([Call::Stage]));
        (*server, volume)
    });
    let calls = [Call::Publish, Call::Stats, Call::Unpublish];
    for _ in rounds() {
        time(Measure::Probe, || assert!(runtime.block_on(client.probe()).unwrap()));
        for (server, volume) in &volumes {
            let measures = calls.map(|call| Measure::Call(*server, call));
            time_steps(measures, || runtime.block_on(volume.call(calls)));
        }
    }
}

/// Takes each volume through its life cycle, all at once.
async fn cycle_all(volumes: &[Rc<Volume>]) {
    let mut tasks = JoinSet::new();
    for volume in volumes.iter().map(Rc::clone) {
        tasks.spawn_local(async move { volume.call(Call::CYCLE).await });
    }
    tasks.join_all().await;
}

pub fn beside_hostpath() {
    live::fill(100);
    let (runtime, tasks) = (plugin::runtime(), LocalSet::new());
    let plugins = [
        (Server::Hostpath, hostpath_driver()),
        (Server::Example, Plugin::example()),
        bare_plugin(Server::BareOnThread),
    ];
    // The hostpath driver writes all its volumes to a file in each call, so the others come later.
    for clients in [1, 32] {
        let volumes = plugins.each_ref().map(|(server, plugin)| {
            let volume = |n| Rc::new(runtime.block_on(directory_volume(*server, plugin, n)));
            (*server, (0..clients).map(volume).collect::<Vec<_>>())
        });
        for _ in rounds() {
            for (server, volumes) in &volumes {
                time_by(Measure::Cycle(*server, clients), || {
                    elapsed(|| tasks.block_on(&runtime, cycle_all(volumes)))
                });
            }
        }
    }
}

pub fn among_many_mounts() {
    let _detach = testkit::loops::Detach;
    let (runtime, (plugin, container)) = (plugin::runtime(), crowd::small_node());
    let volumes = [Kind::Directory, Kind::Ext4, Kind::Block]
        .map(|kind| (kind, runtime.block_on(Volume::create(&plugin, &format!("{kind:?}"), kind))));
    let time_all = |mounts| {
        for (kind, volume) in &volumes {
            // The first stage formats, and the first calls after a change learn the new mounts.
            runtime.block_on(volume.call(Call::ALL));
            let measures = Call::ALL.map(|call| Measure::Among(mounts, *kind, call));
            time_steps(measures, || runtime.block_on(volume.call(Call::ALL)));
        }
    };
    for _ in rounds() {
        time_all(100);
        crowd::among(10_000, || {
            time_all(10_000);
            let (_, ext4) = &volumes[1];
            runtime.block_on(ext4.call([Call::Stage]));
            let device = MountStatus::of(ext4.staging_path()).unwrap().source().unwrap();
            let resize = || Command::new("resize2fs").arg(&device).output().unwrap().status;
            container.run(|| time(Measure::Resize, || assert!(resize().success())));
            runtime.block_on(ext4.call([Call::Unstage]));
        });
    }
}
