//! mountns on the real kernel.

mod binds;
mod confined;
mod daemons;
mod descriptors;
mod faults;
mod filesystems;
mod forked;
mod health;
mod helpers;
mod hosts;
mod hung;
mod index;
mod namespaces;
mod peers;
mod prediction;
mod races;
mod refusals;
mod status;
mod support;
mod unmounts;
mod watching;

fn main() {
    if let Some(source) = std::env::var_os(races::RACER) {
        return races::replace_repeatedly(source.into());
    }
    if std::env::var_os(descriptors::INNER_INIT).is_some() {
        return descriptors::map_ids_as_inner_init();
    }
    let areas = [
        binds::tests(),
        confined::tests(),
        daemons::tests(),
        descriptors::tests(),
        faults::tests(),
        filesystems::tests(),
        forked::tests(),
        health::tests(),
        helpers::tests(),
        hosts::tests(),
        hung::tests(),
        index::tests(),
        namespaces::tests(),
        peers::tests(),
        prediction::tests(),
        races::tests(),
        refusals::tests(),
        status::tests(),
        unmounts::tests(),
        watching::tests(),
    ];
    testkit::main(areas.into_iter().flatten());
}
