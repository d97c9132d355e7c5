//! CLIENT: a connection's own settings, and pausing or unblocking others.

mod roster;
mod tracking;

use super::prelude::*;
use crate::clients::Marks;
use crate::engine::{Paused, Replies};

/// CLIENT LIST separates fields with spaces and clients with line breaks.
pub fn plain_word(word: &[u8], what: &str) -> Result<String> {
    if !word.iter().all(u8::is_ascii_graphic) {
        let error = format!("ERR {what} cannot contain spaces, newlines or special characters.");
        return Err(Error::new(error));
    }
    Ok(lossy(word).into_owned())
}

fn id(cx: &mut Context, _: Args) -> Result {
    cx.reply.integer(cx.client.peer.id as i64);
    Ok(())
}

fn getname(cx: &mut Context, _: Args) -> Result {
    let name = &cx.client.peer.profile().name;
    cx.reply
        .bulk_or_null((!name.is_empty()).then_some(name.as_bytes()));
    Ok(())
}

fn setname(cx: &mut Context, mut args: Args) -> Result {
    cx.client.peer.profile().name = plain_word(args.bytes()?, "Client names")?;
    cx.reply.ok();
    Ok(())
}

fn setinfo(cx: &mut Context, mut args: Args) -> Result {
    let attribute = lossy(args.bytes()?);
    let mut profile = cx.client.peer.profile();
    let field = match &*attribute.to_ascii_lowercase() {
        "lib-name" => &mut profile.library_name,
        "lib-ver" => &mut profile.library_version,
        _ => return Err(Error::new(format!("ERR Unrecognized option '{attribute}'"))),
    };
    *field = plain_word(args.bytes()?, &attribute)?;
    cx.reply.ok();
    Ok(())
}

fn reply(cx: &mut Context, mut args: Args) -> Result {
    let replies = match &*Keyword::of(args.bytes()?) {
        "on" => Replies::On,
        "off" => Replies::Off,
        "skip" if cx.client.replies == Replies::Off => Replies::Off,
        "skip" => Replies::SkipNext,
        _ => return Err(Error::SYNTAX),
    };
    cx.client.replies = replies;
    if replies == Replies::On {
        cx.reply.ok();
    }
    Ok(())
}

fn switch(cx: &mut Context, mut args: Args, mark: Marks) -> Result {
    match &*Keyword::of(args.bytes()?) {
        word @ ("on" | "off") => cx.client.peer.set_flag(mark, word == "on"),
        _ => return Err(Error::SYNTAX),
    }
    cx.reply.ok();
    Ok(())
}

fn pause(cx: &mut Context, mut args: Args) -> Result {
    let what = match args.all().get(3).map(|word| Keyword::of(word)).as_deref() {
        _ if args.len() > 2 => return Err(Error::subcommand_syntax(args.all())),
        None | Some("all") => Paused::Everything,
        Some("write") => Paused::Writes,
        Some(_) => return Err(Error::fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let now = cx.db.now();
    let length = args.timeout_millis()?.unwrap_or_default();
    cx.server
        .pause
        .begin(what, now.saturating_add(length.as_millis() as i64), now);
    cx.reply.ok();
    Ok(())
}

fn unpause(cx: &mut Context, _: Args) -> Result {
    cx.server.unpause();
    cx.reply.ok();
    Ok(())
}

fn unblock(cx: &mut Context, mut args: Args) -> Result {
    let ending = match args.all().get(3).map(|word| Keyword::of(word)).as_deref() {
        _ if args.len() > 2 => return Err(Error::subcommand_syntax(args.all())),
        None | Some("timeout") => Marks::TIMED_OUT,
        Some("error") => Marks::INTERRUPTED,
        Some(_) => {
            return Err(Error::fixed(
                "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
            ));
        }
    };
    let peer = cx.server.clients.get(args.integer()? as u64);
    let peer = peer.filter(|peer| peer.has(Marks::BLOCKED));
    if let Some(peer) = &peer {
        peer.set_flag(ending, true);
        peer.unblock(&[]);
    }
    cx.reply.count(peer.is_some().into());
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let own = NOSCRIPT | LOADING | STALE;
    let admin = own | ADMIN;
    let no_evict: Handler = |cx, args| switch(cx, args, Marks::NO_EVICT);
    let no_touch: Handler = |cx, args| switch(cx, args, Marks::NO_TOUCH);
    let subcommands = [
        Command::new("client|id", 2, own, id),
        Command::new("client|getname", 2, own, getname),
        Command::new("client|setname", 3, own, setname),
        Command::new("client|setinfo", 4, own, setinfo),
        // EXEC has announced a reply for each command.
        Command::new("client|reply", 3, own | NO_MULTI, reply),
        Command::new("client|no-evict", 3, admin, no_evict),
        Command::new("client|no-touch", 3, own, no_touch),
        Command::new("client|pause", -3, admin | EXCLUSIVE, pause),
        Command::new("client|unpause", 2, admin, unpause),
        Command::new("client|unblock", -3, admin | EXCLUSIVE, unblock),
        Command::new("client|info", 2, own, roster::info),
        Command::new("client|list", -2, admin, roster::list),
        Command::new("client|kill", -3, admin, roster::kill),
        Command::new("client|tracking", -3, own, tracking::tracking),
        Command::new("client|caching", 3, own, tracking::caching),
        Command::new("client|getredir", 2, own, tracking::getredir),
        Command::new("client|trackinginfo", 2, own, tracking::trackinginfo),
    ];
    family(
        Category::CONNECTION,
        [Command::container("client", subcommands)],
    )
}
