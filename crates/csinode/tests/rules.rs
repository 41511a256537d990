//! The node's rules on a simulated machine, as a driver's author would test them: with no root.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Instant;
use std::{io, iter, thread};

use csinode::*;
use nodekit_types::text::shell_word;
use rstest::rstest;
use testkit::{Rng, after, count_from_env};

/// A storage array whose volumes `a` and `b` are attached as devices.
#[derive(Clone, Default)]
struct Array {
    attached: Arc<Mutex<HashSet<String>>>,
    /// `attach` waits at it twice.
    gate: Option<Arc<Barrier>>,
    is_strict: bool,
}

fn device(id: &str) -> Source {
    Source::device(format!("/dev/{id}"))
}

impl Driver for Array {
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source> {
        self.locate(request.volume_id(), deadline)?;
        if let Some(password) = request.secret("password") {
            let message = format!("the array refuses {}", password.expose().trim());
            return Err(Error::new(ErrorKind::Unauthenticated, message));
        }
        self.gate.iter().chain(&self.gate).for_each(|gate| _ = gate.wait());
        self.attached.lock().unwrap().insert(request.volume_id().to_owned());
        Ok(device(request.volume_id()))
    }

    fn locate(&self, id: &str, _: Instant) -> Result<Location> {
        match id {
            _ if self.attached.lock().unwrap().contains(id) => Ok(Location::Attached(device(id))),
            "a" | "b" => Ok(Location::Detached),
            _ => Err(Error::new(ErrorKind::NotFound, "no such volume")),
        }
    }

    fn detach(&self, id: &str, _: Instant) -> Result<()> {
        assert!(self.attached.lock().unwrap().remove(id));
        Ok(())
    }

    fn allows_several_targets(&self, mode: AccessMode) -> bool {
        !self.is_strict || mode.allows_several_targets()
    }
}

fn soon() -> Instant {
    after(60.0)
}

fn request(id: &str) -> Request {
    Request::new(id, Capability::mount(AccessMode::SingleNodeWriter)).staging_path("/s")
}

fn code<T: std::fmt::Debug>(result: Result<T>) -> i32 {
    result.unwrap_err().kind().grpc_code()
}

const INVALID_ARGUMENT: i32 = 3;
const NOT_FOUND: i32 = 5;
const ALREADY_EXISTS: i32 = 6;
const FAILED_PRECONDITION: i32 = 9;
const ABORTED: i32 = 10;
const OUT_OF_RANGE: i32 = 11;
const UNAVAILABLE: i32 = 14;

#[rstest]
#[case("", "/t")]
#[case("a", "")]
#[case("a", "relative")]
#[case("a", "/")]
#[case("a", "/x/../t")]
#[case("a", "/t\0")]
#[case(&"a".repeat(4097), "/t")]
fn bad_fields_are_invalid_arguments(#[case] id: &str, #[case] path: &str) {
    let node = Simulator::new().node(Array::default());
    assert_eq!(code(node.stage(&request(id), path, soon())), INVALID_ARGUMENT);
    assert_eq!(code(node.publish(&request(id), path, soon())), INVALID_ARGUMENT);
    assert_eq!(code(node.unpublish(id, path, soon())), INVALID_ARGUMENT);
    assert_eq!(code(node.unstage(id, path, soon())), INVALID_ARGUMENT);
}

#[test]
fn each_refusal_has_the_code_of_the_specification() {
    let machine = Simulator::new();
    let node = machine.node(Array::default());
    assert_eq!(code(node.stage(&request("c"), "/s", soon())), NOT_FOUND);
    assert_eq!(code(node.publish(&request("a"), "/t", soon())), FAILED_PRECONDITION);
    node.stage(&request("a"), "/s", soon()).unwrap();
    assert_eq!(
        code(node.publish(&request("a").staging_path(""), "/t", soon())),
        FAILED_PRECONDITION
    );
    assert_eq!(code(node.publish(&request("a"), "/s/t", soon())), INVALID_ARGUMENT);
    node.publish(&request("a"), "/t", soon()).unwrap();
    assert_eq!(code(node.publish(&request("a").read_only(true), "/t", soon())), ALREADY_EXISTS);
    for (id, path) in [("a", "some/path"), ("a", "/elsewhere"), ("b", "/t"), ("c", "/t")] {
        assert_eq!(code(node.stats(id, path, soon())), NOT_FOUND);
        assert_eq!(code(node.expand(&Expansion::new(id), path, soon())), NOT_FOUND);
    }
    assert_eq!(code(node.stats("a", "", soon())), INVALID_ARGUMENT);

    let expand = |least, most| {
        node.expand(&Expansion::new("a").required_bytes(least).limit_bytes(most), "/t", soon())
    };
    machine.set_device_size("/dev/a", 100);
    assert_eq!(expand(100, 100).unwrap(), Some(100));
    assert_eq!(
        [expand(101, 200), expand(1, 99), expand(2, 1)].map(code),
        [UNAVAILABLE, OUT_OF_RANGE, INVALID_ARGUMENT]
    );
}

