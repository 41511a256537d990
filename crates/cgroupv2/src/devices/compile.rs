//! Compiling device rules to eBPF. The program is the loop of [`DeviceRules::allows`], unrolled.
//!
//! The verifier's time for each instruction is part of starting a container, so the program is short.

use crate::sys::bpf::Instruction;
use crate::{DeviceAccess, DeviceKind, DeviceRule, DeviceRules};

// The opcodes: operation, source and class.
const LOAD_WORD: u8 = 0x61;
const MOVE: u8 = 0xb7;
const AND: u8 = 0x57;
const SHIFT_LEFT: u8 = 0x67;
const SHIFT_RIGHT: u8 = 0x77;
const JUMP_IF_DIFFERENT: u8 = 0x55;
const JUMP_IF_EQUAL: u8 = 0x15;
const JUMP_IF_ANY_BIT: u8 = 0x45;
const OR_REGISTER: u8 = 0x4f;
const EXIT: u8 = 0x95;

// The registers.
const RESULT: u8 = 0;
const CONTEXT: u8 = 1;
/// The bits of the requested access that no rule has allowed yet.
const PENDING: u8 = 2;
const SCRATCH: u8 = 3;
/// The kernel's 32-bit `dev_t` of the device, with bit 32 set for a block device.
const DEVICE: u8 = 4;

const MINOR_BITS: i32 = 20;

// The fields of `struct bpf_cgroup_dev_ctx`. The first is `access << 16 | kind`.
const ACCESS_AND_KIND: i16 = 0;
const MAJOR: i16 = 4;
const MINOR: i16 = 8;
const BLOCK: i32 = 1;
const CHAR: i32 = 2;

fn instruction(code: u8, target: u8, source: u8, offset: i16, immediate: i32) -> Instruction {
    // Two bit fields, whose order depends on the byte order.
    let (low, high) =
        if cfg!(target_endian = "little") { (target, source) } else { (source, target) };
    Instruction { code, registers: high << 4 | low, offset, immediate }
}

fn with_imm(code: u8, target: u8, number: i32) -> Instruction {
    instruction(code, target, 0, 0, number)
}

fn load(target: u8, field: i16) -> Instruction {
    instruction(LOAD_WORD, target, CONTEXT, field, 0)
}

fn return_with(allow: bool) -> [Instruction; 2] {
    [with_imm(MOVE, RESULT, allow.into()), with_imm(EXIT, 0, 0)]
}

fn start() -> [Instruction; 10] {
    let merge = instruction(OR_REGISTER, DEVICE, SCRATCH, 0, 0);
    [
        load(PENDING, ACCESS_AND_KIND),
        with_imm(SHIFT_RIGHT, PENDING, 16),
        load(DEVICE, ACCESS_AND_KIND),
        with_imm(AND, DEVICE, BLOCK),
        with_imm(SHIFT_LEFT, DEVICE, 32 - MINOR_BITS),
        load(SCRATCH, MAJOR),
        merge,
        with_imm(SHIFT_LEFT, DEVICE, MINOR_BITS),
        load(SCRATCH, MINOR),
        merge,
    ]
}

/// Returns the value of `DEVICE` if the rule allows all access to one character device, as most do.
fn wholly_allowed_device(rule: &DeviceRule) -> Option<i32> {
    let (major, minor) = (u64::from(rule.major?), u64::from(rule.minor?));
    let is_whole = rule.allow && rule.access == DeviceAccess::all();
    let is_one = rule.kind == Some(DeviceKind::Char) && minor >> MINOR_BITS == 0;
    (major << MINOR_BITS | minor).try_into().ok().filter(|_| is_whole && is_one)
}

/// Returns the instructions of one rule, or `None` if its numbers are too large for any device. The
/// last is a jump that is taken if the rule decides, and has no offset yet.
fn compile_rule(rule: &DeviceRule) -> Option<Vec<Instruction>> {
    if let Some(device) = wholly_allowed_device(rule) {
        return Some(vec![with_imm(JUMP_IF_EQUAL, DEVICE, device)]);
    }
    let mut block = Vec::new();
    // Each test loads its field again. If it stayed in a register, the verifier would check every
    // later rule once for each value that it had learnt, which takes quadratic time.
    for (field, number) in [(MINOR, rule.minor), (MAJOR, rule.major)] {
        if let Some(number) = number {
            let number = number.try_into().ok()?;
            block.extend([load(SCRATCH, field), with_imm(JUMP_IF_DIFFERENT, SCRATCH, number)]);
        }
    }
    if let Some(kind) = rule.kind {
        let other = if kind == DeviceKind::Block { CHAR } else { BLOCK };
        block.extend([load(SCRATCH, ACCESS_AND_KIND), with_imm(JUMP_IF_ANY_BIT, SCRATCH, other)]);
    }
    let (tests, access) = (block.len(), i32::from(rule.access.bits()));
    if rule.allow {
        block.extend([with_imm(AND, PENDING, !access), with_imm(JUMP_IF_EQUAL, PENDING, 0)]);
    } else {
        block.push(with_imm(JUMP_IF_ANY_BIT, PENDING, access));
    }
    // A test that fails goes on to the next rule.
    for jump in (1..tests).step_by(2) {
        block[jump].offset = (block.len() - jump - 1) as i16;
    }
    Some(block)
}

pub(super) fn compile(rules: &DeviceRules) -> Vec<Instruction> {
    let (mut program, mut decisions) = (start().to_vec(), Vec::new());
    for rule in rules.rules().iter().rev() {
        if let Some(block) = compile_rule(rule) {
            program.extend(block);
            decisions.push((program.len() - 1, rule.allow));
        }
    }
    let denied = program.len();
    program.extend(return_with(false));
    let allowed = program.len();
    // The verifier refuses an instruction that nothing leads to.
    if decisions.iter().any(|(_, allow)| *allow) {
        program.extend(return_with(true));
    }
    // `DeviceRules::MAX_RULES` keeps every offset in range.
    for (jump, allow) in decisions {
        program[jump].offset = (if allow { allowed } else { denied } - jump - 1) as i16;
    }
    program
}
