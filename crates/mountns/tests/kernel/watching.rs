use mountns::{Change, Watcher};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use testkit::{Namespace, Test, after, sh, tmpfs};

pub fn tests() -> Vec<Test> {
    testkit::tests![the_descriptor_wakes_and_the_changes_are_listed, waits_for_another_namespace]
}

fn is_readable(watcher: &Watcher) -> bool {
    poll(&mut [PollFd::new(watcher, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

fn described(changes: Vec<Change<'_>>) -> Vec<String> {
    let name =
        |mount: mountns::Mount<'_>| mount.mount_point().file_name().unwrap().display().to_string();
    let describe = |change| match change {
        Change::Came(mount) => format!("+{}", name(mount)),
        Change::Went(mount) => format!("-{}", name(mount)),
        Change::Changed { before, after } => format!("{}>{}", name(before), name(after)),
        other => panic!("{other:?}"),
    };
    changes.into_iter().map(describe).collect()
}

fn the_descriptor_wakes_and_the_changes_are_listed() {
    sh("mkdir a b c");
    let mut watcher = Watcher::current().unwrap();
    let steps: [(&str, &[&str]); 5] = [
        ("mount -t tmpfs first a", &["+a"]),
        ("mount -o remount,bind,ro a", &["a>a"]),
        ("mount --no-mtab --move a b", &["a>b"]),
        // The second mount is likely to get the id of the first.
        ("umount b; mount -t tmpfs second c", &["-b", "+c"]),
        ("umount c", &["-c"]),
    ];
    for (script, expected) in steps {
        assert!(!is_readable(&watcher), "before {script}");
        sh(script);
        assert!(is_readable(&watcher), "after {script}");
        assert_eq!(described(watcher.changes().unwrap()), expected);
    }
    assert!(watcher.wait(after(0.05)).unwrap().is_empty());
    tmpfs("a");
    watcher.changes().unwrap();
    sh("mount --make-shared a");
    assert_eq!(described(watcher.changes().unwrap()), ["a>a"]);
}

fn waits_for_another_namespace() {
    let other = Namespace::copy();
    let mut watcher = Watcher::of_process(other.pid()).unwrap();
    tmpfs("ours");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            other.run(|| tmpfs("theirs"))
        });
        assert_eq!(described(watcher.wait(after(60.0)).unwrap()), ["+theirs"]);
    });
}
