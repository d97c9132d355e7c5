//! Serves a replica: a snapshot unless it can go on from the backlog, and then the stream.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};

use super::upkeep::count_good_replicas;
use crate::clients::{Marks, Peer};
use crate::config::{Address, Fsync};
use crate::effects::{Cursor, random_id};
use crate::engine::{ConfigView, Shared};
use crate::number::parse_u64;
use crate::replication::{Applicant, Piece, Replica, Request, Stage};
use crate::resp::{self, Argv, Limits, Parsed, Progress};

const SECOND: Duration = Duration::from_secs(1);
const PIECES_IN_FLIGHT: usize = 8;
const LONGEST_REPORT: usize = 1 << 10;
const LOST: &str =
    "it fell behind by more than client-output-buffer-limit, or this server's stream changed";

struct Link<'a> {
    server: &'a Shared,
    peer: &'a Peer,
    applicant: Applicant,
    reported: Notify,
}

/// Returns when the link has ended.
pub async fn feed<S>(server: &Shared, stream: &mut S, peer: &Arc<Peer>, applicant: Applicant)
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let remote = peer.endpoints.remote.rsplit_once(':').unwrap_or_default().0;
    let address = Address {
        host: applicant
            .host
            .clone()
            .unwrap_or_else(|| remote.trim_matches(['[', ']']).into()),
        port: applicant.port,
    };
    let replica = Replica {
        address: address.clone(),
        stage: Stage::AwaitingSnapshot,
        cursor: None,
        applied: 0,
        synced: None,
        heard: Instant::now(),
    };
    peer.set_flag(Marks::REPLICA, true);
    server
        .replication
        .state
        .lock()
        .replicas
        .insert(peer.id, replica);
    let link = Link {
        server,
        peer,
        applicant,
        reported: Notify::new(),
    };
    let (input, output) = tokio::io::split(stream);
    let killed = poll_fn(|_| match peer.has(Marks::KILLED) {
        true => Poll::Ready(Err(io::Error::other("it was killed"))),
        false => Poll::Pending,
    });
    let outcome = tokio::select! {
        biased;
        outcome = killed => outcome,
        outcome = link.send(output, &address) => outcome,
        outcome = link.listen(input) => outcome,
        outcome = link.watch() => outcome,
    };
    if let Err(error) = outcome {
        tracing::warn!("lost the replica {address}: {error}");
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        let mut state = self.server.replication.state.lock();
        state.replicas.remove(&self.peer.id);
        state.transfers.retain(|transfer| !transfer.is_closed());
        count_good_replicas(self.server, &state, &self.server.config());
    }
}

async fn write(output: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    output.write_all(bytes).await?;
    output.flush().await
}

