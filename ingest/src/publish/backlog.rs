//! The messages that must be published again once one server shows their changes.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use unstale_schemas::record::encode;

use crate::{
    binlog::position::Position,
    message::{Message, MessageSpool},
};

/// When and where something was held.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    pub batch: u64,
    pub position: Arc<Position>,
    /// By the holder's own clock.
    pub at: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Debt {
    Message(Message),
    /// Messages were lost, so every table must be swept.
    Everything,
}

pub(super) struct Backlog {
    /// Out of the spool, and not yet paid. It is `None` only when the spool is empty.
    first: Option<(Mark, Debt)>,
    spool: MessageSpool,
    /// The latest mark, which covers all the others.
    last: Option<Mark>,
    /// Tells a payer whether `first` is still what it paid.
    turn: u64,
    directory: PathBuf,
    limit_bytes: u64,
}

impl Backlog {
    pub fn new(directory: &Path, limit_bytes: u64) -> Self {
        Self {
            first: None,
            spool: MessageSpool::new(directory),
            last: None,
            turn: 0,
            directory: directory.to_owned(),
            limit_bytes,
        }
    }

    pub fn bytes(&self) -> u64 {
        let first = match &self.first {
            Some((_, Debt::Message(message))) => message.bytes() as u64,
            _ => 0,
        };
        first + self.spool.bytes()
    }

    pub fn first_mark(&self) -> Option<&Mark> {
        self.first.as_ref().map(|(mark, _)| mark)
    }

    /// The oldest debt, and the turn to give to [`Backlog::settle`].
    pub fn first_debt(&self) -> Option<(Debt, u64)> {
        self.first
            .as_ref()
            .map(|(_, debt)| (debt.clone(), self.turn))
    }

    /// After an error, everything is owed in place of the messages.
    pub fn push(&mut self, mark: &Mark, message: &Message) -> io::Result<()> {
        self.last = Some(mark.clone());
        if self.first.is_none() {
            self.first = Some((mark.clone(), Debt::Message(message.clone())));
            return Ok(());
        }
        let pushed = match self.spool.bytes() < self.limit_bytes {
            true => self.spool.push(&encode(mark), message),
            false => Err(io::Error::other("there are too many")),
        };
        pushed.inspect_err(|_| self.owe_everything(mark.clone()))
    }

    pub fn owe_everything(&mut self, mut mark: Mark) {
        mark.batch = self.first_mark().map_or(mark.batch, |first| first.batch);
        self.first = Some((mark, Debt::Everything));
        self.spool = MessageSpool::new(&self.directory);
        self.turn += 1;
    }

    /// Drops the debt that was paid. After an error, everything is owed in place of the rest.
    pub fn settle(&mut self, turn: u64) -> io::Result<()> {
        if turn != self.turn {
            return Ok(());
        }
        self.turn += 1;
        let next = self.spool.pop().and_then(|entry| {
            let read = |(note, message): (Vec<u8>, _)| {
                Ok((serde_json::from_slice(&note)?, Debt::Message(message)))
            };
            entry.map(read).transpose()
        });
        match (next, self.last.clone()) {
            (Err(error), Some(last)) => {
                self.owe_everything(last);
                return Err(error);
            }
            (next, _) => self.first = next?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use unstale_transport::Topic;

    use super::*;

    fn held(batch: u64) -> (Mark, Message) {
        let position = Position {
            offset: batch,
            ..Position::default()
        };
        let mark = Mark {
            batch,
            position: Arc::new(position),
            at: Duration::ZERO,
        };
        let message = Message {
            lane: Topic::Changes.lane(2),
            header: b"{}".to_vec(),
            body: format!("[{batch}]").into(),
        };
        (mark, message)
    }

    #[test]
    fn debts_come_back_in_order() {
        let directory = tempfile::tempdir().unwrap();
        let mut backlog = Backlog::new(directory.path(), 1 << 20);
        for (mark, message) in (0..5).map(held) {
            backlog.push(&mark, &message).unwrap();
        }
        for (mark, message) in (0..5).map(held) {
            assert_eq!(backlog.first_mark().unwrap().batch, mark.batch);
            let (debt, turn) = backlog.first_debt().unwrap();
            assert_eq!(debt, Debt::Message(message));
            backlog.settle(turn).unwrap();
        }
        assert!(backlog.first_debt().is_none());
    }

    #[test]
    fn a_full_backlog_owes_everything_from_its_oldest_batch_to_its_newest_position() {
        let directory = tempfile::tempdir().unwrap();
        let mut backlog = Backlog::new(directory.path(), 1);
        let mut push = |(mark, message)| backlog.push(&mark, &message).is_ok();
        assert_eq!([7, 8, 9].map(|n| push(held(n))), [true, true, false]);
        // Whoever was paying the first message meanwhile must not cancel the new debt.
        backlog.settle(0).unwrap();
        let mark = backlog.first_mark().unwrap();
        assert_eq!((mark.batch, mark.position.offset), (7, 9));
        assert_eq!(backlog.first_debt().unwrap().0, Debt::Everything);
    }
}
