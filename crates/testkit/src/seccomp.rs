//! Faking an old kernel or a strict container.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Makes these system calls fail with `errno` in the calling thread and all that it starts.
pub fn deny_syscalls(numbers: &[i64], errno: i32) {
    deny(numbers.iter().map(|number| (*number, Vec::new())).collect(), errno);
}

/// As [`deny_syscalls`], for one request of ioctl(2).
pub fn deny_ioctl(request: u32, errno: i32) {
    let is_it = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, request.into());
    let rule = is_it.and_then(|is_it| SeccompRule::new(vec![is_it])).expect("make the rule");
    deny([(linux_raw_sys::general::__NR_ioctl.into(), vec![rule])].into(), errno);
}

fn deny(rules: BTreeMap<i64, Vec<SeccompRule>>, errno: i32) {
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno.unsigned_abs()),
        std::env::consts::ARCH.try_into().expect("an architecture that seccompiler knows"),
    );
    let program: BpfProgram = filter.and_then(TryInto::try_into).expect("compile the filter");
    seccompiler::apply_filter(&program).expect("install the filter");
}
