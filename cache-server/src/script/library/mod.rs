//! The libraries that scripts can use, besides Lua's own.

pub mod bit;
pub mod cjson;
pub mod cmsgpack;
pub mod random;
pub mod redis;
pub mod register;
pub mod structs;

use super::lua::{Kind, MEMORY_LIMIT, Raise, Slot, Stack};

/// How deep values may nest. It bounds the recursion of every encoder and decoder.
pub const MAX_DEPTH: i32 = 1000;

/// Stops an encoder whose output has outgrown what Lua could hold. A few tables that refer to each
/// other can stand for any amount of text.
pub fn check_output(len: usize) -> Result<(), Raise> {
    match len > MEMORY_LIMIT {
        true => Err("not enough memory".into()),
        false => Ok(()),
    }
}

/// A table's key as an index of an array, if it is a whole number from 1 up.
fn index(stack: &Stack, key: Slot) -> Option<i32> {
    let number = (stack.kind(key) == Kind::Number).then(|| stack.number(key))??;
    (number >= 1.0 && number.fract() == 0.0).then_some(number as i32)
}
