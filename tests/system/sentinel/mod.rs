//! `unstale sentinel`, alone and beside Redis's.

mod commands;
mod failover;
mod pipeline;

use std::collections::HashMap;

use unstale_tests::{Make, Redis, SentinelGroup, wait_until};

const SERVICE: &str = SentinelGroup::SERVICE;

pub fn ours<const N: usize>() -> [Make; N] {
    [(); N].map(|()| Make::Included(crate::UNSTALE.into()))
}

fn view(sentinel: &Redis) -> HashMap<String, String> {
    sentinel.query(&["SENTINEL", "MASTER", SERVICE])
}

/// Waits until this many replicas have all that `primary` has now.
pub fn await_replicas(primary: &Redis, count: usize) {
    wait_until("the replicas to catch up", || {
        // Redis's WAIT is for the writes of its own connection.
        let mut write = redis::pipe();
        write.publish("sync", "").ignore();
        let reply = (write.cmd("WAIT").arg(count).arg(1000)).query(&mut primary.connection());
        reply.is_ok_and(|(reached,): (usize,)| reached >= count)
    });
}