impl Link<'_> {
    fn update<T>(&self, change: impl FnOnce(&mut Replica) -> T) -> T {
        let mut state = self.server.replication.state.lock();
        let replica = state.replicas.get_mut(&self.peer.id);
        let outcome = change(replica.expect("it is listed while its link lasts"));
        count_good_replicas(self.server, &state, &self.server.config());
        outcome
    }

    fn reach(&self, stage: Stage, cursor: &Cursor) {
        self.update(|replica| {
            replica.stage = stage;
            replica.cursor = Some(cursor.clone());
            replica.heard = Instant::now();
        });
    }

    /// Gives the stream's id too.
    fn resume(&self) -> Option<(String, Cursor)> {
        let Some(Request::Psync(Some((id, offset)))) = &self.applicant.request else {
            return None;
        };
        let resumed = self.server.keyspace.effects.history(|history| {
            let cursor = history.resume(id, *offset)?;
            Some((history.id().to_owned(), cursor))
        });
        let mut state = self.server.replication.state.lock();
        match resumed {
            Some(_) => state.partial_syncs += 1,
            None => state.refused_partial_syncs += 1,
        }
        resumed
    }

    async fn send(&self, mut output: impl AsyncWrite + Unpin, address: &Address) -> io::Result<()> {
        let cursor = if let Some((id, cursor)) = self.resume() {
            tracing::info!("the replica {address} goes on from the backlog");
            write(&mut output, format!("+CONTINUE {id}\r\n").as_bytes()).await?;
            cursor
        } else {
            tracing::info!("the replica {address} gets a snapshot");
            let cursor = self.send_snapshot(&mut output).await?;
            if self.applicant.wants_only_snapshot {
                return Ok(());
            }
            // Until it has answered, it might take the stream for more of the snapshot.
            if self.applicant.takes_marker {
                self.reported.notified().await;
            }
            cursor
        };
        match self.applicant.request {
            Some(Request::Sync) => self.reach(Stage::Listening, &cursor),
            _ => self.reach(Stage::Online, &cursor),
        }
        self.server.replication.acknowledged();
        self.send_stream(&mut output, &cursor).await
    }

    /// Waits for the next piece, and meanwhile shows a replica that has had none that the link lives.
    async fn next_piece(
        &self,
        pieces: &mut mpsc::Receiver<Piece>,
        output: &mut (impl AsyncWrite + Unpin),
        has_begun: bool,
    ) -> io::Result<Piece> {
        loop {
            let piece = tokio::time::timeout(SECOND, pieces.recv()).await;
            self.update(|replica| replica.heard = Instant::now());
            match piece {
                Ok(piece) => return piece.ok_or(io::Error::other("its snapshot was called off")),
                Err(_) if has_begun => {}
                Err(_) => write(output, b"\n").await?,
            }
        }
    }

    async fn send_snapshot(&self, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<Cursor> {
        let (sender, mut pieces) = mpsc::channel(PIECES_IN_FLIGHT);
        {
            let mut state = self.server.replication.state.lock();
            state.transfers.push(sender);
            state.full_syncs += 1;
        }
        self.server.persistence.snapshots.ring();
        let Piece::Start(position, cursor) = self.next_piece(&mut pieces, output, false).await?
        else {
            unreachable!("a snapshot starts with its position");
        };
        self.reach(Stage::Loading, &cursor);
        if let Some(Request::Psync(_)) = self.applicant.request {
            let line = format!("+FULLRESYNC {} {}\r\n", position.id, position.offset);
            write(output, line.as_bytes()).await?;
        }
        if self.applicant.takes_marker {
            let marker = random_id();
            write(output, format!("$EOF:{marker}\r\n").as_bytes()).await?;
            while let Piece::Bytes(bytes) = self.next_piece(&mut pieces, output, true).await? {
                output.write_all(&bytes).await?;
            }
            return write(output, marker.as_bytes()).await.map(|()| cursor);
        }
        // It must be told the length first, which only a file can give without holding it all in memory.
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(&self.server.config().dir)?);
        while let Piece::Bytes(bytes) = self.next_piece(&mut pieces, output, false).await? {
            write(&mut file, &bytes).await?;
        }
        let header = format!("${}\r\n", file.stream_position().await?);
        write(output, header.as_bytes()).await?;
        file.rewind().await?;
        let mut bytes = Vec::with_capacity(256 << 10);
        while file.read_buf(&mut bytes).await? > 0 {
            write(output, &bytes).await?;
            self.reach(Stage::Loading, &cursor);
            bytes.clear();
        }
        Ok(cursor)
    }

    async fn send_stream(
        &self,
        output: &mut (impl AsyncWrite + Unpin),
        cursor: &Cursor,
    ) -> io::Result<()> {
        let server = self.server;
        let effects = &self.server.keyspace.effects;
        let mut bytes = Vec::new();
        let mut config = ConfigView::new(server);
        loop {
            let read = poll_fn(|task| {
                effects.history(|it| it.poll_read(cursor, &mut bytes, task.waker()))
            });
            if !read.await {
                return Err(io::Error::other(LOST));
            }
            // With `always`, a replica has nothing that a crash could take from this server.
            config.refresh(server);
            if config.appendfsync == Fsync::Always {
                server.commit(&config, effects.file_end());
            }
            write(output, &bytes).await?;
            bytes.clear();
            server.meter.publish();
            // What the other clients of this thread write meanwhile goes in one piece.
            tokio::task::yield_now().await;
        }
    }

    async fn listen(&self, mut input: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(LONGEST_REPORT);
        while input.read_buf(&mut bytes).await? > 0 {
            while let Some(length) = self.take_report(&bytes)? {
                bytes.drain(..length);
            }
            if bytes.len() >= LONGEST_REPORT {
                return Err(io::Error::other("it sent more than an acknowledgement"));
            }
            self.server.replication.acknowledged();
        }
        Err(io::Error::other("it closed the connection"))
    }

    /// Reads `REPLCONF ACK offset [FACK offset]`, and returns its length. Anything else is a sign of life.
    fn take_report(&self, bytes: &[u8]) -> io::Result<Option<usize>> {
        let limits = Limits {
            argument_bytes: LONGEST_REPORT,
            authenticated: true,
        };
        let mut argv = Argv::new();
        let length = match resp::parse(bytes, Progress::default(), limits, &mut argv) {
            Ok(Parsed::Array(length) | Parsed::Inline(length, _)) => length,
            Ok(Parsed::Incomplete(_)) => return Ok(None),
            Err(error) => return Err(io::Error::other(error)),
        };
        let offset = |at: usize, name: &[u8]| {
            argv.get(at)
                .filter(|word| word.eq_ignore_ascii_case(name))?;
            parse_u64(argv.get(at + 1)?)
        };
        self.update(|replica| {
            replica.heard = Instant::now();
            if let Some(applied) = offset(1, b"ack") {
                replica.applied = replica.applied.max(applied);
                replica.synced = offset(3, b"fack");
                self.reported.notify_one();
            }
        });
        Ok(Some(length))
    }

    /// Ends a link that has gone silent or fallen too far behind.
    async fn watch(&self) -> io::Result<()> {
        let mut over_soft_limit_secs = 0;
        loop {
            tokio::time::sleep(SECOND).await;
            let config = self.server.config();
            let (stage, heard, cursor) = self.update(|it| (it.stage, it.heard, it.cursor.clone()));
            if stage != Stage::Listening && heard.elapsed().as_secs() > config.repl_timeout_secs {
                return Err(io::Error::other(
                    "it was silent for longer than repl-timeout",
                ));
            }
            let Some(cursor) = cursor else { continue };
            let unread = self
                .server
                .keyspace
                .effects
                .history(|it| it.unread_bytes(&cursor));
            let limit = config.client_output_buffer_limit.replica;
            let allowed = limit.soft_bytes.max(config.repl_backlog_size) as u64;
            let is_over = limit.soft_bytes > 0 && unread > Some(allowed);
            over_soft_limit_secs = if is_over { over_soft_limit_secs + 1 } else { 0 };
            if unread.is_none() || is_over && over_soft_limit_secs > limit.soft_secs {
                return Err(io::Error::other(LOST));
            }
        }
    }
}
