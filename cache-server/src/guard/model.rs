//! Checks the ledger against every interleaving of a few readers, commits and lapses of time.
//!
//! A: once an invalidation is applied, no older value is cached, provided that each fill answers its
//! own miss within F and the valve is shut. B: whatever clients do, an older value that was at most W
//! old when it was stored is gone W after the invalidation.

use std::collections::HashSet;
use std::hash::BuildHasher;

use super::ledger::{Ledger, Write};
use super::{FILL_MS, KeyId, Notice, Stroke, Verdict, WINDOW_MS};

const KEY: KeyId = KeyId(7 << 32);
const START: i64 = 1_000_000;
/// Enough to open the valve, to outlast it, and to fall just short of F and W or reach them.
const LAPSES: [i64; 4] = [10, 50, FILL_MS - 10, WINDOW_MS - FILL_MS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flaw {
    /// Invalidation is a plain DEL.
    NoGuard,
    /// A miss sets a marker, in place of being counted.
    Marker,
    /// Refuses as many writes as there were open misses, whatever their values.
    RefuseNext,
    NoProbation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Broken {
    A,
    B,
}

#[derive(Clone, Copy)]
struct Bounds {
    readers: usize,
    /// The row's value after each commit, starting with the one before any.
    values: &'static [u64],
    lapses: u8,
    /// A reader may also skip its miss, and send its SET twice.
    is_unruly: bool,
    /// Invalidation is by pattern, so the doomed misses are worked out only at the next fill.
    is_by_pattern: bool,
    stroke: Stroke,
    flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Reader {
    Idle,
    Missed {
        at: i64,
    },
    Holding {
        missed_at: i64,
        read_at: i64,
        value: u64,
        is_resend: bool,
    },
    Done,
}

#[derive(Clone, Hash)]
struct Facts {
    now: i64,
    lapses: u8,
    readers: Vec<Reader>,
    committed: usize,
    invalidated: usize,
    invalidated_at: i64,
    cached: Option<u64>,
    a_applies: bool,
}

#[derive(Clone)]
struct World {
    facts: Facts,
    ledger: Ledger,
}

impl World {
    fn new(bounds: &Bounds) -> Self {
        let facts = Facts {
            now: START,
            lapses: 0,
            readers: vec![Reader::Idle; bounds.readers],
            committed: 0,
            invalidated: 0,
            invalidated_at: 0,
            cached: None,
            a_applies: !bounds.is_unruly,
        };
        Self {
            facts,
            ledger: Ledger::new(1 << 15, 0),
        }
    }

    fn fingerprint(&self, hasher: &impl BuildHasher) -> u64 {
        let ledger = &self.ledger;
        hasher.hash_one((
            &self.facts,
            &ledger.misses,
            ledger.notices.latest(KEY),
            ledger.case(KEY),
        ))
    }

    fn pass(&mut self, time: i64, bounds: &Bounds) {
        self.facts.now += time;
        let cached = &mut self.facts.cached;
        let mut delete =
            |_, _: &[u8]| *cached = cached.filter(|_| bounds.flaw == Some(Flaw::NoProbation));
        while self
            .ledger
            .run_timer(self.facts.now, |db, key| delete(db, key))
        {}
    }

    fn invalidate(&mut self, bounds: &Bounds) {
        let facts = &mut self.facts;
        facts.invalidated += 1;
        facts.invalidated_at = facts.now;
        facts.cached = None;
        let notice = Notice {
            at: facts.now,
            serial: facts.invalidated as u64,
            doomed: None,
            cause: "".into(),
        };
        match bounds.is_by_pattern {
            true => self.ledger.notices.post(KEY, notice),
            false => self.ledger.invalidate(KEY, notice),
        }
    }

    fn miss(&mut self, bounds: &Bounds) {
        if bounds.flaw == Some(Flaw::Marker) {
            self.ledger.misses.answer(KEY, self.facts.now);
        }
        self.ledger.misses.miss(KEY, self.facts.now);
    }

    fn fill(&mut self, value: u64, bounds: &Bounds) {
        let now = self.facts.now;
        let notice = self.ledger.notices.recent(KEY, now).cloned();
        let is_extension = bounds.stroke == Stroke::Foundation && self.facts.cached.is_some();
        let stroke = if is_extension {
            Stroke::Extension
        } else {
            bounds.stroke
        };
        let write = Write {
            id: KEY,
            db: 0,
            key: b"k",
            stroke,
            patience_ms: 0,
        };
        let digest = if bounds.flaw == Some(Flaw::RefuseNext) {
            0
        } else {
            value
        };
        let (verdict, _) = self.ledger.judge(&write, notice.as_ref(), now, || digest);
        self.facts.a_applies &= !matches!(verdict, Verdict::Kept(_));
        let is_stored = verdict != Verdict::Refused || bounds.flaw == Some(Flaw::NoGuard);
        self.facts.cached = is_stored.then_some(value);
    }

    fn successors(&self, bounds: &Bounds, next: &mut Vec<Self>) {
        let mut then = |step: &dyn Fn(&mut Self)| {
            let mut world = self.clone();
            step(&mut world);
            world.facts.readers.sort_unstable();
            next.push(world);
        };
        let facts = &self.facts;
        if facts.committed + 1 < bounds.values.len() {
            then(&|world| world.facts.committed += 1);
        }
        if facts.invalidated < facts.committed {
            then(&|world| world.invalidate(bounds));
        }
        for time in LAPSES.into_iter().filter(|_| facts.lapses < bounds.lapses) {
            then(&|world| {
                world.facts.lapses += 1;
                world.pass(time, bounds);
            });
        }
        for index in 0..facts.readers.len() {
            if index == 0 || facts.readers[index] != facts.readers[index - 1] {
                self.reader_steps(index, bounds, &mut then);
            }
        }
    }

    fn reader_steps(
        &self,
        index: usize,
        bounds: &Bounds,
        then: &mut impl FnMut(&dyn Fn(&mut Self)),
    ) {
        let facts = &self.facts;
        let now = self.facts.now;
        let turn = |world: &mut Self, reader| world.facts.readers[index] = reader;
        match facts.readers[index] {
            Reader::Idle => {
                if bounds.is_unruly {
                    then(&|world| turn(world, Reader::Missed { at: now }));
                }
                if facts.cached.is_none() {
                    then(&|world| {
                        world.miss(bounds);
                        turn(world, Reader::Missed { at: now });
                    });
                }
            }
            Reader::Missed { at } => {
                let value = bounds.values[facts.committed];
                then(&|world| {
                    turn(
                        world,
                        Reader::Holding {
                            missed_at: at,
                            read_at: now,
                            value,
                            is_resend: false,
                        },
                    )
                });
            }
            Reader::Holding {
                missed_at,
                read_at,
                value,
                is_resend,
            } if now - read_at < WINDOW_MS => {
                then(&|world| {
                    world.facts.a_applies &= now - missed_at < FILL_MS;
                    world.fill(value, bounds);
                    let again = Reader::Holding {
                        missed_at,
                        read_at,
                        value,
                        is_resend: true,
                    };
                    turn(
                        world,
                        if bounds.is_unruly && !is_resend {
                            again
                        } else {
                            Reader::Done
                        },
                    );
                });
            }
            Reader::Holding { .. } | Reader::Done => {}
        }
    }

    fn broken(&self, bounds: &Bounds) -> Option<Broken> {
        let facts = &self.facts;
        let current = &bounds.values[facts.invalidated..=facts.committed];
        facts.cached.filter(|value| !current.contains(value))?;
        if facts.a_applies {
            return Some(Broken::A);
        }
        let mut later = self.clone();
        later.pass(
            (facts.invalidated_at + WINDOW_MS - facts.now).max(0),
            bounds,
        );
        later.facts.cached.map(|_| Broken::B)
    }
}

/// Returns how many states there are.
fn explore(bounds: Bounds) -> Result<usize, Broken> {
    let hasher = foldhash::quality::FixedState::default();
    let mut seen = HashSet::new();
    let mut pending = vec![World::new(&bounds)];
    while let Some(world) = pending.pop() {
        if seen.insert(world.fingerprint(&hasher)) {
            world.broken(&bounds).map_or(Ok(()), Err)?;
            world.successors(&bounds, &mut pending);
        }
    }
    Ok(seen.len())
}

/// `UNSTALE_MODEL_EXTRA=1` adds a reader to each search, which is best done in the release profile.
fn bounds(readers: usize, values: &'static [u64], lapses: u8) -> Bounds {
    let extra = std::env::var("UNSTALE_MODEL_EXTRA").map_or(0, |extra| extra.parse().unwrap());
    Bounds {
        readers: readers + extra,
        values,
        lapses,
        is_unruly: false,
        is_by_pattern: false,
        stroke: Stroke::Whole,
        flaw: None,
    }
}

fn assert_sound(bounds: Bounds) {
    let states = explore(bounds).unwrap();
    println!(
        "{} readers, {:?}, {} lapses: {states} states",
        bounds.readers, bounds.values, bounds.lapses
    );
    assert!(states > 1000);
}

#[test]
fn no_interleaving_caches_an_older_value() {
    assert_sound(bounds(5, &[1, 2, 3], 0));
    assert_sound(bounds(4, &[1, 2, 1, 1], 0));
    assert_sound(Bounds {
        stroke: Stroke::Foundation,
        ..bounds(4, &[1, 2, 3], 0)
    });
}

#[test]
fn the_guarantees_hold_as_time_passes() {
    assert_sound(bounds(2, &[1, 2, 3], 2));
    assert_sound(bounds(3, &[1, 2], 2));
}

#[test]
fn the_guarantees_hold_for_invalidations_by_pattern() {
    for bounds in [bounds(4, &[1, 2], 1), bounds(2, &[1, 2, 3], 2)] {
        assert_sound(Bounds {
            is_by_pattern: true,
            ..bounds
        });
    }
}

#[test]
fn probation_bounds_what_unruly_clients_store() {
    assert_sound(Bounds {
        is_unruly: true,
        ..bounds(2, &[1, 2], 2)
    });
    assert_sound(Bounds {
        is_unruly: true,
        stroke: Stroke::Foundation,
        ..bounds(2, &[1, 2], 2)
    });
}

#[test]
fn each_weaker_guard_is_caught() {
    for flaw in [Flaw::NoGuard, Flaw::Marker, Flaw::RefuseNext] {
        let found = explore(Bounds {
            flaw: Some(flaw),
            ..bounds(3, &[1, 2], 0)
        });
        assert_eq!(found, Err(Broken::A), "{flaw:?}");
    }
    let flaw = Some(Flaw::NoProbation);
    assert_eq!(
        explore(Bounds {
            flaw,
            is_unruly: true,
            ..bounds(2, &[1, 2], 0)
        }),
        Err(Broken::B)
    );
}
