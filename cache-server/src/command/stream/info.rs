//! XINFO.

use std::ops::Bound;

use super::groups::unknown_group;
use super::ids::{reply_each, reply_entries, reply_entry, reply_id};
use crate::command::prelude::*;
use crate::value::{Consumer, Group, History, Stream, StreamId};

const DEFAULT_FULL_COUNT: usize = 10;

fn integer_or_null(reply: &mut Reply, value: Option<i64>) {
    match value {
        Some(value) => reply.integer(value),
        None => reply.null(),
    }
}

/// Seven fields.
fn reply_history(reply: &mut Reply, history: &History) {
    reply.field("length").count(history.log.len());
    // Client libraries expect these two. Blocks are what Redis's radix tree holds.
    reply
        .field("radix-tree-keys")
        .count(history.log.block_count());
    reply
        .field("radix-tree-nodes")
        .count(history.log.block_count());
    reply_id(reply.field("last-generated-id"), history.last_id);
    reply_id(reply.field("max-deleted-entry-id"), history.max_deleted_id);
    reply
        .field("entries-added")
        .integer(history.entries_added as i64);
    reply_id(reply.field("recorded-first-entry-id"), history.first_id());
}

/// Three fields.
fn reply_progress(reply: &mut Reply, history: &History, group: &Group) {
    reply_id(reply.field("last-delivered-id"), group.last_delivered);
    let entries_read = group.entries_read.map(|read| read as i64);
    integer_or_null(reply.field("entries-read"), entries_read);
    integer_or_null(reply.field("lag"), history.lag(group));
}

fn reply_brief(reply: &mut Reply, stream: &Stream) {
    let log = &stream.history().log;
    reply.map(10);
    reply_history(reply, stream.history());
    reply.field("groups").count(stream.groups().len());
    for (name, entry) in [("first-entry", log.first()), ("last-entry", log.last())] {
        match entry {
            Some(entry) => reply_entry(reply.field(name), &entry),
            None => reply.field(name).null(),
        }
    }
}

fn reply_full(reply: &mut Reply, stream: &Stream, count: usize) {
    let history = stream.history();
    reply.map(9);
    reply_history(reply, history);
    reply_entries(reply.field("entries"), history.log.iter().take(count));
    reply.field("groups").array(stream.groups().len());
    for (name, group) in stream.groups() {
        reply.map(7);
        reply.field("name").bulk(name);
        reply_progress(reply, history, group);
        reply_pending(reply, group, None, count);
        reply.field("consumers").array(group.consumers().len());
        for consumer in group.consumers() {
            reply.map(5);
            reply.field("name").bulk(consumer.name());
            reply.field("seen-time").integer(consumer.seen_ms);
            reply
                .field("active-time")
                .integer(consumer.active_ms.unwrap_or(-1));
            reply_pending(reply, group, Some(consumer), count);
        }
    }
}

/// Two fields, for a whole group or for one of its consumers.
fn reply_pending(reply: &mut Reply, group: &Group, consumer: Option<&Consumer>, count: usize) {
    let total = consumer.map_or(group.pending().len(), |consumer| consumer.pending().len());
    reply.field("pel-count").count(total);
    let listed = group.pending_from(Bound::Included(StreamId::MIN), consumer);
    reply_each(
        reply.field("pending"),
        listed.take(count),
        |reply, (id, pending)| {
            reply.array(if consumer.is_some() { 3 } else { 4 });
            reply_id(reply, id);
            if consumer.is_none() {
                reply.bulk(pending.owner().unwrap_or_default());
            }
            reply.integer(pending.delivered_ms);
            reply.integer(pending.deliveries);
        },
    );
}

fn stream(cx: &mut Context, mut args: Args) -> Result {
    let stream = cx
        .db
        .read::<Stream>(args.bytes()?)?
        .ok_or(Error::NO_SUCH_KEY)?;
    if args.is_empty() {
        reply_brief(cx.reply, stream);
        return Ok(());
    }
    if !args.eat("full") || !(args.is_empty() || (args.len() == 2 && args.eat("count"))) {
        return Err(Error::subcommand_syntax(args.all()));
    }
    let count = match args.optional().map(integer).transpose()? {
        None | Some(..0) => DEFAULT_FULL_COUNT,
        Some(0) => usize::MAX,
        Some(count) => count as usize,
    };
    reply_full(cx.reply, stream, count);
    Ok(())
}

fn groups(cx: &mut Context, mut args: Args) -> Result {
    let stream = cx
        .db
        .read::<Stream>(args.bytes()?)?
        .ok_or(Error::NO_SUCH_KEY)?;
    reply_each(cx.reply, stream.groups().iter(), |reply, (name, group)| {
        reply.map(6);
        reply.field("name").bulk(name);
        reply.field("consumers").count(group.consumers().len());
        reply.field("pending").count(group.pending().len());
        reply_progress(reply, stream.history(), group);
    });
    Ok(())
}

fn consumers(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let now_ms = cx.db.now();
    let stream = cx.db.read::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let group = stream
        .groups()
        .get(name)
        .ok_or_else(|| unknown_group(key, name))?;
    let since = |then_ms| now_ms.saturating_sub(then_ms).max(0);
    reply_each(cx.reply, group.consumers(), |reply, consumer| {
        reply.map(4);
        reply.field("name").bulk(consumer.name());
        reply.field("pending").count(consumer.pending().len());
        reply.field("idle").integer(since(consumer.seen_ms));
        reply
            .field("inactive")
            .integer(consumer.active_ms.map_or(-1, since));
    });
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let row = |name, arity, run: Handler| {
        Command::new(name, arity, READONLY, run).keys(2, 2, 1, RO | ACCESS)
    };
    let subcommands = [
        row("xinfo|stream", -3, stream),
        row("xinfo|groups", 3, groups),
        row("xinfo|consumers", 4, consumers),
    ];
    vec![Command::container("xinfo", subcommands)]
}
