//! Deletes keys on the nodes that own them, and says what was left undone.

use std::collections::HashMap;

use futures_util::future::join_all;
use redis::{Cmd, Pipeline, RedisError, Value};
use unstale_schemas::record::Verb;

use super::discover::sibling;
use super::error::Failure;
use super::layout::Member;
use super::node::Node;
use super::places::Places;
use super::target::Cache;
use crate::keys::{KeyList, Pair};

/// Keeps each command short, so that the server's other clients are served between them.
const KEYS_PER_COMMAND: usize = 256;
/// To a slot's owner, and on to the node that it is moving to. After that a key counts as missed.
const MOST_REDIRECTIONS: usize = 2;

/// How keys are to be deleted.
#[derive(Clone, Copy)]
pub enum Manner<'a> {
    Plain,
    /// As invalidations, where a node has the fill guard. The cause is for `unstale why`.
    Guarded {
        cause: &'a str,
    },
}

impl Manner<'_> {
    fn command(self, keys: &[&[u8]]) -> Cmd {
        let bytes: usize = keys.iter().map(|key| key.len()).sum();
        let mut command = Cmd::with_capacity(keys.len() + 3, bytes + 128);
        match self {
            Self::Plain => command.arg("UNLINK").arg(keys),
            Self::Guarded { cause } => command
                .arg("UNSTALE")
                .arg("INVALIDATE")
                .arg(cause)
                .arg(keys),
        };
        command
    }

    fn on(self, node: &Node) -> Self {
        if node.has_guard() { self } else { Self::Plain }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub key: Vec<u8>,
    pub argument: Vec<u8>,
    pub cause: String,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub verb: Verb,
    /// How many of the keys were cached.
    pub deleted: u64,
    /// Entries of mirrors, items of filters, and messages.
    pub written: u64,
    /// Places that could not be reached.
    pub missed: Option<Places>,
    pub refused: Vec<Refusal>,
    /// Some key was deleted with no guard to refuse its late fills.
    pub is_unguarded: bool,
}

impl Outcome {
    pub fn of(verb: Verb) -> Self {
        Self {
            verb,
            ..Self::default()
        }
    }

    pub fn miss(&mut self, places: &Places) {
        self.missed.get_or_insert_default().add(places);
    }

    fn miss_place(&mut self, place: u16) {
        self.missed.get_or_insert_default().insert(place);
    }

    pub fn merge(&mut self, other: Self) {
        self.deleted += other.deleted;
        self.is_unguarded |= other.is_unguarded;
        other.missed.inspect(|places| self.miss(places));
        self.refused.extend(other.refused);
    }

    fn refuse(&mut self, keys: &[&[u8]], cause: &str) {
        let pairs = keys.iter().map(|&key| (key, &[][..]));
        self.refuse_pairs(&Vec::from_iter(pairs), cause);
    }

    pub fn refuse_pairs(&mut self, pairs: &[Pair<'_>], cause: &str) {
        let refusals = pairs.iter().map(|(key, argument)| Refusal {
            key: key.to_vec(),
            argument: argument.to_vec(),
            cause: cause.to_owned(),
        });
        self.refused.extend(refusals);
    }
}

impl Cache {
    /// Every node gets its keys at once, so a silent one delays no other.
    pub async fn delete(&self, db: u32, keys: &KeyList, manner: Manner<'_>) -> Outcome {
        let layout = self.layout();
        let mut shares = vec![Vec::new(); layout.members.len() + 1];
        for key in keys.iter() {
            shares[layout.owner(|| self.place_of(key))].push(key);
        }
        let mut outcome = Outcome::default();
        if shares.pop().is_some_and(|orphaned| !orphaned.is_empty()) {
            outcome.miss(&layout.orphans);
        }
        let shares = layout
            .members
            .iter()
            .zip(&shares)
            .filter(|(_, keys)| !keys.is_empty());
        for part in
            join_all(shares.map(|(member, keys)| self.delete_on(member, db, keys, manner))).await
        {
            outcome.merge(part);
        }
        outcome
    }

    pub async fn delete_on(
        &self,
        member: &Member,
        db: u32,
        keys: &[&[u8]],
        manner: Manner<'_>,
    ) -> Outcome {
        let manner = manner.on(&member.node);
        let mut outcome = Outcome {
            is_unguarded: matches!(manner, Manner::Plain),
            ..Outcome::default()
        };
        // A Cluster takes several keys in a command only when they share a slot.
        let size = if member.node.facts.is_cluster {
            1
        } else {
            KEYS_PER_COMMAND
        };
        let doubtful = self
            .unlink(member, db, keys, size, manner, &mut outcome)
            .await;
        if !doubtful.is_empty() {
            self.unlink(member, db, &doubtful, 1, manner, &mut outcome)
                .await;
        }
        outcome
    }

