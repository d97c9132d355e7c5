//! XLEN, XRANGE and XREVRANGE.

use super::ids::{parse_end, parse_start, reply_entries};
use crate::command::prelude::*;
use crate::value::Stream;

fn xlen(cx: &mut Context, mut args: Args) -> Result {
    let stream = cx.db.read::<Stream>(args.bytes()?)?;
    cx.reply.count(stream.map_or(0, Stream::len));
    Ok(())
}

fn range<const REVERSED: bool>(cx: &mut Context, mut args: Args) -> Result {
    let (key, first, second) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let (start, end) = if REVERSED {
        (second, first)
    } else {
        (first, second)
    };
    let start = parse_start(start)?;
    let end = parse_end(end)?;
    let mut count = usize::MAX;
    while args.eat("count") {
        count = args.integer()?.max(0) as usize;
    }
    args.finish()?;
    match cx
        .db
        .read::<Stream>(key)?
        .map(|stream| &stream.history().log)
    {
        None => cx.reply.array(0),
        Some(_) if count == 0 => cx.reply.null_array(),
        Some(log) if REVERSED => {
            reply_entries(cx.reply, log.range_reversed(start, end).take(count))
        }
        Some(log) => reply_entries(cx.reply, log.range(start, end).take(count)),
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("xlen", 2, READONLY | FAST, xlen).key(RO),
        Command::new("xrange", -4, READONLY, range::<false>).key(RO | ACCESS),
        Command::new("xrevrange", -4, READONLY, range::<true>).key(RO | ACCESS),
    ]
}
