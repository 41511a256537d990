use std::sync::atomic::{AtomicBool, Ordering};

use mountns::{Api, Bind, ErrorKind, Filesystem, Outcome, Target, Unmount};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use testkit::{Test, after, sh, tmpfs};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    each_way![
        no_link_leads_out_of_the_root,
        a_link_that_is_swapped_in_leads_nowhere,
        parents_are_made_on_request_and_removed_on_failure,
        a_plain_target_follows_links_as_mount_does,
        a_last_link_can_be_left_unfollowed,
    ]
    .collect()
}

fn no_link_leads_out_of_the_root(api: Api) {
    sh("mkdir -p source root/etc outside; ln -s $PWD/outside root/absolute
        ln -s ../../../outside root/etc/up; ln -s /etc/last root/dangling; ln -s loop root/loop");
    let bind = Bind::new("source").create_parents(true).api(api);
    let inside_absolute = format!("root{}/a", at("outside").display());
    let cases = [
        ("/absolute/a", inside_absolute.as_str()),
        ("etc/up/b", "root/outside/b"),
        ("/../../c", "root/c"),
        ("/dangling", "root/etc/last"),
        ("/etc/../d/e/..", "root/d"),
    ];
    for (path, lands) in cases {
        let target = Target::beneath("root", path);
        assert_eq!(bind.ensure(&target).unwrap(), Outcome::Changed);
        assert_eq!(bind.ensure(&target).unwrap(), Outcome::Unchanged);
        assert_eq!(mounts(), [lands]);
        assert!(mountns::is_mount_point(&target).unwrap());
        assert_eq!(Unmount::new().ensure(&target).unwrap(), Outcome::Changed);
    }
    assert_eq!(sh("find outside"), "outside\n");
    let looped = bind.ensure(Target::beneath("root", "loop/x")).unwrap_err();
    assert_eq!(looped.errno(), Some(libc::ELOOP));
}

fn a_link_that_is_swapped_in_leads_nowhere(api: Api) {
    sh("mkdir -p source root/dir/last outside/last; ln -s $PWD/outside root/link
        ln -s $PWD/outside/last root/dir/link");
    let (bind, done) = (Bind::new("source").api(api), AtomicBool::new(false));
    let target = Target::beneath(at("root"), "dir/last");
    let landed = std::thread::scope(|scope| {
        scope.spawn(|| {
            let dir = std::fs::File::open("root/dir").unwrap();
            while !done.load(Ordering::Relaxed) {
                let _ = renameat_with(CWD, "root/dir", CWD, "root/link", RenameFlags::EXCHANGE);
                let _ = renameat_with(&dir, "last", &dir, "link", RenameFlags::EXCHANGE);
            }
        });
        let (mut landed, mut tries) = (Vec::new(), 0);
        while tries < 200 || landed.len() < 5 {
            tries += 1;
            if bind.ensure(&target).is_ok() {
                landed.extend(mounts());
                // The swapper may be moving it, so try until it is gone.
                while let Some(point) = mounts().first() {
                    let _ = rustix::mount::unmount(point, rustix::mount::UnmountFlags::DETACH);
                }
            }
        }
        done.store(true, Ordering::Relaxed);
        landed
    });
    assert!(landed.iter().all(|point| point.starts_with("root/")), "{landed:?}");
}

fn parents_are_made_on_request_and_removed_on_failure(api: Api) {
    sh(
        "mkdir source root unbindable; mount -t tmpfs t unbindable; mount --make-unbindable unbindable",
    );
    for target in [Target::from("a/b/c"), Target::beneath("root", "a/b/c")] {
        leaves_nothing(|| {
            let last_only = Bind::new("source").create_target(true).api(api).ensure(&target);
            refused(last_only, ErrorKind::NotFound, "parent-missing");
            let failing = Bind::new("unbindable").create_parents(true).api(api).ensure(&target);
            refused(failing, ErrorKind::InvalidInput, "source-unbindable");
        });
        Bind::new("source").create_parents(true).api(api).ensure(&target).unwrap();
    }
    assert_eq!(mounts(), ["a/b/c", "root/a/b/c", "unbindable"]);
}

fn a_plain_target_follows_links_as_mount_does(api: Api) {
    sh("mkdir -p source real/sub; ln -s real link");
    for spelling in ["link", "link/", "./real/.", "real/sub/.."] {
        assert_eq!(Bind::new("source").api(api).ensure(spelling).unwrap(), Outcome::Changed);
        assert_eq!(mounts(), ["real"]);
        assert_eq!(Unmount::new().ensure("link").unwrap(), Outcome::Changed);
    }
}

fn a_last_link_can_be_left_unfollowed(api: Api) {
    tmpfs("theirs");
    sh("mkdir source real; ln -s theirs link; ln -s absent dangling; ln -s real above");
    let bind = Bind::new("source").create_target(true).api(api);
    let plain = ["link", "link/", "link/.", "dangling"].map(Target::from);
    for target in plain.into_iter().chain([Target::beneath(".", "link")]) {
        let target = target.follow_symlink(false);
        leaves_nothing(|| {
            assert!(!mountns::is_mount_point(&target).unwrap());
            refused(bind.ensure(&target), ErrorKind::InvalidInput, "target-is-symlink");
            let mounted = Filesystem::tmpfs().api(api).ensure(&target, after(60.0));
            refused(mounted, ErrorKind::InvalidInput, "target-is-symlink");
            for unmount in [Unmount::new(), Unmount::new().recursive(true).lazy(true)] {
                assert_eq!(unmount.ensure(&target).unwrap(), Outcome::Unchanged);
            }
            let removed = Unmount::new().remove_target(true).ensure(&target);
            refused(removed, ErrorKind::NotEmpty, "target-not-empty");
        });
    }
    bind.ensure(Target::from("above/m").follow_symlink(false)).unwrap();
    assert_eq!(mounts(), ["real/m", "theirs"]);
}
