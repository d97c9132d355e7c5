//! Writers whose transactions keep a sum at zero, and who remember what was acknowledged.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use redis::{Connection, RedisResult};
use unstale_tests::{Redis, Stop, wait_until};

const WRITERS: usize = 4;
const ACCOUNTS: usize = 200;
/// Keys that make a snapshot last long enough to be interrupted.
const BALLAST: usize = 5000;
const SCRIPT: &str = "
    local count = redis.call('incr', KEYS[1])
    redis.call('decrby', KEYS[2], ARGV[1])
    redis.call('incrby', KEYS[3], ARGV[1])
    return {count, redis.call('incr', KEYS[4])}";

pub struct Bank<'a> {
    server: &'a Redis,
    /// How many of its transactions each writer knows the server to have.
    acknowledged: [AtomicI64; WRITERS],
    transfers: AtomicU64,
}

fn counters(writer: usize) -> [String; 2] {
    [format!("begun:{writer}"), format!("ended:{writer}")]
}

fn transfer(connection: &mut Connection, writer: usize, random: &mut Rng) -> RedisResult<i64> {
    let [begun, ended] = counters(writer);
    let [from, to] = [(); 2].map(|()| format!("account:{}", random.usize(..ACCOUNTS)));
    let amount = random.u8(1..);
    let (count, _): (i64, i64) = if random.u8(..4) == 0 {
        let mut script = redis::cmd("EVAL");
        script.arg(SCRIPT).arg(4).arg(&[begun, from, to, ended]);
        script.arg(amount).query(connection)?
    } else {
        let mut queue = redis::pipe();
        queue.atomic().incr(begun, 1).decr(from, amount).ignore();
        let memo = "m".repeat(random.usize(..6000));
        queue.set(format!("memo:{writer}"), memo).ignore();
        queue.incr(to, amount).ignore().incr(ended, 1);
        queue.query(connection)?
    };
    Ok(count)
}

impl<'a> Bank<'a> {
    pub fn open(server: &'a Redis) -> Self {
        server.fill((0..BALLAST).map(|number| format!("ballast:{number}")));
        server.query::<()>(&["SAVE"]);
        Self {
            server,
            acknowledged: Default::default(),
            transfers: AtomicU64::new(0),
        }
    }

    pub fn transfers(&self) -> u64 {
        self.transfers.load(Relaxed)
    }

    pub fn await_transfers(&self, count: u64) {
        let wanted = self.transfers() + count;
        wait_until("more transfers", || self.transfers() >= wanted);
    }

    /// Runs `harm` while the writers work, and snapshots and rewrites follow one another.
    pub fn while_busy(&self, seed: u64, harm: impl FnOnce()) {
        let stopped = &AtomicBool::new(false);
        thread::scope(|scope| {
            let _stop = Stop(stopped);
            for (writer, acknowledged) in self.acknowledged.iter().enumerate() {
                let mut random = Rng::with_seed(seed * WRITERS as u64 + writer as u64);
                let write = move |connection: &mut Connection| {
                    acknowledged.store(transfer(connection, writer, &mut random)?, Relaxed);
                    self.transfers.fetch_add(1, Relaxed);
                    Ok(())
                };
                scope.spawn(move || self.repeat(stopped, write));
            }
            let mut chores = ["BGSAVE", "BGREWRITEAOF"].into_iter().cycle();
            let chore = move |connection: &mut Connection| {
                sleep(Duration::from_millis(5));
                redis::cmd(chores.next().unwrap()).exec(connection)
            };
            scope.spawn(move || self.repeat(stopped, chore));
            harm();
        });
    }

    /// Errors are expected: the server dies, refuses writes, or is saving already.
    fn repeat(
        &self,
        stopped: &AtomicBool,
        mut work: impl FnMut(&mut Connection) -> RedisResult<()>,
    ) {
        let mut connection = self.server.try_connection();
        while !stopped.load(Relaxed) {
            if !connection.as_mut().is_ok_and(|it| work(it).is_ok()) {
                sleep(Duration::from_millis(10));
                connection = self.server.try_connection();
            }
        }
    }

    /// Checks that every transaction is whole, and with `keeps_all` that none is missing.
    pub fn audit(&self, keeps_all: bool) {
        let read = |key: &str| self.server.query::<Option<i64>>(&["GET", key]).unwrap_or(0);
        for (writer, acknowledged) in self.acknowledged.iter().enumerate() {
            let [begun, ended] = counters(writer).map(|key| read(&key));
            assert_eq!(begun, ended, "half a transaction");
            let acknowledged = acknowledged.swap(ended, Relaxed);
            assert!(
                !keeps_all || ended >= acknowledged,
                "{ended} of {acknowledged} are left"
            );
        }
        let accounts = Vec::from_iter((0..ACCOUNTS).map(|number| format!("account:{number}")));
        let balances = redis::Cmd::mget(accounts).query(&mut self.server.connection());
        let balances: Vec<Option<i64>> = balances.unwrap();
        assert_eq!(balances.into_iter().flatten().sum::<i64>(), 0);
        assert_eq!(self.server.keys("ballast:*").len(), BALLAST);
    }
}
