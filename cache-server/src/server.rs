//! Starts and stops the server.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::clients::Marks;
use crate::config::{Config, ConfigError};
use crate::engine::{Agent, Background, Paused, Shared, acl};

use crate::loops::{self, Loops};
use crate::memory::{self, Arena, Meter};
use crate::persistence::Error as StorageError;
use crate::sentinel::Sentinel;
use crate::standing::Condition;
use crate::{bus, command, housekeeping, links, listen, storage, tls};

/// How long a command that is still running may hold up a shutdown.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Users(#[from] ConfigError),
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
    #[error(transparent)]
    Listen(#[from] listen::ListenError),
    #[error(transparent)]
    Files(#[from] StorageError),
    #[error(transparent)]
    Cluster(#[from] bus::OpenError),
    #[error("cannot start the server's threads: {0}")]
    Threads(#[from] io::Error),
    #[error("cannot set up the server's heap: {0}")]
    Heap(#[from] tikv_jemalloc_ctl::Error),
}

/// A running server. Dropping it shuts it down.
pub struct Server {
    shared: Arc<Shared>,
    address: Option<SocketAddr>,
    /// Does the housekeeping, and at the end stops the other threads.
    supervisor: Option<JoinHandle<Result<(), StorageError>>>,
}

/// Stops a server, or learns that it is stopping, from anywhere.
#[derive(Clone)]
pub struct Handle(CancellationToken);

impl Handle {
    pub fn shut_down(&self) {
        self.0.cancel();
    }

    /// Resolves once a shutdown has been asked for, by this handle or by a client.
    pub async fn stopped(&self) {
        self.0.cancelled().await;
    }
}

impl Server {
    /// Returns once the server is listening and has loaded its files.
    pub fn start(mut config: Config) -> Result<Self, StartError> {
        if config.cluster.enabled {
            config.databases = 1;
        }
        let commands = match config.sentinel {
            Some(_) => &*command::SENTINEL_TABLE,
            None => &*command::TABLE,
        };
        Meter::start_counting();
        config.log_inert_since(&Config::default());
        let (users, tls) = (
            acl::load_users(&config, commands)?,
            tls::server_config(&config)?,
        );
        let outgoing_tls = tls::client_config(&config)?;
        let shared = Arc::new(Shared::new(config, commands, users, Arena::create()?));
        *shared.tls.lock() = tls;
        if shared.config().sentinel.is_some() {
            let sentinel = Sentinel::load(&shared.config(), outgoing_tls, shared.clients.clone())?;
            shared.sentinel.get_or_init(|| sentinel);
        }
        let runtimes = (0..shared.threads).map(|index| loops::start(&shared, index));
        let runtimes = Runtimes(runtimes.collect::<io::Result<_>>()?);
        let presence = listen::start(&shared, Loops::new(&runtimes.0))?;
        let address = presence.address;
        bus::open(&shared)?;
        if let Some(sentinel) = shared.sentinel.get() {
            let port = shared.tcp_port.load(Relaxed);
            sentinel.start(&shared.config(), port, runtimes.0[0].handle())?;
        }
        shared.meter.publish();

        let (server, (loaded, has_loaded)) = (shared.clone(), mpsc::channel());
        let supervisor = loops::thread("cache-upkeep").spawn(move || {
            let outcome = open(&server).and_then(|()| {
                let _ = loaded.send(());
                supervise(&server, runtimes)
            });
            server.persistence.claims.release();
            drop(presence);
            outcome
        })?;
        let mut server = Self {
            shared,
            address,
            supervisor: Some(supervisor),
        };
        if has_loaded.recv().is_err() {
            server.join()?;
        }
        listen::notify_supervisor(server.shared.config().supervised);
        Ok(server)
    }

    /// The first address of plain TCP, unless that is turned off.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    pub fn handle(&self) -> Handle {
        Handle(self.shared.stopping.clone())
    }

    /// Blocks until the server has stopped, and says whether its files could be completed.
    pub fn wait(mut self) -> Result<(), StorageError> {
        self.join()
    }

    fn join(&mut self) -> Result<(), StorageError> {
        let outcome = self.supervisor.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.unwrap_or_else(|_| {
            tracing::error!("the cache server stopped because its background work failed");
            Err(StorageError::Interrupted)
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.cancel();
        if let Some(supervisor) = &self.supervisor {
            supervisor.thread().unpark();
        }
        // Any failure has been logged.
        let _ = self.join();
    }
}

/// Unlike a bare runtime, these may be dropped in an asynchronous caller when starting fails.
struct Runtimes(Vec<tokio::runtime::Runtime>);

impl Drop for Runtimes {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|own| own.shutdown_background());
    }
}

fn enrol(server: &Shared, thread: Background) {
    loops::enrol_thread(server, server.threads + thread as usize);
}

fn open(server: &Shared) -> Result<(), StorageError> {
    enrol(server, Background::Housekeeping);
    let mut agent = Agent::new(server);
    let cx = &mut agent.context();
    if cx.cluster().is_some() && cx.enter_exclusive_mode() {
        cx.db.index_slots();
        cx.db.unlock();
    }
    let position = match cx.config.sentinel {
        Some(_) => None,
        None => storage::restore(cx)?,
    };
    cx.enter_exclusive_mode();
    links::take_role(cx, position);
    bus::check_loaded_keys(cx);
    server.standing.set(Condition::STARTING, false);
    Ok(())
}

fn free_garbage(server: &Shared) {
    memory::bypass_thread_cache();
    while !server.stopping.is_cancelled() {
        let deadline = Instant::now() + Duration::from_secs(1);
        (server.keyspace.disposal).free_or_wait(deadline, &server.meter);
    }
}

fn supervise(server: &Shared, mut runtimes: Runtimes) -> Result<(), StorageError> {
    type Task = (&'static str, Background, fn(&Shared));
    // Those that share the housekeeper's counters count nothing.
    let tasks: [Task; 4] = [
        ("cache-disposal", Background::Housekeeping, free_garbage),
        ("cache-sync", Background::Housekeeping, storage::run_syncs),
        (
            "cache-snapshot",
            Background::Snapshots,
            storage::run_snapshots,
        ),
        ("cache-follow", Background::Following, links::run_following),
    ];
    let bus: Option<Task> =
        (server.cluster.get()).and(Some(("cache-bus", Background::Bus, bus::run)));
    thread::scope(|scope| {
        // A server that lacks any of its threads must not run on, so a panic stops it.
        let stop = server.stopping.drop_guard_ref();
        for (name, counters, run) in tasks.into_iter().chain(bus) {
            let task = move || {
                let _stop = server.stopping.drop_guard_ref();
                enrol(server, counters);
                run(server);
            };
            (loops::thread(name).spawn_scoped(scope, task))
                .expect("the system has room for a thread");
        }
        memory::bypass_thread_cache();
        housekeeping::run(server);
        drop(stop);
        wind_down(server);
        for runtime in runtimes.0.drain(..) {
            runtime.shutdown_timeout(SHUTDOWN_PATIENCE);
        }
    });
    storage::close(server)
}

/// Ends all changes to the data, and lets replicas take the last of them.
fn wind_down(server: &Shared) {
    server.pause.begin(Paused::Everything, i64::MAX, 0);
    let peers = server.clients.all();
    (peers.iter().filter(|peer| peer.has(Marks::PRIMARY))).for_each(|link| link.kill());
    server.keyspace.disposal.interrupt();
    server.persistence.snapshots.ring();
    server.persistence.syncs.ring();
    server.replication.role_changes.ring();
    if !server.persistence.schedule.lock().skips_replicas {
        links::await_replicas(server);
    }
}
