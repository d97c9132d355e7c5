//! The services under test, and one round of faults on them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use unstale_tests::{
    Deployment, Kafka, MySql, MySqlVersion, Process, Redis, RedisVersion, Role, Stop, wait_until,
};

use super::W;
use super::caches::{Cache, Shape};
use super::faults::{Harm, Step, Target};
use super::workload::{self, Workload, bystanders};
use crate::UNSTALE;

const WATERMARK: &str = "unstale_worker_watermark_timestamp_seconds";
const CACHES: [&str; 3] = ["redis", "included", "witness"];

pub struct Stage {
    pub roles: Vec<Role>,
    pub kafka: Option<Kafka>,
    mysql: MySql,
    redis: Cache,
    included: Cache,
    /// Never harmed, so it keeps evidence that the others lose when they restart.
    witness: Cache,
    workload: Workload,
    _deployment: Deployment,
}

pub struct Verdict {
    pub stale: Vec<String>,
    compared: usize,
    commits: u64,
    fills: u64,
}

impl Stage {
    /// With a broker there are two readers, of which one stands by, and two workers.
    /// Odd seeds run on a stock MySQL, and even ones with GTIDs.
    pub fn new(shape: Shape, kafka: Option<Kafka>, seed: u64, without: &str) -> Self {
        let gtids = if seed % 2 == 1 { &[] } else { MySql::GTIDS };
        // Killing a process loses nothing that it has written, so fsync would only slow the writers.
        let unsynced = &["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2"];
        let mysql = MySql::start(MySqlVersion::V8_4, &[gtids, unsynced].concat());
        mysql.execute(workload::SCHEMA);
        let binary = std::env::var("UNSTALE_CHAOS_BINARY").unwrap_or(UNSTALE.into());
        let redis = Cache::Single(Redis::start(RedisVersion::V8_8, &[]).into());
        let included = Cache::included(shape, &binary);
        let witness = Cache::Single(Redis::start(RedisVersion::Valkey, &[]).into());
        let mut caches = String::new();
        for (cache, name) in [&redis, &included, &witness].into_iter().zip(CACHES) {
            cache.store_bystanders();
            caches += &cache.settings(name);
        }

        let mut deployment = Deployment::new(binary, &mysql, "", workload::MAPPING)
            .with(&caches)
            .with_variable("UNSTALE_WITHOUT", without);
        let mut names = vec!["run"];
        if let Some(kafka) = &kafka {
            deployment = deployment.with_kafka(kafka);
            names = vec!["ingest", "ingest", "worker", "worker"];
        }
        Self {
            roles: names.iter().map(|name| deployment.start(name)).collect(),
            kafka,
            mysql,
            redis,
            included,
            witness,
            workload: Workload::default(),
            _deployment: deployment,
        }
    }

    /// Runs the application through `plan`, stops it, and compares the caches with MySQL.
    pub fn play(&self, plan: &[Step], seed: u64) -> Verdict {
        let (workload, mysql) = (&self.workload, &self.mysql);
        workload.stopped.store(false, Relaxed);
        thread::scope(|scope| {
            let _stop = Stop(&workload.stopped);
            for (number, cache) in (0..).zip(self.caches()) {
                scope.spawn(move || workload.write(mysql, 6 * seed + number));
                scope.spawn(move || workload.read(mysql, cache, 6 * seed + 3 + number));
            }
            plan.iter().for_each(|step| self.take(step));
        });
        self.included.settle();
        self.wait_until_caught_up();
        let verdict = self.judge();
        if !verdict.stale.is_empty() {
            self.roles
                .iter()
                .for_each(|role| println!("{}", role.whole_log()));
        }
        self.clear_caches();
        verdict
    }

    fn take(&self, step: &Step) {
        match step {
            Step::Calm(duration) => sleep(*duration),
            Step::Recover => self.wait_until_changes_flow(),
            Step::Snapshot => {
                self.redis.servers()[0].query::<()>(&["SAVE"]);
                if let Cache::Pair(group) = &self.included {
                    group.primary().query::<()>(&["SAVE"]);
                }
            }
            Step::Failover(pick) => self.included.fail_over(*pick),
            Step::Partition { pick, has_workers } => {
                let roles = self.roles.iter().filter(|_| *has_workers);
                (self.included).partition(*pick, roles.map(|role| role.pid()).collect());
            }
            Step::Reshard(pick) => self.included.reshard(*pick),
            Step::Faults(faults, outage) => {
                faults.iter().for_each(|fault| self.strike(*fault));
                sleep(*outage);
                faults.iter().for_each(|fault| self.mend(*fault));
                faults.iter().for_each(|fault| self.await_return(*fault));
            }
        }
    }

