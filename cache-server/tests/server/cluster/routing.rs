//! Which node answers what.

use unstale_tests::{Redis, RedisVersion, free_port, wait_until};

use super::{Node, pair};
use crate::fixture::Client;
use crate::guard::play;
use crate::wire::Wire;

const BEFORE_SLOTS: &str = r#"
    GET a | PING | CLUSTER KEYSLOT foo | CLUSTER KEYSLOT {user}:1 | CLUSTER KEYSLOT a{}{b}
    CLUSTER KEYSLOT "" | CLUSTER KEYSLOT 0123456789abcdef | CLUSTER KEYSLOT 0123456789abcdef0
    CLUSTER KEYSLOT {{a}} | CLUSTER KEYSLOT a}{b | CLUSTER SLOTS | CLUSTER LINKS | CLUSTER nope
    CLUSTER ADDSLOTS 16384 | CLUSTER ADDSLOTS x | CLUSTER ADDSLOTS 1 1 | CLUSTER DELSLOTS 1
    CLUSTER ADDSLOTSRANGE 5 1 | CLUSTER ADDSLOTSRANGE 1 2 3 | CLUSTER ADDSLOTS 1 | CLUSTER ADDSLOTS 1
    CLUSTER FLUSHSLOTS | CLUSTER SET-CONFIG-EPOCH -1 | CLUSTER SET-CONFIG-EPOCH 5
    CLUSTER SET-CONFIG-EPOCH 6 | CLUSTER BUMPEPOCH | CLUSTER MEET 127.0.0.1 x | CLUSTER MEET no! 1
    CLUSTER MEET 127.0.0.1 70000 | CLUSTER FORGET x | CLUSTER REPLICATE x | CLUSTER REPLICAS x
    CLUSTER FAILOVER | CLUSTER FAILOVER x | CLUSTER RESET x | CLUSTER SETSLOT 1 x | CLUSTER SAVECONFIG
    CLUSTER ADDSLOTSRANGE 0 16383
"#;
const WITH_SLOTS: &str = r#"
    SET a 1 | MGET a b | MSET {a}1 1 {a}2 2 | DEL a b | SELECT 0 | SELECT 1 | SWAPDB 0 1 | MOVE a 1
    REPLICAOF no one | FAILOVER | CLUSTER COUNTKEYSINSLOT 15495 | CLUSTER GETKEYSINSLOT 1 5
    CLUSTER FLUSHSLOTS | CLUSTER RESET | CLUSTER SETSLOT 1 STABLE | ASKING | READONLY | READWRITE
    MULTI | GET a | GET b | EXEC | MULTI | MGET a b | EXEC | MULTI | GET a | GET {a}1 | EXEC
    EVAL "return 1" 2 a b | EVAL "return redis.call('GET','a')" 1 b | WATCH a b | BLPOP a b 1
    SPUBLISH a 1 | SSUBSCRIBE a b | RPUSH l 2 1 | SORT l | SORT l BY nosort | SORT l STORE a
    FLUSHALL | CLUSTER COUNTKEYSINSLOT 15495 | SET a 1 | CLUSTER GETKEYSINSLOT 15495 9
"#;

#[test]
fn a_lone_node_answers_as_redis_does() {
    let (ours, bus) = (Node::start(""), free_port().to_string());
    let flags = ["--cluster-enabled", "yes", "--cluster-port", &bus];
    let redis = Redis::start(RedisVersion::V7_2, &flags);
    let mut clients = [ours.server.client(), Client(Wire::connect(redis.port()))];
    let mut differences = Vec::new();
    for session in [BEFORE_SLOTS, WITH_SLOTS] {
        let commands = session.split(['|', '\n']).map(str::trim);
        let replies = (commands.filter(|command| !command.is_empty()))
            .map(|command| (command, clients.each_mut().map(|own| own.call(command))));
        differences.extend(replies.filter(|(_, [ours, theirs])| ours != theirs));
        for client in &mut clients {
            wait_until("the cluster to be up", || {
                client.text("CLUSTER INFO").contains("cluster_state:ok")
            });
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn a_command_on_another_nodes_slot_is_sent_there() {
    let [mut low, high] = pair();
    let moved = high.redirection("MOVED", 15495);
    low.check("SET b 1", "+OK");
    for command in [
        "GET a",
        "ASKING; GET a",
        "READONLY; GET a",
        "EVAL 'return 1' 1 a",
        "SSUBSCRIBE a",
        "SPUBLISH a 1",
        "XREAD STREAMS a 0",
        "BF.ADD a 1",
    ] {
        play(&mut low.client, command, &moved);
    }
    let reply = low.client.text("EVAL \"redis.call('SET','a',1)\" 0");
    assert!(reply.contains("non local key"), "{reply}");

    let listed = format!("{:?}", low.client.call("CLUSTER SLOTS"));
    let port = high.server.port();
    assert!(listed.contains(&format!(":8192, :16383, *[$127.0.0.1, :{port}")));
    assert_eq!(low.client.call("CLUSTER SHARDS").items().len(), 2);
    wait_until("a link each way", || {
        low.client.call("CLUSTER LINKS").items().len() == 2
    });
    let endpoint = "CONFIG SET cluster-preferred-endpoint-type unknown-endpoint";
    low.check(endpoint, "+OK");
    low.check("GET a", &format!("-MOVED 15495 :{port}"));
}

#[test]
fn a_replica_serves_reads_to_those_who_ask_for_that() {
    let [mut low, high] = pair();
    let mut replica = low.new_replica();
    play(&mut low.client, "SET b 1; WAIT 1 0", ":1");
    let moved = low.redirection("MOVED", 3300);
    replica.check("GET b", &moved);
    play(&mut replica.client, "READONLY; GET b", "$1");
    replica.check("SET b 2", &moved);
    replica.check("GET a", &high.redirection("MOVED", 15495));
    replica.check("CLUSTER COUNTKEYSINSLOT 3300", ":1");
    play(&mut replica.client, "READWRITE; GET b", &moved);
}

#[test]
fn messages_reach_every_node_and_shard_messages_their_shard() {
    let [mut low, mut high] = pair();
    let mut replica = low.new_replica();
    high.meet(&mut replica);
    let mut listeners = [&low, &replica].map(|node| node.server.client());
    for listener in &mut listeners {
        listener.check("SUBSCRIBE news", "*[$subscribe, $news, :1]");
        listener.check("SSUBSCRIBE b", "*[$ssubscribe, $b, :1]");
    }
    let flood = (0..3000).map(|number| format!("PUBLISH news {number}"));
    high.client.pipeline(flood);
    for listener in &mut listeners {
        (0..3000).for_each(|number| listener.expect(&format!("*[$message, $news, ${number}]")));
    }
    low.check("SPUBLISH b once", ":1");
    low.check("PUBLISH news last", ":1");
    for listener in &mut listeners {
        listener.expect("*[$smessage, $b, $once]");
        listener.expect("*[$message, $news, $last]");
    }
}
