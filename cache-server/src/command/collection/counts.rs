//! Arguments that count keys, fields or results.

use crate::command::prelude::*;

/// Reads an integer of at least `least`, and answers anything else with `message`.
pub fn at_least(args: &mut Args, least: i64, message: &'static str) -> Result<usize> {
    match args.integer_or(message)? {
        number if number >= least => Ok(number as usize),
        _ => Err(Error::new(message)),
    }
}

/// Reads a positive count of arguments, where Redis allows only what fits in 32 bits.
pub fn short_count(args: &mut Args, message: &'static str) -> Result<usize> {
    let count = at_least(args, 1, message)?;
    let fits = i32::try_from(count).is_ok();
    fits.then_some(count).ok_or(Error::new(message))
}

pub fn key_count(args: &mut Args) -> Result<usize> {
    at_least(args, 1, "ERR numkeys should be greater than 0")
}

/// Reads the value of the LIMIT option of SINTERCARD and ZINTERCARD, where 0 means none.
pub fn cardinality_limit(args: &mut Args) -> Result<usize> {
    let limit = at_least(args, 0, "ERR LIMIT can't be negative")?;
    Ok(if limit == 0 { usize::MAX } else { limit })
}
