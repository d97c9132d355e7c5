//! Bounds on what a script may hold and produce.

use super::outcome::Raise;

/// The most that one interpreter may hold, and the longest text that a script may produce.
pub const MEMORY_LIMIT: usize = 1 << 30;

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
