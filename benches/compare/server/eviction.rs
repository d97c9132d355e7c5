//! Misses of a cache-aside application at equal resident memory, and resident memory under a limit.
//!
//! All servers run at once and at one pace. Redis's LRU clock counts whole seconds, so in a short
//! run it would evict at random.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;
use redis::Connection;
use unstale_tests::{Redis, RedisVersion};

use crate::{Options, report};

/// A server may have the sum of these resident, its code aside. `--scale` applies to the second.
const IDLE_BYTES: usize = 5 << 20;
const ROOM_BYTES: usize = 32 << 20;
/// About five times as many as fit.
const KEYS: usize = 160_000;
const READS: usize = 2_400_000;
const LEAST_DURATION: Duration = Duration::from_secs(120);
/// `maxmemory` is adjusted before each step. The second half of them is measured.
const STEPS: usize = 200;
const BATCH: usize = 100;
const ZIPF_EXPONENT: f64 = 0.99;
const SEED: u64 = 20;
const TARGET: f64 = 1.0 / 0.9;

/// Ours is first.
const CONTENDERS: [(&str, Option<RedisVersion>, &str); 5] = [
    ("Unstale", None, "allkeys-lhd"),
    ("Redis 8.8", Some(RedisVersion::V8_8), "allkeys-lru"),
    ("Redis 8.8", Some(RedisVersion::V8_8), "allkeys-lfu"),
    ("Valkey 9.1", Some(RedisVersion::Valkey), "allkeys-lru"),
    ("Valkey 9.1", Some(RedisVersion::Valkey), "allkeys-lfu"),
];

/// The size of a key's value.
type Sizes<'a> = &'a (dyn Fn(usize) -> usize + Sync);

pub fn compare(options: &Options) {
    let (keys, reads) = (options.scaled(KEYS), options.scaled(READS));
    let loads = [
        ("Zipf", zipf(keys, reads)),
        ("Scans", with_scans(keys, reads)),
        ("Shifting", shifting(keys, reads)),
    ];
    let sizes: [(&str, Sizes); 2] = [("fixed", &|_| 900), ("mixed", &mixed_size)];
    let mut races = Vec::new();
    for (kind, sizes) in sizes {
        let named = |(load, trace)| (format!("{load}, {kind} sizes"), trace, sizes);
        races.extend(loads.iter().map(|(load, trace)| named((load, trace))));
    }
    races.retain(|(name, ..)| options.wants(name));
    let outcomes = at_once(&races, |(_, trace, sizes)| race(options, trace, *sizes));
    let columns = [
        "",
        "Misses",
        "Missed bytes",
        "Resident MB",
        "With code",
        "maxmemory MB",
    ];
    report::table("Misses at equal resident memory, code aside", &columns);
    for ((name, ..), outcomes) in races.iter().zip(outcomes) {
        print(name, &outcomes);
    }
    if options.wants("Overshoot") {
        overshoot(options);
    }
}

fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn zipf(keys: usize, reads: usize) -> Vec<usize> {
    let popularity = WeightedIndex::new((1..=keys).map(|rank| (rank as f64).powf(-ZIPF_EXPONENT)));
    let draws = popularity.unwrap().sample_iter(StdRng::seed_from_u64(SEED));
    draws.take(reads).collect()
}

/// A tenth of the reads are of keys that never return, in eight runs about as long as the cache.
fn with_scans(keys: usize, reads: usize) -> Vec<usize> {
    let key_at = |(at, key)| match at * 80 / reads % 10 {
        4 => keys + at,
        _ => key,
    };
    Vec::from_iter(zipf(keys, reads).into_iter().enumerate().map(key_at))
}

/// Each quarter has keys of its own.
fn shifting(keys: usize, reads: usize) -> Vec<usize> {
    let key_at = |(at, key)| key + at * 4 / reads * keys;
    Vec::from_iter(zipf(keys, reads).into_iter().enumerate().map(key_at))
}

/// From 32 to 4,096 bytes, evenly on a logarithmic scale, and unrelated to popularity.
fn mixed_size(key: usize) -> usize {
    static SIZES: LazyLock<Vec<usize>> = LazyLock::new(|| {
        let mut random = StdRng::seed_from_u64(SEED + 1);
        Vec::from_iter((0..KEYS).map(|_| random.random_range(5.0..12.0_f64).exp2() as usize))
    });
    SIZES[key % KEYS]
}

fn start(options: &Options, version: Option<RedisVersion>, policy: &str, limit: usize) -> Redis {
    let limit = limit.to_string();
    let flags = ["--maxmemory-policy", policy, "--maxmemory", &limit];
    match version {
        Some(version) => Redis::start(version, &flags),
        None => Redis::start_included(&options.binary, &flags),
    }
}

struct Outcome {
    misses: f64,
    missed_bytes: f64,
    /// Resident without code on average, and at the end resident in all and `maxmemory`.
    memory_bytes: [f64; 3],
}

