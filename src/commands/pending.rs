//! What the pipeline has been given and has not finished, as an operator's command sees it.

use anyhow::{Result, anyhow};
use unstale_transport::{Cursor, Lane, Log};

use crate::settings::Settings;

pub async fn attach(settings: &Settings) -> Result<Log> {
    settings.attach().await?.ok_or_else(|| {
        let place = match &settings.kafka {
            Some(kafka) => format!("the topic {}", kafka.topic),
            None => settings.state_dir.display().to_string(),
        };
        anyhow!("the pipeline has never run on {place}; start it first")
    })
}

/// The messages that the lane's subscribers have not committed, or still owe to a cache.
pub async fn unfinished_messages(log: &Log, lane: Lane) -> Result<Cursor> {
    let finished = unstale_worker::standing(log, lane).await?.finished_before;
    let held = log.bounds(lane).await?;
    Ok(log.read(lane, finished.max(held.start)..held.end).await?)
}
