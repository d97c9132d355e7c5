//! Sweeps and wildcards on a stock Redis of 5 million keys, where each costs a SCAN.

use std::time::Instant;

use unstale_tests::{PATIENCE, Redis, RedisVersion, eventually_within};

use super::shop::{EXACT_KEY, Shop, cache_items};
use super::stopwatch::to_deletion;
use super::tables::rule;
use crate::{Options, report};

const KEYS: usize = 5_000_000;
/// Enough for five minutes of changes.
const ROWS: usize = 300_000;
const COLUMNS: [&str; 5] = ["", "p50, ms", "To the first", "p99, ms", "To the first"];

fn crowded_cache(keys: usize) -> Redis {
    let cache = Redis::start(RedisVersion::V8_8, &["--enable-debug-command", "local"]);
    cache.query::<()>(&["DEBUG", "POPULATE", &keys.to_string(), "crowd"]);
    cache
}

fn row(name: &str, latencies: &[f64], baseline: &[f64]) {
    let cells = [0.5, 0.99].map(|at| {
        let figure = report::percentile(latencies, at);
        let ratio = report::ratio(figure, report::percentile(baseline, at));
        [format!("{figure:.2}"), ratio]
    });
    report::row(name, cells.concat());
}

pub fn sweep(options: &Options) {
    let (keys, rows, calm) = (
        options.scaled(KEYS),
        options.scaled(ROWS),
        options.scaled(15_000),
    );
    let shop = Shop::with_rows(options, rows);
    shop.mysql.execute("CREATE TABLE shop.crowd (id INT)");
    let cache = crowded_cache(keys);
    cache_items(&cache, 0..rows);
    let deployment = shop.deployment(&cache, EXACT_KEY).with_kafka(&shop.kafka);
    deployment.write_mapping(&(rule("items", &[EXACT_KEY]) + &rule("crowd", &["crowd:{id}"])));
    let _roles = deployment.start_pipeline();

    // A new broker is slow for its first thousands of messages.
    let warm = 2 * calm;
    let before = to_deletion(&shop, &cache, 0, |id| id < warm);
    shop.mysql.execute("TRUNCATE shop.crowd");
    let started = Instant::now();
    // SCAN meets these in no order, so the last of them goes close to the sweep's end.
    let sample: Vec<String> = (0..keys.min(200)).map(|id| format!("crowd:{id}")).collect();
    let (sample, mut connection) = (redis::Cmd::exists(sample), cache.connection());
    let mut is_sweeping = || sample.query::<usize>(&mut connection).unwrap() > 0;
    let goes_on = |id| id < rows && (id % 200 != 199 || is_sweeping());
    let during = to_deletion(&shop, &cache, warm, goes_on);
    // Beside the items that are left, there is only the worker's marker.
    let others = rows - warm - during.len() + 1;
    eventually_within(10 * PATIENCE, "the sweep to end", || {
        (cache.query::<usize>(&["DBSIZE"]) <= others).then_some(())
    });

    let (keys, time) = (
        report::count(keys as f64),
        report::seconds(started.elapsed()),
    );
    let title = format!("Exact deletions while a sweep removes {keys} keys, which took {time} s");
    report::table(&title, &COLUMNS);
    let before = &before[warm - calm / 2..];
    row("Before", before, before);
    row("During", &during, before);
}

pub fn wildcards(options: &Options) {
    let (keys, commits) = (options.scaled(KEYS), options.scaled(120_000));
    let shop = Shop::with_rows(options, commits);
    let cache = crowded_cache(keys);
    cache.fill((0..commits).map(|id| format!("item:{id}:reviews")));
    let deployment = shop.deployment(&cache, "item:{id}:*");
    let deployment = deployment.with_kafka(&shop.kafka);
    let _roles = deployment.start_pipeline();

    let latencies = to_deletion(&shop, &cache, 0, |id| id < commits);
    let keys = report::count(keys as f64);
    let title = format!("1,000 wildcard changes a second, among {keys} keys");
    report::table(&title, &COLUMNS);
    let quarters: Vec<&[f64]> = latencies.chunks(commits.div_ceil(4)).collect();
    for (number, quarter) in (1..).zip(&quarters) {
        row(
            &format!("Quarter {number} of the run"),
            quarter,
            quarters[0],
        );
    }
}
