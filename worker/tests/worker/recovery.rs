//! Caches that are down, or that go back in time.

use unstale_schemas::state::{Heartbeat, heartbeat_key};
use unstale_tests::{Redis, RedisVersion, free_port, wait_until};
use unstale_transport::Topic;

use crate::rig::{RULE, Rig, SOURCE, item_keys, redis, target};

#[test]
fn an_outage_is_owed_across_a_restart_and_uses_no_attempts() {
    let redis = redis();
    let mut rig = Rig::start(RULE, [target(&redis)]);
    redis.fill(item_keys(0..100));
    // The node keeps its identity, so only the stored debt can tell what it missed.
    redis.freeze();
    rig.change(0..50);
    rig.wait_until_committed(Topic::Changes);
    rig.change(50..99);
    rig.wait_until_committed(Topic::Changes);
    rig.stop();
    redis.thaw();
    rig.resume();
    wait_until("the replay", || redis.keys("item:*").len() == 1);
    assert!(redis.exists("item:99"));
    assert_eq!(rig.end(Topic::Retry) + rig.end(Topic::DeadLetters), 0);
    wait_until("the debt to be cleared", || rig.metric("debts") == 0.0);
}

#[test]
fn a_restart_from_an_older_snapshot_is_replayed_from_its_marker() {
    let redis = redis();
    let rig = Rig::start(RULE, [target(&redis)]);
    redis.fill(item_keys(0..10));
    redis.query::<()>(&["SAVE"]);
    rig.change(0..9);
    rig.wait_until_committed(Topic::Changes);
    redis.kill();
    redis.restart();
    wait_until("the replay", || redis.keys("item:*").len() <= 1);
    wait_until("the debt to be cleared", || rig.metric("debts") == 0.0);
    assert!(redis.exists("item:9"), "a replay is no sweep");
}

#[test]
fn a_snapshot_without_a_marker_is_swept() {
    let redis = redis();
    redis.fill(["item:1", "item:1:session"]);
    redis.query::<()>(&["SAVE"]);
    let mut rig = Rig::start(RULE, [target(&redis)]);
    rig.stop();
    assert!(redis.exists("item:1"), "a first start sweeps nothing");
    redis.kill();
    redis.restart();
    rig.resume();
    wait_until("the sweep", || !redis.exists("item:1"));
    assert!(redis.exists("item:1:session"));
}

#[test]
fn an_evicted_marker_on_the_same_node_sweeps_nothing() {
    let redis = redis();
    let mut rig = Rig::start(RULE, [target(&redis)]);
    rig.stop();
    redis.query::<()>(&["FLUSHALL"]);
    redis.fill(["item:1"]);
    rig.resume();
    assert_eq!(rig.metric("replays_total") + rig.metric("debts"), 0.0);
    assert!(redis.exists("item:1"));
}

#[test]
fn lost_state_is_no_first_start() {
    let redis = redis();
    Rig::start(RULE, [target(&redis)]).stop();
    redis.fill(["item:1"]);
    let _rig = Rig::start(RULE, [target(&redis)]);
    wait_until("the sweep", || !redis.exists("item:1"));
}

#[test]
fn a_full_cache_that_refuses_the_marker_still_gets_deletions() {
    let redis = redis();
    redis.fill(["item:1"]);
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let rig = Rig::start(RULE, [target(&redis)]);
    rig.change(1..2);
    wait_until("the deletion", || !redis.exists("item:1"));
    assert_eq!(rig.metric("replays_total"), 0.0);
}

#[test]
fn the_watermark_waits_for_a_read_only_node() {
    let redis = Redis::start(RedisVersion::V8_8, &[]);
    let rig = Rig::start(RULE, [target(&redis)]);
    let beat = |before_ms| {
        let offsets = [("changes.0".to_owned(), rig.end(Topic::Changes))].into();
        rig.put(&heartbeat_key(SOURCE), &Heartbeat { before_ms, offsets });
    };
    beat(1000);
    wait_until("the watermark", || rig.metric("watermark") == 1.0);

    redis.fill(["item:1"]);
    redis.query::<()>(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
    rig.change(1..2);
    beat(2000);
    rig.wait_until_committed(Topic::Changes);
    wait_until("the node to count as down", || {
        rig.metric("cache_up") == 0.0
    });
    assert_eq!(rig.metric("watermark"), 1.0);

    redis.query::<()>(&["REPLICAOF", "NO", "ONE"]);
    wait_until("the watermark", || rig.metric("watermark") == 2.0);
    assert!(!redis.exists("item:1"));
}
