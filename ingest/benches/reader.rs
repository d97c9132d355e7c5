//! What the reader costs beyond the driver, on a backlog in a real MySQL.
//!
//! `cargo bench -p unstale-ingest --bench reader [-- gtids]`. It reads `/proc`, so it needs Linux.

use std::{fs, sync::Arc, time::Duration};

use futures_util::StreamExt;
use mysql_async::{BinlogStreamRequest, Conn, OptsBuilder};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use unstale_ingest::{Metrics, Reader, Server, SourceOptions, Start};
use unstale_schemas::{
    mapping::Mappings,
    now_ms,
    problem::SourceFile,
    state::{Heartbeat, heartbeat_key},
};
use unstale_tests::{MySql, MySqlVersion, scratch};
use unstale_transport::Log;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const ROWS: u32 = 200_000;
const RUNS: usize = 5;
const RULES: &str = "[[rule]]\ntable = 'shop.items'\ndelete = ['item:{id}']";

#[tokio::main]
async fn main() {
    let mysql = start_mysql(std::env::args().any(|argument| argument == "gtids"));
    println!("CPU nanoseconds a row, the median of {RUNS} runs");
    for (name, sql) in [
        ("one-row transactions", "CALL shop.one_by_one()"),
        ("one transaction", "UPDATE shop.items SET stock = stock + 1"),
    ] {
        mysql.execute("FLUSH BINARY LOGS");
        let file = mysql.value("SHOW BINARY LOG STATUS");
        mysql.execute(sql);
        let driver = cost(async || drain_driver(&mysql, &file).await).await;
        let reader = cost(async || drain_reader(&mysql, &file).await).await;
        println!("{name}: mysql_async alone {driver}, the reader into a local log {reader}");
    }
}

fn start_mysql(has_gtids: bool) -> MySql {
    let mut flags = vec!["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0"];
    flags.push("--innodb-redo-log-capacity=512M");
    if has_gtids {
        flags.extend(MySql::GTIDS);
    }
    let mysql = MySql::start(MySqlVersion::V8_4, &flags);
    mysql.execute(&format!(
        "CREATE DATABASE shop; USE shop; SET cte_max_recursion_depth = {ROWS};
         CREATE TABLE items (id INT PRIMARY KEY, sku VARCHAR(20), title VARCHAR(80), stock INT,
             price DECIMAL(8, 2), weight DOUBLE, category INT, flags TINYINT, made DATETIME, note TEXT);
         INSERT INTO items WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
             SELECT i, CONCAT('sku-', i), 'An item', 0, 9.5, 1.5, i % 50, 0, NOW(), 'A note' FROM n;
         CREATE PROCEDURE one_by_one() BEGIN
             DECLARE i INT DEFAULT 0;
             WHILE i < {ROWS} DO SET i = i + 1; UPDATE items SET stock = stock + 1 WHERE id = i; END WHILE;
         END"
    ));
    mysql
}

/// CPU nanoseconds a row, as the median of the runs.
async fn cost(drain: impl AsyncFn()) -> u64 {
    let mut costs = Vec::new();
    for _ in 0..RUNS {
        let before = cpu_nanoseconds();
        drain().await;
        costs.push(cpu_nanoseconds().saturating_sub(before) / u64::from(ROWS));
    }
    costs.sort_unstable();
    costs[RUNS / 2]
}

fn cpu_nanoseconds() -> u64 {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let statistics = threads.flat_map(|it| fs::read_to_string(it.path().join("schedstat")));
    statistics
        .flat_map(|line| line.split(' ').next()?.parse::<u64>().ok())
        .sum()
}

async fn drain_driver(mysql: &MySql, file: &str) {
    let options = OptsBuilder::from_opts(mysql.url().as_str()).prefer_socket(false);
    let request = BinlogStreamRequest::new(1).with_filename(file.as_bytes());
    let connection = Conn::new(options).await.unwrap();
    let stream = connection.get_binlog_stream(request.with_non_blocking());
    let mut stream = stream.await.unwrap();
    while stream.next().await.transpose().unwrap().is_some() {}
}

async fn drain_reader(mysql: &MySql, file: &str) {
    let (directory, began_ms) = (scratch("bench"), now_ms());
    let log = Log::local(directory.path()).await.unwrap();
    let server = Server::parse(&mysql.url()).unwrap();
    let mut options = SourceOptions::new("main", server, directory.path());
    options.start = Start::File {
        name: file.into(),
        offset: 4,
    };
    let mappings = Mappings::parse(&[SourceFile::new("rules.toml", RULES)]).unwrap();
    let (_sender, mappings) = watch::channel(Arc::new(mappings));
    let metrics = Metrics::register(&mut Registry::default());
    let stop = CancellationToken::new();
    let reader = Reader::new(options, log.clone(), mappings, &metrics);
    let reader = tokio::spawn(reader.run(stop.clone()));
    let heartbeat = || {
        log.store()
            .get::<Heartbeat>(&heartbeat_key("main"))
            .unwrap()
    };
    while heartbeat().is_none_or(|heartbeat| heartbeat.before_ms < began_ms) {
        assert!(!reader.is_finished());
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    stop.cancel();
    reader.await.unwrap().unwrap();
}
