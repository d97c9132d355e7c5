//! Draining a backlog: Debezium into Kafka, and Unstale through Kafka to deleted keys.
//!
//! All contenders are frozen while one backlog forms, and then drain it in turn. Each is timed from
//! its first result to its last, so that none pays for reconnecting.

use std::thread::sleep;
use std::time::{Duration, Instant};

use unstale_tests::{Deployment, PATIENCE, Redis, RedisVersion, Role};

use super::debezium::{Debezium, THROUGHPUT};
use super::shop::{EXACT_KEY, REPEATS, Shop, cache_items};
use crate::{Options, report};

const ROUNDS: usize = 3;

struct Contender {
    roles: Vec<Role>,
    cache: Redis,
    _deployment: Deployment,
}

impl Contender {
    fn frozen(shop: &Shop, cache: Redis) -> Self {
        let deployment = shop.deployment(&cache, EXACT_KEY).with_kafka(&shop.kafka);
        let roles = deployment.start_pipeline();
        roles[0].freeze();
        Self {
            roles,
            cache,
            _deployment: deployment,
        }
    }

    fn drain(&self, rows: usize) -> f64 {
        let mut connection = self.cache.connection();
        let mut size = || {
            redis::cmd("DBSIZE")
                .query::<usize>(&mut connection)
                .unwrap()
        };
        let before = size();
        self.roles[0].thaw();
        let rate = rate(rows, Duration::from_millis(5), || {
            before.saturating_sub(size())
        });
        // Lets the first repeats pass before another contender is timed.
        sleep(Duration::from_millis(1500));
        self.roles[0].freeze();
        rate
    }

    fn peak_resident_bytes(&self) -> u64 {
        (self.roles.iter().map(|role| role.peak_resident_bytes())).sum()
    }
}

pub fn compare(options: &Options) {
    let (bulk, single) = (options.scaled(1_000_000), options.scaled(250_000));
    let shop = Shop::with_rows(options, bulk);
    let debezium = Debezium::start(&shop, &THROUGHPUT);
    // Its first half-million rows run at half speed.
    shop.update(bulk, 1000);
    rate(bulk, Duration::from_millis(200), || debezium.published());
    debezium.process.freeze();
    let ours = [
        Contender::frozen(&shop, Redis::start(RedisVersion::V8_8, &[])),
        Contender::frozen(&shop, Redis::start_included(&options.binary, &[])),
    ];

    let columns = [
        "",
        "Debezium, into Kafka",
        "Unstale, to Redis 8.8",
        "Ratio",
        "Unstale, to its own server",
        "Ratio",
    ];
    report::table("Draining a backlog, rows per second", &columns);
    let mut idle_from = Instant::now();
    for (name, rows, batch) in [("1,000 rows each", bulk, 1000), ("one row each", single, 1)] {
        let rounds: [_; ROUNDS] = std::array::from_fn(|_| {
            shop.update(rows, batch);
            sleep(idle_from.saturating_duration_since(Instant::now()));
            let rates = round(&debezium, &ours, rows);
            idle_from = Instant::now() + REPEATS;
            rates
        });
        let [theirs, redis, own] = std::array::from_fn(|contender| {
            report::percentile(&rounds.map(|round| round[contender]), 0.5)
        });
        let ours = [redis, own].map(|rate| [report::count(rate), report::ratio(rate, theirs)]);
        let cells = [report::count(theirs)].into_iter().chain(ours.concat());
        report::row(&format!("Transactions of {name}"), cells);
    }

    let theirs = debezium.process.peak_resident_bytes();
    let ours = ours.map(|contender| contender.peak_resident_bytes());
    let ours = ours.map(|it| {
        [
            report::megabytes(it),
            report::ratio(theirs as f64, it as f64),
        ]
    });
    let cells = [report::megabytes(theirs)].into_iter().chain(ours.concat());
    report::row("Peak resident MB (ours: reader plus worker)", cells);
}

fn round(debezium: &Debezium, ours: &[Contender; 2], rows: usize) -> [f64; 3] {
    let before = debezium.published();
    debezium.process.thaw();
    let theirs = rate(rows, Duration::from_millis(25), || {
        debezium.published() - before
    });
    debezium.process.freeze();
    for contender in ours {
        cache_items(&contender.cache, 0..rows);
    }
    [theirs, ours[0].drain(rows), ours[1].drain(rows)]
}

/// Rows a second, from the last look that saw no progress to the first that saw all of it.
fn rate(rows: usize, interval: Duration, mut progress: impl FnMut() -> usize) -> f64 {
    let mut started = Instant::now();
    let deadline = started + PATIENCE;
    loop {
        let looked = Instant::now();
        match progress() {
            0 => started = looked,
            done if done >= rows => return rows as f64 / started.elapsed().as_secs_f64(),
            _ => {}
        }
        assert!(looked < deadline, "only {} of {rows} rows came", progress());
        sleep(interval);
    }
}
