//! Where messages go, and what a subscriber receives.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// About how much one [`Event::Messages`] holds.
pub(crate) const BATCH_BYTES: usize = 256 << 10;

/// The most that header and body take together: what a stock Kafka broker accepts.
pub(crate) const MESSAGE_BYTES: usize = 999_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Changes,
    Control,
    Retry,
    DeadLetters,
}

impl Topic {
    pub const ALL: [Topic; 4] = [
        Topic::Changes,
        Topic::Control,
        Topic::Retry,
        Topic::DeadLetters,
    ];

    /// Those that workers read.
    pub const WORK: [Topic; 3] = [Topic::Changes, Topic::Control, Topic::Retry];

    pub fn name(self) -> &'static str {
        match self {
            Topic::Changes => "changes",
            Topic::Control => "control",
            Topic::Retry => "retry",
            Topic::DeadLetters => "dlq",
        }
    }

    pub fn lane(self, partition: u32) -> Lane {
        Lane {
            topic: self,
            partition,
        }
    }
}

/// One partition of one topic, written as `changes.0`. Messages keep their order within a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub topic: Topic,
    pub partition: u32,
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.topic.name(), self.partition)
    }
}

impl FromStr for Lane {
    type Err = String;

    fn from_str(text: &str) -> Result<Lane, String> {
        text.split_once('.')
            .and_then(|(name, partition)| {
                let topic = Topic::ALL.into_iter().find(|topic| topic.name() == name)?;
                Some(topic.lane(partition.parse().ok()?))
            })
            .ok_or_else(|| format!("{text:?} is not a lane such as \"changes.0\""))
    }
}

impl Serialize for Lane {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Lane {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Lane, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub offset: u64,
    /// The Kafka header `unstale`; empty when there is none.
    pub header: Bytes,
    pub body: Bytes,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// Partitions that are now this subscriber's, each with the offset that it starts at. Also
    /// sent, empty, on joining a group that has none to give.
    Assigned(Vec<(u32, u64)>),
    Revoked(Vec<u32>),
    /// What is waiting in one partition, up to about 1 MiB. Never empty.
    Messages(u32, Vec<Message>),
    /// Messages were lost, and offsets may have gone back. The gap may be reported again until
    /// `resumes_at` or a later offset is committed.
    Gap {
        partition: u32,
        resumes_at: u64,
    },
}

pub(crate) fn new_log_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}
