//! How long commands take.
//!
//! Reading the clock costs as much as a GET does, and stalls the loads that a batch has in flight.
//! So neighbouring commands that cannot be slow share one reading, and split the time evenly.

use std::time::Duration;

use super::clock::{MOST_SHARERS, unix_nanos};
use super::context::{Context, Origin};
use super::spec::{BRIEF, Command, FAST};
use crate::config::Config;
use crate::stats::CommandStat;

const MOST_BRIEF_WORDS: usize = 8;
const MOST_BRIEF_BYTES: usize = 4 << 10;
/// An operator who asks to hear of anything quicker gets every command timed.
const BRIEF_MICROS: i64 = 1000;

#[inline]
fn is_curious(config: &Config) -> bool {
    (0..BRIEF_MICROS).contains(&config.slowlog_log_slower_than_us)
}

impl Context<'_> {
    /// Comes before a command, and returns whether it may share a reading.
    #[inline]
    pub(super) fn start_timing(&mut self, command: &Command, argv: &[&[u8]]) -> bool {
        let shares = command.flags.intersects(FAST | BRIEF)
            && (self.untimed.in_batch || self.origin != Origin::Client)
            && argv.len() <= MOST_BRIEF_WORDS
            && argv.iter().all(|word| word.len() <= MOST_BRIEF_BYTES)
            && !is_curious(self.config);
        // The time since a script's previous command is the script's own.
        if !shares && (self.untimed.len > 0 || self.origin == Origin::Script) {
            self.share_out_time();
        }
        shares
    }

    /// Comes after a command that began at `started_ns`. One that shares a reading took no time.
    #[inline]
    pub(super) fn stop_timing(
        &mut self,
        command: &Command,
        started_ns: i64,
        shares: bool,
        reply_bytes: usize,
    ) -> Duration {
        if shares && reply_bytes <= MOST_BRIEF_BYTES {
            self.untimed.ids[self.untimed.len] = command.id as u16;
            self.untimed.len += 1;
            if self.untimed.len == MOST_SHARERS {
                self.share_out_time();
            }
            return Duration::ZERO;
        }
        self.share_out_time();
        let took_ns = (self.clock_ns - started_ns).max(0) as u64;
        self.counters
            .add((command.id, CommandStat::Nanoseconds), took_ns);
        Duration::from_nanos(took_ns)
    }

    #[inline]
    pub(super) fn finish_timing(&mut self) {
        if self.untimed.len > 0 {
            self.share_out_time();
        }
    }

    fn share_out_time(&mut self) {
        let since_ns = std::mem::replace(&mut self.clock_ns, unix_nanos());
        let sharers = &self.untimed.ids[..std::mem::take(&mut self.untimed.len)];
        let each_ns = (self.clock_ns - since_ns).max(0) as u64 / sharers.len().max(1) as u64;
        for &id in sharers {
            self.counters
                .add((usize::from(id), CommandStat::Nanoseconds), each_ns);
        }
    }
}
