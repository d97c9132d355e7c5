//! Deleting entries by ID, and what that means for the groups that still refer to them.

use super::ids::parse_ids;
use crate::command::collection::counts::at_least;
use crate::command::prelude::*;
use crate::value::{Groups, Stream, StreamId};

const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_NEEDED: i64 = 2;

/// What to do about an entry that a group has yet to read or to acknowledge.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum References {
    /// Delete the entry, and leave it pending.
    #[default]
    Keep,
    /// Delete the entry, and its pending deliveries.
    Delete,
    /// Keep the entry.
    Respect,
}

impl References {
    pub fn from_keyword(word: &str) -> Option<Self> {
        match word {
            "keepref" => Some(References::Keep),
            "delref" => Some(References::Delete),
            "acked" => Some(References::Respect),
            _ => None,
        }
    }

    /// Prepares the groups for the deletion of `id`, and tells whether it may go ahead.
    pub fn release(self, groups: &mut Groups, id: StreamId) -> bool {
        match self {
            References::Keep => true,
            References::Delete => {
                for group in groups.values_mut() {
                    group.acknowledge(id);
                }
                true
            }
            References::Respect => groups
                .values()
                .all(|group| id <= group.last_delivered && !group.pending().contains_key(&id)),
        }
    }
}

/// Reads `[KEEPREF | DELREF | ACKED] IDS count id...`, in either order.
fn parse_options<'a>(mut args: Args<'a>) -> Result<(References, &'a [&'a [u8]])> {
    let mut references = None;
    let mut ids = None;
    while let Some(word) = args.keyword() {
        match References::from_keyword(&word) {
            Some(given) if references.is_none() => references = Some(given),
            None if &*word == "ids" && !args.is_empty() => {
                let count = at_least(&mut args, 1, "ERR Number of IDs must be a positive integer")?;
                let message = "ERR The `numids` parameter must match the number of arguments";
                ids = Some(args.take(count).map_err(|_| Error::new(message))?);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    let ids = ids.ok_or(Error::fixed("ERR IDS option is required"))?;
    Ok((references.unwrap_or_default(), ids))
}

fn xdel(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut deleted = 0;
    if let Some(stream) = cx.db.write::<Stream>(key)? {
        let (history, _) = stream.parts_mut();
        let ids = parse_ids(args.rest())?.into_iter();
        deleted = ids.filter(|&id| history.delete(id)).count();
    }
    if deleted > 0 {
        cx.db.changed(key, Event::stream("xdel"));
    }
    cx.reply.count(deleted);
    Ok(())
}

/// XDELEX, and XACKDEL, which deletes only what it can first acknowledge for a group.
fn delete<const ACKNOWLEDGE: bool>(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let group = ACKNOWLEDGE.then(|| args.bytes()).transpose()?;
    let stream = cx.db.write::<Stream>(key)?;
    let (references, ids) = parse_options(args)?;
    cx.reply.array(ids.len());
    let has_group =
        |stream: &&mut Stream| group.is_none_or(|name| stream.groups().contains_key(name));
    let Some(stream) = stream.filter(has_group) else {
        ids.iter().for_each(|_| cx.reply.integer(NOT_FOUND));
        return Ok(());
    };

    let (history, groups) = stream.parts_mut();
    let all_pending = |groups: &Groups| {
        groups
            .values()
            .map(|group| group.pending().len())
            .sum::<usize>()
    };
    let entries_before = history.log.len();
    let pending_before = all_pending(groups);
    for id in parse_ids(ids)? {
        let group = group.and_then(|name| groups.get_mut(name));
        let outcome = if group.is_some_and(|group| !group.acknowledge(id)) {
            NOT_FOUND
        } else if !references.release(groups, id) {
            STILL_NEEDED
        } else if history.delete(id) || ACKNOWLEDGE {
            DELETED
        } else {
            NOT_FOUND
        };
        cx.reply.integer(outcome);
    }
    if history.log.len() < entries_before {
        cx.db.changed(key, Event::stream("xdel"));
    } else if all_pending(groups) < pending_before {
        cx.db.mark_dirty();
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("xdel", -3, WRITE | FAST, xdel).key(RW | DELETE),
        Command::new("xdelex", -5, WRITE | FAST, delete::<false>).key(RW | DELETE),
        Command::new("xackdel", -6, WRITE | FAST, delete::<true>).key(RW | UPDATE | DELETE),
    ]
}
