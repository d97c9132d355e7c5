//! Intersections, unions and differences of sets.

use foldhash::{HashSet, HashSetExt};

use crate::command::collection::counts::{cardinality_limit, key_count};
use crate::command::collection::members::store_result;
use crate::command::prelude::*;
use crate::value::{Element, Set};

#[derive(Clone, Copy)]
enum Operation {
    Intersection,
    Union,
    Difference,
}

impl Operation {
    /// Visits each member of the result once. A missing key is an empty set.
    fn run<'a>(self, sets: Vec<Option<&'a Set>>, visit: impl FnMut(Element<'a>)) {
        match self {
            Operation::Intersection => intersection(sets, usize::MAX, visit),
            Operation::Union => union(sets.into_iter().flatten().collect(), visit),
            Operation::Difference => {
                let others = sets[1..].iter().copied().flatten().collect();
                if let Some(first) = sets[0] {
                    difference(first, others, visit);
                }
            }
        }
    }

    fn store_event(self) -> Event {
        Event::set(match self {
            Operation::Intersection => "sinterstore",
            Operation::Union => "sunionstore",
            Operation::Difference => "sdiffstore",
        })
    }
}

fn intersection<'a>(sets: Vec<Option<&'a Set>>, limit: usize, visit: impl FnMut(Element<'a>)) {
    let Some(mut sets) = sets.into_iter().collect::<Option<Vec<_>>>() else {
        return;
    };
    sets.sort_by_key(|set| set.len());
    let common = sets[0].select(|member| sets[1..].iter().all(|set| member.is_in(set)));
    common.take(limit).for_each(visit);
}

fn union<'a>(sets: Vec<&'a Set>, visit: impl FnMut(Element<'a>)) {
    let mut seen = HashSet::with_capacity(sets.iter().map(|set| set.len()).max().unwrap_or(0));
    let members = sets.into_iter().flat_map(Set::iter);
    members
        .filter(|member| seen.insert(*member))
        .for_each(visit);
}

fn difference<'a>(first: &'a Set, mut others: Vec<&Set>, visit: impl FnMut(Element<'a>)) {
    let look_ups = first.len().saturating_mul(others.len());
    let other_members: usize = others.iter().map(|set| set.len()).sum();
    if look_ups / 2 <= first.len() + other_members {
        // The largest set is the likeliest to rule a member out.
        others.sort_by_key(|set| std::cmp::Reverse(set.len()));
        let own = first.select(|member| !others.iter().any(|set| member.is_in(set)));
        own.for_each(visit);
    } else {
        let excluded: HashSet<_> = others.into_iter().flat_map(Set::iter).collect();
        let in_none = |member: &Element| !excluded.contains(member);
        first.iter().filter(in_none).for_each(visit);
    }
}

fn list(cx: &mut Context, mut args: Args, operation: Operation) -> Result {
    let sets = cx.db.read_many::<Set>(args.rest())?;
    let mark = cx.reply.mark();
    let mut count = 0;
    operation.run(sets, |member| {
        cx.reply.bulk(&member);
        count += 1;
    });
    cx.reply.set_at(mark, count);
    Ok(())
}

fn store(cx: &mut Context, mut args: Args, operation: Operation) -> Result {
    let destination = args.bytes()?;
    let mut members = Vec::new();
    let sets = cx.db.read_many::<Set>(args.rest())?;
    operation.run(sets, |member| members.push(member));
    let result = Set::from_distinct(&members, &cx.config.limits());
    store_result(cx, destination, result, operation.store_event());
    Ok(())
}

fn sintercard(cx: &mut Context, mut args: Args) -> Result {
    let key_count = key_count(&mut args)?;
    let too_many = |_| Error::fixed("ERR Number of keys can't be greater than number of args");
    let keys = args.take(key_count).map_err(too_many)?;
    let mut limit = usize::MAX;
    while args.eat("limit") {
        limit = cardinality_limit(&mut args)?;
    }
    args.finish()?;
    let mut count = 0;
    intersection(cx.db.read_many::<Set>(keys)?, limit, |_| count += 1);
    cx.reply.count(count);
    Ok(())
}

pub fn commands() -> Vec<Command> {
    use Operation::{Difference, Intersection, Union};
    let lister =
        |name, run: Handler| Command::new(name, -2, READONLY, run).keys(1, -1, 1, RO | ACCESS);
    let storer = |name, run: Handler| {
        let command = Command::new(name, -3, WRITE | DENYOOM, run);
        command.key(OW | UPDATE).keys(2, -1, 1, RO | ACCESS)
    };
    vec![
        lister("sinter", |cx, args| list(cx, args, Intersection)),
        lister("sunion", |cx, args| list(cx, args, Union)),
        lister("sdiff", |cx, args| list(cx, args, Difference)),
        storer("sinterstore", |cx, args| store(cx, args, Intersection)),
        storer("sunionstore", |cx, args| store(cx, args, Union)),
        storer("sdiffstore", |cx, args| store(cx, args, Difference)),
        Command::new("sintercard", -3, READONLY, sintercard).counted_keys(1, RO | ACCESS),
    ]
}
