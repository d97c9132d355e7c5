//! Reads a journal in order, across segments, and says so when messages are missing.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::journal::{Journal, unless_missing};
use super::segment::{self, Segment};
use crate::Message;

pub(super) enum Step {
    Messages(Vec<Message>),
    /// The reader has skipped to the next offset that it could find.
    Gap,
    End,
}

pub(super) struct Reader {
    pub(super) journal: Arc<Journal>,
    pub(super) next: u64,
    segment: Option<Segment>,
}

impl Reader {
    pub(super) fn new(journal: Arc<Journal>, next: u64) -> Reader {
        Reader {
            journal,
            next,
            segment: None,
        }
    }

    /// Reads on, up to `end`, which must not be past the journal's end.
    pub(super) fn step(&mut self, end: u64) -> io::Result<Step> {
        while self.next < end {
            let Some(segment) = &mut self.segment else {
                if self.open_segment(end)? {
                    continue;
                }
                return Ok(Step::Gap);
            };
            let mut messages = segment.read(end)?;
            if messages.is_empty() {
                if self.leave_segment(end)? {
                    continue;
                }
                return Ok(Step::Gap);
            }
            messages.retain(|message| message.offset >= self.next);
            if let Some(last) = messages.last() {
                self.next = last.offset + 1;
                return Ok(Step::Messages(messages));
            }
        }
        Ok(Step::End)
    }

    /// Opens the segment that should hold `next`, or skips ahead and returns false.
    fn open_segment(&mut self, end: u64) -> io::Result<bool> {
        let dir = &self.journal.dir;
        let bases = segment::list(dir)?;
        if let Some(&base) = bases.iter().rfind(|&&base| base <= self.next)
            && let Some(file) = unless_missing(File::open(segment::path(dir, base)))?
        {
            self.segment = Some(Segment::new(file, base));
            return Ok(true);
        }
        let following = bases.into_iter().find(|&base| base > self.next);
        self.next = following.unwrap_or(end);
        Ok(false)
    }

    /// Moves on from a segment that gives no more. Returns false if that skips messages.
    fn leave_segment(&mut self, end: u64) -> io::Result<bool> {
        let left = self.segment.take().map_or(0, |segment| segment.base);
        let bases = segment::list(&self.journal.dir)?;
        match bases.into_iter().find(|&base| base > left) {
            Some(base) if base <= self.next => return Ok(true),
            Some(base) => self.next = base,
            None => {
                self.journal.report_damage(left);
                self.next = end.max(self.journal.refresh()?);
            }
        }
        Ok(false)
    }
}
