//! mountns on the real kernel.

mod binds;
mod confined;
mod filesystems;
mod health;
mod helpers;
mod namespaces;
mod prediction;
mod refusals;
mod status;
mod support;
mod unmounts;
mod watching;

fn main() {
    let areas = [
        binds::tests(),
        confined::tests(),
        filesystems::tests(),
        health::tests(),
        helpers::tests(),
        namespaces::tests(),
        prediction::tests(),
        refusals::tests(),
        status::tests(),
        unmounts::tests(),
        watching::tests(),
    ];
    testkit::main(areas.into_iter().flatten());
}
