//! Tells MONITOR, SLOWLOG and LATENCY of each command. For a quick one, that comes to a few loads.

use std::time::Duration;

use super::context::{Context, Origin};
use super::spec::{ADMIN, Command, FAST, SKIP_MONITOR, SKIP_SLOWLOG};
use crate::diagnostics::latency::Sample;
use crate::diagnostics::redacted;
use crate::stats::Counter;

impl Context<'_> {
    /// Runs after every command, nested ones included, while its locks are still held.
    #[inline(always)]
    pub(super) fn observe(&self, command: &'static Command, argv: &[&[u8]], took: Duration) {
        if took >= Duration::from_micros(1) || self.config.slowlog_log_slower_than_us == 0 {
            self.record_duration(command, argv, took);
        }
        if self.server.diagnostics.monitors.any()
            && !command.flags.intersects(ADMIN | SKIP_MONITOR)
            && self.origin != Origin::Wakeup
        {
            self.announce(command.name, argv);
        }
    }

    /// Shows a command to the monitors.
    #[inline(never)]
    pub fn announce(&self, name: &str, argv: &[&[u8]]) {
        let monitors = &self.server.diagnostics.monitors;
        if monitors.any() {
            let source = match self.origin {
                Origin::Script => "lua",
                _ => &self.client.peer.endpoints.remote,
            };
            monitors.show(
                self.clock_ns / 1000,
                self.db.index(),
                source,
                redacted(name, argv),
            );
        }
    }

    #[inline(never)]
    fn record_duration(&self, command: &Command, argv: &[&[u8]], took: Duration) {
        // A command that has just blocked is recorded when it is answered.
        if self.client.blocked.is_some() {
            return;
        }
        let config = &self.config;
        let diagnostics = &self.server.diagnostics;
        let micros = took.as_micros() as i64;
        let unix_secs = self.db.now() / 1000;
        if let Some(bucket) = micros.checked_ilog2().filter(|_| config.latency_tracking) {
            self.counters
                .add(Counter::of_duration(command.id, bucket as usize), 1);
        }
        if (0..=micros).contains(&config.slowlog_log_slower_than_us)
            && !command.flags.contains(SKIP_SLOWLOG)
        {
            let mut log = diagnostics.slowlog.lock();
            log.add(
                redacted(command.name, argv),
                &self.client.peer,
                unix_secs,
                took,
            );
            log.entries.truncate(config.slowlog_max_len);
        }
        let millis = micros / 1000;
        if (1..=millis as u64).contains(&config.latency_monitor_threshold_ms) {
            let event = match command.flags.contains(FAST) {
                true => "fast-command",
                false => "command",
            };
            let mut spikes = diagnostics.spikes.lock();
            spikes
                .entry(event)
                .or_default()
                .add(Sample { unix_secs, millis });
        }
    }
}
