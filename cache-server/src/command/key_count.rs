//! The arguments that commands with a count of keys share across families.

use super::prelude::*;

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

/// `numkeys key... side [COUNT count]`, as in LMPOP and ZMPOP.
pub struct MultiPop<'a, Side> {
    pub keys: &'a [&'a [u8]],
    pub side: Side,
    pub count: usize,
}

impl<'a, Side> MultiPop<'a, Side> {
    pub fn parse(mut args: Args<'a>, side: fn(&mut Args) -> Result<Side>) -> Result<Self> {
        let key_count = key_count(&mut args)?;
        let keys = args.take(key_count)?;
        let side = side(&mut args)?;
        let mut count = 1;
        if args.len() >= 2 && args.eat("count") {
            count = at_least(&mut args, 1, "ERR count should be greater than 0")?;
        }
        args.finish()?;
        Ok(MultiPop { keys, side, count })
    }
}