    fn strike(&self, (target, harm): (Target, Harm)) {
        let process = self.process(target);
        // Whatever befalls the others, nothing may give up by itself.
        process.assert_running();
        match harm {
            Harm::Kill => process.kill(),
            Harm::Freeze => process.freeze(),
            Harm::Stop => process.ask_to_stop(),
        }
    }

    fn mend(&self, (target, harm): (Target, Harm)) {
        match harm {
            Harm::Freeze => self.process(target).thaw(),
            // As under a supervisor, a process that is still stopping gets SIGKILL.
            Harm::Kill | Harm::Stop => self.process(target).spawn(),
        }
    }

    /// Nobody waits for a reader or a worker, so the next fault may find it starting.
    fn await_return(&self, fault: (Target, Harm)) {
        if !matches!(fault.0, Target::Role(_)) {
            self.process(fault.0).wait_ready();
        }
    }

    fn process(&self, target: Target) -> &Process {
        match target {
            Target::MySql => &self.mysql,
            Target::Kafka => self.kafka.as_ref().unwrap(),
            Target::Role(index) => &self.roles[index],
            Target::Redis => self.redis.members()[0],
            Target::Included(index) => self.included.members()[index],
        }
    }

    fn caches(&self) -> [&Cache; 3] {
        [&self.redis, &self.included, &self.witness]
    }

    fn wait_until_changes_flow(&self) {
        // Negative ids are out of the application's way.
        let id = self
            .mysql
            .value("SELECT LEAST(IFNULL(MIN(id), 0), 0) - 1 FROM shop.items");
        let (key, witness) = (format!("item:{id}"), self.witness.servers()[0]);
        witness.fill([&key]);
        (self.mysql).execute(&format!("INSERT INTO shop.items VALUES ({id}, {id}, 0)"));
        wait_until("changes to flow again", || {
            self.roles.iter().for_each(|role| role.assert_running());
            !witness.exists(&key)
        });
    }

    /// Waits until every worker claims that all commits so far are invalidated.
    fn wait_until_caught_up(&self) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        self.roles.iter().for_each(|role| role.wait_ready());
        wait_until("the watermark to pass the last commit", || {
            let marks: Vec<f64> =
                (self.roles.iter().flat_map(|role| role.series(WATERMARK))).collect();
            !marks.is_empty() && marks.iter().all(|mark| *mark > now.as_secs_f64())
        });
    }

    /// Late fills may stay for 2W. Nothing writes meanwhile, so a clean cache stays clean.
    fn judge(&self) -> Verdict {
        let truth = workload::truth(&self.mysql);
        let deadline = Instant::now() + 2 * W;
        loop {
            let mut verdict = Verdict {
                stale: Vec::new(),
                compared: 0,
                commits: self.workload.commits.load(Relaxed),
                fills: self.workload.fills.load(Relaxed),
            };
            let is_last_look = Instant::now() > deadline;
            for (cache, name) in self.caches().into_iter().zip(CACHES) {
                assert_bystanders_remain(cache);
                for (key, value) in cache.servers().into_iter().flat_map(workload::cached) {
                    let fault = workload::staleness(&truth, &key, &value);
                    verdict
                        .stale
                        .extend(fault.map(|it| format!("{name}: {it}")));
                    verdict.compared += 1;
                }
            }
            if verdict.stale.is_empty() || is_last_look {
                assert!(verdict.compared > 0, "nothing was cached: {verdict}");
                return verdict;
            }
            sleep(Duration::from_millis(500));
        }
    }

    /// Keeps a long run's comparisons and sweeps as cheap as a short one's.
    fn clear_caches(&self) {
        for primary in self.caches().into_iter().flat_map(Cache::settle) {
            let mut deletions = redis::pipe();
            (workload::cached(primary).iter()).for_each(|(key, _)| _ = deletions.del(key));
            deletions.ping().exec(&mut primary.connection()).unwrap();
        }
    }
}

fn assert_bystanders_remain(cache: &Cache) {
    let primaries = cache.settle().into_iter();
    let present = BTreeSet::from_iter(primaries.flat_map(|it| it.keys("*bystander*")));
    let lost: Vec<String> = bystanders().filter(|key| !present.contains(key)).collect();
    assert!(lost.is_empty(), "keys that no rule owns are gone: {lost:?}");
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (commits, fills, compared) = (self.commits, self.fills, self.compared);
        let (stale, examples) = (self.stale.len(), &self.stale[..self.stale.len().min(20)]);
        write!(
            formatter,
            "{commits} transactions and {fills} fills so far; \
             {stale} of {compared} cached values are stale {examples:#?}"
        )
    }
}
