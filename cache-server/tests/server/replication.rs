//! Primaries and replicas of this server's own kind.

use unstale_tests::{Certificates, free_port, scratch, wait_until};

use crate::fixture::{Client, Fixture, start};
use crate::wire::Wire;

/// Waits until the server on port `replica` has all that the one on port `primary` has sent.
#[track_caller]
pub fn await_same_offset(primary: u16, replica: u16) {
    let mut clients = [primary, replica].map(|port| Client(Wire::connect(port)));
    wait_until("the replica to catch up", || {
        let [primary, replica] = clients.each_mut().map(Client::info);
        let same = |field: &str| primary[field] == replica[field];
        replica["master_link_status"] == "up" && same("master_replid") && same("master_repl_offset")
    });
}

fn follow(replica: &Fixture, primary: &Fixture) {
    let command = format!("REPLICAOF 127.0.0.1 {}", primary.port());
    replica.client().check(&command, "+OK");
    await_same_offset(primary.port(), replica.port());
}

fn replica_of(primary: &Fixture, flags: &str) -> Fixture {
    let replica = start(flags);
    follow(&replica, primary);
    primary.client().call("WAIT 1 0");
    replica
}

#[test]
fn a_replica_drops_its_own_data_refuses_writes_and_passes_messages_on() {
    let (primary, replica) = (start(""), start(""));
    let (mut writer, mut reader, mut listener) =
        (primary.client(), replica.client(), replica.client());
    reader.call("SET own 1");
    writer.pipeline([
        "SET old 1",
        "BF.ADD seen x",
        "HSET h a 1 b 2",
        "HPEXPIREAT h 4000000000000 FIELDS 1 a",
    ]);
    writer.call("FUNCTION LOAD \"#!lua name=l\\nredis.register_function('f', function() end)\"");
    follow(&replica, &primary);
    listener.call("SUBSCRIBE news");
    writer.pipeline(["SET new 2", "PUBLISH news hello"]);
    writer.check("WAIT 1 0", ":1");
    listener.expect("*[$message, $news, $hello]");
    reader.check("MGET own old new", "*[$-1, $1, $2]");
    for read in [
        "BF.EXISTS seen x",
        "HPEXPIRETIME h FIELDS 2 a b",
        "FUNCTION LIST",
    ] {
        assert_eq!(reader.call(read), writer.call(read));
    }
    assert!(reader.text("DEL old").starts_with("READONLY"));
    assert!(
        reader
            .text("EVAL 'redis.call(\"del\", \"old\")' 0")
            .starts_with("READONLY")
    );
}

#[test]
fn a_replica_hides_an_expired_key_and_leaves_its_removal_to_the_primary() {
    let primary = start("--enable-debug-command yes");
    let replica = replica_of(&primary, "");
    let (mut writer, mut reader) = (primary.client(), replica.client());
    writer.pipeline([
        "DEBUG SET-ACTIVE-EXPIRE 0",
        "MULTI",
        "SET k 1 PX 1",
        "INCR k",
        "EXEC",
        "WAIT 1 0",
    ]);
    wait_until("the key to be hidden", || reader.number("EXISTS k") == 0);
    reader.check("DBSIZE", ":1");
    writer.pipeline(["GET k", "WAIT 1 0"]);
    reader.check("DBSIZE", ":0");
}

#[test]
fn after_a_promotion_the_others_go_on_from_the_backlog() {
    let first = start("");
    let (second, third) = (replica_of(&first, ""), replica_of(&first, ""));
    first.client().pipeline([
        "SELECT 3",
        "SET k 1",
        "CONFIG SET repl-ping-replica-period 9999",
        "WAIT 2 0",
    ]);
    await_same_offset(first.port(), second.port());
    let mut promoted = second.client();
    promoted.pipeline(["REPLICAOF NO ONE", "SELECT 3", "INCR k"]);
    for other in [&third, &first] {
        follow(other, &second);
        assert_eq!(
            other.client().pipeline(["SELECT 3", "GET k"])[1].text(),
            b"2"
        );
    }
    assert_eq!(
        (promoted.stat("sync_partial_ok"), promoted.stat("sync_full")),
        (2, 0)
    );
}

