//! Greetings, farewells and the choice of protocol.

use super::client::plain_word;
use super::prelude::*;
use crate::REDIS_VERSION;
use crate::clients::Marks;
use crate::engine::{Replies, gate};
use crate::standing::Condition;

fn ping(cx: &mut Context, mut args: Args) -> Result {
    let message = args.optional();
    args.finish().map_err(|_| Error::arity("ping"))?;
    let only_listens = cx.client.peer.has(Marks::SUBSCRIBED) && !cx.reply.is_resp3();
    match message {
        _ if only_listens => cx.reply.bulks([b"pong", message.unwrap_or_default()]),
        Some(message) => cx.reply.bulk(message),
        None => cx.reply.raw(b"+PONG\r\n"),
    }
    Ok(())
}

fn echo(cx: &mut Context, mut args: Args) -> Result {
    cx.reply.bulk(args.bytes()?);
    Ok(())
}

fn quit(cx: &mut Context, _: Args) -> Result {
    cx.client.closing = true;
    cx.reply.ok();
    Ok(())
}

fn speak(cx: &mut Context, protocol: Protocol) {
    cx.reply.protocol = protocol;
    cx.client
        .peer
        .set_flag(Marks::RESP3, protocol == Protocol::Resp3);
}

fn reset(cx: &mut Context, _: Args) -> Result {
    cx.withdraw();
    gate::reset(cx);
    cx.client.peer.collect_mail(cx.reply);
    speak(cx, Protocol::Resp2);
    cx.db.select(0);
    cx.client.routing = Default::default();
    cx.client.replies = Replies::On;
    cx.client.peer.profile().name.clear();
    cx.reply.simple("RESET");
    Ok(())
}

fn protocol_version(args: &mut Args) -> Result<Protocol> {
    match args.integer_or("ERR Protocol version is not an integer or out of range")? {
        2 => Ok(Protocol::Resp2),
        3 => Ok(Protocol::Resp3),
        _ => Err(Error::fixed("NOPROTO unsupported protocol version")),
    }
}

fn hello(cx: &mut Context, mut args: Args) -> Result {
    let protocol = match args.is_empty() {
        true => cx.reply.protocol,
        false => protocol_version(&mut args)?,
    };
    let mut credentials = None;
    let mut name = None;
    while let Some(option) = args.optional() {
        match &*Keyword::of(option) {
            "auth" if args.len() >= 2 => credentials = Some((args.bytes()?, args.bytes()?)),
            "setname" if !args.is_empty() => {
                name = Some(plain_word(args.bytes()?, "Client names")?)
            }
            _ => {
                let option = lossy(option);
                return Err(Error::new(format!(
                    "ERR Syntax error in HELLO option '{option}'"
                )));
            }
        }
    }
    if let Some((user, password)) = credentials {
        gate::authenticate(cx, user, password)?;
    }
    if !gate::is_authenticated(cx) {
        return Err(Error::fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        cx.client.peer.profile().name = name;
    }
    speak(cx, protocol);
    let is_replica = cx.server.standing.has(Condition::REPLICA);
    let role = if is_replica { "replica" } else { "master" };
    introduce(cx.reply, cx.client.peer.id, cx.config.mode(), role);
    Ok(())
}

fn introduce(reply: &mut Reply, client_id: u64, mode: &str, role: &str) {
    let has_role = mode != "sentinel";
    reply.map(6 + usize::from(has_role));
    let protocol = reply.protocol;
    reply.field("server").text("redis");
    reply.field("version").text(REDIS_VERSION);
    reply.field("proto").integer(protocol as i64);
    reply.field("id").integer(client_id as i64);
    reply.field("mode").text(mode);
    if has_role {
        reply.field("role").text(role);
    }
    reply.field("modules").array(0);
}

pub fn commands() -> Vec<Command> {
    let always = NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY;
    let ends_any_state = always | NEVER_QUEUED | WHILE_SUBSCRIBED;
    let rows = [
        Command::new("ping", -1, FAST | WHILE_SUBSCRIBED, ping),
        Command::new("echo", 2, LOADING | STALE | FAST, echo),
        Command::new("hello", -1, always, hello),
        Command::new("quit", -1, ends_any_state, quit),
        Command::new("reset", 1, ends_any_state, reset),
    ];
    family(Category::CONNECTION, rows)
}
