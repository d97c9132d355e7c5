//! Starts the worker's parts and stops them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use md5::{Digest, Md5};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use unstale_schemas::mapping::Mappings;
use unstale_schemas::sql::Databases;
use unstale_transport::{Log, Topic};

use crate::cache::{Cache, CacheOptions};
use crate::delivery::Delivery;
use crate::interpret::Interpreter;
use crate::lane::{Assignment, TOPICS, TopicReader};
use crate::liaison::{GuardStats, Liaison};
use crate::lookups::Lookups;
use crate::metrics::Metrics;
use crate::mirror::{Mirrors, Warmer};
use crate::report::{Readiness, Reporter};
use crate::shortfall::Shortfall;
use crate::sweep::Sweeper;
use crate::sync::lock;
use crate::tasks::{Error, Tasks};

/// A broker that is down cannot take the last offsets, and the next worker needs none.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct WorkerOptions {
    /// Tells this deployment from others that share a cache, and outlives its state. Only a hash
    /// of it is used.
    pub deployment: String,
    /// The names of the sources.
    pub sources: Vec<String>,
    pub caches: Vec<CacheOptions>,
    /// Asked only by lookups, mirrors and Bloom filters.
    pub databases: Arc<dyn Databases>,
    /// Where repeated deletions wait when there are many.
    pub spool_dir: PathBuf,
    /// The time between progress lines.
    pub log_interval: Duration,
}

impl WorkerOptions {
    pub(crate) fn deployment_digest(&self) -> String {
        format!("{:x}", Md5::digest(&self.deployment))[..12].to_owned()
    }
}

pub struct Worker {
    options: WorkerOptions,
    log: Log,
    mappings: watch::Receiver<Arc<Mappings>>,
    metrics: Metrics,
    guard_stats: GuardStats,
    readiness: watch::Sender<Readiness>,
}

impl Worker {
    pub fn new(
        options: WorkerOptions,
        log: Log,
        mappings: watch::Receiver<Arc<Mappings>>,
        registry: &mut Registry,
    ) -> Self {
        let readiness = watch::Sender::new(Err("connecting to the caches".into()));
        let guard_stats = GuardStats::default();
        registry.register_collector(Box::new(guard_stats.clone()));
        Self {
            options,
            log,
            mappings,
            metrics: Metrics::register(registry),
            guard_stats,
            readiness,
        }
    }

    /// `Err` says why the worker is not ready.
    pub fn readiness(&self) -> watch::Receiver<Readiness> {
        self.readiness.subscribe()
    }

    /// Works until `stop` is cancelled, and then finishes what is in flight.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        let tasks = Tasks::default();
        let mut work = Box::pin(self.work(&tasks, &stop));
        let overdue = async {
            stop.cancelled().await;
            tokio::time::sleep(STOP_TIMEOUT).await;
            warn!("stopping with work unfinished; the next worker does it again");
        };
        tokio::select! {
            result = &mut work => drop(tasks.check(result)),
            () = tasks.halted() => {}
            () = overdue => {}
        }
        // Dropping work lets go of its holds, so the halt comes first.
        tasks.halt();
        drop(work);
        tasks.take_failure().map_or(Ok(()), Err)
    }

    async fn work(self, tasks: &Tasks, stop: &CancellationToken) -> Result<(), Error> {
        let Self {
            options,
            log,
            mappings,
            metrics,
            guard_stats,
            readiness,
        } = self;
        let liaison = |caches| Liaison {
            log: log.clone(),
            sources: options.sources.clone(),
            caches,
            mappings: mappings.clone(),
            stats: guard_stats,
        };
        let caches = connect(&options, liaison, tasks).await?;
        info!(
            caches = caches.len(),
            rules = mappings.borrow().rules().len(),
            "worker started"
        );
        let shortfall = Shortfall {
            log: log.clone(),
            metrics: metrics.clone(),
        };
        let sweeper = |cache: &Arc<Cache>| Sweeper::start(cache.clone(), shortfall.clone(), tasks);
        let (databases, sources) = (options.databases.clone(), options.sources.clone());
        let mirrors = Mirrors::new(databases, mappings.clone(), log.clone(), sources);
        let interpreter = Arc::new(Interpreter {
            warmer: Warmer::new(mirrors.clone(), caches.clone(), shortfall.clone(), tasks),
            lookups: Lookups::new(options.databases),
            sweepers: caches.iter().map(sweeper).collect(),
            delivery: Delivery::start(caches, shortfall, mirrors, tasks, &options.spool_dir),
            log,
            metrics,
            tasks: tasks.clone(),
            sources: options.sources,
            mappings,
            routes: Mutex::new(None),
        });
        let assignment = Arc::new(Mutex::new(Assignment::default()));
        let lanes = assignment.clone();
        let has_control = move || lock(&lanes).keepers.contains_key(&Topic::Control.lane(0));
        tasks.spawn(interpreter.warmer.clone().watch_filters(has_control));
        let reporter = Reporter::new(interpreter.clone(), assignment.clone(), readiness);
        tasks.spawn(reporter.run(options.log_interval));
        let readers = TOPICS.map(|topic| {
            let reader = TopicReader {
                topic,
                interpreter: interpreter.clone(),
                assignment: assignment.clone(),
            };
            let stop = stop.clone();
            // Each topic has a task of its own, so that planning one never delays another.
            let (done, is_done) = tokio::sync::oneshot::channel();
            tasks
                .spawn(async move { reader.run(stop).await.map(|()| done.send(()).unwrap_or(())) });
            is_done
        });
        if try_join_all(readers).await.is_err() {
            tasks.halted().await;
        }
        Ok(())
    }
}

/// Looks for every cache's nodes once, with the rules ready for their guards, and leaves each under watch.
async fn connect(
    options: &WorkerOptions,
    liaison: impl FnOnce(Vec<Arc<Cache>>) -> Liaison,
    tasks: &Tasks,
) -> Result<Vec<Arc<Cache>>, Error> {
    let deployment = &options.deployment_digest();
    let opened = options
        .caches
        .iter()
        .map(|cache| Cache::new(cache, deployment));
    let (caches, mut watches): (Vec<_>, Vec<_>) = opened.collect::<Result<_, _>>()?;
    let mut liaison = liaison(caches.clone());
    liaison.register()?;
    join_all(watches.iter_mut().map(|watch| watch.look())).await;
    tasks.spawn(liaison.run());
    for watch in watches {
        tasks.spawn(async move {
            watch.run().await;
            Ok(())
        });
    }
    Ok(caches)
}
