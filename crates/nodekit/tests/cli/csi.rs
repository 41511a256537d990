//! `nodekit csi`.

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![]
}
