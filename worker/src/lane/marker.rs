//! Each cache node holds a *marker* for each lane: the offset up to which it has had everything.
//!
//! The marker is part of the node's data, so it goes back in time with it. When a node turns up
//! with a new identity, it is owed the lane from the marker that it really holds.

use std::collections::VecDeque;

use parking_lot::Mutex;
use redis::Value;
use tokio::time::Instant;
use tracing::debug;
use unstale_schemas::FILL_WINDOW;
use unstale_transport::Lane;

use crate::cache::{Cache, Failure, Member};

/// What a node's marker says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    Missing,
    At(u64),
    /// It was written for a log that has since been lost.
    Foreign,
}

/// The markers of one lane of one log.
pub struct Markers {
    lane: String,
    log_id: String,
    /// What was finished when, back to 2W ago.
    trail: Mutex<VecDeque<(Instant, u64)>>,
}

impl Markers {
    pub fn new(lane: Lane, log_id: &str, offset: u64) -> Self {
        Self {
            lane: lane.to_string(),
            log_id: log_id.to_owned(),
            trail: Mutex::new([(Instant::now(), offset)].into()),
        }
    }

    /// `None` when the node is down.
    pub async fn read(&self, cache: &Cache, member: &Member) -> Option<Marker> {
        let mut read = redis::cmd("HGET");
        read.arg(&member.marker_key).arg(&self.lane);
        let text = match member.node.ask::<Option<String>>(cache.db(), read).await {
            Ok(Some(text)) => text,
            Ok(None) | Err(Failure::Refused(_)) => return Some(Marker::Missing),
            Err(Failure::Outage(_)) => return None,
        };
        let own = text.split_once(' ').filter(|(id, _)| *id == self.log_id);
        let offset = own.and_then(|(_, offset)| offset.parse().ok());
        Some(offset.map_or(Marker::Foreign, Marker::At))
    }

    /// A full or restricted cache may refuse. The price is a longer replay or a sweep, later.
    pub async fn advance(&self, cache: &Cache, member: &Member, finished: u64) {
        let trailing = self.trailing(finished);
        let offset = match member.node.has_guard() {
            true => trailing,
            false => finished,
        };
        let mut write = redis::pipe();
        write.cmd("HSET").arg(&member.marker_key).arg(&self.lane);
        write.arg(format!("{} {offset}", self.log_id));
        let replies = member.node.send(cache.db(), &write).await;
        if let Ok([Value::ServerError(error)]) = replies.as_deref() {
            let code = error.code();
            debug!(cache = cache.name, code, "the cache refused a marker");
        }
    }

    /// A guard's probations are lost in a restart or a failover, and only a replay restores them.
    /// So its marker stays 2W behind what is finished.
    pub fn trailing(&self, finished: u64) -> u64 {
        let mut trail = self.trail.lock();
        if trail.back().is_none_or(|(_, last)| *last != finished) {
            trail.push_back((Instant::now(), finished));
        }
        while trail
            .get(1)
            .is_some_and(|(at, _)| at.elapsed() >= 2 * FILL_WINDOW)
        {
            trail.pop_front();
        }
        trail[0].1.min(finished)
    }

    /// Keeps the markers of guards from moving past an offset for another 2W.
    pub fn hold_trail_at(&self, offset: u64) {
        let mut trail = self.trail.lock();
        let oldest = offset.min(trail[0].1);
        *trail = [(Instant::now(), oldest)].into();
    }
}
