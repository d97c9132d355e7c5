//! Moves the log of effects into the append-only file.
//!
//! Whoever is about to send a reply commits all that has been logged, so one write and one sync serve
//! every client that is waiting. A failed write is tried again. After a failed sync the system may
//! have dropped any of the file's pages, so only a rewrite from memory makes it whole again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::{Mutex, MutexGuard};

use super::manifest::Directory;
use crate::effects::{Effects, Extent};
use crate::standing::{Condition, Standing};

const LARGEST_KEPT_BYTES: usize = 1 << 20;
/// Past this, a failing file is left to a rewrite.
const MOST_UNWRITTEN_BYTES: usize = 256 << 20;

#[derive(Clone, Default)]
pub struct Status {
    /// Set while `appendonly` is on.
    pub directory: Option<Directory>,
    /// The manifest lists files that, with what is appended, hold all the data.
    pub is_whole: bool,
    /// Rises whenever logging stops, which voids a rewrite that is under way.
    pub epoch: u64,
    pub error: Option<String>,
    /// The size of all files: now, and after the latest rewrite or start.
    pub bytes: u64,
    pub first_bytes: u64,
    pub synced: Extent,
}

#[derive(Default)]
struct State {
    status: Status,
    /// The current increment, and its length.
    file: Option<(Arc<File>, u64)>,
    /// The next one, and how much of `unwritten` comes before it.
    next: Option<(File, usize)>,
    unwritten: Vec<u8>,
    written: Extent,
}

enum Failure {
    Write(io::Error),
    Sync(io::Error),
}

impl State {
    fn append(&mut self, bytes: usize) -> Result<(), Failure> {
        if let Some((file, length)) = &mut self.file {
            if let Err(error) = file.write_all_at(&self.unwritten[..bytes], *length) {
                // If this fails too, the next try or the next start deals with the remnant.
                let _ = file.set_len(*length);
                return Err(Failure::Write(error));
            }
            *length += bytes as u64;
            self.status.bytes += bytes as u64;
        }
        self.unwritten.drain(..bytes);
        Ok(())
    }

    fn sync(&self) -> Result<(), Failure> {
        let file = self.file.as_ref();
        file.map_or(Ok(()), |(file, _)| file.sync_data().map_err(Failure::Sync))
    }

    fn write_out(&mut self, effects: &Effects, syncs: bool) -> Result<(), Failure> {
        let extent = effects.drain_tail(&mut self.unwritten);
        if let Some((_, earlier)) = self.next {
            // A later file must never hold what an earlier one may still lose.
            self.append(earlier)?;
            self.sync()?;
            self.file = self.next.take().map(|(file, _)| (Arc::new(file), 0));
        }
        self.append(self.unwritten.len())?;
        self.unwritten.shrink_to(LARGEST_KEPT_BYTES);
        self.written = extent;
        let is_synced = self.status.synced.file == extent.file;
        if syncs && !is_synced {
            self.sync()?;
        }
        if syncs || is_synced {
            self.status.synced = extent;
        }
        Ok(())
    }

    fn stop_logging(&mut self, effects: &Effects) {
        effects.stop_tail();
        self.file = None;
        self.next = None;
        self.unwritten = Vec::new();
        self.status.is_whole = false;
        self.status.epoch += 1;
    }
}

pub struct Appender {
    /// May be taken with stripes held, and so never before one.
    state: Mutex<State>,
    committed: AtomicU64,
    standing: Arc<Standing>,
}

impl Appender {
    pub fn new(standing: Arc<Standing>) -> Self {
        Self {
            state: Mutex::default(),
            committed: AtomicU64::new(0),
            standing,
        }
    }

    pub fn status(&self) -> Status {
        self.state.lock().status.clone()
    }

    #[inline]
    pub fn has_committed(&self, file_end: u64) -> bool {
        self.committed.load(Acquire) >= file_end
    }

    /// Returns whether all that was logged up to `file_end` is in the file, and on disk if `syncs`.
    pub fn commit(&self, effects: &Effects, file_end: u64, syncs: bool) -> bool {
        let mut state = self.state.lock();
        if !self.has_committed(file_end) && state.status.error.is_none() {
            self.flush(&mut state, effects, syncs);
        }
        self.has_committed(file_end)
    }

