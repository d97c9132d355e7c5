//! Which snapshots are wanted, and how the latest went.

use std::time::{Duration, Instant, SystemTime};

const FIRST_RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Job {
    pub is_wanted: bool,
    pub started: Option<Instant>,
    pub took: Option<Duration>,
    pub successes: u64,
    /// When it last failed, and how often in a row.
    failed: Option<(Instant, u32)>,
}

impl Job {
    pub fn is_under_way(&self) -> bool {
        self.is_wanted || self.started.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.failed.is_some()
    }

    /// Whether a failure lies far enough back. The wait doubles with each, up to `most_doublings` times.
    pub fn has_rested(&self, most_doublings: u32) -> bool {
        self.failed.is_none_or(|(at, count)| {
            at.elapsed() >= FIRST_RETRY * (1 << (count - 1).min(most_doublings))
        })
    }

    pub fn begin(&mut self) {
        self.is_wanted = false;
        self.started = Some(Instant::now());
    }

    pub fn end(&mut self) {
        self.took = self.started.take().map(|started| started.elapsed());
    }

    pub fn count(&mut self, succeeded: bool) {
        let failures = self.failed.map_or(0, |(_, count)| count) + 1;
        self.failed = (!succeeded).then(|| (Instant::now(), failures));
        self.successes += u64::from(succeeded);
    }
}

pub struct Schedule {
    pub save: Job,
    pub rewrite: Job,
    /// A snapshot is being taken for replicas.
    pub is_transferring: bool,
    /// Numbers the saves by the moments that they show.
    pub saves_begun: u64,
    pub last_save: SystemTime,
    /// The count of changes that the file on disk includes.
    pub saved_changes: u64,
    /// SHUTDOWN has done whatever saving was asked for.
    pub skips_last_save: bool,
    pub skips_replicas: bool,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            save: Job::default(),
            rewrite: Job::default(),
            is_transferring: false,
            saves_begun: 0,
            last_save: SystemTime::now(),
            saved_changes: 0,
            skips_last_save: false,
            skips_replicas: false,
        }
    }
}

impl Schedule {
    /// Whether a new job would have to wait.
    pub fn is_busy(&self) -> bool {
        self.is_transferring || self.save.is_under_way() || self.rewrite.is_under_way()
    }

    pub fn last_save_unix_secs(&self) -> u64 {
        let since_epoch = self.last_save.duration_since(SystemTime::UNIX_EPOCH);
        since_epoch.unwrap_or_default().as_secs()
    }
}
