//! Each line of `swarm-volumes.jsonl` holds flags or a compose file, and under `expect` what they
//! give. `error` is a finding's code.

use csiswarm::{Compose, Report, Severity, Volume};
use serde_json::Value;

use crate::json;

#[test]
fn every_vector_holds() {
    let vectors: Vec<_> = include_str!("../data/swarm-volumes.jsonl").lines().map(json).collect();
    assert_eq!(vectors.len(), 12);
    for vector in vectors {
        let (volume, report, mounts) = match vector["args"].as_array() {
            Some(args) => match Volume::from_flags(args.iter().map(|it| it.as_str().unwrap())) {
                Ok((volume, report)) => (Some(volume), report, Value::Null),
                Err(error) => (None, Report::from_iter(error.finding().cloned()), Value::Null),
            },
            None => {
                let file = Compose::parse(vector["compose"].to_string().as_bytes()).unwrap();
                let plan = file.stack(vector["stack"].as_str().unwrap()).plan().unwrap();
                let mounts = plan.mounts().iter().map(|mount| json(mount.to_body())).collect();
                (plan.volumes().first().cloned(), plan.report().clone(), mounts)
            }
        };
        let body = volume.as_ref().map_or(Value::Null, |volume| json(volume.to_body()));
        let error = report.findings().iter().find(|it| it.severity() == Severity::Error);
        let mode = volume.map(|volume| volume.capability().access_mode().to_string());
        let expect = vector["expect"].as_object().unwrap();
        for (key, expected) in expect {
            let found = match key.as_str() {
                "spec" => body["ClusterVolumeSpec"].clone(),
                "volume_name" => body["Name"].clone(),
                "mounts" => mounts.clone(),
                "error" => error.map(|finding| finding.code()).into(),
                "csi_access_mode" => mode.as_ref().unwrap().replace('-', "_").to_uppercase().into(),
                "schedulable" => report.find("volume-is-read-only").is_none().into(),
                other => panic!("no check for {other}"),
            };
            assert_eq!(&found, expected, "{key} of {}", vector["name"]);
        }
        let is_faulty = expect.contains_key("error") || expect.contains_key("schedulable");
        assert_eq!(error.is_some(), is_faulty, "{}: {report}", vector["name"]);
    }
}
