//! Each line of `csi-paths.jsonl` holds a layout's inputs and its paths. A null path does not exist
//! in that case, and `*_fits` says whether a socket's path is short enough.

use std::collections::BTreeMap;

use csipath::{Endpoint, ErrorKind, HostPath, PluginPath, Report, kubelet, nomad, swarm};
use serde_json::{Value, json};

type Built = BTreeMap<&'static str, Value>;

fn shown(path: csipath::Result<impl ToString>) -> Value {
    json!(path.unwrap().to_string())
}

fn fits(report: &Report) -> Value {
    json!(report.find("socket-path-too-long").is_none())
}

fn build_nomad(version: &str, inputs: &Value) -> Built {
    let text = |key: &str| inputs[key].as_str().unwrap();
    let default_state = format!("{}/client", text("data_dir"));
    let state = inputs["state_dir"].as_str().unwrap_or(&default_state);
    let mut layout =
        nomad::Layout::new(state, text("plugin_type").parse().unwrap(), text("plugin_id"))
            .and_then(|layout| layout.plugin_alloc(text("plugin_alloc_id")))
            .unwrap()
            .version(version.parse().unwrap())
            .mount_dir(text("mount_dir").parse().unwrap());
    if let Some(base) = inputs["stage_publish_base_dir"].as_str() {
        layout = layout.stage_publish_base_dir(base.parse().unwrap());
    }
    let (access_type, mode) = (text("attachment_mode").parse(), text("access_mode").parse());
    let usage = nomad::Usage::new(access_type.unwrap(), mode.unwrap(), inputs["read_only"] == true);
    let usage = usage.unwrap();
    let target = layout.target(text("alloc_id"), text("volume_id"), usage).unwrap();
    let staging = layout.staging(text("namespace"), text("volume_id"), usage).unwrap();
    let if_staged = |path| if inputs["stages"] == true { path } else { Value::Null };
    assert_eq!(layout.to_plugin(&layout.to_host(&target).unwrap()).unwrap(), target);
    let endpoint = layout.endpoint().unwrap();
    match endpoint.to_host(&layout.required_binds()) {
        Ok(socket) => assert_eq!(socket, layout.host_socket().unwrap()),
        Err(error) => assert_eq!(error.kind(), ErrorKind::TooLarge),
    }
    assert_eq!(json!(endpoint.to_host(&layout.required_binds()).is_ok()), fits(&layout.check()));
    Built::from([
        ("staging_host", if_staged(shown(layout.to_host(&staging)))),
        ("staging_plugin", if_staged(shown(Ok(staging)))),
        ("target_host", shown(layout.to_host(&target))),
        ("target_plugin", shown(Ok(target))),
        ("socket_host", shown(layout.host_socket())),
        ("socket_plugin", shown(Ok(endpoint.path()))),
        ("socket_host_fits", fits(&layout.check())),
    ])
}

fn build_kubelet(version: &str, inputs: &Value) -> Built {
    let text = |key: &str| inputs[key].as_str().unwrap_or("absent");
    let (pod, volume, handle) = (text("pod_uid"), text("volume_name"), text("volume_handle"));
    let layout = kubelet::Layout::new(text("root"), text("driver")).unwrap();
    let layout = layout.version(version.parse().unwrap());
    let (staging, target, vol_data) = match text("volume_mode").parse().unwrap() {
        csipath::AccessType::Block => (
            layout.block_staging(volume),
            layout.block_target(pod, volume),
            layout.block_vol_data(volume),
        ),
        csipath::AccessType::Mount => (
            layout.staging(volume, handle),
            layout.target(pod, volume),
            layout.target_vol_data(pod, volume),
        ),
    };
    let (staging, target) = (staging.unwrap(), target.unwrap());
    assert_eq!(csipath::parse(&target)[0].vol_data(), vol_data.clone().ok());
    let if_staged = |path| if inputs["ephemeral"] == true { Value::Null } else { path };
    let index = inputs["mount_index"].as_u64().unwrap_or(0) as u32;
    let attachment = kubelet::attachment_id(handle, text("driver"), text("node_name"));
    Built::from([
        ("staging_host", if_staged(shown(layout.to_host(&staging)))),
        ("staging_plugin", if_staged(shown(Ok(staging)))),
        ("target_host", shown(layout.to_host(&target))),
        ("target_plugin", shown(Ok(target))),
        ("vol_data", shown(vol_data)),
        ("staging_vol_data", shown(layout.staging_vol_data(volume, handle))),
        ("global_map", shown(layout.device_map(pod, volume))),
        ("pod_device_link", shown(layout.device_link(pod, volume))),
        ("subpath", shown(layout.sub_path(pod, volume, text("container"), index))),
        ("attachment_id", json!(attachment)),
        ("volume_handle", json!(kubelet::inline_volume_handle(pod, volume))),
        ("registration_socket_host", shown(Ok(layout.registration_socket()))),
        ("registration_socket_fits", fits(&layout.check())),
    ])
}

