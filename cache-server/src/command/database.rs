//! Commands on whole databases.

use std::ops::{Range, RangeInclusive};

use super::prelude::*;
use crate::standing::Condition;
use crate::storage;

const INDEXES: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

fn existing_index(cx: &Context, index: i64) -> Result<usize> {
    let index = usize::try_from(index).ok();
    let index = index.filter(|&index| index < cx.server.keyspace.databases);
    index.ok_or(Error::fixed("ERR DB index is out of range"))
}

pub fn database_index(cx: &Context, args: &mut Args) -> Result<usize> {
    existing_index(cx, args.integer_in(INDEXES)?)
}

fn select(cx: &mut Context, mut args: Args) -> Result {
    if args.peek() != Some(b"0") {
        cx.refuse_in_cluster("ERR SELECT is not allowed in cluster mode")?;
    }
    cx.db.select(database_index(cx, &mut args)?);
    cx.reply.ok();
    Ok(())
}

fn swapdb(cx: &mut Context, mut args: Args) -> Result {
    cx.refuse_in_cluster("ERR SWAPDB is not allowed in cluster mode")?;
    let mut index = |error| args.integer_in(INDEXES).map_err(|_| Error::fixed(error));
    let first = index("ERR invalid first DB index")?;
    let second = index("ERR invalid second DB index")?;
    cx.db
        .swap(existing_index(cx, first)?, existing_index(cx, second)?);
    cx.reply.ok();
    Ok(())
}

fn dbsize(cx: &mut Context, _: Args) -> Result {
    cx.reply.count(cx.db.census(cx.db.index()).keys);
    Ok(())
}

fn randomkey(cx: &mut Context, _: Args) -> Result {
    cx.reply.bulk_or_null(cx.db.random_key());
    Ok(())
}

fn flush(cx: &mut Context, mut args: Args, databases: Range<usize>) -> Result {
    let in_background = args.eat("async") || !args.eat("sync");
    args.finish()?;
    cx.db.flush(databases, in_background);
    cx.reply.ok();
    Ok(())
}

fn flushdb(cx: &mut Context, args: Args) -> Result {
    flush(cx, args, cx.db.index()..cx.db.index() + 1)
}

fn flushall(cx: &mut Context, args: Args) -> Result {
    flush(cx, args, 0..cx.server.keyspace.databases)?;
    if !cx.server.standing.has(Condition::STARTING) {
        storage::request_save(cx.server, cx.config);
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let dangerous = Category::KEYSPACE | Category::DANGEROUS;
    vec![
        Command::new("select", 2, LOADING | STALE | FAST, select).category(Category::CONNECTION),
        Command::new("swapdb", 3, WRITE | FAST | EXCLUSIVE, swapdb).category(dangerous),
        Command::new("dbsize", 1, READONLY | FAST | EXCLUSIVE, dbsize).category(Category::KEYSPACE),
        Command::new("randomkey", 1, READONLY | EXCLUSIVE, randomkey).category(Category::KEYSPACE),
        Command::new("flushdb", -1, WRITE | EXCLUSIVE, flushdb).category(dangerous),
        Command::new("flushall", -1, WRITE | EXCLUSIVE, flushall).category(dangerous),
    ]
}
