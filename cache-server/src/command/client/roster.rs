//! Listing clients and closing them.

use super::tracking::redirect_id;
use crate::clients::{Marks, Peer};
use crate::command::prelude::*;
use crate::number::parse_i64;

const FLAG_LETTERS: [(Marks, char); 11] = [
    (Marks::PRIMARY, 'M'),
    (Marks::REPLICA, 'S'),
    (Marks::MONITOR, 'O'),
    (Marks::SUBSCRIBED, 'P'),
    (Marks::BLOCKED, 'b'),
    (Marks::POSTPONED, 'b'),
    (Marks::TRACKING, 't'),
    (Marks::BROKEN_REDIRECT, 'R'),
    (Marks::BROADCAST, 'B'),
    (Marks::NO_EVICT, 'e'),
    (Marks::NO_TOUCH, 'T'),
];

/// A client's line in CLIENT LIST.
pub fn describe(cx: &Context, peer: &Peer) -> String {
    let profile = peer.profile();
    let mut seen = profile.activity;
    if peer.id == cx.client.peer.id {
        seen = cx.client.activity(cx.db.index(), cx.db.now());
    }
    let letters = FLAG_LETTERS.iter().filter(|(mark, _)| peer.has(*mark));
    let letters = letters.map(|(_, letter)| *letter);
    let flags: String = letters.chain(seen.queued_commands.map(|_| 'x')).collect();
    let [channels, patterns, shards] = seen.subscriptions;
    let input = seen.input_bytes;
    let output = seen.output_bytes;
    format!(
        "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={channels} \
         psub={patterns} ssub={shards} multi={} qbuf={input} qbuf-free=0 argv-mem=0 multi-mem={} \
         rbs=0 rbp=0 obl=0 oll={} omem={output} tot-mem={} events={} cmd={} user={} redir={} \
         resp={} lib-name={} lib-ver={}\n",
        peer.id,
        peer.endpoints.remote,
        peer.endpoints.local,
        peer.endpoints.descriptor,
        profile.name,
        peer.connected.elapsed().as_secs(),
        (cx.db.now() - seen.at).max(0) / 1000,
        if flags.is_empty() { "N" } else { &flags },
        seen.db,
        seen.queued_commands.map_or(-1, |count| count as i64),
        seen.queued_bytes,
        output.min(1),
        size_of::<Peer>() + input + output + seen.queued_bytes,
        if output > 0 { "rw" } else { "r" },
        seen.command.unwrap_or("NULL"),
        profile.user,
        redirect_id(profile.tracking.as_ref()),
        peer.protocol() as u8,
        profile.library_name,
        profile.library_version,
    )
}

pub fn info(cx: &mut Context, _: Args) -> Result {
    cx.reply.verbatim(&describe(cx, &cx.client.peer));
    Ok(())
}

type Filter<'a> = Box<dyn Fn(&Peer) -> bool + 'a>;

fn of_type(name: &[u8]) -> Result<Filter<'static>> {
    match &*Keyword::of(name) {
        "normal" => Ok(Box::new(|peer| {
            !peer.has(Marks::SUBSCRIBED | Marks::PRIMARY | Marks::REPLICA)
        })),
        "pubsub" => Ok(Box::new(|peer| peer.has(Marks::SUBSCRIBED))),
        "master" => Ok(Box::new(|peer| peer.has(Marks::PRIMARY))),
        "replica" | "slave" => Ok(Box::new(|peer| peer.has(Marks::REPLICA))),
        _ => Err(Error::new(format!(
            "ERR Unknown client type '{}'",
            lossy(name)
        ))),
    }
}

pub fn list(cx: &mut Context, mut args: Args) -> Result {
    let clients = &cx.server.clients;
    let mut peers = Vec::new();
    if args.len() >= 2 && args.eat("id") {
        while !args.is_empty() {
            peers.extend(clients.get(args.integer_or("ERR Invalid client ID")? as u64));
        }
    } else {
        peers = clients.all();
        if args.len() == 2 && args.eat("type") {
            let is_wanted = of_type(args.bytes()?)?;
            peers.retain(|peer| is_wanted(peer));
        }
        args.finish()?;
    }
    let lines: String = peers.iter().map(|peer| describe(cx, peer)).collect();
    cx.reply.verbatim(&lines);
    Ok(())
}

fn filter<'a>(name: &str, value: &'a [u8]) -> Result<Filter<'a>> {
    let positive = |error| {
        let number = parse_i64(value).filter(|&number| number > 0);
        number
            .map(|number| number as u64)
            .ok_or(Error::fixed(error))
    };
    Ok(match name {
        "id" => {
            let id = positive("ERR client-id should be greater than 0")?;
            Box::new(move |peer| peer.id == id)
        }
        "maxage" => {
            let seconds = positive("ERR maxage should be greater than 0")?;
            Box::new(move |peer| peer.connected.elapsed().as_secs() >= seconds)
        }
        "type" => of_type(value)?,
        "addr" => Box::new(move |peer| peer.endpoints.remote.as_bytes() == value),
        "laddr" => Box::new(move |peer| peer.endpoints.local.as_bytes() == value),
        "user" => Box::new(move |peer| peer.profile().user.as_bytes() == value),
        _ => return Err(Error::SYNTAX),
    })
}

/// Returns how many clients passed every filter.
fn kill_matching(cx: &mut Context, filters: &[Filter], spares_self: bool) -> usize {
    let mut peers = cx.server.clients.all();
    let own_id = cx.client.peer.id;
    peers.retain(|peer| filters.iter().all(|passes| passes(peer)));
    peers.retain(|peer| !spares_self || peer.id != own_id);
    for peer in &peers {
        match peer.id == own_id {
            true => cx.client.closing = true,
            false => peer.kill(),
        }
    }
    peers.len()
}

pub fn kill(cx: &mut Context, mut args: Args) -> Result {
    if args.len() == 1 {
        if kill_matching(cx, &[filter("addr", args.bytes()?)?], false) == 0 {
            return Err(Error::fixed("ERR No such client"));
        }
        cx.reply.ok();
        return Ok(());
    }
    let mut filters = Vec::new();
    let mut spares_self = true;
    while let Some(name) = args.keyword() {
        let value = args.bytes()?;
        match (&*name, &*Keyword::of(value)) {
            ("skipme", answer @ ("yes" | "no")) => spares_self = answer == "yes",
            ("user", _) if cx.server.acl.user(value).is_none() => {
                return Err(Error::new(format!("ERR No such user '{}'", lossy(value))));
            }
            (name, _) => filters.push(filter(name, value)?),
        }
    }
    let killed = kill_matching(cx, &filters, spares_self);
    cx.reply.count(killed);
    Ok(())
}
