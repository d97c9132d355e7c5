//! Gives the append-only file a new base, which is also how it is first made.
//!
//! At every step the manifest on disk lists files that hold all that was acknowledged: the new
//! increment is listed before anything goes to it, and the new base only once it is synced.

use super::snapshot::{self, unless_stopping};
use crate::config::{Config, Fsync};
use crate::engine::{Context, Shared};
use crate::persistence::{Directory, Error, Manifest, Part, Result, Status, create};

/// Turns the file on or off, as `config` says. Needs exclusive mode.
pub fn switch_log(server: &Shared, config: &Config) -> Result {
    let persistence = &server.persistence;
    let directory = config
        .appendonly
        .then(|| Directory::claim(config, &persistence.claims));
    persistence
        .appender
        .start_over(&server.keyspace.effects, directory.transpose()?);
    persistence.schedule.lock().rewrite.is_wanted = config.appendonly;
    persistence.snapshots.ring();
    persistence.syncs.ring();
    Ok(())
}

pub(super) fn rewrite(cx: &mut Context) -> Result {
    let server = cx.server;
    let effects = &cx.server.keyspace.effects;
    let persistence = &server.persistence;
    let status = server.persistence.appender.status();
    let directory = status.directory.clone();
    let directory = directory.map_or_else(|| Directory::claim(cx.config, &persistence.claims), Ok);
    let outcome = directory.and_then(|directory| {
        let former = directory.manifest()?;
        let parts = directory.next_parts(&former)?;
        let outcome = replace(cx, &directory, &status, former, parts.clone());
        outcome.inspect_err(|_| _ = directory.discard(parts))
    });
    if let Err(error) = &outcome {
        persistence
            .appender
            .give_up(effects, status.epoch, error.to_string());
        if status.is_whole && !matches!(error, Error::Interrupted) {
            tracing::error!("cannot rewrite the append-only file: {error}; it goes on growing");
        }
    }
    persistence.schedule.lock().rewrite.count(outcome.is_ok());
    server.replication.acknowledged();
    outcome
}

fn replace(
    cx: &mut Context,
    directory: &Directory,
    status: &Status,
    mut former: Manifest,
    [base, increment]: [Part; 2],
) -> Result {
    let server = cx.server;
    let effects = &cx.server.keyspace.effects;
    let appender = &server.persistence.appender;
    let is_sound = || {
        // A write lets waiting replies go, so it must keep the promise of `always` itself.
        let syncs = server.config().appendfsync == Fsync::Always;
        let is_synced = appender.write(effects, syncs) && appender.sync_aside(effects);
        let now = appender.status();
        match now.error.filter(|_| !is_synced) {
            Some(cause) => Err(Error::Unwritable(cause)),
            None if now.epoch != status.epoch => Err(Error::Interrupted),
            None => Ok(()),
        }
    };
    let mut draft = directory.draft_base()?;
    is_sound()?;
    if former.parts().next().is_none() {
        directory.store(&former)?;
    }
    let file = create(&directory.path_of(&increment))?;
    if status.is_whole {
        former.increments.push(increment.clone());
        directory.store(&former)?;
    }
    let write = |bytes: &[u8]| {
        // Without this base, stopping would lose everything.
        if status.is_whole {
            unless_stopping(server)?;
        }
        draft.write(bytes)
    };
    snapshot::take(cx, |_| appender.cut(effects, status.epoch, file, 0), write)?;
    let bytes = draft.length();
    draft.install(&directory.path_of(&base))?;
    is_sound()?;
    directory.store(&Manifest {
        base: Some(base),
        increments: vec![increment],
    })?;
    appender.declare_whole(effects, status.epoch, bytes);
    tracing::info!(bytes, "rewrote the append-only file");
    directory.tidy(&former)
}
