//! What `allkeys-lhd` gains, and when eviction must stop.

use std::net::TcpListener;
use std::sync::mpsc::{self, TryRecvError};

use unstale_tests::scratch;

use crate::fixture::{Client, start, start_from};

/// About 1,000 values of this size fit.
const VALUE_BYTES: usize = 1900;
const ROOM_BYTES: usize = 2 << 20;
const KEYS: usize = 5000;

fn limit_memory(client: &mut Client, policy: &str) {
    let limit = client.stat("used_memory") + ROOM_BYTES;
    let command = format!("CONFIG SET maxmemory {limit} maxmemory-policy {policy}");
    client.check(&command, "+OK");
}

/// Stores the keys that it misses, and returns how many.
fn read_through(client: &mut Client, keys: &[usize], bytes: fn(usize) -> usize) -> usize {
    let misses_in = |keys: &[usize]| {
        let found = client.pipeline(keys.iter().map(|key| format!("TOUCH {key}")));
        let missed = (keys.iter().zip(found)).filter(|(_, found)| found.text() == b"0");
        let fills = missed.map(|(key, _)| format!("SETRANGE {key} {} v", bytes(*key)));
        client.pipeline(Vec::from_iter(fills)).len()
    };
    keys.chunks(100).map(misses_in).sum()
}

/// Keys from `first` on, with Zipf's distribution.
fn popular(first: usize, reads: usize) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(first as u64);
    let draw = |_| first + (KEYS as f64).powf(random.f64()) as usize;
    (0..reads).map(draw).collect()
}

/// The misses of `measured` after `before`, under `allkeys-lhd` as a share of those under `allkeys-lfu`.
fn misses_to_lfu(before: &[usize], measured: &[usize], bytes: fn(usize) -> usize) -> f64 {
    let [lhd, lfu] = ["allkeys-lhd", "allkeys-lfu"].map(|policy| {
        let fixture = start("--io-threads 1");
        let mut client = fixture.client();
        limit_memory(&mut client, policy);
        read_through(&mut client, before, bytes);
        read_through(&mut client, measured, bytes) as f64
    });
    lhd / lfu
}

#[test]
fn lhd_lets_go_of_keys_that_are_no_longer_popular() {
    let (old, new) = (popular(0, 30_000), popular(KEYS, 15_000));
    let share = misses_to_lfu(&old, &new, |_| VALUE_BYTES);
    assert!(share < 0.9, "{share}");
}

#[test]
fn lhd_prefers_many_small_keys_to_one_large() {
    let reads = popular(0, 25_000);
    let bytes = |key| if key % 4 == 0 { 4 * VALUE_BYTES } else { 100 };
    let share = misses_to_lfu(&reads[..15_000], &reads[15_000..], bytes);
    assert!(share < 0.9, "{share}");
}

#[test]
fn lhd_keeps_popular_keys_through_a_scan_and_remembers_a_deleted_one() {
    let fixture = start("--io-threads 1");
    let mut client = fixture.client();
    limit_memory(&mut client, "allkeys-lhd");
    let mut read = |keys: &[usize]| read_through(&mut client, keys, |_| VALUE_BYTES);
    read(&popular(0, 15_000));
    read(&Vec::from_iter(KEYS..2 * KEYS));
    let misses = read(&Vec::from_iter(1..=100));
    assert!(misses < 10, "{misses}");

    client.pipeline(["DEL 1", "SET 1 refilled"]);
    assert!(client.number("OBJECT FREQ 1") > 7);
}

#[test]
fn lhd_and_its_counts_survive_a_restart_and_serve_lfu() {
    let directory = scratch("lhd");
    let file = directory.path().join("redis.conf");
    let settings = format!("dir {}\n", directory.path().display());
    std::fs::write(&file, settings).unwrap();
    let fixture = start_from(&file);
    let mut client = fixture.client();
    client.check("CONFIG SET maxmemory-policy ALLKEYS-LHD", "+OK");
    client.pipeline(["SET unread 1", "SET read 1"]);
    client.pipeline(["GET read"; 21]);
    assert!(client.text("OBJECT IDLETIME read").contains("not tracked"));
    client.check("CONFIG REWRITE", "+OK");
    client.check("SAVE", "+OK");
    drop(fixture);

    let fixture = start_from(&file);
    let mut client = fixture.client();
    assert_eq!(client.info()["maxmemory_policy"], "allkeys-lhd");
    client.check("OBJECT FREQ unread", ":5");
    client.check("OBJECT FREQ read", ":7");
    client.check("CONFIG SET maxmemory-policy allkeys-lfu", "+OK");
    client.check("SET new 1", "+OK");
    client.check("OBJECT FREQ new", ":5");
}

#[test]
fn nothing_is_evicted_once_the_server_is_a_replica_or_paused() {
    let silent_primary = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent_primary.local_addr().unwrap().port();
    let follow = format!("REPLICAOF 127.0.0.1 {port}");
    let fixture = start("--maxmemory-policy allkeys-lru --maxmemory-samples 64");
    let (mut client, mut other) = (fixture.client(), fixture.client());
    client.pipeline((0..20_000).map(|key| format!("SET {key} v")));
    // Every command evicts first, so another thread is nearly always at it.
    let (running, state) = mpsc::channel::<()>();
    let evictor = std::thread::spawn(move || {
        while state.try_recv() == Err(TryRecvError::Empty) {
            other.pipeline(["PING"; 4]);
        }
    });
    let mut interrupt = |stop: &str, resume: &str| {
        client.check("CONFIG SET maxmemory 1", "+OK");
        client.check(stop, "+OK");
        let before = client.number("DBSIZE");
        client.pipeline(["PING"; 100]);
        assert_eq!(client.number("DBSIZE"), before, "after {stop}");
        client.pipeline(["CONFIG SET maxmemory 0", resume]);
    };
    for _ in 0..10 {
        interrupt(&follow, "REPLICAOF NO ONE");
        interrupt("CLIENT PAUSE 60000 WRITE", "CLIENT UNPAUSE");
    }
    drop(running);
    evictor.join().unwrap();
    assert!(client.stat("evicted_keys") > 0);
}
