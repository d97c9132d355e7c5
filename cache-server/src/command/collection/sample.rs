//! Random members, for HRANDFIELD, SRANDMEMBER and ZRANDMEMBER.

use foldhash::{HashSet, HashSetExt};

use crate::command::prelude::*;
use crate::value::Element;

/// Up to this size a collection may be one pack, in which each draw is a walk.
const SMALL: usize = 512;

pub struct Sample {
    count: usize,
    may_repeat: bool,
    with_values: bool,
}

impl Sample {
    /// Reads `count`, and then `values_option` if the command has one.
    pub fn parse(mut args: Args, values_option: Option<&str>) -> Result<Self> {
        let count = args.integer_in(-i64::MAX..=i64::MAX)?;
        let with_values = values_option.is_some_and(|option| args.eat(option));
        args.finish()?;
        if with_values && count.abs() > i64::MAX / 2 {
            return Err(Error::fixed("ERR value is out of range"));
        }
        Ok(Sample {
            count: count.unsigned_abs() as usize,
            may_repeat: count < 0,
            with_values,
        })
    }

    /// Replies with a sample of the `len` members that `all` lists and `random` draws from.
    pub fn reply<'a, Value: Copy>(
        &self,
        reply: &mut Reply,
        len: usize,
        all: impl Iterator<Item = (Element<'a>, Value)>,
        random: impl FnMut() -> Option<(Element<'a>, Value)>,
        write_value: impl Fn(&mut Reply, Value),
    ) -> Result {
        let count = if self.may_repeat {
            self.count
        } else {
            self.count.min(len)
        };
        let nested = self.with_values && reply.is_resp3();
        reply.array(count * if self.with_values && !nested { 2 } else { 1 });
        let write = |(member, value): (Element, Value)| {
            if nested {
                reply.array(2);
            }
            reply.bulk(&member);
            if self.with_values {
                write_value(reply, value);
            }
            reply.check_size()
        };

        let draws = std::iter::from_fn(random);
        let listing_is_cheaper = count > len / 3 || (len <= SMALL && count > 4);
        match (self.may_repeat, listing_is_cheaper) {
            (true, true) => {
                let all: Vec<_> = all.collect();
                let mut draws = (0..count).map(|_| all[fastrand::usize(..len)]);
                draws.try_for_each(write)
            }
            (true, false) => draws.take(count).try_for_each(write),
            (false, true) => select(all, len, count).try_for_each(write),
            (false, false) => {
                let mut seen = HashSet::with_capacity(count);
                let distinct = draws.filter(|(member, _)| seen.insert(*member));
                distinct.take(count).try_for_each(write)
            }
        }
    }
}

/// Picks `count` of the `len` items in one pass, with every subset equally likely.
fn select<T>(all: impl Iterator<Item = T>, len: usize, count: usize) -> impl Iterator<Item = T> {
    let mut wanted = count;
    let mut left = len;
    let mut random = fastrand::Rng::new();
    let picked = all.filter(move |_| {
        let pick = random.usize(..left) < wanted;
        left -= 1;
        wanted -= usize::from(pick);
        pick
    });
    picked.take(count)
}
