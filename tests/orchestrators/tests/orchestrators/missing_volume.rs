//! docs/missing-volume.md in a swarm of two nodes.

use std::fs;

use nodekit_orchestrators::image::Image;
use nodekit_orchestrators::node::{Run, eventually};
use nodekit_orchestrators::page;
use testkit::Test;

use crate::deployment::with_docker;
use crate::swarm::{schedule_fix, with_shares};

/// A test's node has no overlay network.
const HOST_NETWORK: &str = "
services: {app: {stop_grace_period: 0s}}
networks: {default: {external: true, name: host}}";

pub fn tests() -> Vec<Test> {
    with_docker(testkit::tests![the_printed_fix_starts_the_task], &[])
}

fn printed(heading: &str, language: &str) -> String {
    page::blocks("missing-volume", heading, language).remove(0)
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace().filter(|word| *word != "\\")).join(" ")
}

fn the_printed_fix_starts_the_task() {
    let swarm = with_shares("democratic-csi-swarm", &["beta"]);
    let (manager, image) = (&swarm.manager, Image::busybox("example:latest"));
    swarm.engines().for_each(|engine| engine.load(&image, &["sleep", "infinity"]));
    let deploy = |compose: &str| {
        fs::write("compose.yml", compose).unwrap();
        fs::write("network.yml", HOST_NETWORK).unwrap();
        manager.sh("docker stack deploy --resolve-image never -c compose.yml -c network.yml web");
    };

    let compose = printed("Symptom", "yaml");
    deploy(&compose);
    let symptom = "no suitable node (cannot fulfill requested CSI volume mounts on 2 nodes)";
    swarm.task("web_app", |status| status["Err"] == symptom);
    schedule_fix(manager, "web_app", "volume-not-found");

    let (said, fix) = (manager.shell(&printed("Command", "sh")).attempt(), printed("Fix", "sh"));
    let (said, declaration) = (words(&said.unwrap_err()), printed("Fix", "yaml"));
    assert!(said.contains(&words(&fix)) && said.contains(&words(&declaration)), "{said}");
    manager.sh(&fix);
    swarm.exec("web_app", "echo hello >/data/traefik/configs/file").unwrap();
    assert_eq!(fs::read_to_string("shares/web_proxy/file").unwrap(), "hello\n");

    // With the declaration the file has no fault, and a task on each node shares the volume.
    deploy(&format!("{}\n{declaration}", compose.split_once("\nvolumes:").unwrap().0));
    manager.sh(&printed("Command", "sh"));
    manager.sh("docker service scale --detach web_app=2");
    for engine in swarm.engines() {
        let read = eventually("the node runs a task", || {
            let container = engine.container("com.docker.swarm.service.name", "web_app")?;
            engine.exec(&container, "cat /data/traefik/configs/file")
        });
        assert_eq!(read, "hello\n");
    }

    manager.sh("docker stack rm web; docker volume update --availability drain web_proxy");
    swarm.wait_until_unpublished("web_proxy");
    manager.sh("docker volume rm web_proxy");
    for engine in swarm.engines() {
        let list = "docker volume ls --quiet; ls shares
            find /var/lib/docker/plugins/*/{propagated-mount,rootfs/data/staged} -mindepth 1";
        eventually("nothing of the volume is left", || {
            let left = engine.sh(list);
            if left.is_empty() { Ok(()) } else { Err(left) }
        });
    }
}
