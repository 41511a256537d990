//! `nodekit cgroup`.

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![]
}
