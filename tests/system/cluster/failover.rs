//! Elections in which our nodes and Redis's vote for each other.

use unstale_tests::RedisVersion::{V7_2, V8_8};
use unstale_tests::{Cluster, Make::Stock, wait_until};

use super::check;
use super::load::{Router, Writers, tags_in};
use crate::{included, ours};

#[test]
fn a_running_redis_cluster_is_replaced_a_node_at_a_time_and_no_write_is_lost() {
    let mut cluster = Cluster::of_primaries(V8_8, &[Stock(V7_2), Stock(V8_8), Stock(V8_8)]);
    let entry = cluster.entry();
    let writers = Writers::start(&entry, &tags_in([0, 6000, 12000]));
    for old in 0..3 {
        let new = cluster.add(&included(), Some(old));
        cluster.promote(&cluster.nodes[new]);
    }
    // The way back is open until the old nodes are removed.
    cluster.promote(&cluster.nodes[0]);
    writers.verify(&entry);
    cluster.remove(2);
    cluster.remove(1);
    check(&cluster);
}

#[test]
fn each_make_is_elected_by_the_other_and_the_fallen_come_back_as_replicas() {
    let mut cluster = Cluster::of_primaries(V7_2, &[included(), Stock(V8_8), included()]);
    let pairs = [
        (0, cluster.add(&Stock(V7_2), Some(0))),
        (1, cluster.add(&included(), Some(1))),
    ];
    let keys = tags_in([0, 6000]);
    for ((primary, replica), key) in pairs.into_iter().zip(&keys) {
        let (primary, replica) = (&cluster.nodes[primary], &cluster.nodes[replica]);
        primary.fill([key]);
        wait_until("replication", || replica.keys("*").contains(key));
        primary.kill();
        wait_until("the election", || replica.is_primary());
        cluster.settle();
        assert!(Router::new(cluster.entry()).call::<bool>(&["EXISTS", key]));
        primary.restart();
        wait_until("the fallen to follow", || primary.follows(replica));
        cluster.settle();
    }
}

#[test]
fn a_primary_that_was_frozen_takes_no_write_after_it_was_replaced() {
    let mut cluster = Cluster::of_primaries(V7_2, &ours::<3>());
    let replica = cluster.add(&included(), Some(0));
    let (primary, replica) = (&cluster.nodes[0], &cluster.nodes[replica]);
    let mut connection = primary.connection();
    primary.freeze();
    wait_until("the election", || replica.is_primary());
    let write = redis::cmd("SET").arg("b").arg(1).get_packed_command();
    connection.send_packed_command(&write).unwrap();
    primary.thaw();
    let refusal = connection.recv_response().unwrap().extract_error();
    let refusal = refusal.unwrap_err();
    assert!(matches!(refusal.code(), Some("CLUSTERDOWN" | "MOVED")));
    wait_until("the fallen to follow", || primary.follows(replica));
}
