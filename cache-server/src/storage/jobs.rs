//! The background threads that take snapshots, one at a time, and sync the append-only file.

use std::time::{Duration, Instant};

use super::rewrite::rewrite;
use super::save::{save_aside, save_now, unsaved_changes};
use super::transfer::transfer;
use crate::config::{Config, Fsync};
use crate::engine::{Agent, Context, Shared};
use crate::persistence::{Error, Job, Result, Schedule};
use crate::standing::Condition;

const SECOND: Duration = Duration::from_secs(1);
/// How long effects that no client waits for, such as expiry, stay in memory.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// Each failed rewrite leaves one more increment, so they come up to 43 minutes apart.
const MOST_REWRITE_DOUBLINGS: u32 = 9;

fn is_save_due(server: &Shared, config: &Config) -> bool {
    let changes = unsaved_changes(server);
    let schedule = server.persistence.schedule.lock();
    let job = &schedule.save;
    let age = schedule.last_save.elapsed().unwrap_or_default();
    let mut rules = config.save.iter();
    let is_due =
        rules.any(|rule| job.has_failed() || changes >= rule.changes && age.as_secs() >= rule.secs);
    job.is_wanted || is_due && job.has_rested(0)
}

fn is_rewrite_due(server: &Shared, config: &Config) -> bool {
    let status = server.persistence.appender.status();
    let schedule = server.persistence.schedule.lock();
    let growth = status.bytes.saturating_sub(status.first_bytes) * 100 / status.first_bytes.max(1);
    let is_large = status.bytes > config.auto_aof_rewrite_min_size as u64
        && (1..=growth).contains(&config.auto_aof_rewrite_percentage);
    let is_due = match status.is_whole {
        true => is_large && schedule.rewrite.has_rested(MOST_REWRITE_DOUBLINGS),
        false => status.directory.is_some() && schedule.rewrite.has_rested(0),
    };
    schedule.rewrite.is_wanted || is_due
}

/// Each job logs its own failure.
fn run_job(cx: &mut Context, job: fn(&mut Schedule) -> &mut Job, work: fn(&mut Context) -> Result) {
    let schedule = &cx.server.persistence.schedule;
    job(&mut schedule.lock()).begin();
    let _ = work(cx);
    job(&mut schedule.lock()).end();
}

/// Returns when the server stops.
pub fn run_snapshots(server: &Shared) {
    let mut agent = Agent::new(server);
    while !server.stopping.is_cancelled() {
        let cx = &mut agent.context();
        let may_begin = || !server.standing.has(Condition::LOADING);
        if may_begin() && !server.replication.state.lock().transfers.is_empty() {
            server.persistence.schedule.lock().is_transferring = true;
            let _ = transfer(cx);
            server.persistence.schedule.lock().is_transferring = false;
        }
        if may_begin() && is_rewrite_due(server, cx.config) {
            run_job(cx, |schedule| &mut schedule.rewrite, rewrite);
        }
        if may_begin() && is_save_due(server, cx.config) {
            run_job(cx, |schedule| &mut schedule.save, save_aside);
        }
        server.meter.publish();
        server.persistence.snapshots.wait(SECOND);
    }
}

/// Returns when the server stops.
pub fn run_syncs(server: &Shared) {
    let persistence = &server.persistence;
    let effects = &server.keyspace.effects;
    let mut last_sync = Instant::now();
    let mut interval = WRITE_INTERVAL;
    while !server.stopping.is_cancelled() {
        let is_asked = persistence.syncs.wait(interval);
        let config = server.config();
        interval = if config.appendonly {
            WRITE_INTERVAL
        } else {
            SECOND
        };
        persistence
            .appender
            .write(effects, config.appendfsync == Fsync::Always);
        if is_asked || config.appendfsync != Fsync::No && last_sync.elapsed() >= SECOND {
            last_sync = Instant::now();
            persistence.appender.sync_aside(effects);
            server.replication.acknowledged();
        }
        server.meter.publish();
    }
}

/// The last of a server's work, once nothing else runs.
pub fn close(server: &Shared) -> Result {
    let persistence = &server.persistence;
    let effects = &server.keyspace.effects;
    let mut agent = Agent::new(server);
    let cx = &mut agent.context();
    // A command that has outlived the shutdown keeps its locks for good.
    server.keyspace.set_busy(true);
    let may_save = !server
        .standing
        .has(Condition::LOADING | Condition::HALF_WRITTEN);
    persistence.appender.write(effects, true);
    let status = persistence.appender.status();
    let logged = match status.error {
        _ if status.directory.is_some() && !status.is_whole && may_save => rewrite(cx),
        Some(cause) => Err(Error::Unwritable(cause)),
        None => Ok(()),
    };
    let is_skipped = persistence.schedule.lock().skips_last_save;
    let saved = match cx.config.save.is_empty() || is_skipped {
        true => Ok(()),
        false if may_save && cx.enter_exclusive_mode() => save_now(cx),
        false => {
            tracing::warn!("no snapshot is saved, because a script or a load was cut short");
            Ok(())
        }
    };
    logged.and(saved)
}
