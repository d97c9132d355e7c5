//! The tasks of a running process, and the order in which they stop.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::warn;
use unstale_cache_server::Server;

/// Nothing is lost past this time: what is unfinished is in the binlog or the log still.
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// Tasks that are asked to stop together.
#[derive(Default)]
pub struct Stage {
    pub tasks: JoinSet<Result<()>>,
    pub stop: CancellationToken,
}

impl Stage {
    /// Never returns unless a task fails.
    async fn failure(&mut self) -> anyhow::Error {
        match self.finish().await {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    }

    async fn finish(&mut self) -> Result<()> {
        while let Some(ended) = self.tasks.join_next().await {
            ended.map_err(|_| anyhow!("a task has panicked; a restart loses nothing"))??;
        }
        Ok(())
    }

    async fn drain(&mut self, name: &str) -> Result<()> {
        self.stop.cancel();
        let finished = tokio::time::timeout(DRAIN_TIME, self.finish()).await;
        finished.unwrap_or_else(|_| {
            warn!("the {name} did not finish in time; the next start does the rest");
            Ok(())
        })
    }
}

#[derive(Default)]
pub struct Stages {
    pub readers: Stage,
    pub worker: Stage,
    /// They hold nothing that must be finished.
    pub helpers: Stage,
    pub servers: Vec<Server>,
}

impl Stages {
    pub async fn failure(&mut self) -> anyhow::Error {
        tokio::select! {
            error = self.readers.failure() => error,
            error = self.worker.failure() => error,
            error = self.helpers.failure() => error,
        }
    }

    /// Stops in the direction that changes flow, so that each stage can pass on what it holds.
    pub async fn drain(&mut self) -> Result<()> {
        self.helpers.tasks.shutdown().await;
        let readers = self.readers.drain("reader").await;
        let worker = self.worker.drain("worker").await;
        tokio::task::block_in_place(|| self.servers.clear());
        readers.and(worker)
    }
}
