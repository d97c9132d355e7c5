//! The sorted-set commands that list, count, store or remove a range of ranks, scores or names.

use std::ops::Range;

use super::layout::Layout;
use crate::command::collection::indexes::index_range;
use crate::command::collection::members::store_result;
use crate::command::prelude::*;
use crate::number::parse_f64_lenient;
use crate::value::{Cut, Direction, SortedSet};

#[derive(Clone, Copy, PartialEq)]
enum By {
    Rank,
    Score,
    Name,
}

enum Bounds<'a> {
    Ranks(i64, i64),
    Cuts(Cut<'a>, Cut<'a>),
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Low,
    High,
}

impl<'a> Bounds<'a> {
    fn parse(by: By, low: &'a [u8], high: &'a [u8]) -> Result<Self> {
        let cut = match by {
            By::Rank => return Ok(Bounds::Ranks(integer(low)?, integer(high)?)),
            By::Score => score_cut,
            By::Name => name_cut,
        };
        Ok(Bounds::Cuts(cut(low, Side::Low)?, cut(high, Side::High)?))
    }

    /// Ranks from the lowest member, although the bounds count theirs in `direction`.
    fn ranks(&self, set: &SortedSet, direction: Direction) -> Range<usize> {
        match *self {
            Bounds::Cuts(low, high) => set.ranks_between(low, high),
            Bounds::Ranks(start, stop) => {
                let steps = index_range(start, stop, set.len());
                part_of(0..set.len(), steps.start, steps.len(), direction)
            }
        }
    }
}

fn score_cut(text: &[u8], side: Side) -> Result<Cut<'_>> {
    let exclusive = text.strip_prefix(b"(");
    let score = parse_f64_lenient(exclusive.unwrap_or(text));
    let score = score.ok_or(Error::fixed("ERR min or max is not a float"))?;
    Ok(if exclusive.is_some() == (side == Side::Low) {
        Cut::AboveScore(score)
    } else {
        Cut::BelowScore(score)
    })
}

fn name_cut(text: &[u8], side: Side) -> Result<Cut<'_>> {
    match (text, side) {
        (b"-", _) => Ok(Cut::BelowScore(f64::NEG_INFINITY)),
        (b"+", _) => Ok(Cut::AboveScore(f64::INFINITY)),
        ([b'[', name @ ..], Side::Low) | ([b'(', name @ ..], Side::High) => {
            Ok(Cut::BelowMember(name))
        }
        ([b'(', name @ ..], Side::Low) | ([b'[', name @ ..], Side::High) => {
            Ok(Cut::AboveMember(name))
        }
        _ => Err(Error::fixed("ERR min or max not valid string range item")),
    }
}

/// Up to `count` of `ranks`, after skipping `offset` of them in `direction`.
fn part_of(ranks: Range<usize>, offset: usize, count: usize, direction: Direction) -> Range<usize> {
    let offset = offset.min(ranks.len());
    let count = count.min(ranks.len() - offset);
    let start = match direction {
        Direction::Forward => ranks.start + offset,
        Direction::Backward => ranks.end - offset - count,
    };
    start..start + count
}

struct Query<'a> {
    bounds: Bounds<'a>,
    direction: Direction,
    offset: usize,
    count: usize,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// Reads two bounds and the options. The older commands have a `fixed` kind and direction.
    fn parse(mut args: Args<'a>, fixed: Option<(By, Direction)>, stores: bool) -> Result<Self> {
        let (mut low, mut high) = (args.bytes()?, args.bytes()?);
        let (mut by, mut direction) = fixed.unzip();
        let mut offset = 0;
        let mut count = -1;
        let mut with_scores = false;
        while let Some(word) = args.keyword() {
            match &*word {
                "withscores" if !stores => with_scores = true,
                "limit" if args.len() >= 2 => (offset, count) = (args.integer()?, args.integer()?),
                "rev" if direction.is_none() => direction = Some(Direction::Backward),
                "byscore" if by.is_none() => by = Some(By::Score),
                "bylex" if by.is_none() => by = Some(By::Name),
                _ => return Err(Error::SYNTAX),
            }
        }
        let by = by.unwrap_or(By::Rank);
        let direction = direction.unwrap_or(Direction::Forward);
        match by {
            By::Rank if count != -1 => {
                return Err(Error::fixed(
                    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
                ));
            }
            By::Name if with_scores => {
                let message =
                    "ERR syntax error, WITHSCORES not supported in combination with BYLEX";
                return Err(Error::new(message));
            }
            By::Rank => offset = 0,
            _ if direction == Direction::Backward => (low, high) = (high, low),
            _ => {}
        }
        // A negative offset skips everything, and a negative count takes everything.
        Ok(Query {
            bounds: Bounds::parse(by, low, high)?,
            direction,
            offset: usize::try_from(offset).unwrap_or(usize::MAX),
            count: usize::try_from(count).unwrap_or(usize::MAX),
            with_scores,
        })
    }

    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        let ranks = self.bounds.ranks(set, self.direction);
        part_of(ranks, self.offset, self.count, self.direction)
    }
}

