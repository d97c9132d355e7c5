//! What becomes of the members that a sorted-set command selects: a reply, or a new key.

use crate::command::prelude::*;
use crate::value::{Element, SortedSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Members,
    /// Members and scores in turn.
    Flat,
    /// An array of member and score for each.
    Pairs,
}

impl Layout {
    pub fn usual(with_scores: bool, reply: &Reply) -> Self {
        match with_scores {
            false => Layout::Members,
            true if reply.is_resp3() => Layout::Pairs,
            true => Layout::Flat,
        }
    }

    pub fn reply<'a>(
        self,
        reply: &mut Reply,
        members: impl ExactSizeIterator<Item = (Element<'a>, f64)>,
    ) {
        reply.array(members.len() * if self == Layout::Flat { 2 } else { 1 });
        for (member, score) in members {
            if self == Layout::Pairs {
                reply.array(2);
            }
            reply.bulk(&member);
            if self != Layout::Members {
                reply.double(score);
            }
        }
    }
}

/// Replaces `key` with `result`, or deletes it if that is empty, and replies with the size.
pub fn store(cx: &mut Context, key: &[u8], result: SortedSet, event: &'static str) {
    cx.reply.count(result.len());
    if result.is_empty() {
        cx.db.delete(key);
    } else {
        cx.db.insert(key, result, Ttl::Clear);
        cx.db.changed(key, Event::zset(event));
    }
}
