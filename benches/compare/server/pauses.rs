//! The longest that one client waits while the keyspace grows, and while all of it expires.

use std::thread::sleep;
use std::time::{Duration, Instant};

use redis::Connection;
use unstale_tests::Redis;

use super::{COLUMNS, with_servers};
use crate::{Options, report};

/// Small enough that a batch's own work is far below any pause of interest.
const BATCH: usize = 100;

pub fn compare(options: &Options) {
    report::table("The longest wait for a reply, in milliseconds", &COLUMNS);
    let (growing, expiring) = (options.scaled(20_000_000), options.scaled(3_000_000));
    let name = format!("Growing to {} keys", report::count(growing as f64));
    measure(options, &name, |server| {
        store(&mut server.connection(), growing, &[])
    });
    let name = format!("{} keys expiring at once", report::count(expiring as f64));
    measure(options, &name, |server| expire(server, expiring));
}

fn measure(options: &Options, name: &str, worst: impl Fn(&Redis) -> Duration + Sync) {
    with_servers(options, |servers| {
        let waits = servers.each_ref().map(|server| {
            let wait = worst(server).as_secs_f64() * 1e3;
            server.kill();
            wait
        });
        let ratio = report::ratio(waits[1].min(waits[2]), waits[0]);
        let cells = waits.map(|wait| format!("{wait:.1}"));
        report::row(name, cells.into_iter().chain([ratio]));
    });
}

fn store(connection: &mut Connection, keys: usize, expiry: &[&str]) -> Duration {
    let wait = |first: usize| {
        let mut batch = redis::pipe();
        for key in first..first + BATCH {
            batch.cmd("SET").arg(key).arg("value").arg(expiry);
        }
        let (request, started) = (batch.get_packed_pipeline(), Instant::now());
        redis::ConnectionLike::req_packed_commands(connection, &request, 0, BATCH).unwrap();
        started.elapsed()
    };
    (0..keys).step_by(BATCH).map(wait).max().unwrap()
}

fn expire(server: &Redis, keys: usize) -> Duration {
    let mut connection = server.connection();
    // Leaves each key 4 microseconds to be stored.
    let lead = Duration::from_micros(4 * keys as u64);
    let (deadline, due) = (
        unstale_schemas::now_ms() + lead.as_millis() as u64,
        Instant::now() + lead,
    );
    store(&mut connection, keys, &["PXAT", &deadline.to_string()]);
    assert!(Instant::now() < due, "keys expired before all were stored");
    sleep(due - Instant::now());
    let mut worst = Duration::ZERO;
    loop {
        let started = Instant::now();
        let left: usize = redis::cmd("DBSIZE").query(&mut connection).unwrap();
        worst = worst.max(started.elapsed());
        if left == 0 {
            return worst;
        }
    }
}