    /// Returns the keys of refused commands that had several, any one of which may be the cause.
    async fn unlink<'k>(
        &self,
        member: &Member,
        db: u32,
        keys: &[&'k [u8]],
        size: usize,
        manner: Manner<'_>,
        outcome: &mut Outcome,
    ) -> Vec<&'k [u8]> {
        let mut pipeline = Pipeline::with_capacity(keys.len().div_ceil(size));
        for chunk in keys.chunks(size) {
            pipeline.add_command(manner.command(chunk));
        }
        let replies = member
            .node
            .send(db, &pipeline)
            .await
            .unwrap_or_else(|failure| {
                match failure {
                    Failure::Outage(_) => outcome.miss(&member.places),
                    Failure::Refused(cause) => outcome.refuse(keys, &cause),
                }
                Vec::new()
            });
        let (mut doubtful, mut disowned) = (Vec::new(), Vec::new());
        let mut redirected = HashMap::<String, Vec<&[u8]>>::new();
        for (chunk, reply) in keys.chunks(size).zip(replies) {
            let error: RedisError = match reply.extract_error() {
                Ok(reply) => {
                    outcome.deleted += count(&reply);
                    continue;
                }
                Err(error) => error,
            };
            if let Some((address, _)) = error.redirect_node() {
                if matches!((manner, error.code()), (Manner::Plain, Some("MOVED"))) {
                    disowned.extend(chunk);
                }
                redirected
                    .entry(address.to_owned())
                    .or_default()
                    .extend(chunk);
                continue;
            }
            match member.node.judge(&error) {
                Failure::Outage(_) => outcome.miss(&member.places),
                Failure::Refused(_) if chunk.len() > 1 => doubtful.extend(chunk),
                Failure::Refused(cause) => outcome.refuse(chunk, &cause),
            }
        }
        // A scan finds keys on a node that is importing their slot, which deletes only when asked.
        if !disowned.is_empty() {
            let own = member.node.address.to_string();
            let replies = self.follow(member, &own, &disowned, manner, outcome).await;
            outcome.deleted += replies.iter().flatten().map(count).sum::<u64>();
        }
        for _ in 0..MOST_REDIRECTIONS {
            for (address, keys) in std::mem::take(&mut redirected) {
                let replies = self.follow(member, &address, &keys, manner, outcome).await;
                let mut replies = replies.unwrap_or_default().into_iter().skip(1).step_by(2);
                for key in keys {
                    let reply = replies.next().map(Value::extract_error);
                    let error = reply.as_ref().and_then(|reply| reply.as_ref().err());
                    match (&reply, error.and_then(RedisError::redirect_node)) {
                        (Some(Ok(reply)), _) => outcome.deleted += count(reply),
                        (_, Some((next, _))) => {
                            redirected.entry(next.to_owned()).or_default().push(key);
                        }
                        _ => outcome.miss_place(self.place_of(key)),
                    }
                }
            }
        }
        for key in redirected.into_values().flatten() {
            outcome.miss_place(self.place_of(key));
        }
        doubtful
    }

    /// Follows MOVED or ASK. Each key has two replies, of which the first is for ASKING.
    async fn follow(
        &self,
        from: &Member,
        address: &str,
        keys: &[&[u8]],
        manner: Manner<'_>,
        outcome: &mut Outcome,
    ) -> Option<Vec<Value>> {
        let dialer = &self.contacts.dialer;
        dialer.alarm.notify_one();
        let (host, port) = address.rsplit_once(':')?;
        let address = sibling(&from.node, host, port.parse().ok()?, dialer);
        let node = self.contacts.reach(&address).await.ok()?;
        self.enrol(&node).await;
        outcome.is_unguarded |= !node.has_guard();
        let mut pipeline = Pipeline::with_capacity(2 * keys.len());
        for key in keys {
            pipeline
                .cmd("ASKING")
                .add_command(manner.on(&node).command(&[key]));
        }
        node.send(0, &pipeline).await.ok()
    }
}

fn count(reply: &Value) -> u64 {
    match reply {
        Value::Int(count) => count.unsigned_abs(),
        _ => 0,
    }
}
