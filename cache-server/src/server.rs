//! Starts and stops the server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::config::{Config, ConfigError};
use crate::engine::{Shared, acl};
use crate::keyspace::Db;
use crate::loops::{self, Loops};
use crate::memory::{self, Arena, Meter};
use crate::{command, housekeeping, listen, tls};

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
    supervisor: Option<JoinHandle<()>>,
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
    /// Returns once the server is listening.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let commands = &*command::TABLE;
        Meter::start_counting();
        config.log_inert_since(&Config::default());
        let (users, tls) = (
            acl::load_users(&config, commands)?,
            tls::server_config(&config)?,
        );
        let shared = Arc::new(Shared::new(config, commands, users, Arena::create()?));
        *shared.tls.lock() = tls;
        let runtimes = (0..shared.threads).map(|index| loops::start(&shared, index));
        let runtimes = Runtimes(runtimes.collect::<io::Result<_>>()?);
        let presence = listen::start(&shared, Loops::new(&runtimes.0))?;
        let address = presence.address;
        shared.meter.publish();

        let server = shared.clone();
        let supervisor = thread::Builder::new().name("cache-upkeep".to_owned());
        let supervisor = Some(supervisor.spawn(move || {
            supervise(&server, runtimes);
            drop(presence);
        })?);
        Ok(Self {
            shared,
            address,
            supervisor,
        })
    }

    /// The first address of plain TCP, unless that is turned off.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    pub fn handle(&self) -> Handle {
        Handle(self.shared.stopping.clone())
    }

    /// From now on gives `follower` every change, as commands in RESP that would repeat it. It is
    /// called with keys locked, so it must be quick. Returns false if a script is busy.
    pub fn follow_effects(&self, follower: impl FnMut(&[u8]) + Send + 'static) -> bool {
        let server = &self.shared;
        let mut db = Db::new(&server.keyspace, server.stats.local(), &server.config());
        let exclusive = db.lock(server.keyspace.all_stripes());
        (exclusive.map(|_| server.keyspace.effects.follow(Box::new(follower)))).is_ok()
    }

    /// Blocks until the server has stopped.
    pub fn wait(mut self) {
        self.join();
    }

    fn join(&mut self) {
        if (self.supervisor.take()).is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the cache server stopped because its housekeeping failed");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.cancel();
        if let Some(supervisor) = &self.supervisor {
            supervisor.thread().unpark();
        }
        self.join();
    }
}

/// Unlike a bare runtime, these may be dropped in an asynchronous caller when starting fails.
struct Runtimes(Vec<tokio::runtime::Runtime>);

impl Drop for Runtimes {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|own| own.shutdown_background());
    }
}

fn supervise(server: &Shared, mut runtimes: Runtimes) {
    let enrol = || {
        loops::enrol_thread(server, server.threads);
        memory::bypass_thread_cache();
    };
    let disposal = &server.keyspace.disposal;
    thread::scope(|scope| {
        scope.spawn(|| {
            enrol();
            while !server.stopping.is_cancelled() {
                disposal.free_or_wait(Instant::now() + Duration::from_secs(1), &server.meter);
            }
        });
        // A server without expiry must not run on, so a panic below stops it.
        let stop = server.stopping.drop_guard_ref();
        enrol();
        housekeeping::run(server);
        drop(stop);
        for runtime in runtimes.0.drain(..) {
            runtime.shutdown_timeout(SHUTDOWN_PATIENCE);
        }
        disposal.interrupt();
    });
}
