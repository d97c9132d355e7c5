//! What goes wrong, and when: a plan that depends on the seed alone.

use std::time::Duration;

use rand::prelude::*;

use super::caches::Shape;

pub const LONGEST_CACHE_FREEZE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    MySql,
    Kafka,
    /// An index into the deployment's `unstale` processes.
    Role(usize),
    /// Restarts from its last snapshot.
    Redis,
    /// An index into the included cache's members. Of a pair only the primary counts, which restarts
    /// from its append-only file or its last snapshot.
    Included(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Kill,
    Freeze,
    /// SIGTERM.
    Stop,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// The faults strike together, and are mended together.
    Faults(Vec<(Target, Harm)>, Duration),
    Calm(Duration),
    /// Waits for the pipeline to work, so that the next fault finds changes in flight.
    Recover,
    /// Redis and the included server save the state that they will go back to.
    Snapshot,
    /// An included primary is killed, and a replica takes over. The number picks among several.
    Failover(usize),
    /// One is cut off until it has been replaced, with the workers on its side or on the other.
    Partition {
        pick: usize,
        has_workers: bool,
    },
    Reshard(usize),
}

/// Deals faults from a shuffled deck, so that even a short run meets most kinds.
pub struct Dealer {
    random: StdRng,
    shape: Shape,
    deck: Vec<(Target, Harm)>,
    undealt: Vec<(Target, Harm)>,
}

impl Dealer {
    pub fn new(random: StdRng, shape: Shape, roles: usize, has_kafka: bool) -> Self {
        let mut targets = vec![Target::MySql, Target::Redis];
        let members = if shape == Shape::Pair { 1 } else { 6 };
        targets.extend((0..members).map(Target::Included));
        targets.extend(has_kafka.then_some(Target::Kafka));
        targets.extend((0..roles).map(Target::Role));
        let harms = |target| [(target, Harm::Kill), (target, Harm::Freeze)];
        let mut deck: Vec<_> = targets.into_iter().flat_map(harms).collect();
        deck.extend((0..roles).map(|role| (Target::Role(role), Harm::Stop)));
        let undealt = Vec::new();
        Self {
            random,
            shape,
            deck,
            undealt,
        }
    }

    /// How many faults make one of each kind.
    pub fn kinds(&self) -> usize {
        self.deck.len()
    }

    pub fn plan(&mut self, faults: usize) -> Vec<Step> {
        let mut steps = vec![Step::Calm(Duration::from_secs(1)), Step::Snapshot];
        let mut together: Vec<(Target, Harm)> = Vec::new();
        for _ in 0..faults {
            let fault = self.deal();
            let overlaps = together.len() < 3
                && together.iter().all(|(target, _)| *target != fault.0)
                && self.random.random_ratio(1, 2);
            if !overlaps && !together.is_empty() {
                self.strike(std::mem::take(&mut together), &mut steps);
            }
            together.push(fault);
        }
        self.strike(together, &mut steps);
        for _ in 0..faults.div_ceil(20) {
            for step in self.upheavals() {
                steps.insert(self.random.random_range(2..=steps.len()), step);
            }
        }
        steps
    }

    /// One of each change of roles that the shape allows.
    fn upheavals(&mut self) -> Vec<Step> {
        let mut pick = || self.random.random_range(0..3);
        let mut steps = vec![Step::Failover(pick())];
        if self.shape != Shape::Pair {
            steps.extend([true, false].map(|has_workers| Step::Partition {
                pick: pick(),
                has_workers,
            }));
        }
        steps.extend((self.shape == Shape::Cluster).then(|| Step::Reshard(pick())));
        steps
    }

    fn deal(&mut self) -> (Target, Harm) {
        if self.undealt.is_empty() {
            self.undealt = self.deck.clone();
            self.undealt.shuffle(&mut self.random);
        }
        self.undealt.pop().unwrap()
    }

    fn strike(&mut self, faults: Vec<(Target, Harm)>, steps: &mut Vec<Step>) {
        let freezes_cache = (faults.iter())
            .any(|fault| matches!(fault, (Target::Redis | Target::Included(_), Harm::Freeze)));
        // A long fault outlasts W, the reader's lock and the worker's group membership.
        let outage = match self.random.random_range(0..25) {
            0 if !freezes_cache => Duration::from_secs(13),
            0..4 => LONGEST_CACHE_FREEZE,
            _ => Duration::from_millis(self.random.random_range(0..700)),
        };
        let calm = Duration::from_millis(self.random.random_range(0..1500));
        steps.push(Step::Faults(faults, outage));
        if self.random.random_ratio(1, 2) {
            steps.push(Step::Recover);
        }
        steps.push(Step::Calm(calm));
        if self.random.random_ratio(1, 8) {
            steps.push(Step::Snapshot);
        }
    }
}
