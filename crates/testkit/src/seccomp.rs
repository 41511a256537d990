//! Faking an old kernel or a strict container.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Makes these system calls fail with `errno` in the calling thread and all that it starts.
pub fn deny_syscalls(numbers: &[i64], errno: i32) {
    let filter = SeccompFilter::new(
        numbers.iter().map(|number| (*number, Vec::new())).collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno.unsigned_abs()),
        std::env::consts::ARCH.try_into().expect("an architecture that seccompiler knows"),
    );
    let program: BpfProgram = filter.and_then(TryInto::try_into).expect("compile the filter");
    seccompiler::apply_filter(&program).expect("install the filter");
}
