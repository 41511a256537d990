//! The controller service.

use std::fs;
use std::time::Duration;

use csinode::grpc::proto::*;
use csinode::{AccessMode, Capability};
use testkit::{Bindfs, Need, Test};
use tonic::Code;

use crate::client::{Client, Kind, MIB, at_least, message};
use crate::messages::*;
use crate::plugin::{self, Plugin};

pub fn tests() -> Vec<Test> {
    testkit::tests![
        sizes_fit_the_range_and_the_filesystem,
        what_cannot_be_made_is_refused,
        no_name_or_id_leads_out_of_the_data_directory,
        pages_go_on_after_a_deletion,
        a_volume_on_a_hung_server_holds_up_no_other: [Need::Fuse, Need::Program("bindfs")],
        a_deep_tree_is_deleted_with_few_descriptors,
        a_deletion_enters_no_mount_and_follows_no_link,
    ]
}

fn start() -> (Plugin, Client) {
    (Plugin::start(&[]), Client::new(plugin::socket()))
}

fn sizes_fit_the_range_and_the_filesystem() {
    let (_plugin, client) = start();
    let size = |name, kind, required: i64, limit: i64| {
        let range = message!(CapacityRange { required_bytes: required, limit_bytes: limit });
        let request =
            CreateVolumeRequest { capacity_range: Some(range), ..Kind(kind).request(name) };
        client.create(request).map(|it| it.capacity_bytes).map_err(|status| status.code())
    };
    assert_eq!(size("a", "block", MIB + 1, 0), Ok(2 * MIB));
    assert_eq!(size("a", "block", 1, 0), Ok(2 * MIB));
    assert_eq!(size("a", "block", 3 * MIB, 0), Err(Code::AlreadyExists));
    assert_eq!(size("a", "directory", 1, 0), Err(Code::AlreadyExists));
    assert_eq!(size("b", "xfs", 1, 0), Ok(300 * MIB));
    assert_eq!(size("c", "xfs", 1, 100 * MIB), Err(Code::OutOfRange));
    assert_eq!(size("c", "ext4", 0, 100 * MIB + 5), Ok(100 * MIB));
    assert_eq!(size("d", "ext4", i64::MAX, 0), Err(Code::OutOfRange));
    assert_eq!(size("d", "ext4", -1, 0), Err(Code::InvalidArgument));

    let id = client.create(Kind("ext4").request("e")).unwrap().volume_id;
    assert_eq!(client.grow(&id, 32 * MIB).unwrap().capacity_bytes, 32 * MIB);
    assert_eq!(client.grow(&id, MIB).unwrap().capacity_bytes, 32 * MIB, "it never shrinks");
}

fn what_cannot_be_made_is_refused() {
    let (_plugin, client) = start();
    let refusal = |change: fn(&mut CreateVolumeRequest)| {
        let mut request = Kind("directory").request("v");
        change(&mut request);
        client.create(request).unwrap_err().code()
    };
    let invalid: [fn(&mut CreateVolumeRequest); 6] = [
        |it| it.name.clear(),
        |it| it.volume_capabilities.clear(),
        |it| it.volume_capabilities = vec![Kind("block").capability()],
        |it| {
            it.volume_capabilities =
                vec![(&Capability::mount(AccessMode::MultiNodeMultiWriter)).into()]
        },
        |it| it.parameters = [("knid".to_owned(), "image".to_owned())].into(),
        |it| it.volume_content_source = Some(Empty::default()),
    ];
    assert_eq!(invalid.map(refusal), [Code::InvalidArgument; 6]);
    let elsewhere = refusal(|it| {
        let segments = [("nodekit-csi/node".to_owned(), "n2".to_owned())];
        let requisite = vec![message!(Topology { segments: segments })];
        it.accessibility_requirements = Some(TopologyRequirement { requisite });
    });
    assert_eq!(elsewhere, Code::ResourceExhausted);
    assert_eq!(fs::read_dir("data").unwrap().count(), 0);
}

fn no_name_or_id_leads_out_of_the_data_directory() {
    let (_plugin, client) = start();
    fs::create_dir("outside").unwrap();
    fs::write("outside/image", "precious").unwrap();
    let id = client.create(Kind("block").request("../outside")).unwrap().volume_id;
    assert!(fs::exists(format!("data/{id}/image")).unwrap());
    assert_eq!(client.grow("../outside", MIB).unwrap_err().code(), Code::NotFound);
    client.delete("../outside").unwrap();
    assert_eq!(fs::read("outside/image").unwrap(), b"precious");
}

fn pages_go_on_after_a_deletion() {
    let (_plugin, client) = start();
    let create = |name| {
        let request = CreateVolumeRequest {
            capacity_range: Some(at_least(1)),
            ..Kind("directory").request(name)
        };
        client.create(request).unwrap().volume_id
    };
    let mut ids = ["a", "b", "c", "d"].map(create);
    ids.sort();
    let page = |starting_token| {
        let request = ListVolumesRequest { max_entries: 2, starting_token };
        let page: ListVolumesResponse = client.call("Controller/ListVolumes", request).unwrap();
        let ids = page.entries.into_iter().map(|entry| entry.volume.unwrap().volume_id);
        (ids.collect::<Vec<_>>(), page.next_token)
    };
    let (first, token) = page(String::new());
    assert_eq!(first, ids[..2]);
    client.delete(&ids[2]).unwrap();
    assert_eq!(page(token), (ids[3..].to_vec(), String::new()));
}

fn a_deep_tree_is_deleted_with_few_descriptors() {
    let (plugin, client) = start();
    let id = client.create(Kind("directory").request("v")).unwrap().volume_id;
    std::env::set_current_dir(format!("data/{id}/files")).unwrap();
    for _ in 0..20_000 {
        fs::write("file", "").and_then(|()| fs::create_dir("d")).unwrap();
        std::env::set_current_dir("d").unwrap();
    }
    std::env::set_current_dir(testkit::scratch()).unwrap();
    plugin.limit_descriptors(plugin.descriptors() + 10);
    client.delete(&id).unwrap();
    assert_eq!(fs::read_dir("data").unwrap().count(), 0);
}

fn a_deletion_enters_no_mount_and_follows_no_link() {
    let (_plugin, client) = start();
    let id = client.create(Kind("directory").request("v")).unwrap().volume_id;
    testkit::sh(&format!(
        "mkdir -p outside data/{id}/files/a/m; touch outside/precious
         ln -s $PWD/outside data/{id}/files/link; mount --bind outside data/{id}/files/a/m"
    ));
    let refusal = client.delete(&id).unwrap_err();
    assert!(refusal.message().contains("the entry m, which is a mount point"), "{refusal}");
    testkit::sh(&format!("umount data/{id}.old/files/a/m"));
    client.delete(&id).unwrap();
    assert!(fs::exists("outside/precious").unwrap() && fs::read_dir("data").unwrap().count() == 0);
}

fn a_volume_on_a_hung_server_holds_up_no_other() {
    let ((_plugin, client), request) = (start(), || Kind("block").request("hung"));
    let id = client.create(request()).unwrap().volume_id;
    fs::rename(format!("data/{id}"), "real").unwrap();
    let server = Bindfs::uncached("real", format!("data/{id}"));
    server.stop();
    let impatient = Client::new(plugin::socket()).with_timeout(Duration::from_millis(300));
    assert!(impatient.create(request()).is_err() && impatient.grow(&id, 32 * MIB).is_err());
    let other = client.create(Kind("block").request("other")).unwrap().volume_id;
    client.grow(&other, 32 * MIB).unwrap();
    client.delete(&other).unwrap();
}
