//! Sorted-set commands.

mod add;
mod algebra;
mod layout;
mod pop;
mod range;

use super::collection::members::remove_members;
use super::collection::sample::Sample;
use super::collection::scan::{Item, scan_members};
use super::prelude::*;
use crate::value::SortedSet;

fn zrem(cx: &mut Context, args: Args) -> Result {
    remove_members(cx, args, SortedSet::remove, Event::zset("zrem"))
}

fn zcard(cx: &mut Context, mut args: Args) -> Result {
    let set = cx.db.read::<SortedSet>(args.bytes()?)?;
    cx.reply.count(set.map_or(0, SortedSet::len));
    Ok(())
}

fn scores<const MANY: bool>(cx: &mut Context, mut args: Args) -> Result {
    let set = cx.db.read::<SortedSet>(args.bytes()?)?;
    if MANY {
        cx.reply.array(args.len());
    }
    for member in args.rest() {
        match set.and_then(|set| set.score(member)) {
            Some(score) => cx.reply.double(score),
            None => cx.reply.null(),
        }
    }
    Ok(())
}

fn rank<const REVERSED: bool>(cx: &mut Context, mut args: Args) -> Result {
    let (key, member) = (args.bytes()?, args.bytes()?);
    if args.len() > 1 {
        return Err(Error::arity(if REVERSED { "zrevrank" } else { "zrank" }));
    }
    let with_score = args.eat("withscore");
    args.finish()?;
    let found = cx.db.read::<SortedSet>(key)?.and_then(|set| {
        let (rank, score) = set.rank(member)?;
        Some((if REVERSED { set.len() - 1 - rank } else { rank }, score))
    });
    match found {
        Some((rank, score)) if with_score => {
            cx.reply.array(2);
            cx.reply.count(rank);
            cx.reply.double(score);
        }
        Some((rank, _)) => cx.reply.count(rank),
        None if with_score => cx.reply.null_array(),
        None => cx.reply.null(),
    }
    Ok(())
}

fn zrandmember(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let sample = (!args.is_empty()).then(|| Sample::parse(args, Some("withscores")));
    let sample = sample.transpose()?;
    match (cx.db.read::<SortedSet>(key)?, sample) {
        (set, None) => {
            let member = set.and_then(|set| Some(set.random()?.0));
            cx.reply.bulk_or_null(member.as_deref());
        }
        (None, Some(_)) => cx.reply.array(0),
        (Some(set), Some(sample)) => {
            sample.reply(
                cx.reply,
                set.len(),
                set.iter(),
                || set.random(),
                Reply::double,
            )?;
        }
    }
    Ok(())
}

fn zscan(cx: &mut Context, args: Args) -> Result {
    scan_members::<SortedSet>(cx, args, Some("noscores"), |set, cursor, count, page| {
        set.scan(cursor, count, |(member, score)| {
            page.add(member, Some(Item::Score(score)));
        })
    })
}

pub fn commands() -> Vec<Command> {
    let own = vec![
        Command::new("zrem", -3, WRITE | FAST, zrem).key(RW | DELETE),
        Command::new("zcard", 2, READONLY | FAST, zcard).key(RO),
        Command::new("zscore", 3, READONLY | FAST, scores::<false>).key(RO | ACCESS),
        Command::new("zmscore", -3, READONLY | FAST, scores::<true>).key(RO | ACCESS),
        Command::new("zrank", -3, READONLY | FAST, rank::<false>).key(RO | ACCESS),
        Command::new("zrevrank", -3, READONLY | FAST, rank::<true>).key(RO | ACCESS),
        Command::new("zrandmember", -2, READONLY, zrandmember).key(RO | ACCESS),
        Command::new("zscan", -3, READONLY, zscan).key(RO | ACCESS),
    ];
    let parts = [
        add::commands(),
        own,
        range::commands(),
        pop::commands(),
        algebra::commands(),
    ];
    family(Category::SORTEDSET, parts.into_iter().flatten())
}
