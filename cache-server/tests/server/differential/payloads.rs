//! Generated values travel between this server and real ones by DUMP and RESTORE.

use std::process::Command;

use fastrand::Rng;
use unstale_cache_server::rdb;
use unstale_cache_server::value::Limits;
use unstale_tests::{Redis, RedisVersion, install};

use super::comparison::Comparison;
use super::fuzz::is_confined;
use super::script::{Rule, Step, rules};
use super::subject::{Subject, contents};
use super::{generate, prelude, rounds};
use crate::fixture::start;
use crate::wire::{Frame, Wire, Word, show, words};

/// Fills a server with values of every type and form, among them a listpack element whose size is
/// on the border between two forms of trailer.
fn fill(subject: &mut Subject, seed: u64) {
    let all = rules();
    let chosen: Vec<&Rule> = all
        .iter()
        .filter(|rule| !rule.is("later") && !rule.is("timed"))
        .collect();
    subject.run(&prelude(seed));
    subject.run(&generate(&all, &chosen, seed, 200).concat());
    let border = "b".repeat(16_378);
    let mut steps = vec![
        Step::exact("HELLO 2"),
        Step::exact(&format!(
            "RPUSH border {border} -4096 4095 -8388608 8388608"
        )),
        Step::exact(&format!("XADD long 1-5 name {border}+")),
    ];
    steps.extend(
        (2..250).map(|ms| Step::exact(&format!("XADD long {ms}-{} n{} {ms}", ms % 3, ms / 120))),
    );
    steps.push(Step::exact("XDEL long 2-2 101-2"));
    subject.run(&steps);
    subject.events();
}

fn dumps(subject: &mut Subject) -> Vec<(Word, Word)> {
    let keys = subject.keys();
    let dump = |key: Word| {
        let payload = subject.wire.call(&["DUMP".into(), key.clone()]);
        (key, payload.text().to_vec())
    };
    keys.into_iter().map(dump).collect()
}

fn restore(wire: &mut Wire, key: &[u8], payload: &[u8]) -> Frame {
    wire.call(&[&b"RESTORE"[..], key, b"0", payload, b"REPLACE"].map(<[u8]>::to_vec))
}

fn copy(from: &mut Subject, to: &mut Subject) {
    to.wire.call(&words("FLUSHALL"));
    for (key, payload) in dumps(from) {
        assert_eq!(
            restore(&mut to.wire, &key, &payload).text(),
            b"OK",
            "{}",
            payload.escape_ascii()
        );
    }
}

fn assert_replies(subject: &mut Subject, reads: &[Step], expected: &[Frame]) {
    for ((step, got), expected) in reads.iter().zip(subject.run(reads)).zip(expected) {
        let command = show(&step.command);
        assert!(
            step.comparison.agree(&got, expected),
            "{command}\n{got:?}\n{expected:?}"
        );
    }
}

/// DUMP leaves out a key's deadline.
fn values(subject: &mut Subject, stream_read: &str) -> Vec<Step> {
    let mut reads = contents(&subject.keys(), stream_read);
    reads.retain(|step| step.name() != "pttl");
    reads
}

#[test]
fn values_come_back_unchanged_to_redis_and_valkey() {
    let server = start("");
    let mut ours = Subject::connect(server.port());
    for version in RedisVersion::ALL {
        let redis = Redis::start(version, &[]);
        let mut theirs = Subject::connect(redis.port());
        if version != RedisVersion::Valkey {
            redis.query::<()>(&["CONFIG", "SET", "sanitize-dump-payload", "yes"]);
        }
        for seed in rounds(6) {
            fill(&mut theirs, seed);
            let reads = values(&mut theirs, "XINFO STREAM * FULL COUNT 0");
            let expected = theirs.run(&reads);
            copy(&mut theirs, &mut ours);
            copy(&mut ours, &mut theirs);
            assert_replies(&mut theirs, &reads, &expected);
        }
    }
}

#[test]
fn values_of_redis_6_2_are_read() {
    let program = Command::new(install("redis-6.2").join("bin/redis-server"));
    let (server, redis) = (start(""), Redis::start_program(program, &[]));
    let (mut ours, mut theirs) = (
        Subject::connect(server.port()),
        Subject::connect(redis.port()),
    );
    for seed in rounds(6) {
        fill(&mut theirs, seed);
        copy(&mut theirs, &mut ours);
        let mut reads = values(&mut theirs, "XRANGE * - +");
        reads.extend([Step::exact("XPENDING x1 g"), Step::exact("XLEN long")]);
        assert_replies(&mut ours, &reads, &theirs.run(&reads));
    }
}

