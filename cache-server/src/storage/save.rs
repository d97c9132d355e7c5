//! Saves the snapshot file.

use std::path::PathBuf;
use std::time::SystemTime;

use super::snapshot::{self, unless_stopping};
use crate::config::Config;
use crate::engine::{Context, Shared};
use crate::persistence::{Draft, Error, Result};
use crate::standing::Condition;
use crate::stats::Stat;

/// The moment that a save shows.
#[derive(Default)]
struct Moment {
    number: u64,
    changes: u64,
}

impl Moment {
    /// Needs exclusive mode.
    fn now(server: &Shared) -> Self {
        let mut schedule = server.persistence.schedule.lock();
        schedule.saves_begun += 1;
        Self {
            number: schedule.saves_begun,
            changes: server.stats.total(Stat::Changes),
        }
    }
}

fn begin(cx: &Context, ending: &str) -> Result<(PathBuf, Draft)> {
    let path = cx.config.snapshot_path();
    cx.server.persistence.claims.claim(&path)?;
    let draft = Draft::create(path.with_added_extension(ending))?;
    Ok((path, draft))
}

fn install(server: &Shared, (path, mut draft): (PathBuf, Draft), moment: Moment) -> Result {
    draft.sync()?;
    let bytes = draft.length();
    let mut installed = server.persistence.installed.lock();
    // SAVE may have overtaken a save in the background.
    if *installed < moment.number {
        draft.install(&path)?;
        *installed = moment.number;
        let mut schedule = server.persistence.schedule.lock();
        schedule.last_save = SystemTime::now();
        schedule.saved_changes = moment.changes;
        tracing::info!(bytes, "saved {}", path.display());
    }
    Ok(())
}

fn conclude(server: &Shared, outcome: Result) -> Result {
    if !matches!(outcome, Err(Error::Interrupted)) {
        server
            .persistence
            .schedule
            .lock()
            .save
            .count(outcome.is_ok());
        server
            .standing
            .set(Condition::SAVE_FAILED, outcome.is_err());
        if let Err(error) = &outcome {
            tracing::error!("cannot save a snapshot: {error}; the previous one is unharmed");
        }
    }
    outcome
}

/// Needs exclusive mode, and keeps it.
pub fn save_now(cx: &Context) -> Result {
    let outcome = begin(cx, "now.tmp").and_then(|mut file| {
        snapshot::take_now(cx, |bytes| file.1.write(bytes))?;
        install(cx.server, file, Moment::now(cx.server))
    });
    conclude(cx.server, outcome)
}

pub(super) fn save_aside(cx: &mut Context) -> Result {
    let server = cx.server;
    let outcome = begin(cx, "tmp").and_then(|mut file| {
        let mut moment = Moment::default();
        let write = |bytes: &[u8]| unless_stopping(server).and_then(|()| file.1.write(bytes));
        snapshot::take(cx, |_| moment = Moment::now(server), write)?;
        install(server, file, moment)
    });
    conclude(server, outcome)
}

pub fn unsaved_changes(server: &Shared) -> u64 {
    let saved = server.persistence.schedule.lock().saved_changes;
    server.stats.total(Stat::Changes).saturating_sub(saved)
}

/// Has a snapshot saved soon if there are rules, so that a crash does not bring back replaced data.
pub fn request_save(server: &Shared, config: &Config) {
    if !config.save.is_empty() {
        server.persistence.schedule.lock().save.is_wanted = true;
        server.persistence.snapshots.ring();
    }
}
