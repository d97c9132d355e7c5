//! `bit`: operations on 32-bit integers, with LuaBitOp's interface.

use crate::script::lua::{Native, ONE, Outcome, Raise, Slot, Stack};

pub const FUNCTIONS: &[(&str, Native)] = &[
    ("tobit", |stack| unary(stack, |bits| bits)),
    ("bnot", |stack| unary(stack, |bits| !bits)),
    ("bswap", |stack| unary(stack, u32::swap_bytes)),
    ("band", |stack| fold(stack, |a, b| a & b)),
    ("bor", |stack| fold(stack, |a, b| a | b)),
    ("bxor", |stack| fold(stack, |a, b| a ^ b)),
    ("lshift", |stack| binary(stack, u32::wrapping_shl)),
    ("rshift", |stack| binary(stack, u32::wrapping_shr)),
    ("arshift", |stack| binary(stack, arithmetic_shift)),
    ("rol", |stack| binary(stack, u32::rotate_left)),
    ("ror", |stack| binary(stack, u32::rotate_right)),
    ("tohex", to_hex),
];

fn bits(stack: &Stack, slot: Slot) -> Result<u32, Raise> {
    // The sum has no room for a fraction, so its low bits are the rounded number modulo 2^32.
    const SHIFTER: f64 = (3_u64 << 51) as f64;
    Ok((stack.number_argument(slot)? + SHIFTER).to_bits() as u32)
}

fn give(stack: &mut Stack, bits: u32) -> Outcome {
    stack.push_number(bits as i32);
    ONE
}

fn unary(stack: &mut Stack, operation: fn(u32) -> u32) -> Outcome {
    give(stack, operation(bits(stack, 1)?))
}

fn binary(stack: &mut Stack, operation: fn(u32, u32) -> u32) -> Outcome {
    give(stack, operation(bits(stack, 1)?, bits(stack, 2)?))
}

fn fold(stack: &mut Stack, operation: fn(u32, u32) -> u32) -> Outcome {
    let mut result = bits(stack, 1)?;
    for slot in 2..=stack.top() {
        result = operation(result, bits(stack, slot)?);
    }
    give(stack, result)
}

fn arithmetic_shift(bits: u32, by: u32) -> u32 {
    (bits as i32).wrapping_shr(by) as u32
}

/// A negative width asks for capitals.
fn to_hex(stack: &mut Stack) -> Outcome {
    let value = bits(stack, 1)?;
    let width = match stack.top() {
        1 => 8,
        _ => bits(stack, 2)? as i32,
    };
    let digits = match width < 0 {
        true => format!("{value:08X}"),
        false => format!("{value:08x}"),
    };
    let skipped = 8 - width.unsigned_abs().min(8) as usize;
    stack.push_bytes(&digits.as_bytes()[skipped..]);
    ONE
}
