//! One paced scan of a cache.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::error;

use super::index::{Index, Job};
use crate::cache::{Cache, Failure, Member};
use crate::ledger::Holds;
use crate::shortfall::Shortfall;
use crate::tasks::Error;

/// A server answers nobody else during a step, so this bounds what a scan adds to their latency.
const KEYS_PER_STEP: u32 = 250;
/// After scanning for this long, a pass rests for as long again.
const STINT: Duration = Duration::from_millis(2);
const DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(10);

pub struct Pass<'a> {
    pub cache: &'a Cache,
    pub jobs: Vec<&'a Job>,
    pub holds: &'a Holds,
    pub shortfall: &'a Shortfall,
}

impl Pass<'_> {
    /// Returns how many keys it deleted. What it could not reach is owed.
    pub async fn run(&self) -> Result<u64, Error> {
        let layout = self.cache.layout();
        if self.jobs.iter().any(|job| {
            layout
                .orphans
                .overlaps(job.places.as_deref().unwrap_or(&self.cache.places))
        }) {
            self.holds.owe(&self.cache.name, &layout.orphans);
        }
        let deleted = try_join_all(layout.members.iter().map(|member| self.visit(member))).await?;
        Ok(deleted.iter().sum())
    }

    async fn visit(&self, member: &Member) -> Result<u64, Error> {
        let mut deleted = 0;
        for db in self.jobs.iter().map(|job| job.db).collect::<BTreeSet<_>>() {
            let jobs = self.jobs.iter().copied().filter(|job| {
                job.db == db
                    && job
                        .places
                        .as_ref()
                        .is_none_or(|places| places.overlaps(&member.places))
            });
            if let Some(index) = Index::new(jobs) {
                deleted += self.scan(member, db, &index).await?;
            }
        }
        Ok(deleted)
    }

    async fn scan(&self, member: &Member, db: u32, index: &Index<'_>) -> Result<u64, Error> {
        let glob = index.glob();
        let mut pace = Pace::new(self.cache.sweep_rate);
        let mut cursor = 0;
        loop {
            let Some((next, keys)) = self.step(member, db, cursor, &glob).await else {
                self.holds.owe(&self.cache.name, &member.places);
                return Ok(pace.deleted);
            };
            let claimed: Vec<&[u8]> = keys
                .iter()
                .map(Vec::as_slice)
                .filter(|key| index.claims(key))
                .collect();
            if !claimed.is_empty() {
                let outcome = self.cache.delete_on(member, db, &claimed).await;
                self.shortfall
                    .settle(self.cache, db, &outcome, 0, self.holds)
                    .await?;
                pace.deleted += outcome.deleted;
            }
            if next == 0 {
                return Ok(pace.deleted);
            }
            cursor = next;
            pace.rest().await;
        }
    }

    /// `None` when the node is down.
    async fn step(
        &self,
        member: &Member,
        db: u32,
        cursor: u64,
        glob: &[u8],
    ) -> Option<(u64, Vec<Vec<u8>>)> {
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor)
                .arg("MATCH")
                .arg(glob)
                .arg("COUNT")
                .arg(KEYS_PER_STEP);
            match member.node.ask(db, scan).await {
                Ok(step) => return Some(step),
                Err(Failure::Outage(_)) => return None,
                Err(Failure::Refused(cause)) => {
                    error!(
                        cache = self.cache.name,
                        cause, "sweeps and wildcards wait until the cache allows SCAN"
                    );
                    sleep(DELAY_AFTER_REFUSAL).await;
                }
            }
        }
    }
}

/// Leaves the server half its time, and MySQL no more misses than the sweep rate.
struct Pace {
    keys_per_second: f64,
    started: Instant,
    rested: Instant,
    deleted: u64,
}

impl Pace {
    fn new(keys_per_second: u32) -> Self {
        let now = Instant::now();
        Self {
            keys_per_second: keys_per_second.into(),
            started: now,
            rested: now,
            deleted: 0,
        }
    }

    async fn rest(&mut self) {
        let allowed =
            self.started + Duration::from_secs_f64(self.deleted as f64 / self.keys_per_second);
        let now = Instant::now();
        if now >= self.rested + STINT || allowed > now + STINT {
            // The timer rounds up to the next millisecond.
            sleep_until(allowed.max(now + STINT / 2)).await;
            self.rested = Instant::now();
        }
    }
}
