//! Popping from the first of several keys that exists, and waiting for one if none does.

use std::time::Duration;

use super::counts::{at_least, key_count};
use crate::command::prelude::*;

/// The end of a list or a sorted set that a command takes from.
pub trait Side: Copy {
    /// The type of key that has such ends.
    const TYPE_NAME: &str;

    fn parse(args: &mut Args) -> Result<Self>;

    /// Pops one element, or an array of `count`, and replies with the key too. Returns whether the
    /// key exists.
    fn pop_with_key(self, cx: &mut Context, key: &[u8], count: Option<usize>) -> Result<bool>;
}

struct Pop<'a, S> {
    keys: &'a [&'a [u8]],
    side: S,
    count: Option<usize>,
}

impl<'a, S: Side> Pop<'a, S> {
    /// Reads `numkeys key... side [COUNT count]`.
    fn parse(mut args: Args<'a>) -> Result<Self> {
        let key_count = key_count(&mut args)?;
        let keys = args.take(key_count)?;
        let side = S::parse(&mut args)?;
        let mut count = Some(1);
        if args.len() >= 2 && args.eat("count") {
            count = Some(at_least(
                &mut args,
                1,
                "ERR count should be greater than 0",
            )?);
        }
        args.finish()?;
        Ok(Self { keys, side, count })
    }

    /// Returns whether any of the keys exists.
    fn run(&self, cx: &mut Context) -> Result<bool> {
        for key in self.keys {
            if self.side.pop_with_key(cx, key, self.count)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn run_or_wait(&self, cx: &mut Context, timeout: Option<Duration>) -> Result {
        if self.run(cx)? {
            return Ok(());
        }
        cx.block(Wait::new(self.keys, S::TYPE_NAME, timeout))
    }
}

/// BLPOP, BRPOP, BZPOPMIN and BZPOPMAX.
pub fn blocking_pop(cx: &mut Context, mut args: Args, side: impl Side) -> Result {
    let pop = Pop {
        keys: args.take(args.len() - 1)?,
        side,
        count: None,
    };
    pop.run_or_wait(cx, args.timeout_seconds()?)
}

/// LMPOP and ZMPOP.
pub fn multi_pop<S: Side>(cx: &mut Context, args: Args) -> Result {
    if !Pop::<S>::parse(args)?.run(cx)? {
        cx.reply.null_array();
    }
    Ok(())
}

/// BLMPOP and BZMPOP. A bad timeout comes first, and is reported last.
pub fn blocking_multi_pop<S: Side>(cx: &mut Context, mut args: Args) -> Result {
    let timeout = args.timeout_seconds();
    Pop::<S>::parse(args)?.run_or_wait(cx, timeout?)
}