fn list(cx: &mut Context, mut args: Args, fixed: Option<(By, Direction)>) -> Result {
    let key = args.bytes()?;
    let query = Query::parse(args, fixed, false)?;
    let empty = SortedSet::default();
    let set = cx.db.read::<SortedSet>(key)?.unwrap_or(&empty);
    let members = set.range(query.ranks(set), query.direction);
    Layout::usual(query.with_scores, cx.reply).reply(cx.reply, members);
    Ok(())
}

fn zrangestore(cx: &mut Context, mut args: Args) -> Result {
    let (destination, source) = (args.bytes()?, args.bytes()?);
    let query = Query::parse(args, None, true)?;
    let members: Vec<_> = match cx.db.read::<SortedSet>(source)? {
        Some(set) => set.range(query.ranks(set), Direction::Forward).collect(),
        None => Vec::new(),
    };
    let result = SortedSet::from_ordered(&members, &cx.config.limits());
    store_result(cx, destination, result, Event::zset("zrangestore"));
    Ok(())
}

fn count(cx: &mut Context, mut args: Args, by: By) -> Result {
    let key = args.bytes()?;
    let bounds = Bounds::parse(by, args.bytes()?, args.bytes()?)?;
    let set = cx.db.read::<SortedSet>(key)?;
    let count = set.map_or(0, |set| bounds.ranks(set, Direction::Forward).len());
    cx.reply.count(count);
    Ok(())
}

fn remove(cx: &mut Context, mut args: Args, by: By) -> Result {
    let key = args.bytes()?;
    let bounds = Bounds::parse(by, args.bytes()?, args.bytes()?)?;
    let mut missing = SortedSet::default();
    let set = cx.db.write::<SortedSet>(key)?.unwrap_or(&mut missing);
    let ranks = bounds.ranks(set, Direction::Forward);
    cx.reply.count(ranks.len());
    if !ranks.is_empty() {
        set.remove_range(ranks);
        let event = match by {
            By::Rank => "zremrangebyrank",
            By::Score => "zremrangebyscore",
            By::Name => "zremrangebylex",
        };
        cx.db.changed(key, Event::zset(event));
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    use By::{Name, Rank, Score};
    use Direction::{Backward, Forward};
    let lister = |name, run: Handler| Command::new(name, -4, READONLY, run).key(RO | ACCESS);
    let counter = |name, run: Handler| Command::new(name, 4, READONLY | FAST, run).key(RO | ACCESS);
    let remover = |name, run: Handler| Command::new(name, 4, WRITE, run).key(RW | DELETE);
    vec![
        lister("zrange", |cx, args| list(cx, args, None)),
        lister("zrevrange", |cx, args| {
            list(cx, args, Some((Rank, Backward)))
        }),
        lister("zrangebyscore", |cx, args| {
            list(cx, args, Some((Score, Forward)))
        }),
        lister("zrevrangebyscore", |cx, args| {
            list(cx, args, Some((Score, Backward)))
        }),
        lister("zrangebylex", |cx, args| {
            list(cx, args, Some((Name, Forward)))
        }),
        lister("zrevrangebylex", |cx, args| {
            list(cx, args, Some((Name, Backward)))
        }),
        counter("zcount", |cx, args| count(cx, args, Score)),
        counter("zlexcount", |cx, args| count(cx, args, Name)),
        remover("zremrangebyrank", |cx, args| remove(cx, args, Rank)),
        remover("zremrangebyscore", |cx, args| remove(cx, args, Score)),
        remover("zremrangebylex", |cx, args| remove(cx, args, Name)),
        Command::new("zrangestore", -5, WRITE | DENYOOM, zrangestore)
            .key(OW | UPDATE)
            .keys(2, 2, 1, RO | ACCESS),
    ]
}
