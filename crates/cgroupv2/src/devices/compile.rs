//! Compiling device rules to eBPF. The program is the loop of [`DeviceRules::allows`], unrolled.

use crate::sys::bpf::Instruction;
use crate::{DeviceKind, DeviceRule, DeviceRules};

// The opcodes: operation, source and class.
const LOAD_WORD: u8 = 0x61;
const MOVE: u8 = 0xb7;
const AND: u8 = 0x57;
const SHIFT_RIGHT: u8 = 0x77;
const JUMP_IF_DIFFERENT: u8 = 0x55;
const JUMP_IF_EQUAL: u8 = 0x15;
const MOVE_REGISTER: u8 = 0xbf;
const EXIT: u8 = 0x95;

// The registers.
const RESULT: u8 = 0;
const CONTEXT: u8 = 1;
/// The bits of the requested access that no rule has allowed yet.
const PENDING: u8 = 2;
const SCRATCH: u8 = 3;

// The fields of `struct bpf_cgroup_dev_ctx`. The first is `access << 16 | kind`.
const ACCESS_AND_KIND: i16 = 0;
const MAJOR: i16 = 4;
const MINOR: i16 = 8;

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

/// Returns the instructions of one rule, or `None` if its numbers are too large for any device.
fn compile_rule(rule: &DeviceRule) -> Option<Vec<Instruction>> {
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
        block.extend([
            load(SCRATCH, ACCESS_AND_KIND),
            with_imm(AND, SCRATCH, 0xffff),
            with_imm(JUMP_IF_DIFFERENT, SCRATCH, if kind == DeviceKind::Block { 1 } else { 2 }),
        ]);
    }
    let access = i32::from(rule.access.bits());
    if rule.allow {
        block.extend([with_imm(AND, PENDING, !access), with_imm(JUMP_IF_DIFFERENT, PENDING, 0)]);
    } else {
        block.extend([
            instruction(MOVE_REGISTER, SCRATCH, PENDING, 0, 0),
            with_imm(AND, SCRATCH, access),
            with_imm(JUMP_IF_EQUAL, SCRATCH, 0),
        ]);
    }
    block.extend(return_with(rule.allow));
    // Every jump goes on to the next rule.
    for (step, after) in block.iter_mut().rev().zip(0..) {
        if matches!(step.code, JUMP_IF_DIFFERENT | JUMP_IF_EQUAL) {
            step.offset = after;
        }
    }
    Some(block)
}

pub(super) fn compile(rules: &DeviceRules) -> Vec<Instruction> {
    let start = [load(PENDING, ACCESS_AND_KIND), with_imm(SHIFT_RIGHT, PENDING, 16)];
    let blocks = rules.rules().iter().rev().filter_map(compile_rule).flatten();
    start.into_iter().chain(blocks).chain(return_with(false)).collect()
}
