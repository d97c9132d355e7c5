//! Every step of `redis-cli --cluster`, while clients write to the slots that move.

use unstale_tests::RedisVersion::{self, V7_2, V8_8};

use super::load::{Writers, tags_in};
use super::{Group, OURS, id};

/// Slots move between `makes[0]` and `makes[1]` both ways, and then to and from a new node.
fn grow_and_shrink(tool: RedisVersion, makes: [Option<RedisVersion>; 4]) {
    let mut group = Group::create(tool, &makes[..3]);
    group.check();
    // The tool takes a node's lowest slots first.
    let slots = [0, 5461, 10923].into_iter().flat_map(|low| low..low + 30);
    let writers = Writers::start(&group.entry(), &tags_in(slots));
    group.add(makes[3], Some(1));
    group.reshard(0, 1, 20);
    group.reshard(1, 0, 40);
    let new = group.add(OURS, None);
    group.reshard(2, new, 20);
    group.check();

    // These weights empty the new node, and even out the rest.
    let (entry, leaving) = (group.entry(), id(&group.nodes[new]));
    let weights = format!("--cluster-weight {leaving}=0 --cluster-threshold 0.01");
    let report = group.manage(&format!("rebalance {entry} {weights}"));
    assert!(report.contains("Moving"), "{report}");
    writers.verify(&entry);
    group.remove(new);
    group.check();
    let (primary, replica) = (&group.nodes[1], &group.nodes[3]);
    unstale_tests::wait_until("the replica to have the same keys", || {
        primary.keys("*") == replica.keys("*")
    });
}

#[test]
fn it_manages_our_nodes_and_no_write_is_lost() {
    grow_and_shrink(V8_8, [OURS; 4]);
}

#[test]
fn it_manages_them_among_redis_7() {
    grow_and_shrink(V7_2, [Some(V7_2), OURS, Some(V7_2), Some(V7_2)]);
}

#[test]
fn it_manages_them_among_redis_8() {
    grow_and_shrink(V8_8, [OURS, Some(V8_8), Some(V8_8), OURS]);
}
