//! Commands about the server itself, and refusals of those that it cannot honour.

use super::info::OWN_VERSION;
use super::prelude::*;
use crate::REDIS_VERSION;
use crate::engine::{Paused, unix_nanos};

const NO_PERSISTENCE: Error = Error::fixed("ERR this server keeps nothing on disk");
const NO_REPLICATION: Error = Error::fixed("ERR this server does not replicate or migrate keys");
const NO_CLUSTER: Error = Error::fixed("ERR This instance has cluster support disabled");

fn time(cx: &mut Context, _: Args) -> Result {
    let micros = unix_nanos() / 1000;
    cx.reply.array(2);
    cx.reply.bulk_integer(micros / 1_000_000);
    cx.reply.bulk_integer(micros % 1_000_000);
    Ok(())
}

fn lolwut(cx: &mut Context, _: Args) -> Result {
    (cx.reply).verbatim(&format!(
        "Unstale {OWN_VERSION}, Redis ver. {REDIS_VERSION}\n"
    ));
    Ok(())
}

fn role(cx: &mut Context, _: Args) -> Result {
    cx.reply.array(3);
    cx.reply.text("master");
    cx.reply.count(0);
    cx.reply.array(0);
    Ok(())
}

fn shutdown(cx: &mut Context, mut args: Args) -> Result {
    while let Some(word) = args.keyword() {
        match &*word {
            "nosave" | "now" | "force" => {}
            "save" => return Err(NO_PERSISTENCE),
            "abort" => return Err(Error::fixed("ERR No shutdown in progress.")),
            _ => return Err(Error::SYNTAX),
        }
    }
    let from = &cx.client.peer.endpoints.remote;
    tracing::info!("shutting down, as the client at {from} asked");
    // The client takes the closing of its connection to mean that nothing more will be served.
    (cx.server.pause).begin(Paused::Everything, i64::MAX, cx.db.now());
    cx.server.stopping.cancel();
    cx.client.closing = true;
    Ok(())
}

/// No replica will ever answer, so asking for any waits out the timeout, as in Redis.
fn wait(cx: &mut Context, mut args: Args) -> Result {
    let (replicas, timeout) = (args.integer()?, args.timeout_millis()?);
    if replicas > 0 {
        return cx.block(Wait::new(&[], "", timeout).or_else(|reply| reply.count(0)));
    }
    cx.reply.count(0);
    Ok(())
}

fn waitaof(cx: &mut Context, mut args: Args) -> Result {
    let (local, replicas) = (args.integer_in(0..=1)?, args.count()?);
    let timeout = args.timeout_millis()?;
    let none = |reply: &mut Reply| reply.raw(b"*2\r\n:0\r\n:0\r\n");
    if local > 0 {
        return Err(Error::fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    } else if replicas > 0 {
        return cx.block(Wait::new(&[], "", timeout).or_else(none));
    }
    none(cx.reply);
    Ok(())
}

fn replicaof(cx: &mut Context, mut args: Args) -> Result {
    if !(args.eat("no") && args.eat("one")) {
        return Err(NO_REPLICATION);
    }
    cx.reply.ok();
    Ok(())
}

fn module_list(cx: &mut Context, _: Args) -> Result {
    cx.reply.array(0);
    Ok(())
}

fn refusals() -> Vec<Command> {
    let on_disk = |name, arity, flags| Command::new(name, arity, flags, |_, _| Err(NO_PERSISTENCE));
    let copies = |name, arity, flags| Command::new(name, arity, flags, |_, _| Err(NO_REPLICATION));
    let clustered = |name, arity, flags| Command::new(name, arity, flags, |_, _| Err(NO_CLUSTER));
    let (admin, dangerous) = (ADMIN | NOSCRIPT, Category::DANGEROUS);
    vec![
        on_disk("save", 1, admin),
        on_disk("bgsave", -1, admin),
        on_disk("bgrewriteaof", 1, admin),
        on_disk("lastsave", 1, FAST).category(Category::ADMIN | dangerous),
        copies("sync", 1, admin),
        copies("psync", -3, admin),
        copies("replconf", -1, admin),
        copies("failover", -1, admin),
        copies("migrate", -6, WRITE)
            .keys(3, 3, 1, RW | ACCESS | DELETE)
            .category(Category::KEYSPACE | dangerous),
        clustered("cluster", -2, Flags::empty()),
        clustered("asking", 1, FAST).category(Category::CONNECTION),
        clustered("readonly", 1, FAST).category(Category::CONNECTION),
        clustered("readwrite", 1, FAST).category(Category::CONNECTION),
    ]
}

pub fn commands() -> Vec<Command> {
    let (any_time, admin) = (LOADING | STALE, ADMIN | NOSCRIPT);
    let mut rows = vec![
        Command::new("time", 1, any_time | FAST, time),
        Command::new("lolwut", -1, READONLY | FAST, lolwut),
        Command::new("role", 1, any_time | NOSCRIPT | FAST, role)
            .category(Category::ADMIN | Category::DANGEROUS),
        Command::new(
            "shutdown",
            -1,
            admin | any_time | NO_MULTI | ALLOW_BUSY,
            shutdown,
        ),
        Command::new("wait", 3, Flags::empty(), wait).category(Category::CONNECTION),
        Command::new("waitaof", 4, Flags::empty(), waitaof).category(Category::CONNECTION),
        Command::new("replicaof", 3, admin | STALE, replicaof),
        Command::new("slaveof", 3, admin | STALE, replicaof),
        Command::container(
            "module",
            [Command::new("module|list", 2, admin, module_list)],
        ),
    ];
    rows.extend(refusals());
    rows
}
