//! What a streaming reader does between batches: checkpoints, heartbeats, passes and reports.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, task::JoinSet};
use unstale_schemas::{now_ms, table::TableName};

use super::keeper::Probe;
use crate::{
    catalog::Reason,
    context::Context,
    error::Result,
    mysql::{Endpoint, PunctuationPass, qualified},
    publish::Candidate,
    stream::Translator,
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const BUSY_REPORT_INTERVAL: Duration = Duration::from_secs(10);
const IDLE_REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Chores {
    context: Arc<Context>,
    endpoint: Endpoint,
    probes: mpsc::Receiver<Probe>,
    /// The oldest probe that the stream has not passed.
    next_probe: Option<Probe>,
    complete_before_ms: Option<u64>,
    candidates: mpsc::Sender<Candidate>,
    checkpointed: Instant,
    passes: JoinSet<(PunctuationPass, u64, Result<()>)>,
    last_passed: TableName,
    passes_resume: Instant,
    grants_checked: Instant,
    /// When the last report was, and how many rows had been published.
    reported: (Instant, u64),
}

impl Chores {
    pub fn new(
        context: Arc<Context>,
        endpoint: Endpoint,
        probes: mpsc::Receiver<Probe>,
        candidates: mpsc::Sender<Candidate>,
    ) -> Self {
        let now = Instant::now();
        Self {
            reported: (now, context.metrics.rows.get()),
            context,
            endpoint,
            probes,
            next_probe: None,
            complete_before_ms: None,
            candidates,
            checkpointed: now,
            passes: JoinSet::new(),
            last_passed: TableName::default(),
            passes_resume: now,
            grants_checked: now,
        }
    }

    pub async fn run(&mut self, translator: &mut Translator) -> Result<()> {
        // Sweeps asked for now must not wait with an XA transaction's messages.
        if !translator.is_withholding() {
            self.tend_passes(translator);
            self.recheck_grants(translator).await?;
            translator.publish().await?;
        }
        self.pass_probes(translator);
        let is_due = self.checkpointed.elapsed() > CHECKPOINT_INTERVAL;
        if (is_due || self.complete_before_ms.is_some())
            && let Ok(room) = self.candidates.try_reserve()
            && let Some(candidate) = translator.candidate(self.complete_before_ms.take())
        {
            room.send(candidate);
            self.checkpointed = Instant::now();
            self.report_readiness(translator);
        }
        self.report(translator);
        Ok(())
    }

    /// Offers the last checkpoint, and lets the checkpointer end.
    pub async fn finish(self, translator: &mut Translator) {
        if let Some(candidate) = translator.candidate(self.complete_before_ms) {
            let _ = self.candidates.send(candidate).await;
        }
    }

    fn pass_probes(&mut self, translator: &mut Translator) {
        while let Some(probe) = self
            .next_probe
            .take()
            .or_else(|| self.probes.try_recv().ok())
        {
            if !translator.has_passed(&probe.end) {
                self.next_probe = Some(probe);
                break;
            }
            self.complete_before_ms = Some(probe.at_ms);
        }
        // The age of the latest event means lag only while there is more to read.
        let written_ms = u64::from(translator.latest_timestamp) * 1000;
        let behind_ms = self.next_probe.as_ref().map_or(0, |probe| {
            let waited_ms = now_ms().saturating_sub(probe.at_ms);
            match written_ms {
                1.. if waited_ms > 1000 => waited_ms.max(now_ms().saturating_sub(written_ms)),
                _ => waited_ms,
            }
        });
        self.context.metrics.lag.set(behind_ms as f64 / 1000.0);
    }

    fn tend_passes(&mut self, translator: &mut Translator) {
        let source = self.context.source();
        while let Some(Ok((pass, generation, outcome))) = self.passes.try_join_next() {
            let table = pass.table.to_string();
            match outcome {
                // A stream of statement-format writes must not keep a pass running all the time.
                Ok(()) if translator.catalog.finish_pass(&pass, generation) => {
                    self.passes_resume = Instant::now() + RETRY_INTERVAL;
                }
                Ok(()) => {}
                Err(error) => {
                    tracing::warn!(source, ?table, "cannot read its key columns yet: {error}");
                    self.passes_resume = Instant::now() + RETRY_INTERVAL;
                }
            }
        }
        if self.passes.is_empty()
            && self.passes_resume <= Instant::now()
            && let Some((mut pass, generation)) = translator.catalog.owed_pass(&self.last_passed)
        {
            self.last_passed.clone_from(&pass.table);
            let endpoint = self.endpoint.clone();
            self.passes.spawn(async move {
                let outcome = pass.run(&endpoint).await;
                (pass, generation, outcome)
            });
        }
    }

    async fn recheck_grants(&mut self, translator: &mut Translator) -> Result<()> {
        if self.grants_checked.elapsed() < RETRY_INTERVAL {
            return Ok(());
        }
        self.grants_checked = Instant::now();
        let here = translator.here();
        let catalog = &mut translator.catalog;
        for name in catalog.forbidden().cloned().collect::<Vec<_>>() {
            // Its own ancestors were hidden until now, and so were their cascades.
            if catalog.recheck(&name, &here).await? {
                catalog.sweep_family(&name, Reason::Layout);
            }
        }
        Ok(())
    }

    pub fn report_readiness(&self, translator: &Translator) {
        let problem = translator.catalog.forbidden().next().map(|name| {
            let (table, user) = (qualified(name), &self.context.options.server.user);
            format!(
                "the account may not read {name}, which is mapped or cascades to a table that is. \
                 Run: GRANT SELECT ON {table} TO '{user}';"
            )
        });
        let readiness = problem.map_or(Ok(()), Err);
        if let Err(problem) = &readiness
            && *self.context.readiness.borrow() != readiness
        {
            tracing::error!(source = self.context.source(), "{problem}");
        }
        self.context.set_readiness(readiness);
    }

    fn report(&mut self, translator: &Translator) {
        let (metrics, (at, rows_before)) = (&self.context.metrics, self.reported);
        let (rows, lag) = (metrics.rows.get() - rows_before, metrics.lag.get());
        let is_busy = rows > 0 || lag > 1.0;
        if at.elapsed()
            > if is_busy {
                BUSY_REPORT_INTERVAL
            } else {
                IDLE_REPORT_INTERVAL
            }
        {
            let (source, position) = (self.context.source(), translator.position());
            tracing::info!(source, rows, lag_seconds = lag, %position, "reading");
            self.reported = (Instant::now(), rows_before + rows);
        }
    }
}
