//! What orchestrators send, and what a driver gets to see and decide, on a simulated machine.

use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use csinode::*;
use rstest::rstest;
use testkit::after;

const TOKENS: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// A driver for shares that records its calls.
#[derive(Default)]
struct Recorder {
    attached: Mutex<Vec<Request>>,
    detached: Mutex<Vec<String>>,
    /// The password with which it stages again.
    own_password: Option<&'static str>,
}

fn share(id: &str) -> Source {
    Source::Share(Share::new("fuse.store", format!("store:{id}")))
}

impl Driver for Recorder {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        if request.secret("password").is_some_and(|it| *it.expose() == "expired") {
            return Err(Error::new(ErrorKind::Unauthenticated, "the store refuses expired"));
        }
        self.attached.lock().unwrap().push(request.clone());
        Ok(share(request.volume_id()))
    }

    fn locate(&self, id: &str, _: Instant) -> Result<Location> {
        Ok(Location::Attached(share(id)))
    }

    fn detach(&self, id: &str, _: Instant) -> Result<()> {
        self.detached.lock().unwrap().push(id.to_owned());
        Ok(())
    }

    fn restage(&self, publish: &Request, _: Instant) -> Result<Option<Request>> {
        Ok(self.own_password.map(|it| publish.clone().secrets([("password", it)])))
    }

    fn health(&self, id: &str, _: &Path, _: Instant) -> Result<Option<Finding>> {
        Ok((id == "full").then(|| Finding::new(Severity::Error, "cache-full", "the cache is full")))
    }
}

/// A driver with the default `restage`.
struct Plain;

impl Driver for Plain {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        Ok(if request.volume_id() == "disk" {
            Source::device("/dev/vdb")
        } else {
            share(request.volume_id())
        })
    }
}

fn request(id: &str) -> Request {
    Request::new(id, Capability::mount(AccessMode::SingleNodeWriter)).staging_path("/s")
}

/// Stages the volume, kills its mount, and publishes it.
fn publish_after_death<D: Driver>(driver: D, publish: &Request) -> (Node<D>, Result<Success>) {
    let machine = Simulator::new();
    let node = machine.node(driver);
    let never_staged = node.publish(publish, "/t", after(60.0)).unwrap_err();
    assert_eq!(never_staged.finding().unwrap().code(), "not-staged");
    node.stage(&request(publish.volume_id()), "/s", after(60.0)).unwrap();
    machine.kill(&machine.source_at("/s").unwrap());
    let broken = node.broken_volumes(after(60.0), |_, _| Some("v".to_owned())).unwrap();
    assert!(broken["v"].find("mount-broken").is_some());
    let result = node.publish(publish, "/t", after(60.0));
    assert!(!machine.is_read_only("/s"));
    (node, result)
}

#[rstest]
#[case(request("v"), true)]
#[case(request("v").read_only(true), true)]
#[case(request("v").secrets([("password", "of the pod")]), false)]
#[case(request("v").volume_context([(TOKENS, "{}")]), false)]
#[case(request("disk"), false)]
fn by_default_no_workloads_credentials_stage_a_volume(
    #[case] publish: Request,
    #[case] heals: bool,
) {
    let code = publish_after_death(Plain, &publish).1.err().map(|it| it.finding().unwrap().code());
    assert_eq!(code, (!heals).then_some("mount-broken"));
}

#[test]
fn a_driver_chooses_the_secrets_of_the_second_stage() {
    let publish = request("v").secrets([("password", "of the pod")]);
    let with = |own_password| {
        publish_after_death(Recorder { own_password, ..Recorder::default() }, &publish)
    };
    assert_eq!(with(None).1.unwrap_err().kind(), ErrorKind::Precondition);
    let error = with(Some("expired")).1.unwrap_err().to_string();
    assert!(error.ends_with("the store refuses ***"), "{error}");
    let (node, result) = with(Some("of the node"));
    assert!(result.unwrap().outcome().is_changed());
    let stage = node.driver().attached.lock().unwrap().pop().unwrap();
    assert_eq!(*stage.secret("password").unwrap().expose(), "of the node");
    assert_eq!((stage.staging_target_path(), stage.target_path()), (Some("/s".as_ref()), None));
}

#[test]
fn one_node_serves_inline_and_staged_volumes() {
    let (machine, deadline) = (Simulator::new(), after(60.0));
    let context = [
        ("csi.storage.k8s.io/ephemeral", "true"),
        ("csi.storage.k8s.io/pod.name", "web-0"),
        ("csi.storage.k8s.io/pod.namespace", "shop"),
        ("csi.storage.k8s.io/pod.uid", "1234"),
        ("csi.storage.k8s.io/serviceAccount.name", "default"),
    ];
    let inline =
        request("i").staging_path("").volume_context(context.into_iter().chain([(TOKENS, "{}")]));
    let inline = inline.publish_context([("lun", "3")]).secrets([("b", "1"), ("a", "2")]);
    let node = machine.node(Recorder::default());
    assert_eq!(node.publish(&inline, "/i", deadline).unwrap_err().kind(), ErrorKind::Precondition);

    let node = node.inline_volumes(true);
    assert!(node.publish(&request("v").staging_path(""), "/t", deadline).is_err());
    node.publish(&inline, "/i", deadline).unwrap();
    let seen = node.driver().attached.lock().unwrap().pop().unwrap();
    assert!(seen.is_inline() && seen.attributes().eq(context) && seen.secret_keys().eq(["a", "b"]));
    assert!(
        seen.publish_attributes().eq([("lun", "3")]) && seen.target_path() == Some("/i".as_ref())
    );
    let pod = seen.pod().unwrap();
    assert_eq!(
        [pod.namespace(), pod.name(), pod.uid(), pod.service_account()],
        ["shop", "web-0", "1234", "default"]
    );

    node.stage(&request("v"), "/s", deadline).unwrap();
    node.publish(&request("v"), "/t", deadline).unwrap();
    node.unpublish("v", "/t", deadline).unwrap();
    node.unpublish("i", "/i", deadline).unwrap();
    assert_eq!(*node.driver().detached.lock().unwrap(), ["i"]);
    assert_eq!(machine.mounts(), [Path::new("/s")]);
}

#[test]
fn the_drivers_view_of_health_comes_with_the_usage() {
    let (node, deadline) = (Simulator::new().node(Recorder::default()), after(60.0));
    node.stage(&request("full"), "/s", deadline).unwrap();
    let stats = node.stats("full", "/s", deadline).unwrap();
    assert!(stats.bytes().is_some() && stats.finding().unwrap().code() == "cache-full");
}

#[test]
fn a_share_keeps_its_auto_traits() {
    fn require<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    require::<Share>();
}
