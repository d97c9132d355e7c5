//! Refuses what the server's role, its disk or its replicas do not allow just now.

use std::sync::atomic::Ordering::Relaxed;

use super::context::Context;
use super::spec::{Flags, INVALIDATES, LOADING, STALE, WRITE};
use crate::error::{Error, Result};
use crate::standing::Condition;

impl Context<'_> {
    /// The role changes in exclusive mode, so a command's locks keep the answer true.
    #[inline]
    pub fn check_standing(&self, flags: Flags) -> Result {
        let standing = self.server.standing.get();
        match standing.is_empty() && self.config.min_replicas_to_write == 0 {
            true => Ok(()),
            false => self.check_conditions(standing, flags),
        }
    }

    fn check_conditions(&self, standing: Condition, flags: Flags) -> Result {
        let config = &self.config;
        let is_cut_off =
            standing.contains(Condition::LINK_DOWN) && !config.replica_serve_stale_data;
        let is_replica = standing.contains(Condition::REPLICA);
        let counts_replicas = !is_replica && config.min_replicas_max_lag_secs > 0;
        let good_replicas = self.server.replication.good_replicas.load(Relaxed);
        let minds_saves = config.stop_writes_on_bgsave_error && !config.save.is_empty();
        Err(Error::fixed(if self.db.caller.replays {
            return Ok(());
        } else if is_replica && config.replica_read_only && flags.contains(WRITE) {
            "READONLY You can't write against a read only replica."
        } else if is_cut_off && !flags.contains(STALE) {
            "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'."
        } else if standing.intersects(Condition::LOADING) && !flags.contains(LOADING) {
            "LOADING Redis is loading the dataset in memory"
        } else if !flags.contains(WRITE) || flags.contains(INVALIDATES) {
            return Ok(());
        } else if standing.contains(Condition::APPEND_FAILED) {
            "MISCONF Errors writing to the AOF file. The server's log has the cause."
        } else if standing.contains(Condition::SAVE_FAILED) && minds_saves {
            "MISCONF The latest snapshot could not be saved, so writes are refused \
             (stop-writes-on-bgsave-error). The server's log has the cause."
        } else if counts_replicas && good_replicas < config.min_replicas_to_write {
            "NOREPLICAS Not enough good replicas to write."
        } else {
            return Ok(());
        }))
    }

    /// Whether keys expire only when a primary says so, for a command that `may_write`.
    #[inline]
    pub(super) fn leaves_expiry_to_primary(&self, may_write: bool) -> bool {
        self.server.standing.has(Condition::REPLICA)
            && (self.config.replica_read_only || !may_write)
    }

    /// Whether the server may remove keys of its own accord.
    pub fn may_drop_keys(&self) -> bool {
        let follows = self
            .server
            .standing
            .has(Condition::REPLICA | Condition::LOADING);
        !follows && self.server.pause.at(self.db.now()).is_none()
    }
}
