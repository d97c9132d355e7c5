//! Lets the server's own threads act as a client would.

use std::time::Duration;

use super::client::Client;
use super::context::Context;
use super::shared::{ConfigView, Shared};
use crate::error::Result;
use crate::resp::Reply;

/// How soon background work tries again for locks that a busy script holds.
const BUSY_RETRY: Duration = Duration::from_millis(10);

/// What a thread of the server's own needs in order to have a [`Context`].
pub struct Agent<'a> {
    server: &'a Shared,
    pub client: Client,
    reply: Reply,
    config: ConfigView,
}

impl<'a> Agent<'a> {
    pub fn new(server: &'a Shared) -> Self {
        Self {
            server,
            client: Client::internal(),
            reply: Reply::default(),
            config: ConfigView::new(server),
        }
    }

    pub fn context(&mut self) -> Context<'_> {
        Context::new(
            self.server,
            &mut self.client,
            &mut self.reply,
            &mut self.config,
        )
    }
}

impl Context<'_> {
    /// For background threads: repeats `step` while a busy script has the locks, unless the server stops.
    pub fn patiently<T>(&mut self, mut step: impl FnMut(&mut Self) -> Result<T>) -> Option<T> {
        loop {
            match step(self) {
                Ok(outcome) => return Some(outcome),
                Err(_) if self.server.stopping.is_cancelled() => return None,
                Err(_) => std::thread::sleep(BUSY_RETRY),
            }
        }
    }

    /// For background threads. Returns false if the server stops first.
    pub fn enter_exclusive_mode(&mut self) -> bool {
        let entered = self.patiently(|cx| cx.lock(cx.server.keyspace.all_stripes()));
        self.read_clock();
        self.refresh_config();
        entered.is_some()
    }
}
