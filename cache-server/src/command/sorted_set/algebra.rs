//! Intersections, unions and differences of sorted sets. A plain set serves too, with scores of 1.

use foldhash::{HashMap, HashMapExt, HashSet};

use super::layout::Layout;
use crate::command::collection::counts::cardinality_limit;
use crate::command::collection::members::store_result;
use crate::command::prelude::*;
use crate::number::parse_f64;
use crate::value::{Element, Set, SortedSet};

type Scored<'a> = (Element<'a>, f64);

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Intersection,
    Union,
    Difference,
}

#[derive(Clone, Copy, PartialEq)]
enum Output {
    Reply,
    Store,
    Count,
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights, whatever the scores.
    Count,
}

impl Aggregate {
    fn parse(args: &mut Args) -> Result<Self> {
        match args.keyword().as_deref() {
            Some("sum") => Ok(Aggregate::Sum),
            Some("min") => Ok(Aggregate::Min),
            Some("max") => Ok(Aggregate::Max),
            Some("count") => Ok(Aggregate::Count),
            _ => Err(Error::SYNTAX),
        }
    }

    fn weigh(self, score: f64, source: &Source) -> f64 {
        match self {
            Aggregate::Count => source.weight,
            _ => score * source.weight,
        }
    }

    fn combine(self, total: f64, score: f64) -> f64 {
        match self {
            Aggregate::Sum | Aggregate::Count => zero_if_nan(total + score),
            Aggregate::Min if score < total => score,
            Aggregate::Max if score > total => score,
            Aggregate::Min | Aggregate::Max => total,
        }
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// At most one of the two is there, and neither for a missing key.
struct Source<'a> {
    sorted: Option<&'a SortedSet>,
    plain: Option<&'a Set>,
    weight: f64,
}

impl<'a> Source<'a> {
    fn new(entry: Option<&'a Entry>) -> Result<Self> {
        let sorted = entry.and_then(|entry| entry.collection().ok());
        let plain = entry.filter(|_| sorted.is_none()).map(Entry::collection);
        Ok(Source {
            sorted,
            plain: plain.transpose()?,
            weight: 1.0,
        })
    }

    fn len(&self) -> usize {
        self.sorted.map_or(0, SortedSet::len) + self.plain.map_or(0, Set::len)
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        match self.sorted {
            Some(sorted) => sorted.score(member),
            None => self.plain?.contains(member).then_some(1.0),
        }
    }

    fn iter(&self) -> impl Iterator<Item = Scored<'a>> + use<'a> {
        let plain = self.plain.into_iter().flat_map(Set::iter);
        let sorted = self.sorted.into_iter().flat_map(SortedSet::iter);
        sorted.chain(plain.map(|member| (member, 1.0)))
    }
}

struct Request<'a> {
    operation: Operation,
    sources: Vec<Source<'a>>,
    aggregate: Aggregate,
    with_scores: bool,
    limit: usize,
}

impl<'a> Request<'a> {
    /// Reads `numkeys key... [options]`.
    fn parse(db: &'a mut Db, mut args: Args, operation: Operation, output: Output) -> Result<Self> {
        let key_count = args.integer()?;
        if key_count < 1 {
            let name = lossy(args.all()[0]).to_lowercase();
            let message = format!("ERR at least 1 input key is needed for '{name}' command");
            return Err(Error::new(message));
        }
        let entries = db.entries(args.take(key_count as usize)?);
        let mut request = Request {
            operation,
            sources: entries
                .into_iter()
                .map(Source::new)
                .collect::<Result<_>>()?,
            aggregate: Aggregate::Sum,
            with_scores: false,
            limit: usize::MAX,
        };
        let combines = operation != Operation::Difference && output != Output::Count;
        while let Some(word) = args.keyword() {
            match &*word {
                "weights" if combines => request.parse_weights(&mut args)?,
                "aggregate" if combines => request.aggregate = Aggregate::parse(&mut args)?,
                "withscores" if output == Output::Reply => request.with_scores = true,
                "limit" if output == Output::Count => request.limit = cardinality_limit(&mut args)?,
                _ => return Err(Error::SYNTAX),
            }
        }
        if operation != Operation::Difference {
            // Sums are rounded at each step, and Redis adds in this order.
            request.sources.sort_by_key(Source::len);
        }
        Ok(request)
    }

