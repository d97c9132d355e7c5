//! The log on local files, for running without a broker.
//!
//! One process runs the pipeline on it, while operator commands read and append beside it.

mod directory;
mod journal;
mod marks;
mod reader;
mod segment;
mod store;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;

pub use directory::DirectoryLock;
use journal::{Journal, Retention};
use reader::{Reader, Step};
pub(crate) use store::LocalStore;

use crate::blocking::blocking;
use crate::lane::new_log_id;
use crate::{Error, Event, Lane, Message, Result, Topic};

/// How soon another process's writes are seen. This process's own are seen at once.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const LOOKS_PER_TRIM: u32 = 4;
const RETENTION: Retention = Retention {
    age: Duration::from_secs(3600),
    bytes: 1 << 30,
};

pub(crate) struct LocalLog {
    pub(crate) id: String,
    pub(crate) store: Arc<LocalStore>,
    journals: BTreeMap<Topic, Arc<Journal>>,
}

impl LocalLog {
    /// Opens the log, making and repairing it as needed.
    pub(crate) async fn create(dir: &Path) -> Result<Arc<LocalLog>> {
        let dir = dir.to_owned();
        let log = blocking(move || {
            directory::create(&dir)?;
            let known = directory::read_id(&dir)?;
            let mut log = LocalLog::open(&dir, Journal::create, known.clone().unwrap_or_default())?;
            if known.is_none() {
                directory::write_id(&dir, &new_log_id()).map_err(Error::files(&dir))?;
                log.id = directory::read_id(&dir)?.ok_or(Error::Damaged(dir))?;
            }
            Ok::<_, Error>(log)
        });
        Ok(log.await?.watched(true))
    }

    /// Opens the log if there is one, and changes nothing.
    pub(crate) async fn attach(dir: &Path) -> Result<Option<Arc<LocalLog>>> {
        let dir = dir.to_owned();
        let log = blocking(move || {
            let id = directory::read_id(&dir)?;
            id.map(|id| LocalLog::open(&dir, Journal::open, id))
                .transpose()
        });
        Ok(log.await?.map(|log| log.watched(false)))
    }

    fn open(dir: &Path, open: fn(&Path) -> io::Result<Journal>, id: String) -> Result<LocalLog> {
        let journal = |name| {
            let path = dir.join(name);
            open(&path).map_err(Error::files(&path))
        };
        let mut journals = BTreeMap::new();
        for topic in Topic::ALL {
            journals.insert(topic, Arc::new(journal(topic.name())?));
        }
        Ok(LocalLog {
            id,
            store: Arc::new(LocalStore::open(journal("store")?)?),
            journals,
        })
    }

    fn watched(self, trims: bool) -> Arc<LocalLog> {
        let log = Arc::new(self);
        tokio::spawn(look_after(Arc::downgrade(&log), trims));
        log
    }

    fn look(&self, trim: bool) -> Result<()> {
        for journal in self.journals.values() {
            journal.refresh().map_err(Error::files(&journal.dir))?;
            if trim {
                let trimmed = journal.trim(&RETENTION);
                trimmed.map_err(Error::files(&journal.dir))?;
            }
        }
        self.store.catch_up()
    }

    pub(crate) async fn append(&self, topic: Topic, header: &[u8], body: &[u8]) -> Result<()> {
        let journal = &self.journals[&topic];
        // The write only reaches the page cache, which takes less time than a hop to a thread.
        let try_append = || match journal.try_writer()? {
            Some(mut writer) => writer.append(header, body).map(|()| true),
            None => Ok(false),
        };
        tokio::task::coop::consume_budget().await;
        while !try_append().map_err(Error::files(&journal.dir))? {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    pub(crate) async fn flush(&self) -> Result<BTreeMap<Lane, u64>> {
        let journals = self.journals.clone();
        blocking(move || {
            let mut ends = BTreeMap::new();
            for (topic, journal) in journals {
                let end = journal.sync().map_err(Error::files(&journal.dir))?;
                if end > 0 {
                    ends.insert(topic.lane(0), end);
                }
            }
            Ok(ends)
        })
        .await
    }

    pub(crate) fn bounds(&self, topic: Topic) -> Result<Range<u64>> {
        let journal = &self.journals[&topic];
        journal.bounds().map_err(Error::files(&journal.dir))
    }

    pub(crate) fn committed(&self, topic: Topic) -> Result<Option<u64>> {
        let journal = &self.journals[&topic];
        journal.committed().map_err(Error::files(&journal.dir))
    }

    pub(crate) fn subscribe(self: &Arc<Self>, topic: Topic) -> Result<LocalSubscription> {
        let journal = self.journals[&topic].clone();
        let start = self.committed(topic)?.unwrap_or(0);
        Ok(LocalSubscription {
            _watched: self.clone(),
            assigned: false,
            end: journal.end.subscribe(),
            reader: Reader::new(journal, start),
        })
    }

    pub(crate) fn read(&self, topic: Topic, offsets: Range<u64>) -> LocalCursor {
        LocalCursor {
            lane: topic.lane(0),
            end: offsets.end,
            reader: Reader::new(self.journals[&topic].clone(), offsets.start),
        }
    }
}

/// Notices other processes' writes and applies retention, for as long as the log is in use.
async fn look_after(log: Weak<LocalLog>, trims: bool) {
    let mut failing = false;
    for look in (1..=LOOKS_PER_TRIM).cycle() {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let Some(log) = log.upgrade() else { return };
        let outcome = blocking(move || log.look(trims && look == LOOKS_PER_TRIM)).await;
        if let Err(error) = &outcome
            && !failing
        {
            warn!("{error}");
        }
        failing = outcome.is_err();
    }
}

pub(crate) struct LocalSubscription {
    _watched: Arc<LocalLog>,
    assigned: bool,
    end: watch::Receiver<u64>,
    reader: Reader,
}

impl LocalSubscription {
    pub(crate) async fn next(&mut self) -> Result<Event> {
        if !std::mem::replace(&mut self.assigned, true) {
            return Ok(Event::Assigned(vec![(0, self.reader.next)]));
        }
        loop {
            tokio::task::coop::consume_budget().await;
            let end = *self.end.borrow_and_update();
            let step = self.reader.step(end);
            match step.map_err(Error::files(&self.reader.journal.dir))? {
                Step::Messages(messages) => return Ok(Event::Messages(0, messages)),
                Step::Gap => {
                    return Ok(Event::Gap {
                        partition: 0,
                        resumes_at: self.reader.next,
                    });
                }
                // The sender is in the journal, which the reader keeps alive.
                Step::End => drop(self.end.changed().await),
            }
        }
    }

    pub(crate) fn commit(&self, next: u64) {
        let journal = &self.reader.journal;
        if let Err(error) = journal.commit(next.min(self.reader.next)) {
            warn!(dir = ?journal.dir, %error, "cannot record progress; a restart will repeat work");
        }
    }
}

pub(crate) struct LocalCursor {
    lane: Lane,
    end: u64,
    reader: Reader,
}

impl LocalCursor {
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Message>>> {
        tokio::task::coop::consume_budget().await;
        let offset = self.reader.next;
        let step = self.reader.step(self.end);
        match step.map_err(Error::files(&self.reader.journal.dir))? {
            Step::Messages(messages) => Ok(Some(messages)),
            Step::End => Ok(None),
            Step::Gap => Err(Error::Gone {
                lane: self.lane,
                offset,
            }),
        }
    }
}
