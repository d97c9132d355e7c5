//! A cache-aside load whose data is five times `maxmemory`: misses and resident memory.

use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;
use redis::Connection;
use unstale_tests::{Redis, RedisVersion};

use crate::{Options, report};

const LIMIT_BYTES: usize = 64 << 20;
const ZIPF_EXPONENT: f64 = 0.99;
const BATCH: usize = 200;
/// The size of values, and how many reads are made with it. Each shift leaves popular values of the
/// old size scattered through the heap.
const PHASES: [(usize, usize); 4] = [
    (300, 4_000_000),
    (1_200, 800_000),
    (100, 3_000_000),
    (5_000, 300_000),
];

pub fn compare(options: &Options) {
    let columns = [
        "",
        "Misses",
        "Idle MB",
        "Peak MB",
        "Peak after shifts, MB",
        "To limit + idle",
    ];
    report::table("Zipf reads of five times a 64 MiB maxmemory", &columns);
    for policy in ["allkeys-lru", "allkeys-lfu"] {
        let flags = [
            "--maxmemory",
            &LIMIT_BYTES.to_string(),
            "--maxmemory-policy",
            policy,
        ];
        let ours = Redis::start_included(&options.binary, &flags);
        measure(&format!("Unstale, {policy}"), &ours, options);
        drop(ours);
        let redis = Redis::start(RedisVersion::V8_8, &flags);
        measure(&format!("Redis 8.8, {policy}"), &redis, options);
    }
}

fn measure(name: &str, server: &Redis, options: &Options) {
    let (mut connection, idle) = (server.connection(), server.peak_resident_bytes());
    let outcomes = PHASES.map(|(value_bytes, reads)| {
        let misses = read_through(&mut connection, value_bytes, options.scaled(reads));
        (misses, server.peak_resident_bytes())
    });
    let [(misses, steady_peak), .., (_, peak)] = outcomes;
    let sizes = [idle, steady_peak, peak].map(report::megabytes);
    let overshoot = report::ratio(peak as f64, LIMIT_BYTES as f64 + idle as f64);
    let cells = [format!("{:.2}%", misses * 100.0)].into_iter().chain(sizes);
    report::row(name, cells.chain([overshoot]));
}

/// Stores each key that it misses. Returns the share of misses in the second half of the reads.
fn read_through(connection: &mut Connection, value_bytes: usize, reads: usize) -> f64 {
    let ranks = 1..=5 * LIMIT_BYTES / value_bytes;
    let popularity = WeightedIndex::new(ranks.map(|rank| (rank as f64).powf(-ZIPF_EXPONENT)));
    let mut draws = popularity.unwrap().sample_iter(StdRng::seed_from_u64(1));
    let value = vec![b'v'; value_bytes];
    let mut misses_of_batch = |_| {
        let ranks = draws.by_ref().take(BATCH);
        let keys = Vec::from_iter(ranks.map(|rank| format!("{value_bytes}:{rank:010}")));
        let values: Vec<Option<Vec<u8>>> = redis::cmd("MGET").arg(&keys).query(connection).unwrap();
        let mut fills = redis::pipe();
        for (key, _) in keys.iter().zip(values).filter(|(_, value)| value.is_none()) {
            fills.set(key, &value).ignore();
        }
        if !fills.is_empty() {
            // Redis refuses some writes while the size of values shifts.
            fills.ignore_errors().exec(connection).unwrap();
        }
        fills.len()
    };
    let misses = Vec::from_iter((0..reads.div_ceil(BATCH)).map(&mut misses_of_batch));
    let warm = &misses[misses.len() / 2..];
    warm.iter().sum::<usize>() as f64 / (warm.len() * BATCH) as f64
}
