//! Generated commands go to this server and to real ones. Replies, keyspace events and the data
//! left behind must be the same. `UNSTALE_TEST_SCALE` multiplies the number of rounds.

mod comparison;
mod fuzz;
mod grammar;
mod interop;
mod payloads;
mod script;
mod subject;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use unstale_tests::{Redis, RedisVersion, rounds};

use self::script::{Rule, Step, rules};
use self::subject::{Subject, contents};
use crate::fixture::start;
use crate::wire::{Frame, Wire, show, words};

/// Commands that later servers corrected, and that answer here as Valkey does where it differs.
const CORRECTED: &[&str] = &["bitcount", "bitpos"];

/// Odd seeds speak RESP3, and every other pair makes even small collections take their large forms.
fn prelude(seed: u64) -> Vec<Step> {
    let entries = if seed % 4 < 2 { 128 } else { 2 };
    let mut steps = vec![Step::exact("FLUSHALL"), Step::exact("SELECT 0")];
    for form in [
        "hash-max-listpack",
        "set-max-listpack",
        "set-max-intset",
        "zset-max-listpack",
    ] {
        steps.push(Step::exact(&format!("CONFIG SET {form}-entries {entries}")));
    }
    steps.push(Step::exact(&format!("HELLO {}", 2 + seed % 2)));
    steps
}

/// Commands from `rules`, one in four of them undamaged ones that make data.
fn generate(all: &[Rule], chosen: &[&Rule], seed: u64, lines: usize) -> Vec<Vec<Step>> {
    let random = &mut Rng::with_seed(seed);
    let seeds: Vec<&Rule> = all.iter().filter(|rule| rule.is("seed")).collect();
    let line = |index: usize| match index < 20 || index.is_multiple_of(4) {
        true => seeds[random.usize(..seeds.len())].steps(random, false),
        false => chosen[random.usize(..chosen.len())].steps(random, true),
    };
    (0..lines).map(line).collect()
}

struct Difference {
    /// The command that showed it, or what else was compared.
    subject: String,
    detail: String,
}

struct Bench {
    ours: Subject,
    oracle: Subject,
    valkey: Subject,
    stream_read: &'static str,
}

impl Bench {
    /// The first difference that these lines bring out.
    fn difference(&mut self, seed: u64, lines: &[Vec<Step>]) -> Option<Difference> {
        let steps = lines.concat();
        let [ours, theirs, valkeys] =
            [&mut self.ours, &mut self.oracle, &mut self.valkey].map(|subject| {
                subject.run(&prelude(seed));
                subject.events();
                subject.run(&steps)
            });
        let first = |steps: &[Step], ours: &[Frame], theirs: &[Frame], valkeys: &[Frame]| {
            steps.iter().enumerate().find_map(|(at, step)| {
                let agrees = |other: &Frame| step.comparison.agree(&ours[at], other);
                // A blocking command answers through the EXEC after it.
                let asked = if step.name() == "exec" {
                    &steps[at - 1]
                } else {
                    step
                };
                let corrected =
                    CORRECTED.contains(&&*asked.name()) && valkeys.get(at).is_some_and(agrees);
                (!agrees(&theirs[at]) && !corrected).then(|| Difference {
                    subject: asked.name(),
                    detail: format!(
                        "{}\n  ours:   {:?}\n  theirs: {:?}",
                        show(&asked.command),
                        ours[at],
                        theirs[at]
                    ),
                })
            })
        };
        first(&steps, &ours, &theirs, &valkeys)
            .or_else(|| self.difference_in_events())
            .or_else(|| {
                let reads = contents(&self.oracle.keys(), self.stream_read);
                first(
                    &reads,
                    &self.ours.run(&reads),
                    &self.oracle.run(&reads),
                    &[],
                )
            })
    }