    fn flush(&self, state: &mut State, effects: &Effects, syncs: bool) -> bool {
        if let Err(failure) = state.write_out(effects, syncs) {
            self.fail(state, effects, failure);
            return false;
        }
        if state.status.is_whole {
            self.set_error(state, None);
        }
        if state.status.error.is_none() {
            self.committed.store(state.written.file, Release);
        }
        true
    }

    fn fail(&self, state: &mut State, effects: &Effects, failure: Failure) {
        let (is_lost, error) = match failure {
            Failure::Write(error) => (state.unwritten.len() > MOST_UNWRITTEN_BYTES, error),
            Failure::Sync(error) => (true, error),
        };
        if is_lost {
            state.stop_logging(effects);
        }
        self.set_error(state, Some(error.to_string()));
    }

    fn set_error(&self, state: &mut State, error: Option<String>) {
        match (&state.status.error, &error) {
            (None, None) => return,
            (None, Some(error)) => tracing::error!(
                "cannot write the append-only file: {error}; writes are refused until it works again"
            ),
            (Some(_), None) => tracing::info!("writes are accepted again"),
            (Some(_), Some(_)) => {}
        }
        self.standing.set(Condition::APPEND_FAILED, error.is_some());
        state.status.error = error;
    }

    /// Writes what no client is waiting for, or what has failed before. Returns whether that worked.
    pub fn write(&self, effects: &Effects, syncs: bool) -> bool {
        self.flush(&mut self.state.lock(), effects, syncs)
    }

    /// Like a write that syncs, but others can go on writing meanwhile.
    pub fn sync_aside(&self, effects: &Effects) -> bool {
        let mut state = self.state.lock();
        let extent = state.written;
        let epoch = state.status.epoch;
        let file = state.file.clone();
        let Some((file, _)) = file.filter(|_| state.status.synced.file != extent.file) else {
            return true;
        };
        let outcome = MutexGuard::unlocked(&mut state, || file.sync_data());
        match outcome {
            _ if state.status.epoch != epoch => return false,
            Ok(()) if state.status.synced.file < extent.file => state.status.synced = extent,
            Ok(()) => {}
            Err(error) => self.fail(&mut state, effects, Failure::Sync(error)),
        }
        state.status.epoch == epoch
    }

    /// Leaves the present files complete, and logs nothing more until a rewrite into `directory`.
    pub fn start_over(&self, effects: &Effects, directory: Option<Directory>) {
        let mut state = self.state.lock();
        self.flush(&mut state, effects, true);
        state.stop_logging(effects);
        state.status.directory = directory;
        self.set_error(&mut state, None);
        self.committed.store(effects.file_end(), Release);
    }

    /// Sends later effects to `file`, after its first `length` bytes. Needs exclusive mode.
    pub fn cut(&self, effects: &Effects, epoch: u64, file: File, length: u64) {
        let state = &mut *self.state.lock();
        if state.status.epoch == epoch && state.status.directory.is_some() {
            effects.drain_tail(&mut state.unwritten);
            effects.start_tail();
            match state.file {
                Some(_) => state.next = Some((file, state.unwritten.len())),
                None => state.file = Some((Arc::new(file), length)),
            }
        }
    }

    /// Says that the manifest now lists the current increment, after `earlier_bytes` in other files.
    pub fn declare_whole(&self, effects: &Effects, epoch: u64, earlier_bytes: u64) {
        let state = &mut *self.state.lock();
        if let Some((_, length)) = state.file.as_ref().filter(|_| state.status.epoch == epoch) {
            let bytes = earlier_bytes + length;
            (state.status.bytes, state.status.first_bytes) = (bytes, bytes);
            state.status.is_whole = true;
            self.flush(state, effects, true);
        }
    }

    /// Follows a failed rewrite. If there were no whole files before it, writes are refused.
    pub fn give_up(&self, effects: &Effects, epoch: u64, error: String) {
        let mut state = self.state.lock();
        let status = &state.status;
        if status.epoch == epoch && status.directory.is_some() && !status.is_whole {
            state.stop_logging(effects);
            self.set_error(&mut state, Some(error));
        }
    }
}
