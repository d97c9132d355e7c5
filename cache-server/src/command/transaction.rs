//! MULTI, EXEC and WATCH. Queueing, and locking all that is queued, are part of dispatch.

use super::prelude::*;
use crate::engine::{Transaction, gate};
use crate::standing::Condition;

fn multi(cx: &mut Context, _: Args) -> Result {
    if cx.client.transaction.is_some() {
        return Err(Error::fixed("ERR MULTI calls can not be nested"));
    }
    cx.client.transaction = Some(Transaction::default());
    cx.reply.ok();
    Ok(())
}

fn discard(cx: &mut Context, _: Args) -> Result {
    if cx.client.transaction.is_none() {
        return Err(Error::fixed("ERR DISCARD without MULTI"));
    }
    cx.discard_transaction();
    cx.reply.ok();
    Ok(())
}

fn exec(cx: &mut Context, _: Args) -> Result {
    let transaction = cx.client.transaction.take();
    let transaction = transaction.ok_or(Error::fixed("ERR EXEC without MULTI"))?;
    let is_intact = cx
        .client
        .watch
        .as_ref()
        .is_none_or(|watch| cx.db.is_intact(watch));
    cx.discard_transaction();
    if transaction.spoiled {
        return Err(Error::fixed(
            "EXECABORT Transaction discarded because of previous errors.",
        ));
    }
    if !is_intact {
        cx.reply.null_array();
        return Ok(());
    }
    cx.reply.array(transaction.queued_commands());
    let is_replica = |cx: &Context| cx.server.standing.has(Condition::REPLICA);
    let was_replica = is_replica(cx);
    // The client's rights may have changed since it queued the command.
    transaction.for_each(|command, argv| match gate::admit(cx, command, argv) {
        Ok(()) => _ = cx.call(command, argv, Origin::Transaction),
        Err(error) => cx.fail(&error),
    });
    if !was_replica && is_replica(cx) && cx.db.has_written() {
        // No stream has these writes, so only a snapshot makes this server a copy of its primary.
        cx.server.keyspace.effects.forget_stream();
    }
    Ok(())
}

fn watch(cx: &mut Context, mut args: Args) -> Result {
    if cx.client.transaction.is_some() {
        return Err(Error::fixed("ERR WATCH inside MULTI is not allowed"));
    }
    let watch = cx.client.watch.get_or_insert_default();
    args.rest().iter().for_each(|key| cx.db.watch(watch, key));
    cx.reply.ok();
    Ok(())
}

fn unwatch(cx: &mut Context, _: Args) -> Result {
    cx.discard_transaction();
    cx.reply.ok();
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let always = NOSCRIPT | LOADING | STALE;
    let control = always | FAST | ALLOW_BUSY | NEVER_QUEUED;
    let rows = [
        Command::new("multi", 1, control, multi),
        Command::new("discard", 1, control, discard),
        Command::new(
            "exec",
            1,
            always | SKIP_SLOWLOG | NEVER_QUEUED | RUNS_QUEUE,
            exec,
        ),
        Command::new("watch", -2, control, watch).keys(1, -1, 1, RO),
        Command::new("unwatch", 1, always | FAST | ALLOW_BUSY, unwatch),
    ];
    family(Category::TRANSACTION, rows)
}
