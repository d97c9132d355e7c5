//! The ready-made Sentinel group and cluster: their Compose files, run without containers, and
//! `scripts/topology`.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use redis::{FromRedisValue, RedisResult};
use serde_json::Value;
use unstale_tests::{Cluster, Process, eventually, free_ports, order_until, output_of, wait_until};

use crate::UNSTALE;
use crate::docker::{ROOT, command, services, start};

const PASSWORD: &str = "p\"a's s\\é#";

fn ask<T: FromRedisValue>(port: u16, line: &str) -> RedisResult<T> {
    let mut connection = redis::Client::open(("127.0.0.1", port))?.get_connection()?;
    redis::cmd("AUTH").arg(PASSWORD).exec(&mut connection)?;
    let words = Vec::from_iter(line.split(' '));
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
}

/// The first of six ports in a row, each of which has room for a cluster bus.
fn six_ports() -> u16 {
    free_ports(&Vec::from_iter((0..6).chain(10_000..10_006)))
}

/// The members in the order of their names, each with the address that its health check uses.
fn members(services: &Value) -> Vec<(&Value, &str)> {
    let mut members = Vec::new();
    for service in services.as_object().unwrap().values() {
        if let Some(address) = service["healthcheck"]["test"][3].as_str() {
            let own = &service["networks"]["default"]["ipv4_address"];
            assert_eq!(own, address.split_once(':').unwrap().0);
            members.push((service, address));
        }
    }
    members
}

fn on_loopback<'a>(members: &[(&Value, &'a str)], first: u16) -> Vec<(&'a str, String)> {
    let ports = members.iter().zip(first..);
    Vec::from_iter(ports.map(|(member, port)| (member.1, format!("127.0.0.1:{port}"))))
}

fn named_primary(sentinel: u16) -> u16 {
    let address = ask::<(String, u16)>(sentinel, "SENTINEL GET-MASTER-ADDR-BY-NAME main");
    address.unwrap().1
}

#[test]
fn the_composed_sentinel_group_keeps_its_new_primary_across_a_restart() {
    let (services, first) = (
        services("docker-compose.sentinel.yml", PASSWORD),
        six_ports(),
    );
    let members = members(&services);
    let addresses = on_loopback(&members, first);
    let containers = Vec::from_iter(members.iter().map(|it| start(it.0, &addresses)));
    let sentinels = first + 3..first + 6;
    wait_until("the group to form", || {
        let is_whole = |info: String| info.contains("slaves=2,sentinels=3");
        (sentinels.clone()).all(|port| is_whole(ask(port, "INFO").unwrap()))
    });

    wait_until("a failover", || {
        ask::<()>(first + 3, "SENTINEL FAILOVER main").is_ok()
    });
    containers[3].0.wait_for_log("+failover-end");
    let primary = named_primary(first + 3);
    wait_until("a write", || ask::<()>(primary, "SET a 1").is_ok());
    containers.iter().for_each(|it| it.0.restart());
    wait_until("the former primary to follow", || {
        ask(first, "GET a") == Ok(Some(1))
            && sentinels.clone().all(|port| named_primary(port) == primary)
    });
    let refusal = ask::<()>(first, "SET a 2").unwrap_err();
    assert_eq!(refusal.code(), Some("READONLY"));
}

/// The ports of the nodes that serve each range of slots, the primary's first.
fn shards(port: u16) -> Vec<Vec<u16>> {
    let ranges: Vec<Vec<redis::Value>> = ask(port, "CLUSTER SLOTS").unwrap();
    let port_of = |node: &redis::Value| {
        redis::from_redis_value_ref::<u16>(&node.as_sequence().unwrap()[1]).unwrap()
    };
    Vec::from_iter((ranges.iter()).map(|range| range[2..].iter().map(port_of).collect()))
}

/// The first three have the slots, and the next three replicate them.
fn await_first_shards(first: u16) {
    let expected = Vec::from_iter((first..first + 3).map(|port| vec![port, port + 3]));
    wait_until("the shards", || shards(first) == expected);
}

#[test]
fn the_composed_cluster_is_formed_once() {
    let (services, first) = (
        services("docker-compose.cluster.yml", PASSWORD),
        six_ports(),
    );
    let members = members(&services);
    let addresses = on_loopback(&members, first);
    let containers = Vec::from_iter(members.iter().map(|it| start(it.0, &addresses)));
    let form = || output_of(&mut command(&services["form"], Path::new(ROOT), &addresses));
    form();
    // The first node has this key's slot.
    ask::<()>(first, "SET b 1").unwrap();
    wait_until("the key to be replicated", || {
        ask(first + 3, "DBSIZE") == Ok(1)
    });
    await_first_shards(first);

    let order = || ask::<()>(first + 3, "CLUSTER FAILOVER").is_ok();
    order_until("the failover", Cluster::FAILOVER_LAPSE, order, || {
        shards(first)[0][0] == first + 3
    });
    containers.iter().for_each(|it| it.0.restart());
    form();
    assert_eq!(
        eventually("a read", || ask::<Option<u8>>(shards(first)[0][0], "GET b")
            .ok()),
        Some(1)
    );
}

fn script(shape: &str, first: u16) -> Command {
    let mut command = Command::new(Path::new(ROOT).join("scripts/topology"));
    command.args([shape, &first.to_string()]);
    command.envs([("UNSTALE", UNSTALE), ("CACHE_PASSWORD", PASSWORD)]);
    command
}

fn start_script(shape: &str, first: u16) -> Process {
    Process::start(shape, script(shape, first), |it| {
        it.log().contains("Ready.")
    })
}

fn assert_stops_cleanly(script: &Process, first: u16) {
    let log = script.log();
    let file = log.lines().next().unwrap().rsplit(' ').next().unwrap();
    assert!(Path::new(file).exists() && script.terminate().success());
    assert!(!Path::new(file).exists());
    assert!((first..first + 6).all(|port| TcpStream::connect(("127.0.0.1", port)).is_err()));
}

#[test]
fn the_script_starts_a_sentinel_group_that_fails_over() {
    let first = six_ports();
    let group = start_script("sentinel", first);
    let second = script("sentinel", first).output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("is in use"));

    wait_until("a write", || ask::<()>(first, "SET a 1").is_ok());
    assert!(ask::<()>(first, "SHUTDOWN").is_err());
    let successor = || Some(named_primary(first + 3)).filter(|&port| port != first);
    assert_eq!(ask(eventually("a failover", successor), "GET a"), Ok(1));
    assert_stops_cleanly(&group, first);
}

#[test]
fn the_script_starts_a_cluster() {
    let first = six_ports();
    let cluster = start_script("cluster", first);
    ask::<()>(first, "SET b 1").unwrap();
    await_first_shards(first);
    assert_stops_cleanly(&cluster, first);
}
