//! `kill -9` under writes: a test checks that nothing is lost, and a benchmark times the recovery.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::deployment::Deployment;
use crate::kafka::Kafka;
use crate::mysql::{MySql, MySqlVersion};
use crate::process::Process;
use crate::redis::{Redis, RedisVersion};
use crate::wait::wait_until;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Reader,
    Worker,
    Broker,
    /// `unstale run`, without a broker.
    Standalone,
}

/// More than the writer can reach while the test waits its longest.
const KEYS: usize = 100_000;
const MAPPING: &str = "[[rule]]\ntable = 'shop.items'\ndelete = ['item:{id}']";

/// Kills and restarts `victim` under writes, and checks that exactly the changed keys vanish.
/// Returns how long after its return the keys changed until then were gone. A broker has returned
/// when it serves, and the others as soon as they are started.
pub fn recover_from_crash(binary: &Path, victim: Victim) -> Duration {
    let mysql = MySql::start(MySqlVersion::V8_4, &[]);
    mysql.execute("CREATE DATABASE shop; CREATE TABLE shop.items (id INT PRIMARY KEY)");
    let cache = Redis::start(RedisVersion::V8_8, &[]);
    cache.fill((0..KEYS).map(|id| format!("item:{id}")));
    let broker = (victim != Victim::Standalone).then(Kafka::start);
    let mut deployment = Deployment::new(binary, &mysql, &cache.url(), MAPPING);
    if let Some(broker) = &broker {
        deployment = deployment.with_kafka(broker);
    }
    let roles = deployment.start_pipeline();
    let process: &Process = match victim {
        Victim::Reader | Victim::Standalone => &roles[0],
        Victim::Worker => &roles[1],
        Victim::Broker => broker.as_ref().unwrap(),
    };

    let writer = Writer::default();
    let recovery = std::thread::scope(|scope| {
        let _stop = Stop(&writer.stopped);
        scope.spawn(|| writer.run(&mysql));
        writer.wait_for_more();
        process.kill();
        writer.wait_for_more();
        process.spawn();
        if victim == Victim::Broker {
            process.wait_ready();
        }
        let returned = Instant::now();
        wait_until_gone(&cache, writer.written.load(Relaxed));
        returned.elapsed()
    });

    let written = writer.written.into_inner();
    wait_until_gone(&cache, written);
    assert_eq!(cache.keys("item:*").len(), KEYS - written);
    roles.iter().for_each(|role| role.assert_running());
    recovery
}

/// Changes each row once, so that no later change can hide a lost one.
#[derive(Default)]
struct Writer {
    written: AtomicUsize,
    stopped: AtomicBool,
}

impl Writer {
    fn run(&self, mysql: &MySql) {
        let mut session = mysql.session();
        for id in (0..KEYS).take_while(|_| !self.stopped.load(Relaxed)) {
            session.execute(&format!("INSERT INTO shop.items VALUES ({id})"));
            self.written.store(id + 1, Relaxed);
            std::thread::sleep(Duration::from_millis(3));
        }
    }

    fn wait_for_more(&self) {
        let goal = self.written.load(Relaxed) + 300;
        wait_until("more writes", || self.written.load(Relaxed) >= goal);
    }
}

/// Raises a flag when dropped, so that a failing test does not wait for its own threads.
pub struct Stop<'a>(pub &'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn wait_until_gone(cache: &Redis, count: usize) {
    let mut exists = redis::cmd("EXISTS");
    exists.arg(Vec::from_iter((0..count).map(|id| format!("item:{id}"))));
    let mut connection = cache.connection();
    wait_until("the changed keys to vanish", || {
        exists.query::<usize>(&mut connection).unwrap() == 0
    });
}
