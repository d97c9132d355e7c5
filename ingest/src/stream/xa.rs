//! XA transactions. Their rows are logged at PREPARE and can be read only after COMMIT, which may
//! come days later, so their messages wait here.

use std::{collections::BTreeMap, io, path::PathBuf};

use crate::{
    binlog::xid::Xid,
    message::{Message, MessageSpool, StoredMessage},
};

/// A transaction with more than this waits on disk, and sweeps if the reader restarts meanwhile.
const STORED_BYTES: usize = 128 << 10;

pub(super) struct XaTransactions {
    /// The one whose rows are being read.
    open: Option<Withheld>,
    prepared: BTreeMap<Xid, Withheld>,
    spool_dir: PathBuf,
}

#[derive(Default)]
pub(super) struct Withheld {
    first: Vec<Message>,
    bytes: usize,
    rest: Option<MessageSpool>,
    is_damaged: bool,
}

impl XaTransactions {
    pub fn new(stored: Vec<(Xid, Vec<StoredMessage>)>, spool_dir: PathBuf) -> Self {
        let restore = |(xid, messages): (Xid, Vec<StoredMessage>)| {
            let first: Vec<Message> = messages.into_iter().map(Message::from).collect();
            let withheld = Withheld {
                bytes: first.iter().map(Message::bytes).sum(),
                first,
                ..Withheld::default()
            };
            (xid, withheld)
        };
        Self {
            open: None,
            prepared: stored.into_iter().map(restore).collect(),
            spool_dir,
        }
    }

    /// As many prepared transactions as fit in `room` bytes of a checkpoint.
    pub fn stored(&self, mut room: usize) -> Vec<(Xid, Vec<StoredMessage>)> {
        const XID_BYTES: usize = 600;
        let mut stored = Vec::new();
        for (xid, withheld) in &self.prepared {
            // Quoting JSON as text can double it.
            if let Some(left) = room.checked_sub(XID_BYTES + 2 * withheld.bytes)
                && withheld.rest.is_none()
            {
                room = left;
                stored.push((xid.clone(), withheld.first.iter().map(Into::into).collect()));
            }
        }
        stored
    }

    pub fn start(&mut self) {
        self.open = Some(Withheld::default());
    }

    /// Keeps the messages if an XA transaction is being read, and otherwise leaves them.
    pub fn withhold(&mut self, messages: &mut Vec<Message>) {
        let Some(open) = &mut self.open else {
            return;
        };
        for message in messages.drain(..) {
            open.bytes += message.bytes();
            if open.bytes <= STORED_BYTES {
                open.first.push(message);
            } else {
                let rest = open
                    .rest
                    .get_or_insert_with(|| MessageSpool::new(&self.spool_dir));
                open.is_damaged |= rest.push(&[], &message).is_err();
            }
        }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn take_open(&mut self) -> Option<Withheld> {
        self.open.take()
    }

    pub fn prepare(&mut self, xid: Xid) {
        self.prepared
            .extend(self.open.take().map(|open| (xid, open)));
    }

    pub fn take_prepared(&mut self, xid: &Xid) -> Option<Withheld> {
        self.prepared.remove(xid)
    }
}

impl Withheld {
    /// The next few messages. An error means that some are lost.
    pub fn take(&mut self) -> io::Result<Option<Vec<Message>>> {
        if self.is_damaged {
            return Err(io::Error::other("the disk did not take them"));
        }
        if !self.first.is_empty() {
            return Ok(Some(std::mem::take(&mut self.first)));
        }
        let next = self.rest.as_mut().map_or(Ok(None), MessageSpool::pop)?;
        Ok(next.map(|(_, message)| vec![message]))
    }
}