fn race(options: &Options, trace: &[usize], sizes: Sizes) -> Vec<Outcome> {
    let budget = (IDLE_BYTES + options.scaled(ROOM_BYTES)) as i64;
    let step_time = LEAST_DURATION.mul_f64(options.scale) / STEPS as u32;
    at_once(&CONTENDERS, |&(_, version, policy)| {
        let server = &start(options, version, policy, 0);
        let (mut connection, started) = (server.connection(), Instant::now());
        let (mut limit, mut missed, mut residents) = (0, Vec::new(), Vec::new());
        let step = |index: usize| trace.len() * index / STEPS;
        for index in 0..STEPS {
            // A peer keeps its pages when its limit falls, so it would lose keys for nothing.
            let least = if version.is_none() { 1 } else { limit };
            limit = limit_towards(server, budget).max(least);
            server.query::<()>(&["CONFIG", "SET", "maxmemory", &limit.to_string()]);
            let keys = &trace[step(index)..step(index + 1)];
            let missed_now = read_through(&mut connection, keys, sizes);
            if index >= STEPS / 2 {
                missed.extend(missed_now);
                residents.push(resident_without_code(server) as f64);
            }
            thread::sleep((step_time * (index as u32 + 1)).saturating_sub(started.elapsed()));
        }
        let measured = &trace[step(STEPS / 2)..];
        let bytes = |keys: &[usize]| keys.iter().map(|key| sizes(*key)).sum::<usize>() as f64;
        let resident = residents.iter().sum::<f64>() / residents.len() as f64;
        Outcome {
            misses: missed.len() as f64 / measured.len() as f64,
            missed_bytes: bytes(&missed) / bytes(measured),
            memory_bytes: [resident, server.resident_bytes() as f64, limit as f64],
        }
    })
}

/// Pages of code come and go with the page cache, by more than a cache this small could absorb.
fn resident_without_code(server: &Redis) -> i64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let mut words = status.split_whitespace().skip_while(|it| *it != "RssAnon:");
    words.nth(1).unwrap().parse::<i64>().unwrap() * 1024
}

/// A `maxmemory` that takes resident memory a quarter of the way to `budget`.
fn limit_towards(server: &Redis, budget: i64) -> i64 {
    let figure = |name| server.info(name).unwrap().parse::<i64>().unwrap();
    let counted = figure("used_memory") - figure("mem_not_counted_for_evict");
    counted + (budget - resident_without_code(server)) / 4
}

/// Stores each key that it misses, and returns those.
fn read_through(connection: &mut Connection, keys: &[usize], sizes: Sizes) -> Vec<usize> {
    let mut missed = Vec::new();
    for keys in keys.chunks(BATCH) {
        let names = Vec::from_iter(keys.iter().map(|key| format!("key:{key:012}")));
        let values: Vec<redis::Value> = redis::cmd("MGET").arg(&names).query(connection).unwrap();
        let mut fills = redis::pipe();
        for ((&key, name), value) in keys.iter().zip(names).zip(values) {
            if value == redis::Value::Nil {
                fills.set(name, vec![b'v'; sizes(key)]).ignore();
                missed.push(key);
            }
        }
        if !fills.is_empty() {
            // Redis refuses some writes while the size of values shifts.
            fills.ignore_errors().exec(connection).unwrap();
        }
    }
    missed
}

fn print(load: &str, outcomes: &[Outcome]) {
    let names = CONTENDERS.map(|(server, _, policy)| format!("{server}, {policy}"));
    for (name, outcome) in names.iter().zip(outcomes) {
        let shares = [outcome.misses, outcome.missed_bytes].map(|it| format!("{:.2}%", it * 100.0));
        let sizes = outcome.memory_bytes.map(|it| format!("{:.1}", it / 1e6));
        report::row(&format!("{load}: {name}"), shares.into_iter().chain(sizes));
    }
    let peers = names.iter().zip(outcomes).skip(1);
    let (peer, best) = (peers.min_by(|a, b| a.1.misses.total_cmp(&b.1.misses))).unwrap();
    let ratio = best.misses / outcomes[0].misses;
    report::score(&format!("Misses: {load}"), peer, TARGET, &[ratio]);
}

/// Each shift in size leaves popular values of the old size scattered through the heap.
fn overshoot(options: &Options) {
    let limit = options.scaled(2 * ROOM_BYTES);
    let columns = ["", "Idle MB", "Peak MB", "To maxmemory + idle"];
    report::table("Resident memory while the size of values shifts", &columns);
    at_once(&CONTENDERS[..2], |&(name, version, policy)| {
        let server = start(options, version, policy, limit);
        let (mut connection, idle) = (server.connection(), server.resident_bytes());
        for (phase, bytes) in [300, 1_200, 100, 5_000].into_iter().enumerate() {
            let keys = 5 * limit / (bytes + 100);
            let own = zipf(keys, 2 * keys).into_iter().map(|key| key * 4 + phase);
            read_through(&mut connection, &Vec::from_iter(own), &|_| bytes);
        }
        let peak = server.peak_resident_bytes();
        let ratio = report::ratio(peak as f64, limit as f64 + idle as f64);
        let cells = [idle, peak].map(report::megabytes).into_iter();
        report::row(&format!("{name}, {policy}"), cells.chain([ratio]));
    });
}
