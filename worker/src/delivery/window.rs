//! Back-pressure between the log and the caches.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use unstale_schemas::record::Verb;

use crate::cache::{Destination, KeyList};

/// Bounds the keys in flight. Each stream of work has its own, so that none waits for another.
pub struct Window(Arc<Semaphore>);

impl Window {
    const BYTES: u32 = 1 << 20;
    /// What a delivery takes beside its keys.
    const OVERHEAD: usize = 128;

    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(Self::BYTES as usize)))
    }

    /// A message waits for all that went before it, so that whoever hears it finds that done.
    pub(super) async fn admit_keys(&self, to: Destination, keys: &KeyList) -> OwnedSemaphorePermit {
        if to.verb == Verb::Publish {
            self.drained().await;
        }
        self.admit(keys.as_bytes().len()).await
    }

    async fn admit(&self, bytes: usize) -> OwnedSemaphorePermit {
        let share = (bytes + Self::OVERHEAD).min(Self::BYTES as usize) as u32;
        self.0
            .clone()
            .acquire_many_owned(share)
            .await
            .expect("it is never closed")
    }

    pub async fn drained(&self) {
        drop(self.admit(Self::BYTES as usize).await);
    }
}