    fn parse_weights(&mut self, args: &mut Args) -> Result {
        let weights = args.take(self.sources.len())?;
        for (source, weight) in self.sources.iter_mut().zip(weights) {
            source.weight =
                parse_f64(weight).ok_or(Error::fixed("ERR weight value is not a float"))?;
        }
        Ok(())
    }

    /// The result, in order.
    fn run(&self) -> Vec<Scored<'a>> {
        let mut members = match self.operation {
            Operation::Intersection => self.intersection().collect(),
            Operation::Union => self.union(),
            Operation::Difference => self.difference(),
        };
        // Adding zero makes the two zeros equal.
        members.sort_unstable_by(|(left, left_score), (right, right_score)| {
            let by_score = (left_score + 0.0).total_cmp(&(right_score + 0.0));
            by_score.then_with(|| (**left).cmp(right))
        });
        members
    }

    fn intersection(&self) -> impl Iterator<Item = Scored<'a>> {
        let first = &self.sources[0];
        let aggregate = self.aggregate;
        first.iter().filter_map(move |(member, score)| {
            let mut total = zero_if_nan(aggregate.weigh(score, first));
            for source in &self.sources[1..] {
                total = aggregate.combine(total, aggregate.weigh(source.score(&member)?, source));
            }
            Some((member, total))
        })
    }

    fn union(&self) -> Vec<Scored<'a>> {
        let mut totals = HashMap::with_capacity(self.sources.last().map_or(0, Source::len));
        for source in &self.sources {
            source.iter().for_each(|(member, score)| {
                let score = zero_if_nan(self.aggregate.weigh(score, source));
                let combine = |total: &mut f64| *total = self.aggregate.combine(*total, score);
                totals.entry(member).and_modify(combine).or_insert(score);
            });
        }
        totals.into_iter().collect()
    }

    fn difference(&self) -> Vec<Scored<'a>> {
        let first = &self.sources[0];
        let others = &self.sources[1..];
        let look_ups = first.len().saturating_mul(others.len());
        if look_ups / 2 <= self.sources.iter().map(Source::len).sum() {
            let in_none =
                |(member, _): &Scored| others.iter().all(|set| set.score(member).is_none());
            return first.iter().filter(in_none).collect();
        }
        let excluded = others.iter().flat_map(Source::iter);
        let excluded: HashSet<_> = excluded.map(|(member, _)| member).collect();
        let in_none = |(member, _): &Scored| !excluded.contains(member);
        first.iter().filter(in_none).collect()
    }
}

fn list(cx: &mut Context, args: Args, operation: Operation) -> Result {
    let request = Request::parse(&mut cx.db, args, operation, Output::Reply)?;
    Layout::usual(request.with_scores, cx.reply).reply(cx.reply, request.run().into_iter());
    Ok(())
}

fn store(cx: &mut Context, mut args: Args, operation: Operation) -> Result {
    let destination = args.bytes()?;
    let members = Request::parse(&mut cx.db, args, operation, Output::Store)?.run();
    let result = SortedSet::from_ordered(&members, &cx.config.limits());
    let event = match operation {
        Operation::Intersection => "zinterstore",
        Operation::Union => "zunionstore",
        Operation::Difference => "zdiffstore",
    };
    store_result(cx, destination, result, Event::zset(event));
    Ok(())
}

fn zintercard(cx: &mut Context, args: Args) -> Result {
    let request = Request::parse(&mut cx.db, args, Operation::Intersection, Output::Count)?;
    let count = request.intersection().take(request.limit).count();
    cx.reply.count(count);
    Ok(())
}

pub fn commands() -> Vec<Command> {
    use Operation::{Difference, Intersection, Union};
    let reader =
        |name, run: Handler| Command::new(name, -3, READONLY, run).counted_keys(1, RO | ACCESS);
    let storer = |name, run: Handler| {
        let command = Command::new(name, -4, WRITE | DENYOOM, run);
        command.key(OW | UPDATE).counted_keys(2, RO | ACCESS)
    };
    vec![
        reader("zinter", |cx, args| list(cx, args, Intersection)),
        reader("zunion", |cx, args| list(cx, args, Union)),
        reader("zdiff", |cx, args| list(cx, args, Difference)),
        reader("zintercard", zintercard),
        storer("zinterstore", |cx, args| store(cx, args, Intersection)),
        storer("zunionstore", |cx, args| store(cx, args, Union)),
        storer("zdiffstore", |cx, args| store(cx, args, Difference)),
    ]
}
