//! How far the workers have got with a lane, as another process can tell.

use unstale_transport::{Lane, Log, Result};

use super::{Account, Owed};

/// A committed offset is not enough to go by: it moves past what a cache is still owed.
pub struct Standing {
    /// The messages before this offset are committed, and no cache waits for their replay.
    pub finished_before: u64,
    /// A cache is owed a sweep of every rule, which may stand in for any of those messages.
    owes_everything: bool,
}

impl Standing {
    /// Whether every cache has had all the messages before an offset.
    pub fn has_finished(&self, offset: u64) -> bool {
        self.finished_before >= offset && !self.owes_everything
    }
}

pub async fn standing(log: &Log, lane: Lane) -> Result<Standing> {
    let mut standing = Standing {
        finished_before: log.committed(lane).await?.unwrap_or(0),
        owes_everything: false,
    };
    // Debts are stored before the offset that passes them is committed.
    log.store().catch_up().await?;
    let account: Account = log.store().get(&Account::key(lane))?.unwrap_or_default();
    for debt in account.debts() {
        match debt.owed {
            Owed::Everything => standing.owes_everything = true,
            Owed::Since(offset) => standing.finished_before = standing.finished_before.min(offset),
        }
    }
    Ok(standing)
}
