//! The sorted-set commands that take the lowest or highest members, and their blocking forms.

use std::ops::Range;

use super::layout::Layout;
use crate::command::collection::pop::{Side, blocking_multi_pop, blocking_pop, multi_pop};
use crate::command::prelude::*;
use crate::number::print_integer;
use crate::value::{Direction, SortedSet};

/// The name of both the plain command and its event.
fn pop_name(direction: Direction) -> &'static str {
    match direction {
        Direction::Forward => "zpopmin",
        Direction::Backward => "zpopmax",
    }
}

fn first_ranks(set: &SortedSet, direction: Direction, count: usize) -> Range<usize> {
    match direction {
        Direction::Forward => 0..count.min(set.len()),
        Direction::Backward => set.len().saturating_sub(count)..set.len(),
    }
}

fn pop(cx: &mut Context, mut args: Args, direction: Direction) -> Result {
    let key = args.bytes()?;
    let (count, layout) = match args.len() {
        0 => (1, Layout::Flat),
        1 => (args.count()?, Layout::usual(true, cx.reply)),
        _ => return Err(Error::SYNTAX),
    };
    let mut missing = SortedSet::default();
    let set = cx.db.write::<SortedSet>(key)?.unwrap_or(&mut missing);
    let ranks = first_ranks(set, direction, count);
    layout.reply(cx.reply, set.range(ranks.clone(), direction));
    if !ranks.is_empty() {
        set.remove_range(ranks);
        cx.db.changed(key, Event::zset(pop_name(direction)));
    }
    Ok(())
}

impl Side for Direction {
    const TYPE_NAME: &str = "zset";

    fn parse(args: &mut Args) -> Result<Self> {
        match args.keyword().as_deref() {
            Some("min") => Ok(Direction::Forward),
            Some("max") => Ok(Direction::Backward),
            _ => Err(Error::SYNTAX),
        }
    }

    fn pop_with_key(self, cx: &mut Context, key: &[u8], count: Option<usize>) -> Result<bool> {
        let Some(set) = cx.db.write::<SortedSet>(key)? else {
            return Ok(false);
        };
        let ranks = first_ranks(set, self, count.unwrap_or(1));
        let members = set.range(ranks.clone(), self);
        cx.reply.array(if count.is_some() { 2 } else { 3 });
        cx.reply.bulk(key);
        if count.is_some() {
            Layout::Pairs.reply(cx.reply, members);
        } else {
            for (member, score) in members {
                cx.reply.bulk(&member);
                cx.reply.double(score);
            }
        }
        let name = pop_name(self);
        let popped = print_integer(ranks.len());
        set.remove_range(ranks);
        cx.db.log_as(&[name.as_bytes(), key, &popped]);
        cx.db.changed(key, Event::zset(name));
        Ok(true)
    }
}

pub fn commands() -> Vec<Command> {
    use Direction::{Backward, Forward};
    let taken = RW | ACCESS | DELETE;
    let popper = |name, run: Handler| Command::new(name, -2, WRITE | FAST, run).key(taken);
    let waiter = |name, run: Handler| {
        Command::new(name, -3, WRITE | BLOCKING | FAST, run).keys(1, -2, 1, taken)
    };
    vec![
        popper("zpopmin", |cx, args| pop(cx, args, Forward)),
        popper("zpopmax", |cx, args| pop(cx, args, Backward)),
        waiter("bzpopmin", |cx, args| blocking_pop(cx, args, Forward)),
        waiter("bzpopmax", |cx, args| blocking_pop(cx, args, Backward)),
        Command::new("zmpop", -4, WRITE, multi_pop::<Direction>).counted_keys(1, taken),
        Command::new(
            "bzmpop",
            -5,
            WRITE | BLOCKING,
            blocking_multi_pop::<Direction>,
        )
        .counted_keys(2, taken),
    ]
}