#[rstest]
fn a_second_target_is_the_authors_choice(#[values(false, true)] is_strict: bool) {
    let node = Simulator::new().node(Array { is_strict, ..Array::default() });
    // Nomad's second staging path is not a target.
    let second = "/local/csi/staging/a/ro-file-system-single-node-writer";
    ["/s", second]
        .into_iter()
        .for_each(|path| drop(node.stage(&request("a"), path, soon()).unwrap()));
    node.publish(&request("a"), "/t", soon()).unwrap();
    assert_eq!(node.publish(&request("a"), "/u", soon()).is_err(), is_strict);
}

#[rstest]
#[case(ErrorKind::Other, false)]
#[case(ErrorKind::StillRunning, true)]
fn a_failed_mount_detaches_unless_it_may_yet_succeed(#[case] kind: ErrorKind, #[case] stays: bool) {
    let (machine, array) = (Simulator::new(), Array::default());
    machine.fail_next_mount(kind);
    assert_eq!(
        machine.node(array.clone()).stage(&request("a"), "/s", soon()).unwrap_err().kind(),
        kind
    );
    assert_eq!(array.attached.lock().unwrap().contains("a"), stays);
    machine.node(array.clone()).unstage("a", "/s", soon()).unwrap();
    assert!(array.attached.lock().unwrap().is_empty());
}

/// Its `attach` works, and then `locate` or else `detach` fails.
struct Flaky {
    locates: bool,
}

impl Driver for Flaky {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        Ok(device(request.volume_id()))
    }

    fn locate(&self, id: &str, deadline: Instant) -> Result<Location> {
        if !self.locates {
            self.detach(id, deadline)?;
        }
        Ok(Location::Attached(device(id)))
    }

    fn detach(&self, _: &str, _: Instant) -> Result<()> {
        Err(Error::new(ErrorKind::Unavailable, "the array is down"))
    }
}

#[rstest]
fn a_volume_that_stays_attached_is_named(#[values(false, true)] locates: bool) {
    let machine = Simulator::new();
    machine.fail_next_mount(ErrorKind::Exhausted);
    let error = machine.node(Flaky { locates }).stage(&request("a"), "/s", soon()).unwrap_err();
    assert_eq!(error.not_undone(), ["The volume is still attached"]);
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("array is down"));
}

#[test]
fn a_secret_that_the_driver_repeats_is_hidden() {
    // The driver trims it. The last overlaps the other secret.
    for password in ["hunter2", "hunter2\n", " hunter2\r\n", "hunter2\nline two", "the-token"] {
        let request = request("a").secrets([("password", password), ("other", "refuses the-t")]);
        let node = Simulator::new().node(Array::default());
        let error = node.stage(&request, "/s", soon()).unwrap_err();
        let hidden = if password == "the-token" { "***" } else { "refuses ***" };
        assert_eq!(error.to_string(), format!("cannot stage volume a: the array {hidden}"));
        assert_eq!(error.kind().grpc_code(), 16);
    }
}

/// Its `attach` fails with an error that is built from the request's password.
struct Leaky(fn(&str) -> Error);

impl Driver for Leaky {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        Err(self.0(request.secret("password").unwrap().expose()))
    }
}

