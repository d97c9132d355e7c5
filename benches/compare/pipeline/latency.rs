//! From commit to key gone at 1,000 commits a second, beside Debezium and a minimal consumer.
//!
//! Both pipelines warm the broker together. They then take turns, each with the other stopped.

use unstale_tests::{Redis, RedisVersion};

use super::TURNS;
use super::debezium::{Debezium, LATENCY, WARMING_ROWS};
use super::shop::{EXACT_KEY, Shop, cache_items};
use super::stopwatch::to_deletion;
use crate::Options;
use crate::report::{self, Peaks};

const THROUGH_KAFKA: &str = "Unstale through Kafka, to Redis 8.8";
const LOCAL: &str = "Unstale without a broker, to its own server";
const PEER: &str = "Debezium and a deleting consumer";
/// A new broker is slow for its first thousands of requests.
const WARMING_COMMITS: usize = 15_000;
const TIMED_COMMITS: usize = 5_000;
/// Commits that begin a turn and do not count.
const LEAD_IN: usize = 2_000;
/// By its end Unstale is repeating deletions on Redis, as it would be after hours.
const LEAD_IN_WITH_REPEATS: usize = 10_000;
/// With the target for each.
const PERCENTILES: [(&str, f64, f64); 2] = [("p50", 0.5, 4.0), ("p99", 0.99, 2.0)];

/// One contender's timings in each turn, in milliseconds.
#[derive(Default)]
struct Record {
    turns: Vec<Vec<f64>>,
    peak_bytes: u64,
}

impl Record {
    fn percentiles(&self, fraction: f64) -> Vec<f64> {
        let turns = self.turns.iter();
        turns.map(|it| report::percentile(it, fraction)).collect()
    }
}

pub fn compare(options: &Options) {
    let shop = Shop::with_rows(options, options.scaled(WARMING_ROWS));
    let debezium = Debezium::start(&shop, &LATENCY, &[]);
    let mut commits = warm_broker(&shop, debezium.as_ref());
    let [mut theirs, mut through_kafka, mut local] = <[Record; 3]>::default();
    for _ in 0..TURNS {
        if let Some(debezium) = &debezium {
            let cache = stock_cache();
            let turn = || take_turn(&shop, &cache, LEAD_IN, &mut theirs);
            commits += debezium.deleting(&cache, commits, turn);
            theirs.peak_bytes = debezium.peak_resident_bytes();
        }
        if options.admits(THROUGH_KAFKA) {
            commits += with_pipeline(&shop, true, &mut through_kafka, |cache, record| {
                take_turn(&shop, cache, LEAD_IN_WITH_REPEATS, record)
            });
        }
        if options.admits(LOCAL) {
            commits += with_pipeline(&shop, false, &mut local, |cache, record| {
                take_turn(&shop, cache, LEAD_IN, record)
            });
        }
    }
    let contenders = [
        (PEER, &theirs),
        (THROUGH_KAFKA, &through_kafka),
        (LOCAL, &local),
    ];
    print(&theirs, &contenders);
    for (name, fraction, target) in PERCENTILES {
        let [theirs, ours] = [&theirs, &through_kafka].map(|it| it.percentiles(fraction));
        let work = format!("Commit to key gone, {name}");
        report::score(&work, PEER, target, &report::quotients(&theirs, &ours));
    }
    report::note_peaks(Peaks {
        ours_bytes: through_kafka.peak_bytes,
        debezium_bytes: theirs.peak_bytes,
    });
}

fn stock_cache() -> Redis {
    Redis::start(RedisVersion::V8_8, &[])
}

/// Both pipelines carry the same commits. Returns how many.
fn warm_broker(shop: &Shop, debezium: Option<&Debezium>) -> usize {
    let commits = shop.options.scaled(WARMING_COMMITS);
    let commit = |cache: &Redis| {
        cache_items(cache, 0..commits);
        to_deletion(shop, cache, 0, |id| id < commits).len()
    };
    with_pipeline(
        shop,
        true,
        &mut Record::default(),
        |cache, _| match debezium {
            Some(debezium) => debezium.deleting(&stock_cache(), 0, || commit(cache)),
            None => commit(cache),
        },
    )
}

/// Runs `work` beside a new deployment of ours, and stops that before any other's turn.
fn with_pipeline<T>(
    shop: &Shop,
    has_broker: bool,
    record: &mut Record,
    work: impl FnOnce(&Redis, &mut Record) -> T,
) -> T {
    let cache = match has_broker {
        true => stock_cache(),
        false => Redis::start_included(&shop.options.binary, &[]),
    };
    let mut deployment = shop.deployment(&cache, EXACT_KEY);
    if has_broker {
        deployment = deployment.with_kafka(&shop.kafka);
    }
    let roles = deployment.start_pipeline();
    let result = work(&cache, record);
    let peaks = roles.iter().map(|role| role.peak_resident_bytes());
    record.peak_bytes = record.peak_bytes.max(peaks.sum());
    result
}

/// Returns how many commits it made.
fn take_turn(shop: &Shop, cache: &Redis, lead_in: usize, record: &mut Record) -> usize {
    let lead_in = shop.options.scaled(lead_in);
    let commits = lead_in + shop.options.scaled(TIMED_COMMITS);
    cache_items(cache, 0..commits);
    let mut timings = to_deletion(shop, cache, 0, |id| id < commits);
    record.turns.push(timings.split_off(lead_in));
    commits
}

fn print(theirs: &Record, contenders: &[(&str, &Record)]) {
    let columns = [
        "",
        "p50, µs",
        "Ratio",
        "p99, µs",
        "Ratio",
        "Peak resident MB",
    ];
    report::table(
        "From commit to key gone at 1,000 commits a second",
        &columns,
    );
    for (name, record) in contenders.iter().filter(|(_, it)| !it.turns.is_empty()) {
        let cells = PERCENTILES.map(|(_, fraction, _)| {
            let figures = record.percentiles(fraction);
            let ratios = match *name {
                PEER => Vec::new(),
                _ => report::quotients(&theirs.percentiles(fraction), &figures),
            };
            let microseconds = Vec::from_iter(figures.iter().map(|it| it * 1e3));
            [report::spread(&microseconds), report::ratios(&ratios)]
        });
        let memory = report::megabytes(record.peak_bytes);
        report::row(name, cells.concat().into_iter().chain([memory]));
    }
}
