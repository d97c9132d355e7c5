//! Hostile commands and malformed requests must neither stop the server nor make it allocate
//! without bound. A panic shows as a connection that closes without its reply.

use std::process::Command;

use fastrand::Rng;
use unstale_tests::output_of;

use super::script::rules;
use super::{names, rounds};
use crate::fixture::start;
use crate::wire::{Frame, Wire, Word, encode, show, words};

/// With these limits no honest reply or value is large, so any great allocation is a fault.
const LIMITS: &str = "--proto-max-bulk-len 1mb --client-output-buffer-limit 'normal 4mb 0 0'";

const EXTREMES: &[&str] = &[
    "",
    "0",
    "1",
    "2",
    "-1",
    "-2",
    "*",
    "$",
    ">",
    "+",
    "-",
    "(",
    "[",
    "#",
    "~",
    "inf",
    "-inf",
    "nan",
    "1e308",
    "5e-324",
    "1e4000",
    "2147483647",
    "-2147483648",
    "4294967295",
    "4294967296",
    "4611686018427387904",
    "-4611686018427387903",
    "9223372036854775807",
    "-9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "18446744073709551615-18446744073709551615",
    "18446744073709551615-*",
    "0-0",
    "(0-0",
    "#9223372036854775807",
    "i64",
    "\r\n",
    "é",
];

/// These end, silence or stall the connection or the server, or reach out of it, by design.
const LEFT_OUT: &[&str] = &[
    "shutdown",
    "quit",
    "monitor",
    "subscribe",
    "psubscribe",
    "ssubscribe",
    "unsubscribe",
    "punsubscribe",
    "sunsubscribe",
    "sync",
    "psync",
    "replconf",
    "replicaof",
    "slaveof",
    "failover",
    "migrate",
    "client|kill",
    "client|pause",
    "client|reply",
    "config|set",
    "acl|setuser",
    "multi",
    "exec",
    "discard",
    "reset",
    "save",
    "bgsave",
    "bgrewriteaof",
];

const BLOOM: &str = "BF.RESERVE b1 0.01 10 EXPANSION 2;BF.INSERT b1 CAPACITY 9 ERROR 0.1 ITEMS a b;\
    BF.MADD b1 a b c;BF.SCANDUMP b1 1;BF.LOADCHUNK b1 9 12345678;BF.INFO b1 SIZE";

/// Runs the calling test again in a process that can map only 1 GiB, so that even an allocation
/// which is never touched fails. Returns whether this is that process.
pub fn is_confined() -> bool {
    if std::env::var_os("UNSTALE_CONFINED").is_some() {
        return true;
    }
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        r#"ulimit -d 1048576 && exec "$0" --exact --nocapture "$1""#,
    ]);
    shell
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap());
    let report = output_of(shell.env("UNSTALE_CONFINED", "yes"));
    assert!(report.contains(" 1 passed"), "{report}");
    false
}

fn word(random: &mut Rng, corpus: &[Vec<Word>]) -> Word {
    if random.u8(..3) > 0 {
        return EXTREMES[random.usize(..EXTREMES.len())].into();
    }
    let command = &corpus[random.usize(..corpus.len())];
    command[random.usize(..command.len())].clone()
}

fn corpus(random: &mut Rng) -> Vec<Vec<Word>> {
    let mut corpus: Vec<_> = rules()
        .iter()
        .flat_map(|rule| rule.commands(random))
        .collect();
    corpus.extend(BLOOM.split(';').map(words));
    corpus
}

fn is_left_out(command: &[Word]) -> bool {
    let name = |len| {
        String::from_utf8_lossy(&command[..command.len().min(len)].join(&b'|')).to_lowercase()
    };
    LEFT_OUT.contains(&&*name(1)) || LEFT_OUT.contains(&&*name(2))
}

/// Runs a command inside MULTI, where it cannot wait.
fn run(wire: &mut Wire, command: &[Word]) {
    let requests = [
        encode(&words("MULTI")),
        encode(command),
        encode(&words("EXEC")),
    ];
    wire.send(&requests.concat())
        .and_then(|()| (0..3).try_for_each(|_| wire.receive().map(drop)))
        .unwrap_or_else(|error| panic!("{}: {error}", show(command)));
}

#[test]
fn extreme_arguments_are_answered() {
    if !is_confined() {
        return;
    }
    let server = start(LIMITS);
    let mut wire = Wire::connect(server.port());
    let known = names(wire.call(&words("COMMAND LIST")));
    for seed in rounds(25) {
        let random = &mut Rng::with_seed(seed);
        let corpus = corpus(random);
        let bare = known
            .iter()
            .map(|name| name.split('|').map(Word::from).collect());
        let mut commands: Vec<Vec<Word>> = bare.collect();
        for command in &mut commands {
            command.extend((0..random.u8(..5)).map(|_| word(random, &corpus)));
        }
        commands.retain(|command| !command[0].starts_with(b"flush"));
        for original in corpus.iter().filter(|command| command.len() > 1) {
            commands.push(original.clone());
            let mut command = original.clone();
            for _ in 0..random.u8(1..3) {
                command[random.usize(2.min(original.len() - 1)..original.len())] =
                    word(random, &corpus);
            }
            commands.push(command);
        }
        for command in commands.iter().filter(|command| !is_left_out(command)) {
            run(&mut wire, command);
        }
        wire.call(&words("RESET"));
        assert_eq!(wire.call(&words("FLUSHALL")).text(), b"OK");
    }
}

#[test]
fn malformed_requests_harm_no_other_client() {
    if !is_confined() {
        return;
    }
    let server = start(LIMITS);
    let mut bystander = Wire::connect(server.port());
    let samples = [
        "SET k v",
        "MGET k k",
        "RPUSH l a b",
        "PING",
        "ECHO \"a\\x41\" 'b\\''",
    ];
    for seed in rounds(1500) {
        let random = &mut Rng::with_seed(seed);
        let request = |_| match (samples[random.usize(..samples.len())], random.u8(..4)) {
            (sample, 0) => format!("{sample}\r\n").into_bytes(),
            (sample, _) => encode(&words(sample)),
        };
        let mut bytes: Vec<u8> = (0..3).flat_map(request).collect();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes[at] = b"*$\r\n-09\"'\\\0\xff"[random.usize(..12)],
                1 => drop(bytes.remove(at)),
                _ => drop(bytes.splice(at..=at, EXTREMES[random.usize(..EXTREMES.len())].bytes())),
            }
        }
        let mut wire = Wire::connect(server.port());
        let (first, second) = bytes.split_at(random.usize(..bytes.len()));
        let outcome = wire
            .send(first)
            .and_then(|()| wire.send(second))
            .and_then(|()| wire.finish());
        let hung = outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
        assert!(!hung, "{}", bytes.escape_ascii());
        assert_eq!(
            bystander.call(&words("PING")),
            Frame::Line(b'+', "PONG".into())
        );
    }
}
