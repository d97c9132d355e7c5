//! A primary's regular duties: pings, counting good replicas, and the steps of FAILOVER.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::roles::{abort_failover, follow};
use crate::config::{Address, Config};
use crate::engine::{Context, Shared};
use crate::error::Result;
use crate::replication::State;

const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const CATCH_UP_POLL: Duration = Duration::from_millis(10);

pub struct Upkeep {
    last_ping: Instant,
    last_had_replicas: Instant,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            last_ping: Instant::now(),
            last_had_replicas: Instant::now(),
        }
    }
}

pub(super) fn count_good_replicas(server: &Shared, state: &State, config: &Config) {
    let lags = state
        .online_replicas()
        .map(|it| it.heard.elapsed().as_secs());
    let good = lags.filter(|lag| *lag <= config.min_replicas_max_lag_secs);
    server
        .replication
        .good_replicas
        .store(good.count(), Relaxed);
}

impl Upkeep {
    pub fn tick(&mut self, cx: &mut Context) -> Result {
        let server = cx.server;
        let config = &**cx.config;
        let state = server.replication.state.lock();
        count_good_replicas(server, &state, config);
        if !state.replicas.is_empty() || state.primary.is_some() {
            self.last_had_replicas = Instant::now();
        }
        // Redis, as a replica in a manual failover, waits for exactly the offset at the pause.
        let is_handing_over = config.cluster.enabled && server.pause.at(cx.db.now()).is_some();
        let is_failing_over = state.failover.is_some();
        let pings = !state.replicas.is_empty()
            && !is_failing_over
            && !is_handing_over
            && self.last_ping.elapsed().as_secs() >= config.repl_ping_period_secs;
        let unused_secs = self.last_had_replicas.elapsed().as_secs();
        let most_bytes = config.client_output_buffer_limit.replica.hard_bytes;
        server.keyspace.effects.history(|history| {
            history.limit(
                config.repl_backlog_size,
                Some(most_bytes).filter(|most| *most > 0),
            );
            if pings {
                history.announce(PING);
                self.last_ping = Instant::now();
            }
            if history.is_own() && (1..=unused_secs).contains(&config.repl_backlog_ttl_secs) {
                history.forget();
            }
        });
        drop(state);
        if is_failing_over {
            cx.lock(server.keyspace.all_stripes())?;
            advance_failover(cx);
            cx.db.unlock();
        }
        Ok(())
    }
}

fn advance_failover(cx: &mut Context) {
    let end = cx.server.keyspace.effects.stream_end();
    let mut state = cx.server.replication.state.lock();
    let Some(failover) = state.failover.as_ref().filter(|it| !it.is_handing_over) else {
        return;
    };
    let is_late = failover
        .deadline
        .is_some_and(|deadline| deadline <= Instant::now());
    let is_wanted = |address: &Address| failover.target.as_ref().is_none_or(|it| it == address);
    let ready = state
        .online_replicas()
        .find(|it| it.applied == end && is_wanted(&it.address));
    let forced = failover
        .target
        .clone()
        .filter(|_| is_late && failover.is_forced);
    let successor = ready.map(|replica| replica.address.clone()).or(forced);
    if let Some(failover) = &mut state.failover {
        failover.is_handing_over = successor.is_some();
    }
    drop(state);
    match successor {
        Some(address) => follow(cx, address),
        None if is_late => _ = abort_failover(cx, "no replica caught up in time"),
        None => {}
    }
}

/// Gives replicas up to `shutdown-timeout` to take the last changes. Writes must be paused.
pub fn await_replicas(server: &Shared) {
    let patience = Duration::from_secs(server.config().shutdown_timeout_secs);
    let started = Instant::now();
    let effects = &server.keyspace.effects;
    loop {
        let wanted = effects.history(|history| history.last_change());
        let state = server.replication.state.lock();
        let Some(behind) = state.online_replicas().find(|it| it.applied < wanted) else {
            return;
        };
        if started.elapsed() >= patience {
            return tracing::warn!("stopping although the replica {} lags", behind.address);
        }
        drop(state);
        std::thread::sleep(CATCH_UP_POLL);
    }
}
