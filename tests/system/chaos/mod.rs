//! Every part is killed and frozen under an application's reads and writes. Once the pipeline
//! says that it has caught up, no cached value may differ from MySQL, and no other key be gone.
//!
//! `UNSTALE_CHAOS_FAULTS` lengthens the run, `UNSTALE_CHAOS_SEED` varies it, and
//! `UNSTALE_CHAOS_BINARY` names another build to put through it.

mod caches;
mod faults;
mod stage;
mod workload;

use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;
use unstale_tests::Kafka;

use self::caches::Shape;
use self::faults::{Dealer, Harm, Step, Target};
use self::stage::Stage;

/// How old a value may be when it is stored, and still be invalidated.
const W: Duration = Duration::from_secs(10);
/// Comparing often leaves a later sweep or restart little time to erase the evidence.
const FAULTS_PER_ROUND: usize = 25;

fn seeded(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is no number")),
    )
}

fn nothing_is_left_stale(shape: Shape, kafka: Option<Kafka>) {
    let seed = setting("UNSTALE_CHAOS_SEED").unwrap_or(1);
    let stage = Stage::new(shape, kafka, seed, "");
    let mut dealer = Dealer::new(
        seeded(seed),
        shape,
        stage.roles.len(),
        stage.kafka.is_some(),
    );
    let total = setting("UNSTALE_CHAOS_FAULTS").map_or(dealer.kinds(), |total| total as usize);
    let (started, mut done) = (Instant::now(), 0);
    while done < total {
        let faults = FAULTS_PER_ROUND.min(total - done);
        let plan = dealer.plan(faults);
        let verdict = stage.play(&plan, seed + done as u64);
        done += faults;
        let seconds = started.elapsed().as_secs();
        println!("seed {seed}, {seconds} s: {done} faults, {verdict}");
        assert!(verdict.stale.is_empty(), "{verdict}\nafter {plan:?}");
    }
}

#[test]
fn through_kafka() {
    nothing_is_left_stale(Shape::Pair, Some(Kafka::start()));
}

#[test]
fn without_a_broker() {
    nothing_is_left_stale(Shape::Pair, None);
}

/// By default it makes do with a partition, some other `step`, and no broker.
fn a_group_is_left_fresh(shape: Shape, step: Step) {
    if setting("UNSTALE_CHAOS_FAULTS").is_some() {
        return nothing_is_left_stale(shape, Some(Kafka::start()));
    }
    let partition = Step::Partition {
        pick: 0,
        has_workers: true,
    };
    let plan = [Step::Calm(W / 5), partition, step];
    let verdict = Stage::new(shape, None, 1, "").play(&plan, 1);
    assert!(verdict.stale.is_empty(), "{verdict}");
}

#[test]
fn on_a_sentinel_group() {
    let faults = vec![
        (Target::Role(0), Harm::Kill),
        (Target::Included(4), Harm::Kill),
    ];
    a_group_is_left_fresh(Shape::Watched, Step::Faults(faults, Duration::ZERO));
}

#[test]
fn on_a_cluster() {
    a_group_is_left_fresh(Shape::Cluster, Step::Reshard(0));
}

/// Only a debug build can switch its safeguards off.
#[cfg(debug_assertions)]
fn is_noticed_without(safeguard: &str, plan: &[Step]) {
    let verdict = Stage::new(Shape::Pair, None, 1, safeguard).play(plan, 1);
    assert!(!verdict.stale.is_empty(), "{verdict}");
}

#[test]
#[cfg(debug_assertions)]
fn fails_when_deletions_are_not_repeated() {
    is_noticed_without("repeats", &[Step::Calm(W / 2)]);
}

#[test]
#[cfg(debug_assertions)]
fn fails_when_a_rewound_cache_is_not_replayed() {
    let rewind = Step::Faults(vec![(Target::Redis, Harm::Kill)], Duration::ZERO);
    // The second calm outlasts the repeats, which would mend the cache without a replay.
    let plan = [Step::Calm(W / 5), Step::Snapshot, Step::Calm(2 * W), rewind];
    is_noticed_without("replay", &plan);
}
