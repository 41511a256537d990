//! nodekit and the example plugins under real orchestrators.

mod node;

fn main() {
    let topics = [
        node::tests(), //
    ];
    testkit::main(topics.into_iter().flatten());
}
