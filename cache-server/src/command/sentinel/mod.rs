//! The commands of Sentinel mode, which has a table of its own.

mod arguments;
mod change;
mod views;

use crate::command::prelude::*;
use crate::engine::Commands;
use crate::sentinel::machine::{Hello, Place, Question, is_id, parse_epoch};
use arguments::{sentinel, text};

pub use views::info_fields;

/// What a Sentinel has in common with a server.
const BORROWED: [&str; 14] = [
    "acl",
    "auth",
    "client",
    "command",
    "hello",
    "info",
    "ping",
    "psubscribe",
    "punsubscribe",
    "quit",
    "reset",
    "subscribe",
    "time",
    "unsubscribe",
];

pub fn table(server_rows: impl Iterator<Item = Command>) -> Commands {
    let borrowed = server_rows.filter(|row| BORROWED.contains(&row.name));
    Commands::new(borrowed.chain(commands()).collect())
}

fn is_master_down_by_addr(cx: &mut Context, mut args: Args) -> Result {
    let primary = Place::parse(text(&mut args)?, text(&mut args)?);
    let primary = primary.ok_or(Error::fixed("ERR Invalid address or port."))?;
    let epoch = parse_epoch(text(&mut args)?).ok_or(Error::NOT_INTEGER)?;
    let candidate = match text(&mut args)? {
        "*" => None,
        id if is_id(id) => Some(id.to_owned()),
        _ => return Err(Error::fixed("ERR Invalid Sentinel id.")),
    };
    let question = Question {
        primary,
        epoch,
        candidate,
    };
    let (opinion, saved) = sentinel(cx).change(|machine| machine.opine(question));
    // A vote that a restart would forget could be cast twice.
    let vote = opinion.vote.filter(|_| saved.is_ok());
    cx.reply.array(3);
    cx.reply.integer(opinion.is_down.into());
    cx.reply
        .text(vote.as_ref().map_or("*", |vote| &vote.leader));
    cx.reply.integer(vote.map_or(0, |vote| vote.epoch as i64));
    Ok(())
}

fn publish(cx: &mut Context, mut args: Args) -> Result {
    if args.bytes()? != Hello::CHANNEL.as_bytes() {
        return Err(Error::fixed("ERR A Sentinel accepts only hello messages."));
    }
    let hello = Hello::parse(text(&mut args)?).ok_or(Error::fixed("ERR Malformed hello."))?;
    let is_taken = sentinel(cx).offer(hello);
    cx.reply.integer(is_taken.into());
    Ok(())
}

fn shutdown(cx: &mut Context, mut args: Args) -> Result {
    while ["nosave", "save", "now", "force"]
        .iter()
        .any(|it| args.eat(it))
    {}
    args.finish()?;
    cx.server.stopping.cancel();
    cx.client.closing = true;
    Ok(())
}

fn commands() -> Vec<Command> {
    let any_time = LOADING | STALE;
    let row = |name, arity, handler| Command::new(name, arity, ADMIN | any_time, handler);
    let subcommands = [
        row("sentinel|ckquorum", 3, views::ckquorum),
        row("sentinel|config", -4, change::config),
        row("sentinel|failover", 3, change::failover),
        row("sentinel|flushconfig", 2, change::flushconfig),
        row("sentinel|get-master-addr-by-name", 3, views::address),
        row("sentinel|info-cache", -2, views::info_cache),
        row("sentinel|is-master-down-by-addr", 6, is_master_down_by_addr),
        row("sentinel|master", 3, views::master),
        row("sentinel|masters", 2, views::masters),
        row("sentinel|monitor", 6, change::monitor),
        row("sentinel|myid", 2, views::myid),
        row("sentinel|pending-scripts", 2, views::pending_scripts),
        row("sentinel|remove", 3, change::remove),
        row("sentinel|replicas", 3, views::replicas),
        row("sentinel|reset", 3, change::reset),
        row("sentinel|sentinels", 3, views::sentinels),
        row("sentinel|set", -5, change::set),
        row("sentinel|slaves", 3, views::replicas),
    ];
    vec![
        Command::container("sentinel", subcommands),
        Command::new("publish", 3, any_time | PUBSUB | FAST, publish),
        Command::new("role", 1, any_time | FAST, views::role)
            .category(Category::ADMIN | Category::DANGEROUS),
        row("shutdown", -1, shutdown),
    ]
}