#[test]
fn field_deadlines_travel_from_both_families_and_back_to_redis() {
    let server = start("");
    let mut ours = Subject::connect(server.port());
    let mut reads = [
        Step::exact("HPEXPIRETIME h FIELDS 3 a b c"),
        Step::exact("HGETALL h"),
    ];
    reads[1].comparison = Comparison::Pairs;
    let servers =
        [RedisVersion::V8_8, RedisVersion::Valkey].map(|version| Redis::start(version, &[]));
    for (source, len) in [(0, 1), (0, 100), (1, 1)] {
        let mut theirs = Subject::connect(servers[source].port());
        theirs.run(&[
            Step::exact(&format!("HSET h a 1 b 2 c {}", "x".repeat(len))),
            Step::exact("HPEXPIREAT h 4000000000000 FIELDS 1 a"),
            Step::exact("HPEXPIREAT h 4000000070000 FIELDS 1 c"),
        ]);
        let expected = theirs.run(&reads);
        copy(&mut theirs, &mut ours);
        assert_replies(&mut ours, &reads, &expected);
        let mut redis = Subject::connect(servers[0].port());
        copy(&mut ours, &mut redis);
        assert_replies(&mut redis, &reads, &expected);
    }
}

#[test]
fn a_stream_of_redis_8_8_keeps_the_deliveries_that_were_handed_back() {
    let (server, redis) = (start(""), Redis::start(RedisVersion::V8_8, &[]));
    let (mut ours, mut theirs) = (
        Subject::connect(server.port()),
        Subject::connect(redis.port()),
    );
    let script = "XADD x 1-1 a 1;XADD x IDMP producer message * a 2;XGROUP CREATE x g 0;\
        XREADGROUP GROUP g c STREAMS x >;XNACK x g FAIL IDS 1 1-1";
    let replies = theirs.run(&script.split(';').map(Step::exact).collect::<Vec<_>>());
    assert_eq!(replies[4].integer(), Some(1));
    let mut reads = [
        Step::exact("XPENDING x g - + 9"),
        Step::exact("XRANGE x - +"),
    ];
    reads[0].comparison = Comparison::Ages;
    let expected = theirs.run(&reads);
    copy(&mut theirs, &mut ours);
    assert_replies(&mut ours, &reads, &expected);
    copy(&mut ours, &mut theirs);
    assert_replies(&mut theirs, &reads, &expected);
}

/// Changes a few bytes of a payload's body, favouring the headers at its start and its end.
fn damaged(body: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut body = body.to_vec();
    for _ in 0..random.u8(1..4) {
        let near = random.usize(..body.len().min(120));
        let at = [near, body.len() - 1 - near, random.usize(..body.len())][random.usize(..3)];
        match random.u8(..5) {
            0 => body.truncate(at + 1),
            1 => body[at] ^= 1 << random.u8(..8),
            2 => body[at] = random.u8(..),
            3 => body[at] = random.u8(..28),
            _ => drop(body.splice(
                at..=at,
                [0x81, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
            )),
        }
    }
    body
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_value_that_works() {
    if !is_confined() {
        return;
    }
    let server = start("");
    let mut ours = Subject::connect(server.port());
    let redis = Redis::start(RedisVersion::V8_8, &["--rdbcompression", "no"]);
    let mut theirs = Subject::connect(redis.port());
    let all = rules();
    let chosen: Vec<&Rule> = all.iter().filter(|rule| !rule.is("fixed")).collect();
    let mut restored = 0;
    for seed in rounds(8) {
        fill(&mut theirs, seed);
        theirs.run(&[
            Step::exact("HSET h1 a 1"),
            Step::exact("HEXPIRE h1 9999 FIELDS 1 a"),
        ]);
        ours.run(&[
            Step::exact("DEL filter"),
            Step::exact("BF.INSERT filter CAPACITY 1 ITEMS a b c"),
        ]);
        let filter = ours.wire.call(&words("DUMP filter")).text().to_vec();
        let random = &mut Rng::with_seed(seed);
        for (key, payload) in dumps(&mut theirs)
            .into_iter()
            .chain([("filter".into(), filter)])
        {
            let (body, dialect) = rdb::unseal(&payload).unwrap();
            let bodies =
                (0..if body.len() < 2000 { 200 } else { 10 }).map(|_| damaged(body, random));
            let readable =
                bodies.filter(|body| rdb::restore(body, dialect, &Limits::default()).is_ok());
            for body in readable.collect::<Vec<_>>().iter().take(4) {
                let payload = rdb::seal(rdb::VERSION, false, |out| out.bytes(body));
                assert_eq!(restore(&mut ours.wire, &key, &payload).text(), b"OK");
                let again = ours.wire.call(&["DUMP".into(), key.clone()]);
                assert!(
                    again.text() == b"-1"
                        || restore(&mut ours.wire, &key, again.text()).text() == b"OK"
                );
                ours.run(&contents(std::slice::from_ref(&key), "XINFO STREAM * FULL"));
                restored += 1;
            }
        }
        ours.run(&generate(&all, &chosen, seed, 200)[20..].concat());
        ours.events();
    }
    assert!(restored > 100, "only {restored} payloads were restored");
}
