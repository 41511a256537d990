//! Any text, as each typed value and as raw keys: what parses reads back the same, a plan holds
//! only plain writes with those that can kill last, and a refusal is one printable line.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use cgroupv2::{Controllers, DeviceAccess, DeviceRule, Error, IdSet, Kernel, Limits, PageSize};

fn is_printable(text: impl Display) -> bool {
    !text.to_string().contains(char::is_control)
}

fn reads_back<T: FromStr<Err = Error> + Display + Debug + PartialEq>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse::<T>().unwrap(), value),
        Err(error) => assert!(is_printable(error)),
    }
}

fn raw<'a>(keys: impl IntoIterator<Item = (&'a str, impl Into<String>)>) -> Limits {
    keys.into_iter().fold(Limits::new(), |limits, (file, value)| limits.raw(file, value))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    reads_back::<Controllers>(text);
    reads_back::<DeviceAccess>(text);
    reads_back::<DeviceRule>(text);
    reads_back::<IdSet>(text);
    reads_back::<PageSize>(text);

    let host = Kernel::new().bfq(true);
    match raw(text.split(';').filter_map(|key| key.split_once('='))).plan(&host) {
        Ok(plan) => {
            let writes = plan.writes();
            assert!(writes.iter().all(|write| is_printable(write) && !write.file().contains('/')));
            assert!(writes.is_sorted_by_key(|write| write.can_kill()));
            assert_eq!(raw(plan.files()).plan(&host).unwrap().files(), plan.files());
        }
        Err(error) => assert!(is_printable(error)),
    }
});
