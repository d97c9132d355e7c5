//! Saving, rewriting, and stopping the server.

use super::prelude::*;
use crate::engine::Paused;
use crate::standing::Condition;
use crate::storage;

const SAVING: Error = Error::fixed("ERR Background save already in progress");

fn save(cx: &mut Context, _: Args) -> Result {
    storage::save_now(cx).map_err(|error| Error::new(format!("ERR {error}")))?;
    cx.reply.ok();
    Ok(())
}

fn bgsave(cx: &mut Context, mut args: Args) -> Result {
    args.eat("schedule");
    args.finish()?;
    let mut schedule = cx.server.persistence.schedule.lock();
    if schedule.save.is_under_way() {
        return Err(SAVING);
    }
    cx.reply.simple(match schedule.is_busy() {
        true => "Background saving scheduled",
        false => "Background saving started",
    });
    schedule.save.is_wanted = true;
    cx.server.persistence.snapshots.ring();
    Ok(())
}

fn bgrewriteaof(cx: &mut Context, _: Args) -> Result {
    let mut schedule = cx.server.persistence.schedule.lock();
    if schedule.rewrite.is_under_way() {
        return Err(Error::fixed(
            "ERR Background append only file rewriting already in progress",
        ));
    }
    cx.reply.simple(match schedule.is_busy() {
        true => "Background append only file rewriting scheduled",
        false => "Background append only file rewriting started",
    });
    schedule.rewrite.is_wanted = true;
    cx.server.persistence.snapshots.ring();
    Ok(())
}

fn lastsave(cx: &mut Context, _: Args) -> Result {
    let unix_secs = cx.server.persistence.schedule.lock().last_save_unix_secs();
    cx.reply.count(unix_secs as usize);
    Ok(())
}

fn shutdown(cx: &mut Context, mut args: Args) -> Result {
    let mut saves = None;
    let mut is_now = false;
    let mut is_forced = false;
    while let Some(word) = args.keyword() {
        match &*word {
            "save" if saves != Some(false) => saves = Some(true),
            "nosave" if saves != Some(true) => saves = Some(false),
            "now" => is_now = true,
            "force" => is_forced = true,
            "abort" => return Err(Error::fixed("ERR No shutdown in progress.")),
            _ => return Err(Error::SYNTAX),
        }
    }
    let server = cx.server;
    // Only NOSAVE may end a busy script.
    let locked = cx.lock(server.keyspace.all_stripes());
    if saves != Some(false) {
        locked?;
    }
    let saves =
        saves.unwrap_or(!cx.config.save.is_empty()) && !server.standing.has(Condition::LOADING);
    if saves && storage::save_now(cx).is_err() && !is_forced {
        return Err(Error::fixed("ERR Errors trying to SHUTDOWN. Check logs."));
    }
    let from = &cx.client.peer.endpoints.remote;
    tracing::info!("shutting down, as the client at {from} asked");
    let mut schedule = server.persistence.schedule.lock();
    schedule.skips_last_save = true;
    schedule.skips_replicas = is_now;
    // The client takes the closing of its connection to mean that nothing more will be served.
    server
        .pause
        .begin(Paused::Everything, i64::MAX, cx.db.now());
    server.stopping.cancel();
    cx.client.closing = true;
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let (any_time, admin) = (LOADING | STALE, ADMIN | NOSCRIPT);
    vec![
        Command::new("save", 1, admin | NO_MULTI | EXCLUSIVE, save),
        Command::new("bgsave", -1, admin, bgsave),
        Command::new("bgrewriteaof", 1, admin, bgrewriteaof),
        Command::new("lastsave", 1, any_time | FAST, lastsave)
            .category(Category::ADMIN | Category::DANGEROUS),
        Command::new(
            "shutdown",
            -1,
            admin | any_time | NO_MULTI | ALLOW_BUSY,
            shutdown,
        ),
    ]
}
