//! What operators look at to see how commands run: SLOWLOG, LATENCY and MONITOR.

pub mod latency;
mod monitor;
mod redaction;
pub mod slowlog;

use parking_lot::Mutex;

pub use redaction::redacted;

#[derive(Default)]
pub struct Diagnostics {
    pub slowlog: Mutex<slowlog::SlowLog>,
    pub spikes: Mutex<latency::Spikes>,
    pub monitors: monitor::Monitors,
}