/// Only the source of this error has the password.
#[derive(Debug, thiserror::Error)]
#[error("the login failed")]
struct Login(#[source] io::Error);

#[rstest]
#[case::in_the_cause(|secret: &str| Error::io("log in to", "/a", io::Error::other(secret)), None)]
#[case::below_the_cause(
    |secret: &str| Error::io("log in to", "/a", io::Error::other(Login(io::Error::other(secret)))),
    None
)]
#[case::in_an_error_of_this_crate(
    |secret: &str| Error::io("log in to", "/a", Error::new(ErrorKind::Other, secret)),
    None
)]
#[case::in_the_path(
    |secret: &str| Error::io("read", secret, io::Error::from_raw_os_error(libc::EIO)),
    Some(libc::EIO)
)]
#[case::in_an_error_of_mountns(
    |secret: &str| mountns::MountTable::from_file(format!("/none/{secret}")).unwrap_err().into(),
    Some(libc::ENOENT)
)]
fn no_secret_is_in_the_chain_of_sources(
    #[case] fail: fn(&str) -> Error,
    #[case] errno: Option<i32>,
) {
    use std::error::Error as StdError;
    fn chain(error: &(dyn StdError + 'static)) -> String {
        let errors = iter::successors(Some(error), |error| (*error).source());
        errors.map(|error| format!("{error} {error:?} {error:#?}\n")).collect()
    }

    let request = request("a").secrets([("password", "hunter2")]);
    let error = Simulator::new().node(Leaky(fail)).stage(&request, "/s", soon()).unwrap_err();
    assert!(!chain(&error).contains("hunter2"), "{}", chain(&error));
    let source = error.source().map(|source| source.downcast_ref::<io::Error>().unwrap());
    assert_eq!((source.and_then(io::Error::raw_os_error), error.errno()), (errno, errno));

    let message = error.to_string();
    let converted = io::Error::from(error);
    assert!(!chain(&converted).contains("hunter2"), "{}", chain(&converted));
    assert_eq!(converted.to_string(), message);
    if let Some(errno) = errno {
        assert_eq!(converted.kind(), io::Error::from_raw_os_error(errno).kind());
    }
}

#[rstest]
fn an_escaped_secret_is_hidden(
    #[values("hunter2\tz", r#"hunter2"x\y"#, "hunter2's", "hunter2\x1b'\"é")] password: &str,
    #[values(
        |secret: &str| Error::new(ErrorKind::Busy, format!("{secret:?} {:?}", std::path::Path::new(secret))),
        |secret: &str| Error::new(ErrorKind::Busy, secret.escape_debug().to_string()),
        |secret: &str| Error::new(ErrorKind::Busy, shell_word(&format!("a/{secret}")).to_string()),
        |secret: &str| Error::io("read", format!("s3/{secret}"), io::ErrorKind::TimedOut)
    )]
    fail: fn(&str) -> Error,
) {
    let request = request("a").secrets([("password", password)]);
    let error = Simulator::new().node(Leaky(fail)).stage(&request, "/s", soon()).unwrap_err();
    let said = format!("{error:?} {:?}", error.path());
    assert!(said.contains("***") && !said.contains("hunter2"), "{said}");
}

#[test]
fn the_kind_and_the_errno_of_a_cause_are_kept() {
    use io::ErrorKind::{NotFound, PermissionDenied, TimedOut};
    let raw = io::Error::from_raw_os_error;
    let of_mountns = mountns::MountTable::from_file("/none/hunter2").unwrap_err();
    for (cause, kind, errno) in [
        (io::Error::new(TimedOut, "hunter2"), TimedOut, None),
        (of_mountns.into(), NotFound, Some(libc::ENOENT)),
        (io::Error::other(Login(raw(libc::EACCES))), PermissionDenied, Some(libc::EACCES)),
        (io::Error::new(TimedOut, raw(libc::EIO)), TimedOut, Some(libc::EIO)),
    ] {
        let error = Error::io("open", "/a", cause);
        assert_eq!((error.kind(), error.errno()), (ErrorKind::Other, errno));
        let source = std::error::Error::source(&error).unwrap();
        assert!(!format!("{source} {source:?}").contains("hunter2"));
        assert_eq!(io::Error::from(error).kind(), kind);
    }
}

#[test]
fn an_error_keeps_its_auto_traits() {
    fn require<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    require::<Error>();
}

#[test]
fn a_simulated_call_ends_at_its_deadline_and_passes_a_panic_on() {
    let gate = Arc::new(Barrier::new(2));
    let node = Simulator::new().node(Array { gate: Some(gate.clone()), ..Array::default() });
    assert_eq!(code(node.stage(&request("a"), "/s", after(1.0))), ABORTED);
    gate.wait();
    gate.wait();
    assert_eq!(node.unstage("a", "/s", soon()).unwrap().outcome(), Outcome::Changed);

    let node = Simulator::new().node(Leaky(|_| panic!("the driver has a bug")));
    let request = request("a").secrets([("password", "hunter2")]);
    assert!(thread::spawn(move || node.stage(&request, "/s", soon())).join().is_err());
}

#[test]
fn one_volume_takes_turns_and_two_run_together() {
    let gate = Arc::new(Barrier::new(3));
    let node = Simulator::new().node(Array { gate: Some(gate.clone()), ..Array::default() });
    thread::scope(|scope| {
        scope.spawn(|| node.stage(&request("a"), "/s", soon()).unwrap());
        scope.spawn(|| node.stage(&request("b"), "/other", soon()).unwrap());
        gate.wait();
        let impatient = node.unstage("a", "/s", after(0.05));
        let patient = scope.spawn(|| node.unstage("a", "/s", soon()));
        gate.wait();
        assert_eq!(code(impatient), ABORTED);
        assert_eq!(patient.join().unwrap().unwrap().outcome(), Outcome::Changed);
    });
}

