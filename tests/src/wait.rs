//! Polling for a condition, with a deadline that only a real failure reaches.

use std::time::{Duration, Instant};

/// How long anything may take on a small, overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Pauses that grow with the time already waited, so that long waits cost little CPU.
struct Pacing {
    start: Instant,
    limit: Duration,
}

impl Pacing {
    fn new(limit: Duration) -> Self {
        let start = Instant::now();
        Self { start, limit }
    }

    #[track_caller]
    fn pause(&self, what: &str) -> Duration {
        let (waited, limit) = (self.start.elapsed(), self.limit);
        assert!(waited < limit, "waited {limit:?} in vain for {what}");
        (waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(100))
    }
}

/// Polls until `attempt` gives a value, and panics after `limit`.
#[track_caller]
pub fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Option<T>,
) -> T {
    let pacing = Pacing::new(limit);
    loop {
        match attempt() {
            Some(value) => return value,
            None => std::thread::sleep(pacing.pause(what)),
        }
    }
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    eventually_within(PATIENCE, what, attempt)
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// Waits for the effect of an order that may be refused or may lapse, such as one to fail over.
/// `order` says whether it was accepted. It is repeated at once if not, and after `lapse` if so.
#[track_caller]
pub fn order_until(
    what: &str,
    lapse: Duration,
    mut order: impl FnMut() -> bool,
    mut condition: impl FnMut() -> bool,
) {
    let mut accepted = None::<Instant>;
    wait_until(what, || {
        let holds = condition();
        if !holds && accepted.is_none_or(|then| then.elapsed() > lapse) {
            accepted = order().then(Instant::now);
        }
        holds
    });
}

/// [`eventually`], letting the caller's other tasks run meanwhile.
pub async fn eventually_async<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let pacing = Pacing::new(PATIENCE);
    loop {
        match attempt().await {
            Some(value) => return value,
            None => tokio::time::sleep(pacing.pause(what)).await,
        }
    }
}
