//! OBJECT and MEMORY: how keys are stored and what they cost.

use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;
use crate::memory::Usage;
use crate::number::parse_i64;

/// The longest string that Redis calls embedded.
const LONGEST_EMBEDDED: usize = 44;
/// A key's average share of its table.
const TABLE_BYTES_PER_KEY: usize = 13;
const POLICY_NOTE: &str = "Please note that when switching between policies at runtime LRU and \
                           LFU data will take some time to adjust.";

/// Replies null for a missing key, and otherwise whatever `describe` writes.
fn about_key(
    cx: &mut Context,
    mut args: Args,
    describe: impl FnOnce(&Db, &Entry, &mut Reply) -> Result,
) -> Result {
    let key = args.bytes()?;
    cx.db.inspect(key);
    match cx.db.peek(key) {
        Some(entry) => describe(&cx.db, entry, cx.reply)?,
        None => cx.reply.null(),
    }
    Ok(())
}

fn encoding(cx: &mut Context, args: Args) -> Result {
    about_key(cx, args, |_, entry, reply| {
        reply.text(match entry.value() {
            Value::Collection(collection) => collection.encoding(),
            Value::String(value) if !entry.is_inline() || value.len() > LONGEST_EMBEDDED => "raw",
            Value::String(value) if parse_i64(value).is_some() => "int",
            Value::String(_) => "embstr",
        });
        Ok(())
    })
}

/// Values are never shared between keys.
fn refcount(cx: &mut Context, args: Args) -> Result {
    about_key(cx, args, |_, _, reply| {
        reply.count(1);
        Ok(())
    })
}

fn idletime(cx: &mut Context, args: Args) -> Result {
    about_key(cx, args, |db, entry, reply| {
        let untracked = "ERR An LFU maxmemory policy is selected, idle time not tracked.";
        let untracked = || Error::new(format!("{untracked} {POLICY_NOTE}"));
        reply.integer(db.idle_ms(entry).ok_or_else(untracked)? / 1000);
        Ok(())
    })
}

fn freq(cx: &mut Context, args: Args) -> Result {
    about_key(cx, args, |db, entry, reply| {
        let untracked =
            "ERR An LFU maxmemory policy is not selected, access frequency not tracked.";
        let untracked = || Error::new(format!("{untracked} {POLICY_NOTE}"));
        reply.count(db.frequency(entry).ok_or_else(untracked)?.into());
        Ok(())
    })
}

fn usage(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    // Collections know their size, so the number of samples makes no difference.
    while !args.is_empty() {
        if !args.eat("samples") || args.integer()? < 0 {
            return Err(Error::SYNTAX);
        }
    }
    match cx.db.peek(key) {
        Some(entry) => (cx.reply).count(entry.allocated_bytes() + TABLE_BYTES_PER_KEY),
        None => cx.reply.null(),
    }
    Ok(())
}

fn allocator_failed(error: tikv_jemalloc_ctl::Error) -> Error {
    Error::new(format!("ERR the allocator did not answer: {error}"))
}

fn heap(cx: &Context) -> Result<Usage> {
    cx.server.arena.usage().map_err(allocator_failed)
}

fn stats(cx: &mut Context, _: Args) -> Result {
    let (server, heap) = (cx.server, heap(cx)?);
    let used = server.meter.used_bytes();
    let databases = 0..server.keyspace.databases;
    let keys: usize = databases.map(|db| cx.db.census(db).keys).sum();
    let figures = [
        ("peak.allocated", server.peak_memory.load(Relaxed).max(used)),
        ("total.allocated", used),
        ("clients.normal", server.meter.backlog_bytes()),
        ("keys.count", keys),
        ("keys.bytes-per-key", used.checked_div(keys).unwrap_or(0)),
        ("allocator.allocated", heap.allocated),
        ("allocator.active", heap.active),
        ("allocator.resident", heap.resident),
        ("allocator-fragmentation.bytes", heap.waste()),
    ];
    cx.reply.map(figures.len());
    for (name, figure) in figures {
        cx.reply.text(name);
        cx.reply.count(figure);
    }
    Ok(())
}

fn doctor(cx: &mut Context, _: Args) -> Result {
    let heap = heap(cx)?;
    cx.reply.verbatim(&format!(
        "{} bytes are allocated. {} are lost in partly empty pages and {} are free but still \
         resident; the server reclaims both by itself. Clients' backlogs hold {} bytes.\n",
        heap.allocated,
        heap.waste(),
        heap.dirty,
        cx.server.meter.backlog_bytes(),
    ));
    Ok(())
}

fn malloc_stats(cx: &mut Context, _: Args) -> Result {
    let mut report = Vec::new();
    let printed = tikv_jemalloc_ctl::stats_print::stats_print(&mut report, Default::default());
    printed.map_err(|error| Error::new(format!("ERR {error}")))?;
    cx.reply.verbatim(&lossy(&report));
    Ok(())
}

fn purge(cx: &mut Context, _: Args) -> Result {
    cx.server.arena.release_unused().map_err(allocator_failed)?;
    cx.reply.ok();
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let of_key =
        |name, arity, handler| Command::new(name, arity, READONLY, handler).keys(2, 2, 1, RO);
    let object = [
        of_key("object|encoding", 3, encoding),
        of_key("object|refcount", 3, refcount),
        of_key("object|idletime", 3, idletime),
        of_key("object|freq", 3, freq),
    ];
    let memory = [
        of_key("memory|usage", -3, usage),
        Command::new("memory|stats", 2, EXCLUSIVE, stats),
        Command::new("memory|doctor", 2, Flags::empty(), doctor),
        Command::new("memory|malloc-stats", 2, Flags::empty(), malloc_stats),
        Command::new("memory|purge", 2, Flags::empty(), purge),
    ];
    vec![
        Command::container("object", object).category(Category::KEYSPACE),
        Command::container("memory", memory),
    ]
}
