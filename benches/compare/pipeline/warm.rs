//! `unstale warm` on tables of two sizes, whose time should be in proportion and whose memory alike.

use std::thread::sleep;
use std::time::{Duration, Instant};

use unstale_tests::{Redis, RedisVersion};

use super::shop::Shop;
use crate::{Options, report};

const MIRROR: &str = "mirror = { key = 'stock:{id}', as = 'string', value = '{stock}' }";
const BLOOM: &str = "bloom = { key = 'items', item = '{id}' }";
const COLUMNS: [&str; 5] = ["", "Rows", "Seconds", "Rows a second", "Peak resident MB"];

pub fn measure(options: &Options) {
    let sizes = [1_000_000, 10_000_000].map(|rows| options.scaled(rows));
    let shop = Shop::with_rows(options, sizes[0]);
    report::table("`unstale warm` with default settings", &COLUMNS);
    for rows in sizes {
        if rows > sizes[0] {
            shop.insert(sizes[0]..rows);
        }
        let redis = Redis::start(RedisVersion::V8_8, &[]);
        warm("A mirror, into an empty Redis", &shop, &redis, MIRROR, rows);
        assert_eq!(redis.query::<usize>(&["DBSIZE"]), rows);
        if rows == sizes[0] {
            warm("The same again, pruning first", &shop, &redis, MIRROR, rows);
        }
        drop(redis);

        let included = Redis::start_included(&options.binary, &[]);
        let name = "A Bloom filter, in the included server";
        warm(name, &shop, &included, BLOOM, rows);
        assert!(included.query::<bool>(&["BF.EXISTS", "items", &(rows - 1).to_string()]));
    }
}

fn warm(name: &str, shop: &Shop, cache: &Redis, action: &str, rows: usize) {
    let deployment = shop.deployment(cache, "unused:{id}");
    deployment.write_mapping(&format!("[[rule]]\ntable = 'shop.items'\n{action}"));
    let (warm, started, mut peak) = (deployment.spawn(&["warm"]), Instant::now(), 0);
    while warm.exit_status().is_none() {
        peak = warm.try_peak_resident_bytes().unwrap_or(peak);
        sleep(Duration::from_millis(20));
    }
    let time = started.elapsed();
    assert!(warm.wait_for_exit().success(), "{}", warm.log());
    let cells = [
        report::count(rows as f64),
        report::seconds(time),
        report::count(rows as f64 / time.as_secs_f64()),
        report::megabytes(peak),
    ];
    report::row(name, cells);
}
