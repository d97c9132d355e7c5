//! `init`, `check` and `run` on a large schema, with a rule for each table.
//!
//! ```sh
//! UNSTALE_TEST_SCALE=10 scripts/test --test system commands::scale -- --nocapture   # 2,000 tables
//! ```

use std::process::Command;
use std::time::Instant;

use unstale_tests::{
    MySql, MySqlVersion, Newcomer, Redis, RedisVersion, output_of, scaled, wait_until,
};

use crate::UNSTALE;

const MOST_KIBIBYTES: u64 = 256 << 10;

/// Half are numbered as shards are, and half have names of their own.
fn table(number: usize) -> String {
    let letter = |digit| char::from(digit - b'0' + b'a');
    match number % 2 {
        0 => format!("table_{number}"),
        _ => String::from_iter(number.to_string().bytes().map(letter)) + "_log",
    }
}

fn add_table(mysql: &MySql, cache: &Redis, table: &str) {
    mysql.execute(&format!(
        "CREATE TABLE big.{table} (id INT PRIMARY KEY, name VARCHAR(40)) ENGINE = MEMORY;
         INSERT INTO big.{table} VALUES (1, '{table} 1'), (2, '{table} 2'), (3, '{table} 3')"
    ));
    for id in 1..=3 {
        let value = format!(r#"{{"id":{id},"name":"{table} {id}"}}"#);
        cache.query::<()>(&["SET", &format!("{table}:{id}"), &value]);
    }
}

/// Runs a command to its end, and fails if it needs more memory than it may have.
fn run_limited(newcomer: &Newcomer, arguments: &[&str]) -> String {
    let script = format!(r#"ulimit -d {MOST_KIBIBYTES} && exec "$0" "$@""#);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, UNSTALE]).args(arguments);
    shell.env("MYSQL_PASSWORD", MySql::PASSWORD);
    shell.env("TOKIO_WORKER_THREADS", "2");
    output_of(shell.current_dir(newcomer.path("")))
}

/// The queries that some work takes, which unlike its time do not depend on the machine's load.
fn queries(mysql: &MySql, label: &str, work: impl FnOnce()) -> usize {
    let asked = || -> usize {
        let rows = mysql.session().rows("SHOW GLOBAL STATUS LIKE 'Questions'");
        rows[0][1].parse().unwrap()
    };
    let before = asked();
    let began = Instant::now();
    work();
    let time = began.elapsed();
    let queries = asked() - before;
    println!("{label}: {time:.2?}, {queries} queries");
    queries
}

/// Of `init`, of `check`, and of `run` until a change to every table has been handled.
fn costs(mysql: &MySql, cache: &Redis, tables: usize) -> [usize; 3] {
    let newcomer = Newcomer::new(UNSTALE);
    let init = queries(mysql, &format!("init, {tables} tables"), || {
        let (source, cache) = (mysql.url(), cache.url());
        run_limited(&newcomer, &["init", "--source", &source, "--cache", &cache]);
    });
    let draft = newcomer.read("schemas/draft.toml");
    assert_eq!(draft.matches("and 3 held that row's data").count(), tables);
    assert_eq!(draft.matches("[[rule]]").count(), tables);

    let check = queries(mysql, &format!("check, {tables} rules"), || {
        let report = run_limited(&newcomer, &["check"]);
        assert_eq!(report.matches("would reach 3 keys").count(), tables);
    });

    let run = queries(mysql, &format!("run, {tables} rules"), || {
        let run = newcomer.start();
        cache.fill((0..tables).map(|it| format!("{}:{tables}", table(it))));
        let insert = |it| format!("INSERT INTO big.{} (id) VALUES ({tables});", table(it));
        mysql.execute(&String::from_iter((0..tables).map(insert)));
        wait_until("a key of each table to go", || {
            cache.keys(&format!("*:{tables}")).is_empty()
        });
        let peak = run.peak_resident_bytes() >> 10;
        println!("run: {:.2?} of CPU, {peak} KiB at most", run.cpu_time());
        assert!(peak < MOST_KIBIBYTES);
    });
    [init, check, run]
}

#[test]
fn work_grows_no_faster_than_the_schema_and_memory_is_bounded() {
    let [few, many] = [50, 200].map(|tables| scaled(tables) as usize);
    let mysql = MySql::start(MySqlVersion::MariaDb, &[]);
    let cache = Redis::start(RedisVersion::V7_2, &[]);
    mysql.execute("CREATE DATABASE big");
    (0..few).for_each(|it| add_table(&mysql, &cache, &table(it)));
    let small = costs(&mysql, &cache, few);
    (few..many).for_each(|it| add_table(&mysql, &cache, &table(it)));
    let large = costs(&mysql, &cache, many);
    // Four times the tables. A cost that grew with their square would be sixteen times as high.
    let mut pairs = small.into_iter().zip(large);
    assert!(pairs.all(|it| it.1 <= 6 * it.0), "{small:?} and {large:?}");
}
