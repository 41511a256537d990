//! The controller service.

use std::fs;
use std::time::Duration;

use csicontroller::{CapacityRange, ContentSource, CreateRequest, PublishRequest};
use csinode::grpc::tonic::Code;
use csinode::{AccessMode, Capability};
use testkit::{Bindfs, Need, Test};

use crate::client::{Client, Kind, MIB, at_least};
use crate::plugin::Plugin;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        sizes_fit_the_range_and_the_filesystem,
        what_cannot_be_made_is_refused,
        no_name_or_id_leads_out_of_the_data_directory,
        a_protected_or_published_volume_is_not_deleted,
        a_data_directory_of_an_earlier_release_opens_whole,
        a_data_directory_that_has_gone_is_not_read_as_empty,
        a_repeated_create_confirms_no_protection_that_is_missing,
        pages_go_on_after_a_deletion,
        a_volume_on_a_hung_server_holds_up_no_other: [Need::Fuse, Need::Program("bindfs")],
        a_deep_tree_is_deleted_with_few_descriptors,
        a_deletion_enters_no_mount_and_follows_no_link,
    ]
}

fn start() -> (Plugin, Client) {
    Plugin::with_client(&[])
}

fn sizes_fit_the_range_and_the_filesystem() {
    let (_plugin, client) = start();
    let size = |name, kind, required, limit| {
        let request =
            Kind(kind).request(name).with_capacity_range(CapacityRange::new(required, limit));
        client.create(request).map(|it| it.capacity_bytes()).map_err(|status| status.code())
    };
    assert_eq!(size("a", "block", MIB + 1, 0), Ok(2 * MIB));
    assert_eq!(size("a", "block", 1, 0), Ok(2 * MIB));
    assert_eq!(size("a", "block", 3 * MIB, 0), Err(Code::AlreadyExists));
    assert_eq!(size("a", "directory", 1, 0), Err(Code::AlreadyExists));
    assert_eq!(size("b", "xfs", 1, 0), Ok(300 * MIB));
    assert_eq!(size("c", "xfs", 1, 100 * MIB), Err(Code::OutOfRange));
    assert_eq!(size("c", "ext4", 0, 100 * MIB + 5), Ok(100 * MIB));
    assert_eq!(size("d", "ext4", i64::MAX.unsigned_abs(), 0), Err(Code::OutOfRange));

    let id = client.volume(Kind("ext4"), "e");
    assert_eq!(client.grow(&id, 32 * MIB).unwrap().capacity_bytes(), 32 * MIB);
    assert_eq!(client.grow(&id, MIB).unwrap().capacity_bytes(), 32 * MIB, "it never shrinks");
}

fn what_cannot_be_made_is_refused() {
    let (_plugin, client) = start();
    let refusal = |request| client.create(request).unwrap_err().code();
    let request = || Kind("directory").request("v");
    let invalid = [
        Kind("directory").request(""),
        Kind("zfs").request("v"),
        request().with_capability(Kind("block").capability()),
        request().with_capability(Capability::mount(AccessMode::MultiNodeMultiWriter)),
        request().with_parameters([("knid", "image")]),
        request().with_mutable_parameters([("protected", "perhaps")]),
    ];
    assert_eq!(invalid.map(refusal), [Code::InvalidArgument; 6]);
    let elsewhere = refusal(request().with_requisite([("nodekit-csi/node", "n2")]));
    assert_eq!(elsewhere, Code::ResourceExhausted);
    assert_eq!(fs::read_dir("data").unwrap().count(), 0);
}

fn no_name_or_id_leads_out_of_the_data_directory() {
    let (_plugin, client) = start();
    fs::create_dir("outside").unwrap();
    fs::write("outside/image", "precious").unwrap();
    let id = client.volume(Kind("block"), "../outside");
    assert!(fs::exists(format!("data/{id}/image")).unwrap());
    assert_eq!(client.grow("../outside", MIB).unwrap_err().code(), Code::NotFound);
    client.delete("../outside").unwrap();
    assert_eq!(fs::read("outside/image").unwrap(), b"precious");
}

fn a_protected_or_published_volume_is_not_deleted() {
    let ((_plugin, client), block) =
        (Plugin::with_client(&["--controller-publish"]), Kind("block"));
    let volume =
        client.create(block.request("v").with_mutable_parameters([("protected", " True")]));
    let id = volume.as_ref().unwrap().id();
    let refusal =
        || client.delete(id).map_err(|it| (it.code(), it.message().to_owned())).unwrap_err();
    assert!(matches!(refusal(), (Code::FailedPrecondition, why) if why.contains("is protected")));
    client.call(async |it| it.modify_volume(id, [("protected", "false")]).await).unwrap();
    let request = PublishRequest::new(id, "n1", block.capability()).with_read_only(true);
    client.call(async |it| it.publish_volume(&request).await).unwrap();
    fs::create_dir("s").unwrap();
    let writer = client.stage(id, block, &testkit::scratch().join("s")).unwrap_err();
    assert!(writer.message().contains("published to this node read-only"), "{writer}");
    client.call(async |it| it.unpublish_volume(id, Some("n2")).await).unwrap();
    assert!(matches!(refusal(), (Code::FailedPrecondition, why) if why.contains("is published")));
    client.call(async |it| it.unpublish_volume(id, None).await).unwrap();
    client.delete(id).unwrap();
    assert_eq!(fs::read_dir("data").unwrap().count(), 0);
}

