//! Takes one snapshot for all the replicas that wait for one, with no file in between.

use std::cell::RefCell;

use bytes::Bytes;
use tokio::sync::mpsc::Sender;

use super::snapshot;
use crate::engine::Context;
use crate::persistence::{Error, Result};
use crate::replication::Piece;

const PIECE_BYTES: usize = 128 << 10;

/// Goes at the pace of the slowest. One that stalls is dropped by `repl-timeout`.
fn send(replicas: &mut Vec<Sender<Piece>>, piece: impl Fn() -> Piece) -> Result {
    replicas.retain(|replica| replica.blocking_send(piece()).is_ok());
    (!replicas.is_empty())
        .then_some(())
        .ok_or(Error::Interrupted)
}

fn send_bytes(replicas: &mut Vec<Sender<Piece>>, bytes: &mut Vec<u8>) -> Result {
    let bytes = Bytes::from(std::mem::replace(
        bytes,
        Vec::with_capacity(2 * PIECE_BYTES),
    ));
    send(replicas, || Piece::Bytes(bytes.clone()))
}

pub(super) fn transfer(cx: &mut Context) -> Result {
    let replicas = RefCell::new(Vec::new());
    let mut bytes = Vec::new();
    let join = |cx: &Context| {
        let waiting = std::mem::take(&mut cx.server.replication.state.lock().transfers);
        cx.server.keyspace.effects.history(|history| {
            for replica in &waiting {
                let cursor = history.join();
                let position = history.position().unwrap_or_default();
                // The channel is empty, so this fails only if the replica has gone.
                let _ = replica.try_send(Piece::Start(position, cursor));
            }
        });
        replicas.replace(waiting);
    };
    snapshot::take(cx, join, |piece| {
        bytes.extend_from_slice(piece);
        match bytes.len() >= PIECE_BYTES {
            true => send_bytes(&mut replicas.borrow_mut(), &mut bytes),
            false => Ok(()),
        }
    })?;
    let mut replicas = replicas.into_inner();
    send_bytes(&mut replicas, &mut bytes)?;
    send(&mut replicas, || Piece::End)
}
