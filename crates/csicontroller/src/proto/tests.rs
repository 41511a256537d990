//! Checks every field's number and type. `encodings.txt` has these same messages as Google's
//! protobuf library for Python encoded them, from the specification's `csi.proto`.

use csinode::{AccessMode, Capability};
use prost::Message;

use super::*;
use crate::ControllerCapability;

#[test]
fn messages_are_encoded_as_the_specification_has_them() {
    let mut recorded: Vec<_> = include_str!("encodings.txt").lines().map(str::to_owned).collect();
    let mut check = |name: &str, bytes: Vec<u8>| {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(format!("{name} {hex}"), recorded.remove(0));
    };
    macro_rules! check {
        ($name:ident = $message:expr) => { check(stringify!($name), $message.encode_to_vec()) };
        ($name:ident { $($field:ident: $value:expr),* }) => {
            check!($name = $name { $($field: $value.into()),* })
        };
    }
    let map = |key: &str| Map::from([(key.into(), "1".into())]);
    let block = Capability::block(AccessMode::SingleNodeWriter);
    let (one, range) = (|| VolumeCapability::from(&block), crate::CapacityRange::new(1, 2));
    let create = CreateRequest::new("n", block.clone())
        .with_capacity_range(range)
        .with_parameters(map("p"))
        .with_source(ContentSource::Snapshot("i".into()))
        .with_requisite(map("r"))
        .with_preferred(map("f"))
        .with_mutable_parameters(map("m"));
    let volume = crate::Volume::new("v", 3)
        .with_context(map("c"))
        .with_source(ContentSource::Volume("o".into()))
        .with_topology(map("t"));
    let snapshot = crate::Snapshot::new("i", "v", 3, SystemTime::UNIX_EPOCH + Duration::new(4, 5));
    let by_id = ById { id: "v".into(), secrets: map("s") };

    check!(CreateVolumeRequest = CreateVolumeRequest::new(&create, map("s")));
    check!(
        ControllerGetVolumeResponse =
            OneVolume { status: Some(Empty::default()), ..(&volume).into() }
    );
    check!(ListVolumesRequest { max_entries: 1, starting_token: "t" });
    check!(ListVolumesResponse { entries: [(&volume).into()], next_token: "t" });
    check!(DeleteVolumeRequest = by_id);
    check!(DeleteSnapshotRequest = by_id);
    check!(GetSnapshotRequest = by_id);
    check!(ControllerPublishVolumeRequest {
        volume_id: "v",
        node_id: "n",
        volume_capability: one(),
        readonly: true,
        secrets: map("s"),
        volume_context: map("c")
    });
    check!(ControllerPublishVolumeResponse = Pairs { pairs: map("c") });
    check!(ControllerUnpublishVolumeRequest { volume_id: "v", node_id: "n", secrets: map("s") });
    check!(ValidateVolumeCapabilitiesRequest {
        volume_id: "v",
        volume_capabilities: [one()],
        secrets: map("s")
    });
    check!(ValidateVolumeCapabilitiesResponse {
        confirmed: Confirmed { volume_capabilities: vec![one()] },
        message: "m"
    });
    check!(ControllerModifyVolumeRequest {
        volume_id: "v",
        secrets: map("s"),
        mutable_parameters: map("m")
    });
    check!(GetCapacityRequest {
        volume_capabilities: [one()],
        parameters: map("p"),
        accessible_topology: Pairs { pairs: map("t") }
    });
    check!(GetCapacityResponse { available_capacity: 3 });
    check!(ControllerExpandVolumeRequest {
        volume_id: "v",
        capacity_range: CapacityRange::from(range),
        secrets: map("s"),
        volume_capability: one()
    });
    check!(ControllerExpandVolumeResponse { capacity_bytes: 3, node_expansion_required: true });
    check!(CreateSnapshotRequest {
        source_volume_id: "v",
        name: "n",
        secrets: map("s"),
        parameters: map("p")
    });
    check!(ListSnapshotsRequest {
        max_entries: 1,
        starting_token: "t",
        source_volume_id: "v",
        snapshot_id: "i",
        secrets: map("s")
    });
    check!(ListSnapshotsResponse { entries: [(&snapshot).into()], next_token: "t" });
    check!(ControllerGetCapabilitiesResponse {
        capabilities: [(ControllerCapability::GetSnapshot as i32).into()]
    });
    assert_eq!(recorded, [""; 0]);
    assert_eq!(OneVolume::from(&volume).read().unwrap(), volume);
    assert_eq!(OneSnapshot::from(&snapshot).read().unwrap(), snapshot);
}
