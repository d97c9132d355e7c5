//! Roles, the nodes file, and the bus itself.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use unstale_tests::{Certificates, free_port, scratch, wait_until};

use super::{Node, pair, pair_with};
use crate::fixture::{start_error, try_start};

#[test]
fn a_manual_failover_loses_no_write() {
    let [mut low, mut high] = pair();
    let mut replica = low.new_replica();
    high.meet(&mut replica);
    wait_until("the voter to know the replica's role", || {
        high.view_of(&replica.id).unwrap()[3] == low.id
    });
    let mut writer = low.server.client();
    writer.check("INCR b", ":1");
    replica.order("FAILOVER");
    let mut acknowledged = 1;
    while let Some(count) = writer.call("INCR b").integer() {
        acknowledged = count;
    }
    writer.check("INCR b", &replica.redirection("MOVED", 3300));
    assert_eq!(replica.client.number("GET b"), acknowledged);
    low.client.wait_for("master_link_status", "up");
    assert_eq!(replica.client.stat("sync_full"), 0);
}

#[test]
fn a_node_comes_back_as_itself_on_a_new_port() {
    let directory = scratch("node");
    let flags = format!("--dir {} --appendonly yes", directory.path().display());
    let [mut low, mut high] = pair_with([&flags, ""]);
    low.check("SET b 1", "+OK");
    let id = low.id.clone();
    let refusal = start_error(&format!(
        "--cluster-enabled yes --dir {}",
        directory.path().display()
    ));
    assert!(refusal.contains("nodes.conf"));
    drop(low);

    let mut low = Node::start(&flags);
    assert_eq!(low.id, id);
    low.wait_until_up();
    low.check("GET b", "$1");
    low.check("CLUSTER GETKEYSINSLOT 3300 5", "*[$b]");
    high.wait_for_reply("GET b", &low.redirection("MOVED", 3300));
}

#[test]
fn a_forgotten_node_is_forgotten_by_all_and_a_reset_one_starts_over() {
    let [mut low, mut high] = pair();
    low.check("SET b 1", "+OK");
    let mut replica = low.new_replica();
    high.meet(&mut replica);
    low.order(&format!("FORGET {}", replica.id));
    wait_until("the word to spread", || high.view_of(&replica.id).is_none());
    replica.order("RESET HARD");
    assert_ne!(replica.client.text("CLUSTER MYID"), replica.id);
    assert_eq!(replica.client.text("CLUSTER NODES").lines().count(), 1);
    assert_eq!(replica.client.info()["role"], "master");
    replica.check("DBSIZE", ":0");
}

#[test]
fn bad_settings_and_files_are_refused_with_their_cause() {
    let directory = scratch("node");
    let file = directory.path().join("nodes.conf");
    let (dir, id) = (directory.path().display(), "a".repeat(40));
    let refusal = |flags: &str| {
        let started = try_start(&format!("--cluster-enabled yes --dir {dir} {flags}"));
        started.err().expect(flags)
    };
    assert!(refusal("--replicaof 127.0.0.1 1").contains("CLUSTER REPLICATE"));
    assert!(refusal("--tls-cluster yes").contains("tls-replication"));
    let own = format!("{id} :1@2 myself,master - 0 0 1 connected");
    let vars = "vars currentEpoch 1 lastVoteEpoch 0";
    for (text, cause) in [
        (format!("{own} 0-16384\n{vars}"), "line 1: there is no slot"),
        (format!("{own}\n{own}\n{vars}"), "line 2"),
        (own.clone(), "vars"),
        (vars.into(), "myself"),
    ] {
        fs::write(&file, &text).unwrap();
        let refusal = refusal("");
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
    fs::write(&file, format!("\u{feff}{own} 0-16383\r\n{vars}\r\n")).unwrap();
    assert_eq!(Node::start(&format!("--dir {dir}")).id, id);
}

#[test]
fn the_bus_hangs_up_on_what_is_not_its_protocol() {
    let port = free_port();
    let mut node = Node::start(&format!("--cluster-port {port}"));
    for bytes in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"RCmb\xff\xff\xff\xff\0\x01\0\0\0\0",
    ] {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(bytes).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0);
    }
    node.check("PING", "+PONG");
}

#[test]
fn nodes_with_tls_meet_only_those_of_their_authority() {
    let secured = |it: &Certificates| {
        let (authority, certificate, key) = (&it.authority, &it.certificate, &it.key);
        format!(
            "--tls-cluster yes --tls-replication yes --tls-port {} --tls-ca-cert-file {authority} \
             --tls-cert-file {certificate} --tls-key-file {key}",
            free_port()
        )
    };
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let [mut low, mut high] = pair_with([&secured(&ours), &secured(&ours)]);
    low.wait_for_reply("GET a", &high.redirection("MOVED", 15495));

    let port = free_port();
    let mut stranger = Node::start(&format!("{} --cluster-port {port}", secured(&theirs)));
    high.check("CONFIG SET cluster-node-timeout 2000", "+OK");
    high.order(&format!("MEET 127.0.0.1 1 {port}"));
    wait_until("the handshake to be given up", || {
        high.client.text("CLUSTER NODES").lines().count() == 2
    });
    assert_eq!(stranger.client.text("CLUSTER NODES").lines().count(), 1);
}
