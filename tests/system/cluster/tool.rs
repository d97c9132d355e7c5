//! Every step of `redis-cli --cluster`, while clients write to the slots that move.

use unstale_tests::RedisVersion::{self, V7_2, V8_8};
use unstale_tests::{Cluster, Make, Make::Stock, wait_until};

use super::check;
use super::load::{Writers, tags_in};
use crate::{included, ours};

/// Slots move between `makes[0]` and `makes[1]` both ways, and then to and from a new node.
fn grow_and_shrink(tool: RedisVersion, makes: [Make; 4]) {
    let mut cluster = Cluster::of_primaries(tool, &makes[..3]);
    check(&cluster);
    // The tool takes a node's lowest slots first.
    let slots = [0, 5461, 10923].into_iter().flat_map(|low| low..low + 30);
    let writers = Writers::start(&cluster.entry(), &tags_in(slots));
    cluster.add(&makes[3], Some(1));
    cluster.reshard(&cluster.nodes[0], &cluster.nodes[1], 20);
    cluster.reshard(&cluster.nodes[1], &cluster.nodes[0], 40);
    let new = cluster.add(&included(), None);
    cluster.reshard(&cluster.nodes[2], &cluster.nodes[new], 20);
    check(&cluster);

    // These weights empty the new node, and even out the rest.
    let (entry, leaving) = (cluster.entry(), cluster.nodes[new].node_id());
    let weights = format!("--cluster-weight {leaving}=0 --cluster-threshold 0.01");
    let report = cluster.order(&format!("rebalance {entry} {weights}"));
    assert!(report.contains("Moving"), "{report}");
    writers.verify(&entry);
    cluster.remove(new);
    check(&cluster);
    let (primary, replica) = (&cluster.nodes[1], &cluster.nodes[3]);
    wait_until("the replica to have the same keys", || {
        primary.keys("*") == replica.keys("*")
    });
}

#[test]
fn it_manages_our_nodes_and_no_write_is_lost() {
    grow_and_shrink(V8_8, ours::<4>());
}

#[test]
fn it_manages_them_among_redis_7() {
    grow_and_shrink(V7_2, [Stock(V7_2), included(), Stock(V7_2), Stock(V7_2)]);
}

#[test]
fn it_manages_them_among_redis_8() {
    grow_and_shrink(V8_8, [included(), Stock(V8_8), Stock(V8_8), included()]);
}
