//! Latency at 1,000 commits a second, from sending the UPDATE to hearing of its effect.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rdkafka::Message;
use unstale_tests::{PATIENCE, Redis, RedisVersion, wait_until};

use super::debezium::{Debezium, LATENCY};
use super::shop::{EXACT_KEY, Shop, cache_items};
use crate::{Options, report};

const INTERVAL: Duration = Duration::from_millis(1);

pub fn compare(options: &Options) {
    let (commits, warming) = (options.scaled(10_000), options.scaled(500_000));
    let shop = Shop::with_rows(options, warming);
    // The first part of each run is warm-up.
    let summary = |all: Vec<f64>| [0.5, 0.99].map(|at| report::percentile(&all[commits / 3..], at));

    let debezium = Debezium::start(&shop, &LATENCY);
    shop.update(warming, 1000);
    wait_until("Debezium to warm up", || debezium.published() == warming);
    let theirs = summary(to_consumer(&shop, &debezium, commits));
    let their_memory = debezium.process.peak_resident_bytes();
    drop(debezium);

    let columns = [
        "",
        "p50, ms",
        "Ratio",
        "p99, ms",
        "Ratio",
        "Peak resident MB",
    ];
    report::table("Latency at 1,000 commits a second", &columns);
    let row = |name, figures: [f64; 2], memory| {
        let cells = [0, 1].map(|at| {
            let figure = figures[at];
            [format!("{figure:.2}"), report::ratio(theirs[at], figure)]
        });
        let memory = report::megabytes(memory);
        report::row(name, cells.concat().into_iter().chain([memory]));
    };
    row("Debezium, to a Kafka consumer", theirs, their_memory);

    for (name, broker) in [
        ("Unstale through Kafka, to key gone", Some(&shop.kafka)),
        ("Unstale without a broker, to key gone", None),
    ] {
        let cache = Redis::start(RedisVersion::V8_8, &[]);
        cache_items(&cache, 0..commits);
        let mut deployment = shop.deployment(&cache, EXACT_KEY);
        if let Some(broker) = broker {
            deployment = deployment.with_kafka(broker);
        }
        let roles = deployment.start_pipeline();
        let ours = summary(to_deletion(&shop, &cache, 0, |id| id < commits));
        let memory = roles.iter().map(|role| role.peak_resident_bytes()).sum();
        row(name, ours, memory);
    }
}

/// Changes rows from `first` on, for as long as `goes_on`. Returns the milliseconds that each took
/// to delete its key, which must be cached and begin `item:ID`.
pub fn to_deletion(
    shop: &Shop,
    cache: &Redis,
    first: usize,
    goes_on: impl FnMut(usize) -> bool,
) -> Vec<f64> {
    cache.query::<()>(&["CONFIG", "SET", "notify-keyspace-events", "Kg"]);
    let mut connection = cache.connection();
    let mut deletions = connection.as_pubsub();
    deletions.psubscribe("__keyspace@0__:item:*").unwrap();
    measure(shop, first, goes_on, |timeout| {
        deletions.set_read_timeout(Some(timeout)).unwrap();
        let deletion = deletions.get_message().ok()?;
        deletion.get_channel_name().split(':').nth(2)?.parse().ok()
    })
}

fn to_consumer(shop: &Shop, debezium: &Debezium, commits: usize) -> Vec<f64> {
    let consumer = debezium.follow();
    let next_id = |timeout| {
        let message = consumer.poll(timeout)?.unwrap();
        let key: serde_json::Value = serde_json::from_slice(message.key()?).unwrap();
        key["id"].as_u64().map(|id| id as usize)
    };
    measure(shop, 0, |id| id < commits, next_id)
}

fn measure(
    shop: &Shop,
    first: usize,
    mut goes_on: impl FnMut(usize) -> bool,
    mut next_id: impl FnMut(Duration) -> Option<usize> + Send,
) -> Vec<f64> {
    let (tell_total, total) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        let listener = scope.spawn(move || {
            let (mut heard, mut expected) = (Vec::new(), usize::MAX);
            let mut last_heard = Instant::now();
            while heard.len() < expected {
                if let Some(id) = next_id(Duration::from_millis(200)) {
                    last_heard = Instant::now();
                    heard.push((id - first, last_heard));
                }
                assert!(last_heard.elapsed() < PATIENCE, "a change never arrived");
                expected = total.try_recv().unwrap_or(expected);
            }
            heard
        });

        let (mut session, mut sent) = (shop.mysql.session(), Vec::new());
        let mut due = Instant::now();
        for id in (first..).take_while(|id| goes_on(*id)) {
            let update = format!("UPDATE shop.items SET stock = stock + 1 WHERE id = {id}");
            sleep(due.saturating_duration_since(Instant::now()));
            sent.push(Instant::now());
            session.execute(&update);
            due += INTERVAL;
        }
        tell_total.send(sent.len()).unwrap();

        let mut heard = listener.join().unwrap();
        heard.sort();
        let milliseconds = |(index, at): (usize, Instant)| (at - sent[index]).as_secs_f64() * 1e3;
        heard.into_iter().map(milliseconds).collect()
    })
}
