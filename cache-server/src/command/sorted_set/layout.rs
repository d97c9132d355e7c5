//! How members and their scores are laid out in a reply.

use crate::command::prelude::*;
use crate::value::Element;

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
