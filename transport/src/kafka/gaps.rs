//! Losses that offsets do not show, such as a topic that was deleted and made again.
//!
//! Whoever notices one records it in the store. It is reported to each subscriber that is given
//! the lane, until one of them commits past it.

use super::store::KafkaStore;
use crate::entries::Change;
use crate::{Lane, Result};

fn key(lane: Lane) -> String {
    format!("transport/gap/{lane}")
}

pub(super) fn is_recorded(store: &KafkaStore, lane: Lane) -> bool {
    store.entries.read().contains_key(&key(lane))
}

pub(super) async fn record(store: &KafkaStore, lanes: impl Iterator<Item = Lane>) -> Result<()> {
    let marks = lanes.map(|lane| crate::entries::change(&key(lane), &true));
    store.write(&marks.collect::<Result<Vec<Change>>>()?).await
}

pub(super) async fn clear(store: &KafkaStore, lane: Lane) -> Result<()> {
    store.write(&[(key(lane), None)]).await
}
