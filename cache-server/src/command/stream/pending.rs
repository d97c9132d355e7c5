//! Listing, acknowledging and handing back a group's pending entries.

use std::ops::Bound;

use super::delivery::{no_such_group, open_group};
use super::ids::{Ids, parse_end, parse_ids, parse_start, reply_each, reply_id};
use crate::command::collection::counts::short_count;
use crate::command::prelude::*;
use crate::value::{Group, Stream, StreamId};

fn xack(cx: &mut Context, mut args: Args) -> Result {
    let (key, name) = (args.bytes()?, args.bytes()?);
    let stream = cx.db.write::<Stream>(key)?;
    let mut acknowledged = 0;
    if let Some(group) = stream.and_then(|stream| stream.parts_mut().1.get_mut(name)) {
        let ids = parse_ids(args.rest())?.into_iter();
        acknowledged = ids.filter(|&id| group.acknowledge(id)).count();
    }
    if acknowledged > 0 {
        cx.db.mark_dirty();
    }
    cx.reply.count(acknowledged);
    Ok(())
}

/// What XNACK makes of an entry's count of deliveries.
#[derive(Clone, Copy)]
enum Recount {
    OneFewer,
    Same,
    Exactly(i64),
}

/// Reads the arguments of XNACK after the group: IDs, their new counts, and whether to force.
fn parse_hand_back(mut args: Args) -> Result<(Ids, Recount, bool)> {
    let mut recount = match args.keyword().as_deref() {
        Some("silent") => Recount::OneFewer,
        Some("fail") => Recount::Same,
        Some("fatal") => Recount::Exactly(i64::MAX),
        _ => return Err(Error::fixed("ERR mode must be SILENT, FAIL, or FATAL")),
    };
    let mut ids = None;
    let mut force = false;
    while let (Some(argument), Some(word)) = (args.peek(), args.keyword()) {
        match &*word {
            "force" => force = true,
            "ids" if !args.is_empty() => {
                let count = short_count(&mut args, "ERR numids must be a positive integer")?;
                let too_few = |_| Error::fixed("ERR number of IDs doesn't match numids");
                ids = Some(args.take(count).map_err(too_few)?);
            }
            "retrycount" if !args.is_empty() => match args.integer()? {
                ..0 => return Err(Error::fixed("ERR Invalid RETRYCOUNT value, must be >= 0")),
                count => recount = Recount::Exactly(count),
            },
            _ => {
                let message = format!("ERR Unrecognized XNACK option '{}'", lossy(argument));
                return Err(Error::new(message));
            }
        }
    }
    let ids = ids.ok_or(Error::fixed("ERR syntax error, expected IDS keyword"))?;
    Ok((parse_ids(ids)?, recount, force))
}

fn xnack(cx: &mut Context, mut args: Args) -> Result {
    let (history, group) = open_group(&mut cx.db, args.bytes()?, args.bytes()?)?;
    let (ids, recount, force) = parse_hand_back(args)?;
    let mut released = 0;
    for id in ids {
        let deliveries = match group.pending().get(&id) {
            Some(pending) => pending.deliveries,
            None if force && history.log.get(id).is_some() => 0,
            None => continue,
        };
        let deliveries = match recount {
            Recount::OneFewer => deliveries.max(1) - 1,
            Recount::Same => deliveries,
            Recount::Exactly(count) => count,
        };
        group.assign(id, None, 0, deliveries);
        released += 1;
    }
    if released > 0 {
        cx.db.mark_dirty();
    }
    cx.reply.count(released);
    Ok(())
}

struct Listing<'a> {
    min_idle_ms: i64,
    start: StreamId,
    end: StreamId,
    count: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> Listing<'a> {
    fn parse(mut args: Args<'a>) -> Result<Self> {
        if !(3..=6).contains(&args.len()) {
            return Err(Error::SYNTAX);
        }
        let min_idle_ms = if args.eat("idle") { args.integer()? } else { 0 };
        let (start, end, count) = (args.bytes()?, args.bytes()?, args.integer()?);
        Ok(Listing {
            min_idle_ms,
            start: parse_start(start)?,
            end: parse_end(end)?,
            count: count.max(0) as usize,
            consumer: args.optional(),
        })
    }

    fn reply(&self, reply: &mut Reply, group: &Group, now_ms: i64) {
        let consumer = self.consumer.map(|name| group.consumer(name));
        if matches!(consumer, Some(None)) {
            return reply.array(0);
        }
        let listed = group
            .pending_from(Bound::Included(self.start), consumer.flatten())
            .take_while(|&(id, _)| id <= self.end)
            .filter(|(_, pending)| pending.is_idle(self.min_idle_ms, now_ms));
        reply_each(reply, listed.take(self.count), |reply, (id, pending)| {
            let idle_ms = now_ms.saturating_sub(pending.delivered_ms).max(0);
            reply.array(4);
            reply_id(reply, id);
            reply.bulk(pending.owner().unwrap_or_default());
            reply.integer(pending.owner().map_or(-1, |_| idle_ms));
            reply.integer(pending.deliveries);
        });
    }
}

fn reply_summary(reply: &mut Reply, group: &Group) {
    let ids = || group.pending().keys();
    reply.array(4);
    reply.count(ids().len());
    let Some((&first, &last)) = ids().next().zip(ids().next_back()) else {
        reply.null();
        reply.null();
        return reply.null_array();
    };
    reply_id(reply, first);
    reply_id(reply, last);
    let owing = group
        .consumers()
        .filter(|consumer| !consumer.pending().is_empty());
    reply_each(reply, owing, |reply, consumer| {
        reply.array(2);
        reply.bulk(consumer.name());
        reply.bulk_integer(consumer.pending().len() as i64);
    });
}

fn xpending(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let now_ms = cx.db.now();
    let listing = (!args.is_empty())
        .then(|| Listing::parse(args))
        .transpose()?;
    let stream = cx.db.read::<Stream>(key)?;
    let group = stream.and_then(|stream| stream.groups().get(name));
    let group = group.ok_or_else(|| no_such_group(key, name, ""))?;
    match listing {
        Some(listing) => listing.reply(cx.reply, group, now_ms),
        None => reply_summary(cx.reply, group),
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("xack", -4, WRITE | FAST, xack).key(RW | UPDATE),
        Command::new("xnack", -7, WRITE | FAST, xnack).key(RW | UPDATE),
        Command::new("xpending", -3, READONLY, xpending).key(RO | ACCESS),
    ]
}
