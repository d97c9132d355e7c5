//! Elections in which our nodes and Redis's vote for each other.

use unstale_tests::RedisVersion::{V7_2, V8_8};
use unstale_tests::wait_until;

use super::load::{Router, Writers, tags_in};
use super::{Group, OURS, is_primary, wait_until_following};

#[test]
fn a_running_redis_cluster_is_replaced_a_node_at_a_time_and_no_write_is_lost() {
    let mut group = Group::create(V8_8, &[Some(V7_2), Some(V8_8), Some(V8_8)]);
    let entry = group.entry();
    let writers = Writers::start(&entry, &tags_in([0, 6000, 12000]));
    let hand_over = |group: &Group, from: usize, to: usize| {
        group.nodes[to].query::<()>(&["CLUSTER", "FAILOVER"]);
        wait_until_following(&group.nodes[from], &group.nodes[to]);
        group.settle();
    };
    for old in 0..3 {
        let new = group.add(OURS, Some(old));
        hand_over(&group, old, new);
    }
    // The way back is open until the old nodes are removed.
    hand_over(&group, 3, 0);
    writers.verify(&entry);
    group.remove(2);
    group.remove(1);
    group.check();
}

#[test]
fn each_make_is_elected_by_the_other_and_the_fallen_come_back_as_replicas() {
    let mut group = Group::create(V7_2, &[OURS, Some(V8_8), OURS]);
    let pairs = [
        (0, group.add(Some(V7_2), Some(0))),
        (1, group.add(OURS, Some(1))),
    ];
    let keys = tags_in([0, 6000]);
    for ((primary, replica), key) in pairs.into_iter().zip(&keys) {
        let (primary, replica) = (&group.nodes[primary], &group.nodes[replica]);
        primary.fill([key]);
        wait_until("replication", || replica.keys("*").contains(key));
        primary.kill();
        wait_until("the election", || is_primary(replica));
        group.settle();
        assert!(Router::new(group.entry()).call::<bool>(&["EXISTS", key]));
        primary.restart();
        wait_until_following(primary, replica);
        group.settle();
    }
}

#[test]
fn a_primary_that_was_frozen_takes_no_write_after_it_was_replaced() {
    let mut group = Group::create(V7_2, &[OURS; 3]);
    let replica = group.add(OURS, Some(0));
    let (primary, replica) = (&group.nodes[0], &group.nodes[replica]);
    let mut connection = primary.connection();
    primary.freeze();
    wait_until("the election", || is_primary(replica));
    let write = redis::cmd("SET").arg("b").arg(1).get_packed_command();
    connection.send_packed_command(&write).unwrap();
    primary.thaw();
    let refusal = connection.recv_response().unwrap().extract_error();
    let refusal = refusal.unwrap_err();
    assert!(matches!(refusal.code(), Some("CLUSTERDOWN" | "MOVED")));
    wait_until_following(primary, replica);
}