#[test]
fn either_side_restarts_from_its_snapshot_without_a_full_sync() {
    let (directories, port) = ([scratch("primary"), scratch("replica")], free_port());
    let saving =
        |index: usize| format!("--save 900 1 --dir {}", directories[index].path().display());
    let start_primary = || start(&format!("{} --port {port}", saving(0)));
    let start_replica = || start(&format!("{} --replicaof 127.0.0.1 {port}", saving(1)));
    let (primary, replica) = (start_primary(), start_replica());
    primary
        .client()
        .pipeline(["SELECT 2", "INCR k", "WAIT 1 0", "INCR k", "WAIT 1 0"]);
    drop(replica);
    primary.client().pipeline(["SELECT 2", "INCR k"]);
    let replica = start_replica();
    primary.client().wait_for("sync_partial_ok", 1);
    primary.client().check("WAIT 1 0", ":1");
    drop(primary);
    let primary = start_primary();
    let mut writer = primary.client();
    writer.pipeline(["SELECT 2", "INCR k", "WAIT 1 0"]);
    assert_eq!(
        (writer.stat("sync_partial_ok"), writer.stat("sync_full")),
        (1, 0)
    );
    assert_eq!(
        replica.client().pipeline(["SELECT 2", "GET k"])[1].text(),
        b"4"
    );
}

#[test]
fn a_failover_swaps_the_roles_and_loses_no_acknowledged_write() {
    let primary = start("");
    let replica = replica_of(&primary, "");
    let (mut writer, mut last) = (primary.client(), 0);
    primary.client().check(
        "FAILOVER TO 127.0.0.1 1",
        "-ERR FAILOVER target HOST and PORT is not a replica.",
    );
    while let Some(count) = writer.call("INCR k").integer() {
        last = count;
        if count == 100 {
            primary.client().check("FAILOVER", "+OK");
        }
    }
    await_same_offset(replica.port(), primary.port());
    let mut successor = replica.client();
    assert_eq!(
        (successor.number("INCR k"), successor.stat("sync_full")),
        (last + 1, 0)
    );
}

#[test]
fn writes_and_waits_count_only_replicas_that_answer() {
    let primary = start("--min-replicas-to-write 1 --appendonly yes --appendfsync no");
    let mut writer = primary.client();
    assert!(writer.text("SET k 1").starts_with("NOREPLICAS"));
    let replicas = [
        replica_of(&primary, ""),
        replica_of(&primary, "--appendonly yes"),
    ];
    writer.check("SET k 1", "+OK");
    writer.check("WAIT 2 0", ":2");
    writer.check("WAIT 3 10", ":2");
    writer.check("WAITAOF 1 1 0", "*[:1, :1]");
    writer.check("WAITAOF 0 2 10", "*[:1, :1]");
    drop(replicas);
    writer.wait_for("connected_slaves", 0);
    assert!(writer.text("SET k 2").starts_with("NOREPLICAS"));
}

#[test]
fn a_replica_without_its_primary_refuses_reads_if_told_to() {
    let replica = start(&format!(
        "--replica-serve-stale-data no --replicaof 127.0.0.1 {}",
        free_port()
    ));
    let mut client = replica.client();
    assert!(client.text("GET k").starts_with("MASTERDOWN"));
    client.check("REPLICAOF NO ONE", "+OK");
    client.check("GET k", "$-1");
}

