//! Draining a backlog, beside Debezium and beside reading the binlog alone.
//!
//! The contenders wait while one backlog forms, and then drain it in turn: Debezium frozen, which
//! keeps its compiled code, and our reader stopped. Each is timed from its first result to its
//! last, so that none pays for connecting.

use std::thread::sleep;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use mysql_async::{BinlogStreamRequest, Conn, OptsBuilder};
use unstale_tests::{Deployment, PATIENCE, Redis, RedisVersion, Role};

use super::debezium::{Debezium, THROUGHPUT, Tuning, WHOLE_ROWS};
use super::shop::{EXACT_KEY, REPEATS, Shop, cache_items};
use crate::{Options, report};

const ROUNDS: usize = 3;

struct Contender {
    roles: Vec<Role>,
    cache: Redis,
    peak_resident_bytes: u64,
    _deployment: Deployment,
}

impl Contender {
    fn stopped(shop: &Shop, cache: Redis, through_kafka: bool) -> Self {
        let mut deployment = shop.deployment(&cache, EXACT_KEY);
        if through_kafka {
            deployment = deployment.with_kafka(&shop.kafka);
        }
        let roles = deployment.start_pipeline();
        roles[0].terminate();
        Self {
            roles,
            cache,
            peak_resident_bytes: 0,
            _deployment: deployment,
        }
    }

    fn drain(&mut self, rows: usize) -> f64 {
        cache_items(&self.cache, 0..rows);
        let mut connection = self.cache.connection();
        let mut size = || {
            redis::cmd("DBSIZE")
                .query::<usize>(&mut connection)
                .unwrap()
        };
        let before = size();
        self.roles[0].spawn();
        let rate = rate(rows, Duration::from_millis(5), || {
            before.saturating_sub(size())
        });
        // Repeated deletions must neither slow the next contender nor empty the next round's cache.
        let repeats = self.cache.info("unstale_version").is_none();
        sleep(if repeats { REPEATS } else { REPEATS / 10 });
        let peak = self.roles.iter().map(|role| role.peak_resident_bytes());
        self.peak_resident_bytes = self.peak_resident_bytes.max(peak.sum());
        self.roles[0].terminate();
        rate
    }
}

/// Each backlog's name, its rows, and the rows in one of its transactions.
fn backlogs(options: &Options) -> [(&'static str, usize, usize); 2] {
    [
        ("1,000 rows a transaction", options.scaled(1_000_000), 1000),
        ("One row a transaction", options.scaled(250_000), 1),
    ]
}

pub fn compare(options: &Options) {
    let [(_, bulk, _), _] = backlogs(options);
    let shop = Shop::with_rows(options, bulk);
    let debezium = warm_debezium(&shop, &THROUGHPUT, bulk);
    let own_server = || Redis::start_included(&options.binary, &[]);
    let mut ours = [
        Contender::stopped(&shop, Redis::start(RedisVersion::V8_8, &[]), true),
        Contender::stopped(&shop, own_server(), true),
        Contender::stopped(&shop, own_server(), false),
    ];
    let names = [
        "Debezium, into Kafka",
        "Unstale through Kafka, to Redis 8.8",
        "Unstale through Kafka, to its own server",
        "Unstale without a broker, to its own server",
        "The driver reading the binlog, and nothing else",
    ];
    for (title, rows, batch) in backlogs(options) {
        let rounds = std::array::from_fn(|_| {
            shop.mysql.execute("FLUSH BINARY LOGS");
            let file = shop.mysql.value("SHOW BINARY LOG STATUS");
            shop.update(rows, batch);
            let theirs = publish(&debezium, rows);
            let [redis, own, local] = ours.each_mut().map(|it| it.drain(rows));
            [theirs, redis, own, local, read_alone(&shop, &file, rows)]
        });
        print(&format!("Draining a backlog: {title}"), names, rounds);
    }

    report::table("Peak resident MB while draining", &["", "MB", "Less by"]);
    let theirs = debezium.process.peak_resident_bytes();
    let peaks = ours.iter().map(|it| it.peak_resident_bytes);
    for (name, peak) in names.into_iter().zip([theirs].into_iter().chain(peaks)) {
        let saving = report::ratio(theirs as f64, peak as f64);
        report::row(name, [report::megabytes(peak), saving]);
    }
}

pub fn whole_rows(options: &Options) {
    let [(_, bulk, _), _] = backlogs(options);
    let shop = Shop::with_rows(options, bulk);
    let debezium = warm_debezium(&shop, &WHOLE_ROWS, bulk);
    let cache = Redis::start_included(&options.binary, &[]);
    let deployment = shop.deployment(&cache, EXACT_KEY).with_kafka(&shop.kafka);
    let deployment = deployment.with("kafka.columns = 'all'");
    let reader = deployment.start("ingest");
    let published = || match reader.get("/metrics") {
        Ok(_) => reader
            .series("unstale_reader_rows_total")
            .iter()
            .sum::<f64>() as usize,
        Err(_) => 0,
    };
    for (title, rows, batch) in backlogs(options) {
        let rounds = std::array::from_fn(|_| {
            reader.terminate();
            shop.update(rows, batch);
            let theirs = publish(&debezium, rows);
            reader.spawn();
            let ours = rate(rows, Duration::from_millis(10), published);
            [theirs, ours]
        });
        let title = format!("Whole rows into Kafka: {title}");
        print(&title, ["Debezium", "Unstale"], rounds);
    }
}

fn print<const N: usize>(title: &str, names: [&str; N], rounds: [[f64; N]; ROUNDS]) {
    report::table(title, &["", "Rows a second", "To Debezium"]);
    let rates = |contender: usize| rounds.map(|round| round[contender]);
    let median = |contender| report::percentile(&rates(contender), 0.5);
    for (contender, name) in names.into_iter().enumerate() {
        let ratio = report::ratio(median(contender), median(0));
        report::row(name, [report::spread(&rates(contender)), ratio]);
    }
}

/// Its first half-million rows run at half speed.
fn warm_debezium(shop: &Shop, tuning: &Tuning, rows: usize) -> Debezium {
    let debezium = Debezium::start(shop, tuning);
    shop.update(rows, 1000);
    rate(rows, Duration::from_millis(200), || debezium.published());
    debezium.process.freeze();
    debezium
}

fn publish(debezium: &Debezium, rows: usize) -> f64 {
    let before = debezium.published();
    debezium.process.thaw();
    let rate = rate(rows, Duration::from_millis(25), || {
        debezium.published() - before
    });
    debezium.process.freeze();
    rate
}

#[tokio::main(flavor = "current_thread")]
async fn read_alone(shop: &Shop, file: &str, rows: usize) -> f64 {
    let request = BinlogStreamRequest::new(1).with_filename(file.as_bytes());
    let options = OptsBuilder::from_opts(shop.mysql.url().as_str()).prefer_socket(false);
    let connection = Conn::new(options).await.unwrap();
    let stream = connection.get_binlog_stream(request.with_non_blocking());
    let mut stream = stream.await.unwrap();
    let started = Instant::now();
    while stream.next().await.transpose().unwrap().is_some() {}
    rows as f64 / started.elapsed().as_secs_f64()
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
