//! Stream IDs and entries as clients write and read them.

use smallvec::SmallVec;

use crate::command::prelude::*;
use crate::number::parse_u64;
use crate::value::{StreamEntry, StreamId};

pub type Ids = SmallVec<[StreamId; 8]>;

const LONGEST_ID: usize = 127;

pub fn invalid_id() -> Error {
    Error::fixed("ERR Invalid stream ID specified as stream command argument")
}

fn parse_with_default(text: &[u8], default_seq: u64) -> Result<StreamId> {
    let mut parts = text.splitn(2, |&byte| byte == b'-').map(parse_u64);
    match (parts.next(), parts.next().unwrap_or(Some(default_seq))) {
        (Some(Some(ms)), Some(seq)) if text.len() <= LONGEST_ID => Ok(StreamId::new(ms, seq)),
        _ => Err(invalid_id()),
    }
}

/// Reads `ms-seq`, or `ms` for its first ID.
pub fn parse_id(text: &[u8]) -> Result<StreamId> {
    parse_with_default(text, 0)
}

pub fn parse_ids(texts: &[&[u8]]) -> Result<Ids> {
    texts.iter().map(|text| parse_id(text)).collect()
}

/// Also reads `-` and `+`, for the lowest and highest IDs.
pub fn parse_bound(text: &[u8], default_seq: u64) -> Result<StreamId> {
    match text {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => parse_with_default(text, default_seq),
    }
}

/// The first ID of an interval, which `(` makes exclusive.
pub fn parse_start(text: &[u8]) -> Result<StreamId> {
    let Some(excluded) = text.strip_prefix(b"(") else {
        return parse_bound(text, 0);
    };
    let start = parse_id(excluded)?.next();
    start.ok_or(Error::fixed("ERR invalid start ID for the interval"))
}

/// The last ID of an interval, which `(` makes exclusive.
pub fn parse_end(text: &[u8]) -> Result<StreamId> {
    let Some(excluded) = text.strip_prefix(b"(") else {
        return parse_bound(text, u64::MAX);
    };
    let end = parse_with_default(excluded, u64::MAX)?.previous();
    end.ok_or(Error::fixed("ERR invalid end ID for the interval"))
}

#[inline]
pub fn reply_id(reply: &mut Reply, id: StreamId) {
    reply.bulk(&id.text());
}

#[inline]
pub fn reply_entry(reply: &mut Reply, entry: &StreamEntry) {
    reply.array(2);
    reply_id(reply, entry.id);
    let pairs = entry.pairs();
    reply.array(2 * pairs.len());
    for (name, value) in pairs {
        reply.bulk(&name);
        reply.bulk(&value);
    }
}

/// Replies with an array of what `write` makes of each item, and counts the items.
pub fn reply_each<T>(
    reply: &mut Reply,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) -> usize {
    let mark = reply.mark();
    let count = items.map(|item| write(reply, item)).count();
    reply.array_at(mark, count);
    count
}

pub fn reply_entries<'a>(reply: &mut Reply, entries: impl Iterator<Item = StreamEntry<'a>>) {
    reply_each(reply, entries, |reply, entry| reply_entry(reply, &entry));
}