#[test]
fn a_link_needs_the_password_and_a_certificate_of_the_right_authority() {
    let (own, other, port) = (
        Certificates::for_names("DNS:elsewhere"),
        Certificates::generate(),
        free_port(),
    );
    let tls = |authority: &str| {
        let (certificate, key) = (&own.certificate, &own.key);
        format!("--tls-cert-file {certificate} --tls-key-file {key} --tls-ca-cert-file {authority}")
    };
    let primary = start(&format!(
        "{} --tls-port {port} --user copier on >secret +@all",
        tls(&own.authority)
    ));
    let mut writer = primary.client();
    writer.pipeline(["SET k 1", "ACL SETUSER default -psync"]);
    let replica = |authority: &str, password: &str| {
        let login = format!("--masteruser copier --masterauth {password}");
        start(&format!(
            "{} {login} --tls-replication yes --replicaof 127.0.0.1 {port}",
            tls(authority)
        ))
    };
    let refused = [
        replica(&other.authority, "secret"),
        replica(&own.authority, "wrong"),
    ];
    let accepted = replica(&own.authority, "secret");
    await_same_offset(primary.port(), accepted.port());
    accepted.client().check("GET k", "$1");
    wait_until("a second wrong password", || {
        writer.stat("acl_access_denied_auth") >= 2
    });
    refused
        .iter()
        .for_each(|replica| replica.client().check("GET k", "$-1"));
}

#[test]
fn migrate_moves_what_the_target_takes_and_keeps_the_rest() {
    let (source, target) = (start(""), start("--requirepass secret"));
    let (mut from, mut to) = (source.client(), target.client());
    from.pipeline(["SET a 1 EX 1000", "RPUSH b x y", "SET c 3"]);
    to.pipeline(["AUTH secret", "SELECT 4", "SET c old"]);
    let mut migrate =
        |rest: &str| from.text(&format!("MIGRATE 127.0.0.1 {} {rest}", target.port()));
    assert_eq!(migrate("none 4 5000"), "NOKEY");
    assert!(migrate("a 4 5000 AUTH wrong").contains("WRONGPASS"));
    assert!(migrate("'' 4 5000 AUTH secret KEYS a b c").contains("BUSYKEY"));
    assert_eq!(migrate("c 4 5000 COPY REPLACE AUTH2 default secret"), "OK");
    from.check("KEYS *", "*[$c]");
    to.check("MGET a c", "*[$1, $3]");
    to.check("LRANGE b 0 -1", "*[$x, $y]");
    assert!(to.number("TTL a") > 800);
}

#[test]
fn a_queued_read_is_refused_once_its_server_may_not_serve_it() {
    let server = start("--replica-serve-stale-data no");
    let mut reader = server.client();
    reader.pipeline(["MULTI", "GET k"]);
    let command = format!("REPLICAOF 127.0.0.1 {}", free_port());
    server.client().check(&command, "+OK");
    assert!(reader.text("EXEC").contains("MASTERDOWN"));
}

#[test]
fn what_a_transaction_writes_as_it_steps_down_is_not_kept() {
    let first = start("--repl-ping-replica-period 9999");
    let second = replica_of(&first, "");
    second.client().check("REPLICAOF NO ONE", "+OK");
    let step_down = format!("REPLICAOF 127.0.0.1 {}", second.port());
    let mut client = first.client();
    client.pipeline(["MULTI", "SET own 1", &step_down, "EXEC"]);
    await_same_offset(second.port(), first.port());
    client.check("DBSIZE", ":0");
}

#[test]
fn a_replica_that_could_not_load_a_snapshot_claims_no_offset() {
    let (first, second) = (start(""), start(""));
    let replica = replica_of(&first, "--databases 2");
    first.client().pipeline(["SET k 1", "WAIT 1 0"]);
    second.client().pipeline(["SELECT 5", "SET k 1"]);
    let mut client = replica.client();
    assert!(client.stat("slave_repl_offset") > 0);
    client.check(&format!("REPLICAOF 127.0.0.1 {}", second.port()), "+OK");
    client.wait_for("slave_repl_offset", 0);
}
