//! The longest that one client waits while the keyspace grows, and while all of it expires.
//!
//! The client always has a request in flight, so no pause can pass unseen. Each turn has a new server.

use std::thread::sleep;
use std::time::{Duration, Instant};

use redis::Connection;
use unstale_schemas::now_ms;
use unstale_tests::{PATIENCE, Redis};

use super::contest::{self, BETTER_PEER, COLUMNS, NAMES};
use super::pinning::{CLIENT_CORE, SERVER_CORE, makes, on_core, pinned};
use crate::{Options, report};

const TURNS: usize = 3;
/// Small enough that a batch's own work is far below any pause of interest.
const BATCH: usize = 200;
/// A server may still be resizing or freeing its tables for this long afterwards.
const AFTERMATH: Duration = Duration::from_millis(300);

pub fn compare(options: &Options) {
    report::table("The longest wait for a reply, in microseconds", &COLUMNS);
    let (growing, expiring) = (options.scaled(20_000_000), options.scaled(1_000_000));
    measure(options, "growing to 20 million keys", |server| {
        grow(server, growing)
    });
    measure(options, "a million keys expiring at once", |server| {
        expire(server, expiring)
    });
}

fn measure(options: &Options, name: &str, worst: impl Fn(&Redis) -> Duration + Sync) {
    if !options.wants(name) {
        return;
    }
    let mut waits = [const { Vec::new() }; 3];
    for _ in 0..TURNS {
        for (index, make) in makes(options).iter().enumerate() {
            if options.admits(NAMES[index]) {
                let server = pinned(make, SERVER_CORE);
                waits[index].push(on_core(CLIENT_CORE, || worst(&server)).as_secs_f64() * 1e6);
            }
        }
    }
    let inverses = waits
        .each_ref()
        .map(|it| Vec::from_iter(it.iter().map(|wait| wait.recip())));
    let ratios = contest::to_the_better(&inverses);
    let cells = waits.iter().map(|waits| report::spread(waits));
    report::row(name, cells.chain([report::ratios(&ratios)]));
    report::score(&format!("Worst pause, {name}"), BETTER_PEER, 1.0, &ratios);
}

fn grow(server: &Redis, keys: usize) -> Duration {
    let (mut connection, mut worst) = (server.connection(), Duration::ZERO);
    for first in (0..keys).step_by(BATCH) {
        let pairs = Vec::from_iter((first..keys.min(first + BATCH)).map(|key| (key, "value")));
        let (request, started) = (redis::Cmd::mset(&pairs), Instant::now());
        request.exec(&mut connection).unwrap();
        worst = worst.max(started.elapsed());
    }
    worst.max(probe(&mut connection, keys))
}

fn expire(server: &Redis, keys: usize) -> Duration {
    let mut connection = server.connection();
    let mut lead = Duration::from_micros(2 * keys as u64) + Duration::from_millis(100);
    while !store_until(&mut connection, keys, lead) {
        server.query::<()>(&["FLUSHALL", "SYNC"]);
        lead *= 2;
    }
    probe(&mut connection, 0)
}

/// Stores keys that all expire after `lead`, and waits until just before. False if time ran out.
fn store_until(connection: &mut Connection, keys: usize, lead: Duration) -> bool {
    let deadline_ms = now_ms() + lead.as_millis() as u64;
    for first in (0..keys).step_by(5 * BATCH) {
        let mut batch = redis::pipe();
        for key in first..keys.min(first + 5 * BATCH) {
            let set = batch.cmd("SET").arg(key).arg("value");
            set.arg("PXAT").arg(deadline_ms).ignore();
        }
        batch.exec(connection).unwrap();
    }
    let spare_ms = deadline_ms.checked_sub(now_ms() + 20);
    sleep(Duration::from_millis(spare_ms.unwrap_or(0)));
    spare_ms.is_some()
}

/// The longest wait until the server holds that many keys, and for a while after.
fn probe(connection: &mut Connection, keys: usize) -> Duration {
    let (request, began) = (redis::cmd("DBSIZE"), Instant::now());
    let (mut worst, mut unsettled) = (Duration::ZERO, began);
    while unsettled.elapsed() < AFTERMATH {
        let started = Instant::now();
        let held: usize = request.query(connection).unwrap();
        worst = worst.max(started.elapsed());
        if held != keys {
            unsettled = Instant::now();
        }
        assert!(
            began.elapsed() < PATIENCE,
            "{held} keys stay, in place of {keys}"
        );
    }
    worst
}
