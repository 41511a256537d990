pub fn tests() -> Vec<testkit::Test> {
    Vec::new()
}
