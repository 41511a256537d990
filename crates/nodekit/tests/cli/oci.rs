//! `nodekit oci`.

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![]
}
