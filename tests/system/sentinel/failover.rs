//! Failovers of real servers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use redis::{FromRedisValue, RedisResult};
use unstale_tests::{
    Certificates, Make, Network, Redis, RedisVersion, SentinelGroup, eventually, free_port,
    scratch, wait_until,
};

use super::{Fields, SERVICE, view};
use crate::ours;

fn set(sentinel: &Redis, option: &str, value: &str) {
    sentinel.query::<()>(&["SENTINEL", "SET", SERVICE, option, value]);
}

/// Returns once `sentinel` has heard of it.
fn set_priority(replica: &Redis, priority: &str, sentinel: &Redis) {
    replica.query::<()>(&["CONFIG", "SET", "replica-priority", priority]);
    wait_until("the priority to be known", || {
        let replicas: Vec<Fields> = sentinel.query(&["SENTINEL", "REPLICAS", SERVICE]);
        replicas.iter().any(|it| it["slave-priority"] == priority)
    });
}

/// The names of the events that a subscription has received, up to `last`.
fn events_until(subscription: &mut redis::PubSub, last: &str) -> Vec<String> {
    let mut names = Vec::new();
    while names.last().is_none_or(|name| name != last) {
        let message = subscription.get_message().unwrap();
        names.push(message.get_channel_name().to_owned());
    }
    names
}

#[test]
fn a_dead_primary_is_replaced_by_the_preferred_replica_and_follows_it_on_return() {
    let [included] = ours();
    let redis = Make::Stock(RedisVersion::V8_8);
    let group = SentinelGroup::of(&[included.clone(), included, redis], &ours::<3>(), "", None);
    let ([first, other, preferred], leader) =
        (group.nodes.as_array().unwrap(), &group.sentinels[0]);
    set_priority(preferred, "1", leader);
    set(leader, "failover-timeout", "15000");
    // These two give opinions and votes, and never have a quorum of their own.
    (group.sentinels[1..].iter()).for_each(|sentinel| set(sentinel, "quorum", "4"));
    first.fill(["kept"]);
    first.await_replicas(2);
    let mut connection = leader.connection();
    let mut subscription = connection.as_pubsub();
    subscription.psubscribe("*").unwrap();

    first.kill();
    let events = events_until(&mut subscription, "+failover-end");
    let mut rest = events.iter();
    let expected = "+sdown +odown +new-epoch +try-failover +vote-for-leader +elected-leader \
        +selected-slave +promoted-slave +switch-master +slave-reconf-sent +slave-reconf-done";
    for event in expected.split(' ') {
        assert!(rest.any(|it| it == event), "no {event} in {events:?}");
    }
    assert_eq!(group.primary().port(), preferred.port());
    preferred.fill(["later"]);
    wait_until("the other replica to follow", || other.exists("later"));

    // Sentinels that were all killed still know of the switch, and of the former primary.
    group
        .sentinels
        .iter()
        .for_each(|it| _ = group.successor(first, it));
    group.sentinels.iter().for_each(|it| it.kill());
    group.sentinels.iter().for_each(|it| it.restart());
    first.restart();
    assert_eq!(group.settle().port(), preferred.port());
    assert!(first.exists("kept") && first.exists("later"));

    // By hand, and from Redis back to this server.
    set_priority(first, "0", leader);
    assert_eq!(group.fail_over(preferred).port(), other.port());
    assert_eq!(group.settle().port(), other.port());
    assert!(other.exists("kept"));
}

#[test]
fn it_leads_and_votes_in_a_quorum_with_stock_sentinels() {
    let [included] = ours();
    let stock = RedisVersion::ALL.map(Make::Stock);
    let servers = [stock[0].clone(), included.clone(), included.clone()];
    let group = SentinelGroup::of(&servers, &[&[included][..], &stock].concat(), "", None);
    // Only the leader's quorum can be met, and it takes all four opinions and votes.
    for leader in [&group.sentinels[0], &group.sentinels[2]] {
        (group.sentinels.iter()).for_each(|sentinel| set(sentinel, "quorum", "5"));
        set(leader, "quorum", "4");
        let old = group.primary();
        old.kill();
        let new = group.successor(old, leader);
        leader.wait_for_log("+elected-leader");
        leader.wait_for_log("+failover-end");
        for sentinel in &group.sentinels {
            assert_eq!(group.successor(old, sentinel).port(), new.port());
            assert_eq!(view(sentinel)["config-epoch"], view(leader)["config-epoch"]);
        }
        new.fill(["written"]);
    }
}

