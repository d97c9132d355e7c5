//! A torn end is cut. Any other damage stops the start, and the file stays as it is.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use unstale_tests::rounds;

use super::kept::{copy_of, versions};
use super::{Home, LOGGED};
use crate::wire::{encode, words};

const QUICK: &str = "--io-threads 1 --appendonly yes --appendfsync no";

fn log_of(commands: &[&str]) -> Vec<u8> {
    (commands.iter().flat_map(|line| encode(&words(line)))).collect()
}

/// Gives the path of its increment too.
fn empty_log() -> (Home, PathBuf) {
    let home = Home::new();
    home.check(LOGGED, "DBSIZE", ":0");
    let increment = home.logs("incr.aof").remove(0);
    (home, increment)
}

#[track_caller]
fn assert_names_the_place(refusal: &str, path: &Path, bytes: &[u8]) {
    let place = format!("{}: at byte ", path.display());
    assert!(refusal.starts_with(&place), "{refusal}");
    assert!(fs::read(path).unwrap() == bytes, "{refusal}");
}

/// Returns the error. There are save rules, so that stopping might overwrite the file.
#[track_caller]
fn refusal_of(home: &Home, flags: &str, path: &Path, bytes: &[u8]) -> String {
    fs::write(path, bytes).unwrap();
    let outcome = home.try_start(&format!("--save 900 1 {flags}"));
    let refusal = (outcome.err()).unwrap_or_else(|| panic!("{}", bytes.escape_ascii()));
    assert_names_the_place(&refusal, path, bytes);
    refusal
}

#[test]
fn a_torn_end_is_cut_wherever_it_falls_and_the_log_goes_on() {
    let (home, increment) = empty_log();
    let whole = log_of(&["SET a 1"]);
    let torn = log_of(&["MULTI", "INCR a", "INCR a", "EXEC"]);
    for length in 0..torn.len() {
        let zeros = vec![0; [0, 9, 300_000][length % 3]];
        fs::write(&increment, [&whole, &torn[..length], &zeros].concat()).unwrap();
        home.check(QUICK, "INCRBY a 10", ":11");
        let expected = log_of(&["SET a 1", "SELECT 0", "INCRBY a 10"]);
        assert_eq!(fs::read(&increment).unwrap(), expected, "{length}");
    }
    let strict = format!("{LOGGED} --aof-load-truncated no");
    refusal_of(&home, &strict, &increment, &torn[..30]);
}

#[test]
fn zeros_inside_a_value_are_data() {
    let (home, _) = empty_log();
    home.check(LOGGED, "SET k a", "+OK");
    let value = format!("SET k \"{}\"", "\\x00".repeat(600_000));
    home.check(LOGGED, &value, "+OK");
    home.check(LOGGED, "STRLEN k", ":600000");
}

#[test]
fn damage_before_the_end_of_a_log_stops_the_start() {
    let (home, increment) = empty_log();
    let (first, last) = (log_of(&["SET a 1"]), log_of(&["SET c 3"]));
    for middle in [
        &b"*3\r\n$3\r\nSET\r\n$1\r\nb\r\n$4\r\nvalue\r\n"[..],
        b"*3\r\n$3\r\nSET\r\n$1\r\nb\r\n$6\r\nvalue\r\n",
        b"*3\r\n$3\r\nSET\r\n$1\r\nb\r\n$500\r\nvalue\r\n",
        b"*4\r\n$3\r\nSET\r\n$1\r\nb\r\n$5\r\nvalue\r\n",
        b"\0\0\0\0",
        b"SET b 2\r\n",
        &log_of(&["JSON.SET b . 2"]),
        &log_of(&["LPUSH a 2"]),
        &log_of(&["SELECT 99"]),
        &log_of(&["CONFIG SET requirepass x"]),
    ] {
        let refusal = refusal_of(&home, LOGGED, &increment, &[&first, middle, &last].concat());
        assert!(
            refusal.contains(&format!("byte {}:", first.len())),
            "{refusal}"
        );
    }
}

#[test]
fn a_damaged_or_missing_part_stops_the_start() {
    let home = copy_of(&versions()[0]);
    let snapshot = (home.path("redis-7.0.rdb"), "--dbfilename redis-7.0.rdb");
    for (path, flags) in [snapshot, (home.logs("base.rdb").remove(0), LOGGED)] {
        let whole = fs::read(&path).unwrap();
        let mut altered = whole.clone();
        altered[whole.windows(5).position(|it| it == b"lines").unwrap()] ^= 1;
        assert!(refusal_of(&home, flags, &path, &altered).contains("checksum"));
        refusal_of(&home, flags, &path, &whole[..whole.len() - 1]);
        refusal_of(&home, flags, &path, &[b"REDIS0099", &whole[9..]].concat());
        refusal_of(&home, flags, &path, b"");
        fs::write(&path, &whole).unwrap();
    }
    for ending in ["base.rdb", "incr.aof", "manifest"] {
        let path = home.logs(ending).remove(0);
        fs::rename(&path, home.path("aside")).unwrap();
        let refusal = home.try_start(LOGGED).err().unwrap();
        assert!(refusal.contains(path.to_str().unwrap()), "{refusal}");
        fs::rename(home.path("aside"), &path).unwrap();
    }
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len());
    match random.u8(..6) {
        0 => bytes[at] = random.u8(..),
        1 => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes[at] = random.u8(b'0'..=b'9'),
        3 => drop(bytes.remove(at)),
        4 => drop(bytes.splice(at..=at, [0x81, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff])),
        _ => {
            let from = random.usize(..bytes.len());
            let piece = bytes[from..bytes.len().min(from + random.usize(..40))].to_vec();
            bytes.splice(at..at, piece);
        }
    }
}

/// The file is refused by its name, or else gives data that can be saved and loaded again.
fn fuzz(home: &Home, flags: &str, path: &Path, whole: &[u8], trailer: &[u8]) {
    let mut refused = 0;
    for seed in rounds(60) {
        let (mut bytes, random) = (whole.to_vec(), &mut Rng::with_seed(seed));
        (0..random.u8(1..3)).for_each(|_| mutate(&mut bytes, random));
        bytes.extend(trailer);
        fs::write(path, &bytes).unwrap();
        match home.try_start(flags) {
            Ok(server) => server.client().check("SAVE", "+OK"),
            Err(refusal) => {
                assert_names_the_place(&refusal, path, &bytes);
                refused += 1;
                continue;
            }
        }
        home.check("--io-threads 1", "PING", "+PONG");
    }
    assert!(refused > 0);
}

#[test]
fn mutated_snapshots_are_loaded_or_refused() {
    let home = copy_of(&versions()[0]);
    for format in ["redis-7.0", "valkey-9.0"] {
        let whole = fs::read(home.path(&format!("{format}.rdb"))).unwrap();
        // A checksum of zero lets the damage through to the values.
        let (body, path) = (&whole[..whole.len() - 8], home.path("dump.rdb"));
        fuzz(&home, "--io-threads 1", &path, body, &[0; 8]);
    }
}

#[test]
fn mutated_logs_are_loaded_or_refused() {
    let home = copy_of(&versions()[0]);
    let path = home.logs("incr.aof").remove(0);
    fuzz(&home, QUICK, &path, &fs::read(&path).unwrap(), &[]);
}