fn build_swarm(inputs: &Value) -> Built {
    let text = |key: &str| inputs[key].as_str().unwrap();
    let layout = swarm::Layout::new(text("data_root"), text("plugin_id"))
        .and_then(|layout| layout.socket_name(text("socket_name")))
        .unwrap()
        .propagated_mount(text("propagated_mount").parse().unwrap());
    let on_host = |path: &PluginPath| json!(layout.to_host(path).ok().map(|it| it.to_string()));
    let staging = layout.staging(text("swarm_volume_id")).unwrap();
    let target = layout.target(text("swarm_volume_id")).unwrap();
    Built::from([
        ("staging_host", on_host(&staging)),
        ("staging_plugin", shown(Ok(staging))),
        ("target_host", on_host(&target)),
        ("target_plugin", shown(Ok(target))),
        ("socket_host", shown(layout.host_socket())),
        (
            "socket_plugin",
            shown(layout.endpoint().as_ref().map(Endpoint::path).map_err(Clone::clone)),
        ),
        ("socket_host_fits", fits(&layout.check())),
    ])
}

fn vectors() -> Vec<Value> {
    let lines = include_str!("csi-paths.jsonl").lines();
    let vectors: Vec<_> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(vectors.len(), 27);
    vectors
}

#[test]
fn every_path_is_built() {
    for vector in vectors() {
        let (version, inputs) = (vector["version"].as_str().unwrap(), &vector["inputs"]);
        let built = match vector["orchestrator"].as_str().unwrap() {
            "nomad" => build_nomad(version, inputs),
            "kubelet" => build_kubelet(version, inputs),
            _ => build_swarm(inputs),
        };
        for (key, expected) in vector["paths"].as_object().unwrap() {
            assert_eq!(&built[key.as_str()], expected, "{key} of {}", vector["name"]);
        }
    }
}

#[test]
fn every_path_parses_and_the_correct_result_comes_first() {
    for vector in vectors() {
        let inputs = vector["inputs"].as_object().unwrap();
        for (key, path) in vector["paths"].as_object().unwrap() {
            let Some(Ok(path)) = path.as_str().map(HostPath::new) else { continue };
            let results = csipath::parse(&path);
            let parsed = results.first().unwrap_or_else(|| panic!("{path} does not parse"));
            let role = match key.trim_end_matches("_host").trim_end_matches("_plugin") {
                "vol_data" | "staging_vol_data" => "vol-data",
                "global_map" => "device-map",
                "pod_device_link" => "device-link",
                "subpath" => "sub-path",
                "registration_socket" => "registration",
                role => role,
            };
            assert_eq!(parsed.orchestrator().as_str(), vector["orchestrator"], "{path}");
            assert_eq!((parsed.role().as_str(), parsed.remainder()), (role, None), "{path}");
            if vector["name"] == "kubelet-driver-named-pv" && key.starts_with("staging") {
                assert_eq!(results[1].plugin(), Some("pv"));
                continue;
            }
            for (part, keys) in [
                (parsed.volume(), &["volume_id", "volume_name", "swarm_volume_id"][..]),
                (parsed.plugin(), &["plugin_id", "driver"]),
                (parsed.workload(), &["alloc_id", "plugin_alloc_id", "pod_uid"]),
                (parsed.namespace(), &["namespace"]),
            ] {
                let is_input = |part| keys.iter().any(|key| inputs.get(*key) == Some(&json!(part)));
                assert!(part.is_none_or(is_input), "{part:?} in {path}");
            }
        }
    }
}
