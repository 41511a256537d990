//! A stand-in for a cgroup, for the unit tests of what the test machine's kernel cannot show.

use std::fs;

use crate::Cgroup;

/// Creates a plain directory with these files, and a handle that treats it as a cgroup.
pub(crate) fn fake(files: &[(&str, &str)]) -> (tempfile::TempDir, Cgroup) {
    let directory = tempfile::tempdir().unwrap();
    let core_files = [("cgroup.procs", ""), ("cgroup.events", "populated 0\n")];
    for (name, text) in core_files.iter().chain(files) {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let fd = fs::File::open(directory.path()).unwrap().into();
    let cgroup = Cgroup::new_unchecked(fd, directory.path().to_owned());
    (directory, cgroup)
}
