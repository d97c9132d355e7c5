//! What nodes say to each other.

use bytes::Bytes;

use super::node::{Endpoint, Id, Names};
use super::slots::Slots;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub header: Header,
    pub body: Body,
}

/// The sender's account of itself. A replica gives the slots and config epoch of its primary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub sender: Id,
    /// With no host, unless the sender announces one.
    pub endpoint: Endpoint,
    pub primary: Option<Id>,
    pub current_epoch: u64,
    pub config_epoch: u64,
    pub slots: Slots,
    pub offset: u64,
    pub never_stands: bool,
    pub is_down: bool,
    /// It takes no writes, so that a replica can catch up with `offset` and take over.
    pub is_paused: bool,
    /// It asks for a vote although its primary has not failed.
    pub is_forced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Heartbeat(Beat, Gossip),
    Fail(Id),
    Publish {
        is_sharded: bool,
        channel: Bytes,
        payload: Bytes,
    },
    VoteRequest,
    Vote,
    /// Corrects a claim that is out of date.
    Update {
        owner: Id,
        config_epoch: u64,
        slots: Slots,
    },
    /// A replica asks its primary to pause, for a manual failover.
    PauseRequest,
    /// Of a module, or of a later version.
    Unknown(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beat {
    Ping,
    Pong,
    /// A ping that makes its sender a member.
    Meet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gossip {
    pub rumours: Vec<Rumour>,
    pub names: Names,
    pub shard: Option<Id>,
    /// Nodes that have been forgotten, and for how many more seconds they are to stay so.
    pub banned: Vec<(Id, u64)>,
}

/// The sender's view of a third node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rumour {
    pub id: Id,
    pub endpoint: Endpoint,
    pub is_replica: bool,
    pub is_suspected: bool,
    pub has_failed: bool,
    pub pinged_secs: u32,
    pub ponged_secs: u32,
}

/// The names in CLUSTER INFO, by the number that each kind has on the wire.
pub const KINDS: [&str; 11] = [
    "ping",
    "pong",
    "meet",
    "fail",
    "publish",
    "auth-req",
    "auth-ack",
    "update",
    "mfstart",
    "module",
    "publishshard",
];

impl Body {
    pub fn kind(&self) -> u16 {
        match self {
            Self::Heartbeat(Beat::Ping, _) => 0,
            Self::Heartbeat(Beat::Pong, _) => 1,
            Self::Heartbeat(Beat::Meet, _) => 2,
            Self::Fail(_) => 3,
            Self::Publish { is_sharded, .. } if *is_sharded => 10,
            Self::Publish { .. } => 4,
            Self::VoteRequest => 5,
            Self::Vote => 6,
            Self::Update { .. } => 7,
            Self::PauseRequest => 8,
            Self::Unknown(kind) => *kind,
        }
    }
}
