//! How long writes are impossible after Sentinels lose a primary. Every make has the same timeouts.

use std::thread::sleep;
use std::time::{Duration, Instant};

use unstale_tests::{Make, PATIENCE, Process, Redis, SentinelGroup};

use super::contest::COLUMNS;
use super::pinning::makes;
use crate::{Options, report};

const TRIALS: usize = 5;

type Harm = fn(&Process);

pub fn compare(options: &Options) {
    let makes = makes(options);
    let title = format!(
        "Milliseconds from losing a primary to the next write, down after {}: median (worst)",
        SentinelGroup::DOWN_AFTER_MS
    );
    report::table(&title, &COLUMNS);
    let harms: [(&str, Harm); 2] = [("Killed", Process::kill), ("Frozen", Process::freeze)];
    for (fate, harm) in harms.into_iter().filter(|(fate, _)| options.wants(fate)) {
        let mut times = [(); 3].map(|()| Vec::new());
        for _ in 0..options.scaled(TRIALS) {
            for (make, times) in makes.iter().zip(&mut times) {
                times.push(outage(make, harm).as_secs_f64() * 1000.0);
            }
        }
        let [ours, redis, valkey] = times.each_ref().map(|it| report::median(it));
        let cells = times.iter().map(|times| {
            let [median, worst] = [0.5, 1.0].map(|it| report::percentile(times, it));
            format!("{} ({})", report::count(median), report::count(worst))
        });
        report::row(fate, cells.chain([report::ratio(redis.min(valkey), ours)]));
    }
}

/// A primary, two replicas and three Sentinels, of which the client asks one.
fn outage(make: &Make, harm: Harm) -> Duration {
    let makes = vec![make.clone(); 3];
    let group = SentinelGroup::of(&makes, &makes, "", None);
    let old = group.primary();
    let takes_write =
        |it: &Redis| it.port() != old.port() && it.try_query::<()>(&["SET", "a", "1"]).is_ok();
    // Anywhere between two pings.
    sleep(Duration::from_millis(fastrand::u64(500..1500)));
    let began = Instant::now();
    harm(old);
    while !takes_write(group.primary()) {
        assert!(began.elapsed() < PATIENCE, "no failover");
        sleep(Duration::from_millis(10));
    }
    began.elapsed()
}