#[test]
fn the_minority_side_of_a_partition_stops_taking_writes_and_rejoins() {
    let (network, settings) = (Network::default(), "min-replicas-to-write 1");
    let settings = format!("{settings}\nmin-replicas-max-lag 2");
    let group = SentinelGroup::of(&ours::<3>(), &ours::<3>(), &settings, Some(&network));
    let (old, loner) = (&group.nodes[0], &group.sentinels[0]);
    let write = |node: &Redis, key| node.try_query::<()>(&["SET", key, "1"]);

    network.isolate([old.pid(), loner.pid()]);
    let refusal = eventually("a refusal", || write(old, "lost").err());
    assert_eq!(refusal.code(), Some("NOREPLICAS"));
    let new = group.successor(old, &group.sentinels[1]);
    wait_until("a write", || write(new, "kept").is_ok());
    assert_eq!(group.named_by(loner).unwrap().port(), old.port());
    let verdict = || loner.try_query::<()>(&["SENTINEL", "CKQUORUM", SERVICE]);
    let verdict = eventually("the loner to know", || verdict().err());
    assert_eq!(verdict.code(), Some("NOQUORUM"));

    network.heal();
    group.successor(old, loner);
    assert_eq!(group.settle().port(), new.port());
    assert!(old.exists("kept") && !old.exists("lost"));
}

fn ask<T: FromRedisValue>(server: &Redis, password: &str, words: &[&str]) -> RedisResult<T> {
    let mut connection = server.try_connection()?;
    redis::cmd("AUTH").arg(password).exec(&mut connection)?;
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
}

#[test]
fn it_fails_over_with_passwords_tls_host_names_and_scripts() {
    let ([included], stock) = (ours(), Make::Stock(RedisVersion::V8_8));
    let (tls, directory) = (Certificates::generate(), scratch("scripts"));
    let (script, calls) = (
        directory.path().join("record"),
        directory.path().join("calls"),
    );
    fs::write(&script, format!("#!/bin/sh\necho \"$@\" >>{calls:?}\n")).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700)).unwrap();
    let ports = [(); 4].map(|()| free_port());
    let secured = |index: usize, settings: &str| {
        format!(
            "tls-port {}\ntls-replication yes\ntls-cert-file {}\ntls-key-file {}
             tls-ca-cert-file {}\n{settings}",
            ports[index], tls.certificate, tls.key, tls.authority
        )
    };
    // The account that the manual gives.
    let accounts = "requirepass data\nmasterauth data
        user watcher on >w@tch &__sentinel__:hello +ping +info +publish +subscribe +multi +exec \
        +slaveof +config|rewrite +client|setname +client|kill +script|kill";
    let primary = included.server(&secured(0, accounts), None);
    let follow = format!("{accounts}\nreplicaof 127.0.0.1 {}", ports[0]);
    let replica = stock.server(&secured(1, &follow), None);
    wait_until("the replica to synchronise", || {
        let info: String = ask(&replica, "data", &["INFO"]).unwrap();
        info.contains("master_link_status:up")
    });
    let watch = |quorum| {
        let lines = [
            format!("monitor {SERVICE} localhost {} {quorum}", ports[0]),
            format!("down-after-milliseconds {SERVICE} 2000"),
            format!("auth-user {SERVICE} watcher"),
            format!("auth-pass {SERVICE} w@tch"),
            format!("notification-script {SERVICE} {script:?}"),
            format!("client-reconfig-script {SERVICE} {script:?}"),
        ];
        let lines = lines.map(|line| format!("sentinel {line}\n")).concat();
        format!("requirepass v0te\nsentinel resolve-hostnames yes\n{lines}")
    };
    let leader = included.sentinel(&secured(2, &watch(2)), None);
    let voter = stock.sentinel(&secured(3, &watch(3)), None);
    let refusal = leader
        .try_query::<()>(&["SENTINEL", "MASTERS"])
        .unwrap_err();
    assert_eq!(refusal.code(), Some("NOAUTH"));
    leader.wait_for_log("+slave");
    leader.wait_for_log("+sentinel");

    primary.kill();
    for sentinel in [&leader, &voter] {
        wait_until("the switch", || {
            let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
            let (_, port): (String, u16) = ask(sentinel, "v0te", &question).unwrap();
            port == ports[1]
        });
    }
    let switch = format!("127.0.0.1 {} 127.0.0.1 {}\n", ports[0], ports[1]);
    wait_until("the scripts", || {
        let calls = fs::read_to_string(&calls).unwrap_or_default();
        calls.contains(&format!("{SERVICE} leader start {switch}"))
            && calls.contains(&format!("+switch-master {SERVICE} {switch}"))
    });

    let change = ["SENTINEL", "SET", SERVICE, "auth-pass", "wr0ng"];
    ask::<()>(&leader, "v0te", &change).unwrap();
    leader.wait_for_log("it answers PING with NOAUTH");
    let log = leader.log();
    assert!(!["w@tch", "v0te", "wr0ng"].iter().any(|it| log.contains(it)));
}
