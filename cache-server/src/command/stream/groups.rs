//! XGROUP.

use super::ids::{parse_bound, parse_id};
use crate::command::prelude::*;
use crate::value::{Group, History, Stream};

pub fn unknown_group(key: &[u8], group: &[u8]) -> Error {
    let key = lossy(key);
    let group = lossy(group);
    Error::new(format!(
        "NOGROUP No such consumer group '{group}' for key name '{key}'"
    ))
}

fn existing_stream<'a>(db: &'a mut Db, key: &[u8]) -> Result<&'a mut Stream> {
    db.write::<Stream>(key)?.ok_or(Error::fixed(
        "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want \
         to use the MKSTREAM option to create an empty stream automatically.",
    ))
}

fn existing_group<'a>(
    db: &'a mut Db,
    key: &[u8],
    name: &[u8],
) -> Result<(&'a History, &'a mut Group)> {
    let (history, groups) = existing_stream(db, key)?.parts_mut();
    let group = groups
        .get_mut(name)
        .ok_or_else(|| unknown_group(key, name))?;
    Ok((history, group))
}

/// Reads the options of CREATE and SETID: whether to make the stream, and the entries read.
fn parse_options(mut args: Args, may_create: bool) -> Result<(bool, Option<u64>)> {
    let mut create = false;
    let mut entries_read = -1;
    while let Some(word) = args.keyword() {
        match &*word {
            "mkstream" if may_create => create = true,
            "entriesread" if !args.is_empty() => entries_read = args.integer()?,
            _ => return Err(Error::subcommand_syntax(args.all())),
        }
        if entries_read < -1 {
            return Err(Error::fixed(
                "ERR value for ENTRIESREAD must be positive or -1",
            ));
        }
    }
    Ok((create, u64::try_from(entries_read).ok()))
}

fn create(cx: &mut Context, mut args: Args) -> Result {
    let (key, name, id) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let (may_create, entries_read) = parse_options(args, true)?;
    let is_new = may_create && cx.db.write::<Stream>(key)?.is_none();
    let last_id = if is_new {
        Default::default()
    } else {
        existing_stream(&mut cx.db, key)?.history().last_id
    };
    if args.len() > 3 {
        return Err(Error::subcommand_syntax(args.all()));
    }
    let id = if id == b"$" { last_id } else { parse_id(id)? };
    let (_, groups) = cx.db.write_or_create(key, Stream::default)?.parts_mut();
    if groups.contains_key(name) {
        return Err(Error::fixed("BUSYGROUP Consumer Group name already exists"));
    }
    groups.insert(name.into(), Group::new(id, entries_read));
    if is_new {
        cx.db.changed(key, Event::stream("xgroup-create"));
    } else {
        cx.db.notify(key, Event::stream("xgroup-create"));
    }
    cx.reply.ok();
    Ok(())
}

fn setid(cx: &mut Context, mut args: Args) -> Result {
    let (key, name, id) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let (_, entries_read) = parse_options(args, false)?;
    let (history, group) = existing_group(&mut cx.db, key, name)?;
    if args.len() > 2 {
        return Err(Error::subcommand_syntax(args.all()));
    }
    group.last_delivered = match id {
        b"$" => history.last_id,
        _ => parse_bound(id, 0)?,
    };
    group.entries_read = entries_read;
    cx.db.notify(key, Event::stream("xgroup-setid"));
    cx.reply.ok();
    Ok(())
}

fn destroy(cx: &mut Context, mut args: Args) -> Result {
    let (key, name) = (args.bytes()?, args.bytes()?);
    let (_, groups) = existing_stream(&mut cx.db, key)?.parts_mut();
    let existed = groups.remove(name).is_some();
    if existed {
        cx.db.notify(key, Event::stream("xgroup-destroy"));
        // Its blocked readers must learn that it is gone.
        cx.db.wake(key);
    }
    cx.reply.count(existed.into());
    Ok(())
}

fn create_consumer(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let now_ms = cx.db.now();
    let (_, group) = existing_group(&mut cx.db, key, name)?;
    let is_new = group.add_consumer(args.bytes()?, now_ms);
    if is_new {
        cx.db.notify(key, Event::stream("xgroup-createconsumer"));
    }
    cx.reply.count(is_new.into());
    Ok(())
}

fn delete_consumer(cx: &mut Context, mut args: Args) -> Result {
    let (key, name) = (args.bytes()?, args.bytes()?);
    let (_, group) = existing_group(&mut cx.db, key, name)?;
    let pending = group.remove_consumer(args.bytes()?);
    if pending.is_some() {
        cx.db.notify(key, Event::stream("xgroup-delconsumer"));
    }
    cx.reply.count(pending.unwrap_or(0));
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let row = |name, arity, flags, run: Handler, usage| {
        Command::new(name, arity, flags, run).keys(2, 2, 1, RW | usage)
    };
    let subcommands = [
        row("xgroup|create", -5, WRITE | DENYOOM, create, INSERT),
        row("xgroup|setid", -5, WRITE, setid, UPDATE),
        row("xgroup|destroy", 4, WRITE, destroy, DELETE),
        row(
            "xgroup|createconsumer",
            5,
            WRITE | DENYOOM,
            create_consumer,
            INSERT,
        ),
        row("xgroup|delconsumer", 5, WRITE, delete_consumer, DELETE),
    ];
    vec![Command::container("xgroup", subcommands)]
}
