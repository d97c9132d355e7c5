//! One pass over a range of a partition, by a consumer of its own.

use std::ops::Range;

use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use tokio::sync::mpsc;

use super::fetch::{POLL_TIME, consumer_at, fetch, lost_its_place, refuse_if_unreadable};
use super::health::Health;
use super::options::KafkaOptions;
use super::threads::spawn;
use crate::{Error, Lane, Message, Result};

type Batch = Result<Vec<Message>>;

pub(crate) struct KafkaCursor {
    batches: mpsc::Receiver<Batch>,
    health: Health,
}

impl KafkaCursor {
    pub(super) fn start(
        options: &KafkaOptions,
        health: &Health,
        lane: Lane,
        offsets: Range<u64>,
    ) -> Result<KafkaCursor> {
        let (sender, batches) = mpsc::channel(1);
        if !offsets.is_empty() {
            let config = options.bystander(lane.topic);
            let topic = options.name(lane.topic);
            let consumer = consumer_at(&config, health, &topic, (lane.partition, offsets.start))?;
            spawn("kafka-replay", move || {
                if let Err(error) = pass(&consumer, &topic, lane, offsets, &sender) {
                    // Nobody is left to tell if the cursor has been dropped.
                    let _ = sender.blocking_send(Err(error));
                }
                // The cursor ends now, without waiting for the consumer to close.
                drop(sender);
            })?;
        }
        let health = health.clone();
        Ok(KafkaCursor { batches, health })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Message>>> {
        let batch = self.health.unless_failed(self.batches.recv()).await?;
        batch.transpose()
    }
}

fn pass(
    consumer: &BaseConsumer<Health>,
    topic: &str,
    lane: Lane,
    mut left: Range<u64>,
    batches: &mpsc::Sender<Batch>,
) -> Result<()> {
    while !left.is_empty() && !batches.is_closed() {
        let mut fetched = fetch(consumer, POLL_TIME);
        let mut messages = fetched.messages.remove(&lane.partition).unwrap_or_default();
        let reached = messages.last().map_or(left.start, |last| last.offset + 1);
        messages.retain(|message| left.contains(&message.offset));
        left.start = reached;
        if !messages.is_empty() && batches.blocking_send(Ok(messages)).is_err() {
            break;
        }
        if let Some(error) = fetched.error.filter(|_| !left.is_empty()) {
            if lost_its_place(&error) || matches!(error, KafkaError::PartitionEOF(_)) {
                let offset = left.start;
                return Err(Error::Gone { lane, offset });
            }
            refuse_if_unreadable(topic, &error)?;
        }
    }
    Ok(())
}
