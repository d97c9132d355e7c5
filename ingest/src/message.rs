//! A message on its way to the log, and the spool that messages wait in.

use std::{io, path::Path};

use serde::{Deserialize, Serialize};
use unstale_schemas::{
    record::{Header, Kind, Sweep, encode},
    table::Table,
};
use unstale_transport::{Lane, Spool, Topic};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Message {
    pub lane: Lane,
    pub header: Vec<u8>,
    pub body: Vec<u8>,
}

/// A message as the store can hold it. Headers and bodies are JSON, so they are text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredMessage(Lane, String, String);

impl Message {
    pub fn sweep(source: &str, table: Table, reason: &str, is_swap: bool) -> Self {
        let sweep = Sweep {
            is_swap,
            ..Sweep::new(source, table, reason)
        };
        Self {
            lane: Topic::Control.lane(0),
            header: encode(&Header::new(Kind::Sweep, source)),
            body: encode(&sweep),
        }
    }

    pub fn bytes(&self) -> usize {
        self.header.len() + self.body.len()
    }
}

impl From<&Message> for StoredMessage {
    fn from(message: &Message) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self(message.lane, text(&message.header), text(&message.body))
    }
}

impl From<StoredMessage> for Message {
    fn from(StoredMessage(lane, header, body): StoredMessage) -> Self {
        Self {
            lane,
            header: header.into(),
            body: body.into(),
        }
    }
}

/// A queue of messages in constant memory, each with a few bytes of its keeper's.
pub(crate) struct MessageSpool(Spool);

impl MessageSpool {
    pub fn new(directory: &Path) -> Self {
        Self(Spool::new(directory))
    }

    pub fn bytes(&self) -> u64 {
        self.0.bytes()
    }

    /// `note` must hold no zero byte, as JSON does not.
    pub fn push(&mut self, note: &[u8], message: &Message) -> io::Result<()> {
        let lane = message.lane.to_string();
        let parts = [note, lane.as_bytes(), &message.header, &message.body];
        self.0.push(&parts.join(&0))
    }

    pub fn pop(&mut self) -> io::Result<Option<(Vec<u8>, Message)>> {
        let Some(entry) = self.0.pop()? else {
            return Ok(None);
        };
        let mut parts = entry.splitn(4, |byte| *byte == 0);
        let [note, lane, header, body] = [(); 4].map(|()| parts.next().unwrap_or_default());
        let lane = String::from_utf8_lossy(lane).parse();
        let message = Message {
            lane: lane.map_err(|_| io::Error::other("the spool is damaged"))?,
            header: header.to_vec(),
            body: body.to_vec(),
        };
        Ok(Some((note.to_vec(), message)))
    }
}
