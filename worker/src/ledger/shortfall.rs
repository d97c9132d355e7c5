//! What becomes of deletions that did not happen: a debt, a retry or a dead letter.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tracing::{error, warn};
use unstale_schemas::now_ms;
use unstale_schemas::pattern::printable;
use unstale_schemas::record::{self, DeadLetter, Deletions, Header, Key, Kind, Subject, Verb};
use unstale_schemas::state::cancelled_key;
use unstale_transport::{Log, Topic};

use super::progress::Holds;
use crate::cache::{Cache, Outcome, Refusal};
use crate::metrics::Metrics;
use crate::tasks::Error;

const MAX_ATTEMPTS: u32 = 6;
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// JSON may spend six bytes on one of a key, and a record holds a cause too.
const RECORD_BYTES_PER_KEY_BYTE: usize = 8;
const KEY_BYTES_PER_RECORD: usize = 32 * 1024;

#[derive(Clone)]
pub struct Shortfall {
    pub log: Log,
    pub metrics: Metrics,
}

impl Shortfall {
    /// Once this returns, the work's holds may go. `attempts` counts the earlier refusals.
    pub async fn settle(
        &self,
        cache: &Cache,
        db: u32,
        outcome: &Outcome,
        attempts: u32,
        holds: &Holds,
    ) -> Result<(), Error> {
        if outcome.deleted > 0 {
            self.metrics.deleted.of(&cache.name).inc_by(outcome.deleted);
        }
        if outcome.written > 0 {
            self.metrics.written.of(&cache.name).inc_by(outcome.written);
        }
        if let Some(places) = &outcome.missed {
            holds.owe(&cache.name, places);
        }
        let room = self.log.max_message_bytes() / RECORD_BYTES_PER_KEY_BYTE;
        let bytes = |refusal: &Refusal| refusal.key.len() + refusal.argument.len();
        let (refused, too_long): (Vec<_>, Vec<_>) =
            outcome.refused.iter().partition(|it| bytes(it) < room);
        too_long.iter().for_each(|it| self.abandon(&cache.name, it));
        let Some(longest) = refused.iter().map(|it| bytes(it)).max() else {
            return Ok(());
        };
        let keys_per_record = KEY_BYTES_PER_RECORD.min(room) / (longest + 1);
        for refused in refused.chunks(keys_per_record.max(1)) {
            self.requeue(&cache.name, db, outcome.verb, refused, attempts + 1)
                .await?;
        }
        self.log.flush().await?;
        Ok(())
    }

    /// Whether an operator has given up what is left of a sweep.
    pub fn is_cancelled(&self, sweep_id: &str) -> bool {
        let entry = self.log.store().get::<u64>(&cancelled_key(sweep_id));
        matches!(entry, Ok(Some(_)))
    }

    /// Failing instead would stop every worker at this key, for good.
    fn abandon(&self, cache: &str, Refusal { key, cause, .. }: &Refusal) {
        self.metrics.dead_letters.inc();
        error!(
            cache,
            key_start = printable(&key[..key.len().min(200)]),
            cause,
            "the cache refused a key that is too long to keep; mend the cause, then sweep its table"
        );
    }

    async fn requeue(
        &self,
        cache: &str,
        db: u32,
        verb: Verb,
        refused: &[&Refusal],
        attempts: u32,
    ) -> Result<(), Error> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_DELAY)
            .with_jitter();
        let mut delays = backoff.with_max_times(MAX_ATTEMPTS as usize - 1).build();
        let delay = delays.nth(attempts as usize - 1);
        let deletions = Deletions {
            cache: cache.to_owned(),
            db,
            keys: refused
                .iter()
                .map(|refusal| Key::new(&refusal.key))
                .collect(),
            verb,
            arguments: (refused.iter().filter(|_| !verb.is_delete()))
                .map(|refusal| Key::new(&refusal.argument))
                .collect(),
            attempts,
            not_before_ms: now_ms() + delay.unwrap_or_default().as_millis() as u64,
        };
        let (keys, cause) = (refused.len(), refused[0].cause.as_str());
        let first_key = printable(&refused[0].key);
        if delay.is_none() {
            error!(
                cache,
                keys,
                first_key,
                cause,
                "the cache refused keys for good and they may be stale; mend the cause, then run `unstale dlq replay`"
            );
            return self
                .set_aside(cause, Subject::Deletions(deletions), keys)
                .await;
        }
        warn!(
            cache,
            keys, first_key, cause, attempts, "the cache refused keys; they will be tried again"
        );
        self.metrics.retries.inc_by(keys as u64);
        self.append(Topic::Retry, Kind::Deletions, &record::encode(&deletions))
            .await
    }

    /// The caller flushes the log.
    pub async fn set_aside(
        &self,
        reason: &str,
        subject: Subject,
        count: usize,
    ) -> Result<(), Error> {
        self.metrics.dead_letters.inc_by(count as u64);
        let letter = DeadLetter {
            at_ms: now_ms(),
            reason: reason.to_owned(),
            subject,
        };
        self.append(
            Topic::DeadLetters,
            Kind::DeadLetter,
            &record::encode(&letter),
        )
        .await
    }

    async fn append(&self, topic: Topic, kind: Kind, body: &[u8]) -> Result<(), Error> {
        let header = record::encode(&Header::new(kind, ""));
        Ok(self.log.append(topic.lane(0), &header, body).await?)
    }
}