/// Every release has written this layout, and the leftovers of killed calls beside it.
fn a_data_directory_of_an_earlier_release_opens_whole() {
    // The names are `a` and `b`.
    let (a, b) = ("ca978112ca1bbdcafac231b39a23dc4d", "3e23e8160039594a33894f6564e1b134");
    testkit::sh(&format!(
        "mkdir -p data/{a} data/{b}/files data/{a}.new data/{b}.old/files; cd data
         echo blocks >{a}/image; truncate -s 16M {a}/image {a}.new/image
         echo text >{b}/files/file; truncate -s 32M {b}/capacity"
    ));
    let (_plugin, client) = start();
    let listed = client.call(async |it| it.list_volumes(0, "").await).unwrap();
    let repeated = [Kind("directory").request("b"), Kind("block").request("a")];
    assert_eq!(listed.entries(), repeated.map(|request| client.create(request).unwrap()));
    let sizes = listed.entries().iter().map(|it| (it.id(), it.capacity_bytes() / MIB));
    assert_eq!(sizes.collect::<Vec<_>>(), [(b, 32), (a, 16)]);
    for (id, file) in [(a, "image"), (b, "files/file")] {
        let request = CreateRequest::new(file, Kind("directory").capability());
        let clone = client.create(request.with_source(ContentSource::Volume(id.into()))).unwrap();
        testkit::sh(&format!("cmp data/{id}/{file} data/{}/{file}", clone.id()));
        client.delete(id).and_then(|()| client.delete(clone.id())).unwrap();
    }
    assert_eq!(fs::read_dir("data").unwrap().count(), 0);
}

fn a_data_directory_that_has_gone_is_not_read_as_empty() {
    testkit::sh("mkdir disk data away; mount -t tmpfs tmpfs disk");
    let cases = [
        ("mount --bind disk data", "umount -l data", "mount --bind disk data"),
        ("umount -l data", "mv data away", "mv away/data ."),
    ];
    for (prepare, lose, restore) in cases {
        testkit::sh(prepare);
        let (_plugin, client) = start();
        let id = client.volume(Kind("directory"), "v");
        let staging = client.mount(&id, Kind("directory"), "staging");
        testkit::sh(lose);
        let answers = [
            client.probe().map(drop),
            client.delete(&id),
            client.create(Kind("directory").request("v")).map(drop),
            client.call(async |it| it.get_volume(&id).await).map(drop),
            client.call(async |it| it.list_volumes(0, "").await).map(drop),
        ];
        for status in answers.map(Result::unwrap_err) {
            assert_eq!(status.code(), Code::FailedPrecondition, "{status}");
            assert!(status.message().contains("cannot use the data directory"), "{status}");
        }
        client.unstage(&id, &staging).unwrap();
        fs::remove_dir(staging).unwrap();
        testkit::sh(restore);
        assert!(client.probe().unwrap());
        client.call(async |it| it.get_volume(&id).await).unwrap();
    }
}

fn a_repeated_create_confirms_no_protection_that_is_missing() {
    let (_plugin, client) = start();
    let create = |value| {
        let request = Kind("directory").request("v");
        client.create(request.with_mutable_parameters([("protected", value)]))
    };
    assert_eq!(create("false").unwrap(), create("false").unwrap());
    assert_eq!(create("true").unwrap_err().code(), Code::AlreadyExists);
}

fn pages_go_on_after_a_deletion() {
    let (_plugin, client) = start();
    let mut ids = ["a", "b", "c", "d"].map(|name| client.volume(Kind("directory"), name));
    ids.sort();
    let page = |token: &str| {
        let page = client.call(async |it| it.list_volumes(2, token).await).unwrap();
        let ids = page.entries().iter().map(|volume| volume.id().to_owned());
        (ids.collect::<Vec<_>>(), page.next_token().map(str::to_owned))
    };
    let (first, token) = page("");
    assert_eq!(first, ids[..2]);
    client.delete(&ids[2]).unwrap();
    assert_eq!(page(&token.unwrap()), (ids[3..].to_vec(), None));
}

fn a_deep_tree_is_deleted_with_few_descriptors() {
    let (plugin, client) = start();
    let id = client.volume(Kind("directory"), "v");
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
    let id = client.volume(Kind("directory"), "v");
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
    let id = client.volume(Kind("block"), "hung");
    fs::rename(format!("data/{id}"), "real").unwrap();
    let server = Bindfs::uncached("real", format!("data/{id}"));
    server.stop();
    let soon = Duration::from_millis(300);
    client.give_up(soon, async |it| it.create_volume(&request()).await);
    client.give_up(soon, async |it| it.expand_volume(&id, at_least(32 * MIB)).await);
    let other = client.volume(Kind("block"), "other");
    client.grow(&other, 32 * MIB).unwrap();
    client.delete(&other).unwrap();
}
