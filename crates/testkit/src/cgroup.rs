//! The scratch cgroup of a test that runs as a container would.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};

const UNIFIED: &str = "/sys/fs/cgroup";
const HYBRID: &str = "/sys/fs/cgroup/unified";

fn top() -> Option<&'static Path> {
    [UNIFIED, HYBRID].map(Path::new).into_iter().find(|dir| dir.join("cgroup.controllers").exists())
}

fn lists(file: &Path, controller: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|list| list.split_whitespace().any(|c| c == controller))
}

/// A hybrid host's v2 root offers its children nothing, so `hugetlb` is on while tests run.
fn lends_hugetlb(top: &Path) -> bool {
    top == Path::new(HYBRID) && lists(&top.join("cgroup.controllers"), "hugetlb")
}

pub(crate) fn offers(controller: &str) -> bool {
    top().is_some_and(|top| {
        lists(&top.join("cgroup.subtree_control"), controller)
            || (controller == "hugetlb" && lends_hugetlb(top))
    })
}

pub(crate) fn probe() -> Result<(), String> {
    let top = top().ok_or("no cgroup2 mount")?;
    rustix::fs::access(top, rustix::fs::Access::WRITE_OK)
        .map_err(|error| format!("{}: {error}", top.display()))
}

fn children(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir)?.flatten();
    Ok(entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect())
}

fn remove_tree(dir: &Path) -> io::Result<()> {
    children(dir)?.iter().try_for_each(|child| remove_tree(child))?;
    fs::remove_dir(dir)
}

pub(crate) struct ScratchCgroup {
    top: &'static Path,
    /// Every run holds a shared lock, so the last one knows to turn `hugetlb` off.
    lock: File,
    pub(crate) path: PathBuf,
}

impl ScratchCgroup {
    pub(crate) fn create() -> io::Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let top = top().ok_or(io::ErrorKind::NotFound)?;
        let lock = File::open(top)?;
        flock(&lock, FlockOperation::LockShared)?;
        if lends_hugetlb(top) {
            fs::write(top.join("cgroup.subtree_control"), "+hugetlb")?;
        }
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        let path = top.join(format!("nodekit-test-{}-{serial}", std::process::id()));
        fs::create_dir(&path)?;
        Ok(Self { top, lock, path })
    }

    pub(crate) fn remove(self) -> io::Result<()> {
        fs::write(self.path.join("cgroup.kill"), "1")?;
        let deadline = crate::after(30.0);
        while let Err(error) = remove_tree(&self.path) {
            if std::time::Instant::now() > deadline {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        if lends_hugetlb(self.top)
            && flock(&self.lock, FlockOperation::NonBlockingLockExclusive).is_ok()
            && children(self.top)?.is_empty()
        {
            fs::write(self.top.join("cgroup.subtree_control"), "-hugetlb")?;
        }
        Ok(())
    }
}
