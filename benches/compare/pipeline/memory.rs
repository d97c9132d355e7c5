//! Peak memory under the largest inputs, by both transports at once.

use std::thread::sleep;
use std::time::Instant;

use unstale_tests::{Deployment, PATIENCE, Redis, RedisVersion, Role, eventually_within};

use super::shop::{EXACT_KEY, REPEATS, Shop, cache_items};
use crate::{Options, report};

const COLUMNS: [&str; 5] = ["", "Reader", "Worker", "`run`, no broker", "Seconds"];

/// A reader and a worker on one cache, and a `run` process on another.
struct Pipelines {
    roles: Vec<Role>,
    caches: [Redis; 2],
    _deployments: [Deployment; 2],
}

impl Pipelines {
    /// With at most 10,000 of `rows` cached, evenly spread, to show that all were handled.
    fn start(shop: &Shop, rows: usize) -> Self {
        let caches = [(); 2].map(|()| Redis::start(RedisVersion::V8_8, &[]));
        for cache in &caches {
            cache_items(cache, (0..rows).rev().step_by(rows.div_ceil(10_000)));
        }
        let deployments = [
            shop.deployment(&caches[0], EXACT_KEY)
                .with_kafka(&shop.kafka),
            shop.deployment(&caches[1], EXACT_KEY),
        ];
        Self {
            roles: deployments
                .iter()
                .flat_map(|it| it.start_pipeline())
                .collect(),
            caches,
            _deployments: deployments,
        }
    }

    /// Waits for the cached keys to go and the repeats to pass, since those take memory too.
    fn report(self, name: &str) {
        let started = Instant::now();
        eventually_within(10 * PATIENCE, "the keys to vanish", || {
            self.roles.iter().for_each(|role| role.assert_running());
            let is_empty = |cache: &Redis| cache.keys("item:*").is_empty();
            self.caches.iter().all(is_empty).then_some(())
        });
        let time = report::seconds(started.elapsed());
        sleep(REPEATS);
        let peaks = self.roles.iter().map(|role| role.peak_resident_bytes());
        report::row(name, peaks.map(report::megabytes).chain([time]));
    }
}

pub fn huge_transaction(options: &Options) {
    let rows = options.scaled(10_000_000);
    let shop = Shop::with_rows(options, 1);
    shop.mysql.execute("TRUNCATE shop.items");
    let pipelines = Pipelines::start(&shop, rows);
    shop.insert(0..rows);
    report::table("Peak resident MB for one transaction", &COLUMNS);
    pipelines.report(&format!("{} rows inserted", report::count(rows as f64)));
}

pub fn huge_row(options: &Options) {
    let bytes = options.scaled(100_000_000);
    let shop = Shop::with_rows(options, 1);
    shop.mysql
        .execute("TRUNCATE shop.items; ALTER TABLE shop.items MODIFY notes LONGTEXT");
    report::table("Peak resident MB for one row", &COLUMNS);
    let insert = format!("INSERT INTO shop.items (id, notes) VALUES (0, REPEAT('n', {bytes}))");
    // An UPDATE's event holds the row twice.
    let update = "UPDATE shop.items SET stock = 1";
    for (statement, images) in [(&*insert, 1), (update, 2)] {
        let pipelines = Pipelines::start(&shop, 1);
        shop.mysql.execute(statement);
        let event = report::megabytes(images * bytes as u64);
        pipelines.report(&format!("{}, an event of {event} MB", &statement[..6]));
    }
}

/// Time is compressed: the changes of a minute or an hour are written as fast as MySQL can.
pub fn backlog(options: &Options) {
    let (minute, hour) = (options.scaled(60_000), options.scaled(3_600_000));
    let shop = Shop::with_rows(options, hour);
    let title = "Peak resident MB for a backlog of 1,000 rows a second, in transactions of 10";
    report::table(title, &COLUMNS);
    for (length, rows) in [("a minute", minute), ("an hour", hour)] {
        let pipelines = Pipelines::start(&shop, rows);
        pipelines.roles.iter().for_each(|role| role.kill());
        shop.update(rows, 10);
        pipelines.roles.iter().for_each(|role| role.spawn());
        pipelines.report(&format!("Unstale down for {length}"));

        let pipelines = Pipelines::start(&shop, rows);
        for cache in &pipelines.caches {
            cache.query::<()>(&["SAVE"]);
            cache.kill();
        }
        shop.update(rows, 10);
        pipelines.caches.iter().for_each(|cache| cache.restart());
        pipelines.report(&format!("The cache down for {length}"));
    }
}
