//! nodekit and the example plugins under real orchestrators.

mod kubernetes;
mod node;

fn main() {
    let topics = [
        kubernetes::tests(),
        node::tests(), //
    ];
    testkit::main(topics.into_iter().flatten());
}