#[rstest]
fn a_volume_is_attached_exactly_while_it_is_mounted(#[values(false, true)] staging: bool) {
    let (machine, array, mut rng) = (Simulator::new(), Array::default(), Rng::with_seed(5));
    for _ in 0..count_from_env("NODEKIT_CASES", 5000) {
        let node = machine.node(array.clone()).staging(staging);
        let (id, number) = (["a", "b"][rng.usize(..2)], rng.usize(..2));
        let (staged, target) = (format!("/s{number}"), format!("/t{number}"));
        let mode = AccessMode::SingleNodeWriter;
        let capability =
            if rng.u8(..4) == 0 { Capability::block(mode) } else { Capability::mount(mode) };
        let request = Request::new(id, capability).staging_path(&staged);
        let others = |path: &&std::path::PathBuf| machine.source_at(path) != Some(device(id));
        let theirs: Vec<_> = machine.mounts().iter().filter(others).cloned().collect();
        match rng.u8(..9) {
            0 | 1 => drop(node.stage(&request, &staged, soon())),
            2 | 3 => drop(node.publish(&request.read_only(rng.bool()), &target, soon())),
            4 | 5 => drop(node.unpublish(id, &target, soon()).unwrap()),
            6 | 7 if staging => {
                // An orchestrator unpublishes first.
                node.unpublish(id, &target, soon()).unwrap();
                node.unstage(id, &staged, soon()).unwrap();
            }
            _ => machine.fail_next_mount(ErrorKind::Other),
        }
        assert!(theirs.iter().all(|path| machine.source_at(path).is_some()));
        for id in ["a", "b"] {
            let is_mounted =
                machine.mounts().iter().any(|it| machine.source_at(it) == Some(device(id)));
            assert_eq!(array.attached.lock().unwrap().contains(id), is_mounted);
        }
    }
}

#[test]
fn a_dead_mount_is_abnormal_and_is_replaced() {
    let machine = Simulator::new();
    let node = machine.node(Array::default()).staging(false);
    node.publish(&request("a").read_only(true), "/t", soon()).unwrap();
    machine.kill(&device("a"));
    assert!(
        node.stats("a", "/t", soon()).unwrap().finding().is_some() && machine.is_read_only("/t")
    );
    node.publish(&request("a"), "/t", soon()).unwrap();
    assert!(
        node.stats("a", "/t", soon()).unwrap().finding().is_none() && !machine.is_read_only("/t")
    );
}

#[test]
fn a_broken_target_of_a_single_writer_is_replaced() {
    let (machine, capability) =
        (Simulator::new(), Capability::mount(AccessMode::SingleNodeSingleWriter));
    let node = machine.node(Array { is_strict: true, ..Array::default() });
    let request = Request::new("a", capability).staging_path("/s");
    node.stage(&request, "/s", soon()).unwrap();
    node.publish(&request, "/t", soon()).unwrap();
    machine.kill(&device("a"));
    node.stage(&request, "/s", soon()).unwrap();
    assert!(node.publish(&request, "/t", soon()).unwrap().outcome().is_changed());
    let error = node.publish(&request, "/other", soon()).unwrap_err();
    assert_eq!(error.finding().map(Finding::code), Some("second-target"));
}

#[rstest]
#[case::swarm("/data/published/k3x9t0q7m2b5n8c1v4z6w0y2a", true)]
#[case::with_a_slash("/data//published/k3x9t0q7m2b5n8c1v4z6w0y2a/", true)]
#[case::below_swarms("/data/published/k3x9t0q7m2b5n8c1v4z6w0y2a/a", false)]
#[case::not_swarms_id("/data/published/a", false)]
fn unpublishing_unstages_under_swarm_alone(#[case] target: &str, #[case] is_swarm: bool) {
    let staging = "/data/staged/k3x9t0q7m2b5n8c1v4z6w0y2a";
    let (machine, array) = (Simulator::new(), Array::default());
    let (node, request) = (machine.node(array.clone()), request("a").staging_path(staging));
    for _ in 0..2 {
        node.stage(&request, staging, soon()).unwrap();
        node.publish(&request, target, soon()).unwrap();
        node.unpublish("a", target, soon()).unwrap();
        assert_eq!(machine.mounts().is_empty(), is_swarm);
        assert_eq!(array.attached.lock().unwrap().is_empty(), is_swarm);
    }
    assert_eq!(node.delete("a", soon(), || Ok(())).is_ok(), is_swarm);
}
