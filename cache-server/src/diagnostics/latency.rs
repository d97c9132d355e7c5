//! The history of commands that ran for longer than `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};

const SAMPLES_KEPT: usize = 160;

/// The worst spike within one second.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub unix_secs: i64,
    pub millis: i64,
}

#[derive(Default)]
pub struct History {
    /// The oldest first.
    pub samples: VecDeque<Sample>,
    /// Of all time, not only of the samples kept.
    pub worst_millis: i64,
}

/// By the name of the event.
pub type Spikes = BTreeMap<&'static str, History>;

impl History {
    pub fn add(&mut self, sample: Sample) {
        self.worst_millis = self.worst_millis.max(sample.millis);
        match self.samples.back_mut() {
            Some(last) if last.unix_secs == sample.unix_secs => {
                last.millis = last.millis.max(sample.millis);
            }
            _ => self.samples.push_back(sample),
        }
        if self.samples.len() > SAMPLES_KEPT {
            self.samples.pop_front();
        }
    }
}