    fn difference_in_events(&mut self) -> Option<Difference> {
        let (ours, theirs) = (self.ours.events(), self.oracle.events());
        let at = (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at))?;
        Some(Difference {
            subject: format!("event {:?}", theirs.get(at).or(ours.get(at))?[0]),
            detail: format!(
                "events\n  ours:   {:?}\n  theirs: {:?}",
                &ours[at..],
                &theirs[at..]
            ),
        })
    }

    /// Drops as many lines as can go while the same difference remains, and describes it.
    fn shrink(&mut self, seed: u64, mut lines: Vec<Vec<Step>>, mut found: Difference) -> String {
        for size in (0..lines.len().ilog2()).rev().map(|power| 1 << power) {
            for start in (0..lines.len()).step_by(size).rev() {
                let mut fewer = lines.clone();
                fewer.drain(start..lines.len().min(start + size));
                let again = self.difference(seed, &fewer);
                if let Some(again) = again.filter(|again| again.subject == found.subject) {
                    (lines, found) = (fewer, again);
                }
            }
        }
        let script: Vec<String> = lines
            .concat()
            .iter()
            .map(|step| show(&step.command))
            .collect();
        format!("seed {seed}: {}\n=> {}", script.join("; "), found.detail)
    }
}

fn compare_with(version: RedisVersion, later: bool, usual_rounds: u64) {
    let (server, oracle) = (start(""), Redis::start(version, &["--locale-collate", "C"]));
    let valkey = Redis::start(RedisVersion::Valkey, &[]);
    // Redis 8 tells more about a stream than 7.2 does.
    let stream_read = if later {
        "XRANGE * - +"
    } else {
        "XINFO STREAM * FULL COUNT 0"
    };
    let mut bench = Bench {
        ours: Subject::connect(server.port()),
        oracle: Subject::connect(oracle.port()),
        valkey: Subject::connect(valkey.port()),
        stream_read,
    };
    let all = rules();
    let chosen: Vec<&Rule> = all
        .iter()
        .filter(|rule| rule.is("later") == later)
        .collect();
    let mut reports = BTreeMap::new();
    for seed in rounds(usual_rounds) {
        let lines = generate(&all, &chosen, seed, 200);
        if let Some(found) = bench.difference(seed, &lines) {
            let report = reports.entry(found.subject.clone());
            report.or_insert_with(|| bench.shrink(seed, lines, found));
        }
    }
    let reports: Vec<String> = reports.into_values().collect();
    assert!(reports.is_empty(), "\n{}", reports.join("\n\n"));
}

#[test]
fn commands_behave_as_in_redis_7_2() {
    compare_with(RedisVersion::V7_2, false, 120);
}

#[test]
fn later_commands_behave_as_in_redis_8_8() {
    compare_with(RedisVersion::V8_8, true, 24);
}

fn names(list: Frame) -> BTreeSet<String> {
    let text = |name: &Frame| String::from_utf8_lossy(name.text()).into_owned();
    list.items().iter().map(text).collect()
}

#[test]
fn the_grammar_covers_every_data_command_but_bloom_filters() {
    let server = start("");
    let mut wire = Wire::connect(server.port());
    let mut category = |name| names(wire.call(&words(&format!("ACL CAT {name}"))));
    let mut missing = &(&category("read") | &category("write")) - &category("bloom");
    assert!(missing.len() > 150, "{missing:?}");
    let random = &mut Rng::with_seed(0);
    for rule in rules() {
        for command in (0..50).flat_map(|_| rule.commands(random)) {
            let word = |at: usize| {
                String::from_utf8_lossy(command.get(at).map_or(&[], Vec::as_slice)).to_lowercase()
            };
            missing.remove(&word(0));
            missing.remove(&format!("{}|{}", word(0), word(1)));
        }
    }
    // LOLWUT draws a picture, MIGRATE needs a second server, and Redis has no UNSTALE.
    missing.retain(|name| !name.starts_with("unstale"));
    assert_eq!(Vec::from_iter(missing), ["lolwut", "migrate"]);
}
