//! Replaces a replica's data with its primary's snapshot.
//!
//! An empty replica loads straight from the socket. One that has data keeps it, and serves it, until
//! all of the snapshot is in a file.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::clients::Marks;
use crate::effects::Position;
use crate::engine::{Context, Halt};
use crate::outgoing::Outgoing;
use crate::rdb::Decoder;
use crate::standing::Condition;
use crate::storage;

const MARKER_BYTES: usize = 40;
const SIGN_OF_LIFE: Duration = Duration::from_millis(500);

/// How the end of the snapshot is known.
enum Ending {
    Length(u64),
    Marker([u8; MARKER_BYTES]),
}

/// Reads a snapshot, and shows the primary that the replica lives.
struct Source<'a> {
    link: &'a mut Outgoing,
    spooled: Option<File>,
    left: u64,
    signed: Instant,
}

impl Source<'_> {
    fn sign(&mut self) -> io::Result<()> {
        if self.signed.elapsed() >= SIGN_OF_LIFE {
            self.signed = Instant::now();
            self.link.write(b"\n")?;
        }
        Ok(())
    }

    fn spool(&mut self, mut file: File, ending: &Ending) -> io::Result<()> {
        let mut tail = Vec::new();
        while self.left > 0 && !matches!(ending, Ending::Marker(marker) if tail == marker) {
            self.sign()?;
            let bytes = self.link.stream.fill_buf()?;
            let count = (bytes.len() as u64).min(self.left) as usize;
            if count == 0 {
                return Err(io::Error::other("the connection ended in the snapshot"));
            }
            file.write_all(&bytes[..count])?;
            tail.extend_from_slice(&bytes[count.saturating_sub(MARKER_BYTES)..count]);
            tail.drain(..tail.len().saturating_sub(MARKER_BYTES));
            self.link.stream.consume(count);
            self.left -= count as u64;
        }
        self.spooled.insert(file).rewind()
    }
}

impl Read for Source<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let signed = self.sign();
        if let Some(file) = &mut self.spooled {
            // With the old data gone, the load must end well even if the primary does not.
            return file.read(out);
        }
        let count = signed.and_then(|()| self.link.stream.by_ref().take(self.left).read(out))?;
        self.left -= count as u64;
        Ok(count)
    }
}

fn read_ending(link: &mut Outgoing) -> io::Result<Ending> {
    let line = link.line()?;
    let ending = match line.strip_prefix("$EOF:") {
        Some(marker) => marker.as_bytes().try_into().ok().map(Ending::Marker),
        None => line
            .strip_prefix('$')
            .and_then(|it| it.parse().ok())
            .map(Ending::Length),
    };
    ending.ok_or_else(|| io::Error::other(format!("it sends {line:?} in place of a snapshot")))
}

fn spool_file(dir: &Path) -> io::Result<File> {
    tempfile::tempfile_in(dir).map_err(|error| {
        let dir = dir.display();
        io::Error::other(format!("cannot keep its snapshot in {dir}: {error}"))
    })
}

/// Enters exclusive mode, in which the role cannot change, unless it has already.
pub(super) fn enter(cx: &mut Context) -> io::Result<()> {
    if cx.enter_exclusive_mode() && !cx.client.peer.has(Marks::KILLED) {
        return Ok(());
    }
    cx.db.unlock();
    Err(io::Error::other(Halt::Dismissed))
}

/// `position` is that of the snapshot, but for its database.
pub(super) fn resync(cx: &mut Context, link: &mut Outgoing, position: Position) -> io::Result<()> {
    let server = cx.server;
    let ending = read_ending(link)?;
    let mut source = Source {
        link,
        spooled: None,
        left: match ending {
            Ending::Length(length) => length,
            Ending::Marker(_) => u64::MAX,
        },
        signed: Instant::now(),
    };
    enter(cx)?;
    if cx.db.keys_in_all_databases() > 0 {
        cx.db.unlock();
        source.spool(spool_file(&cx.config.dir)?, &ending)?;
        enter(cx)?;
    }
    let appender = &server.persistence.appender;
    let effects = &server.keyspace.effects;
    server.standing.set(Condition::SYNCING, true);
    effects.forget_stream();
    appender.start_over(effects, appender.status().directory);
    storage::clear(cx);
    cx.db.end_unit();
    cx.db.unlock();

    let outcome = load(cx, source, &ending);
    if server.stopping.is_cancelled() || !cx.enter_exclusive_mode() {
        return Err(io::Error::other(Halt::Dismissed));
    }
    match outcome {
        Ok(db) => {
            effects.history(|history| history.adopt(Position { db, ..position }));
            cx.db.select(db);
            storage::request_save(server, cx.config);
        }
        Err(_) => storage::clear(cx),
    }
    cx.db.end_unit();
    server.standing.set(Condition::SYNCING, false);
    cx.db.unlock();
    server.persistence.snapshots.ring();
    outcome.map(drop)
}

/// Returns the database that is selected in the stream that follows.
fn load(cx: &mut Context, source: Source, ending: &Ending) -> io::Result<usize> {
    let server = cx.server;
    let mut decoder = Decoder::new(source, cx.config.limits());
    let go_on = || match server.stopping.is_cancelled() {
        true => Err(Halt::Dismissed.to_string()),
        false => Ok(()),
    };
    let outcome = storage::load_snapshot(cx, &mut decoder, go_on).and_then(|position| {
        let is_whole = match ending {
            Ending::Length(length) => decoder.offset() == *length,
            Ending::Marker(marker) => decoder.trailer().is_ok_and(|found| found == *marker),
        };
        let db = position.map_or(0, |position| position.db);
        is_whole
            .then_some(db)
            .ok_or_else(|| "it does not end as was announced".to_owned())
    });
    let offset = decoder.offset();
    outcome
        .map_err(|problem| io::Error::other(format!("its snapshot, at byte {offset}: {problem}")))
}
