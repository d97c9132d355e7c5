//! XADD, and XSETID, which governs the IDs that it accepts.

use super::ids::{invalid_id, parse_id, reply_id};
use super::producers::Sender;
use super::trim::{TrimOptions, Trimming};
use crate::command::prelude::*;
use crate::number::parse_u64;
use crate::value::{Limits, Stream, StreamId};

const LARGEST_ENTRY_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
enum NewId {
    Automatic,
    NextIn { ms: u64 },
    Exact(StreamId),
}

impl NewId {
    fn parse(text: &[u8]) -> Result<Self> {
        match text {
            b"*" => Ok(NewId::Automatic),
            [ms @ .., b'-', b'*'] => {
                let ms = parse_u64(ms).ok_or_else(invalid_id)?;
                Ok(NewId::NextIn { ms })
            }
            _ => parse_id(text).map(NewId::Exact),
        }
    }

    fn resolve(self, last: StreamId, now_ms: u64) -> Result<StreamId> {
        let next = last.next().ok_or(Error::fixed(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        let id = match self {
            NewId::Automatic => next.max(StreamId::new(now_ms, 0)),
            NewId::NextIn { ms } if ms == next.ms => next,
            NewId::NextIn { ms } => StreamId::new(ms, 0),
            NewId::Exact(id) => id,
        };
        (id > last).then_some(id).ok_or(Error::fixed(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        ))
    }
}

struct Append<'a> {
    id: NewId,
    pairs: &'a [&'a [u8]],
    may_create: bool,
    sender: Option<Sender<'a>>,
    trimming: Option<Trimming>,
}

impl<'a> Append<'a> {
    fn parse(mut args: Args<'a>, limits: &Limits, is_replayed: bool) -> Result<Self> {
        let mut trim = TrimOptions::default();
        let mut may_create = true;
        let mut sender = None;
        let mut id = NewId::Automatic;
        while let (Some(argument), Some(word)) = (args.peek(), args.keyword()) {
            match (&*word, args.len()) {
                ("*", _) => break,
                ("nomkstream", _) => may_create = false,
                ("idmp", 2..) | ("idmpauto", 1..) if sender.is_some() => {
                    let message = "ERR syntax error, IDMP/IDMPAUTO specified multiple times";
                    return Err(Error::new(message));
                }
                ("idmp", 2..) | ("idmpauto", 1..) => {
                    sender = Some(Sender::parse(&word, &mut args)?)
                }
                _ if trim.parse_one(&word, &mut args)? => {}
                _ => {
                    id = NewId::parse(argument)?;
                    break;
                }
            }
        }
        if is_replayed {
            trim.drop_limit();
        }
        let trimming = trim.finish(false, limits.stream_block_entries)?;
        let pairs = args.rest();
        if pairs.is_empty() || pairs.len() % 2 == 1 {
            return Err(Error::arity("xadd"));
        }
        if id == NewId::Exact(StreamId::MIN) {
            return Err(Error::fixed(
                "ERR The ID specified in XADD must be greater than 0-0",
            ));
        }
        if pairs.iter().map(|text| text.len() + 1).sum::<usize>() > LARGEST_ENTRY_BYTES {
            return Err(Error::fixed("ERR Elements are too large to be stored"));
        }
        Ok(Append {
            id,
            pairs,
            may_create,
            sender,
            trimming,
        })
    }
}

fn xadd(cx: &mut Context, mut args: Args) -> Result {
    let limits = cx.config.limits();
    let now_ms = cx.db.now() as u64;
    let key = args.bytes()?;
    let append = Append::parse(args, &limits, cx.db.caller.replays)?;
    if !append.may_create && cx.db.write::<Stream>(key)?.is_none() {
        cx.reply.null();
        return Ok(());
    }
    let stream = cx.db.write_or_create(key, Stream::default)?;
    let sent = append
        .sender
        .map(|sender| (sender.producer, sender.message(append.pairs)));
    if let Some((producer, message)) = &sent
        && let Some(earlier) = stream.producers_mut().find(producer, message, now_ms)
        && append.id == NewId::Automatic
    {
        reply_id(cx.reply, earlier);
        return Ok(());
    }

    let id = append.id.resolve(stream.history().last_id, now_ms)?;
    stream.parts_mut().0.append(id, append.pairs, &limits);
    if let Some((producer, message)) = &sent {
        stream.producers_mut().record(producer, message, id);
    }
    let trimmed = append
        .trimming
        .filter(|trimming| trimming.apply(stream) > 0);
    let len = stream.len();
    let id = id.text();
    cx.reply.bulk(&id);

    if cx.db.is_logging() {
        cx.db.log_as(&[&[b"XADD", key, &id], append.pairs].concat());
        if let Some((producer, message)) = &sent {
            cx.db.log_as(&[b"XIDMPRECORD", key, producer, message, &id]);
        }
    }
    cx.db.changed(key, Event::stream("xadd"));
    if let Some(trimming) = trimmed {
        trimming.log(&mut cx.db, key, len);
        cx.db.notify(key, Event::stream("xtrim"));
    }
    Ok(())
}

fn xsetid(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let id = parse_id(args.bytes()?)?;
    let too_small = |than| {
        Error::new(format!(
            "ERR The ID specified in XSETID is smaller than {than}"
        ))
    };
    let mut entries_added = None;
    let mut max_deleted_id = StreamId::MIN;
    while let Some(word) = args.keyword() {
        match &*word {
            "entriesadded" => {
                let negative = |_| Error::fixed("ERR entries_added must be positive");
                entries_added = Some(u64::try_from(args.integer()?).map_err(negative)?);
            }
            "maxdeletedid" => max_deleted_id = parse_id(args.bytes()?)?,
            _ => return Err(Error::SYNTAX),
        }
        if id < max_deleted_id {
            return Err(too_small("the provided max_deleted_entry_id"));
        }
    }
    let stream = cx.db.write::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let (history, _) = stream.parts_mut();
    if id < history.max_deleted_id {
        return Err(too_small("current max_deleted_entry_id"));
    }
    if history.log.last_id().is_some_and(|top| id < top) {
        return Err(too_small("the target stream top item"));
    }
    if entries_added.is_some_and(|added| added < history.log.len() as u64) {
        return Err(Error::fixed(
            "ERR The entries_added specified in XSETID is smaller than the target stream length",
        ));
    }
    history.last_id = id;
    history.entries_added = entries_added.unwrap_or(history.entries_added);
    if max_deleted_id != StreamId::MIN {
        history.max_deleted_id = max_deleted_id;
    }
    cx.db.notify(key, Event::stream("xsetid"));
    cx.reply.ok();
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let grows = WRITE | DENYOOM | FAST;
    vec![
        Command::new("xadd", -5, grows, xadd).key(RW | UPDATE),
        Command::new("xsetid", -3, grows, xsetid).key(RW | UPDATE),
    ]
}
