//! What cluster mode costs a node, and how long a slot goes unserved when its primary dies.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use unstale_tests::{Redis, RedisVersion, free_port, output_of, wait_until};

use super::load::{self, Load, Size};
use super::{on_client_core, pinned};
use crate::{Options, report};

const TURNS: usize = 9;
const NODE_TIMEOUT_MS: &str = "2000";

fn is_up(node: &Redis) -> bool {
    (node.query::<String>(&["CLUSTER", "INFO"])).contains("cluster_state:ok")
}

pub fn compare(options: &Options) {
    throughput(options);
    let title =
        format!("Seconds from kill -9 to the next write, node timeout {NODE_TIMEOUT_MS} ms");
    report::table(&title, &["", "Least", "Median", "Most"]);
    let (ours, redis) = (options.binary.clone(), RedisVersion::V8_8.program("server"));
    for (name, program, words) in [("Unstale", ours, &["cache"][..]), ("Redis 8.8", redis, &[])] {
        let times = (0..options.scaled(5)).map(|_| failover(&program, words).as_secs_f64());
        let times = Vec::from_iter(times);
        let figure = |share| format!("{:.2}", report::percentile(&times, share));
        report::row(name, [0.0, 0.5, 1.0].map(figure));
    }
}

/// The node in cluster mode has every slot, so that both servers get the same requests.
fn throughput(options: &Options) {
    let size = Size {
        keys: options.scaled(1_000_000),
        members: 1,
        value_bytes: 64,
    };
    let bus = free_port().to_string();
    let clustered = ["cache", "--cluster-enabled", "yes", "--cluster-port", &bus];
    let servers = [&["cache"][..], &clustered].map(|words| pinned(options.binary.clone(), words));
    servers[1].query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    wait_until("the node to serve", || is_up(&servers[1]));
    on_client_core(|| {
        for server in &servers {
            load::populate(server, "SET key:{k} {v}", size).unwrap();
        }
        let columns = ["", "Single node", "Cluster mode", "Share kept"];
        report::table("Commands per server CPU-second", &columns);
        let turn = Duration::from_millis(options.scaled(200) as u64);
        for (name, template, depth) in [
            ("GET", "GET key:{k}", 1),
            ("SET", "SET key:{k} {v}", 1),
            ("GET", "GET key:{k}", 16),
            ("SET", "SET key:{k} {v}", 16),
            ("DEL and SET", "DEL key:{k} ; SET key:{k} {v}", 8),
        ] {
            let load = Load::new(template, size, depth);
            let turns: [_; TURNS] =
                std::array::from_fn(|_| servers.each_ref().map(|it| load.run(it, turn).unwrap()));
            let median = |figures: [f64; TURNS]| report::percentile(&figures, 0.5);
            let rates = [0, 1].map(|at| report::count(median(turns.map(|turn| turn[at]))));
            let kept = 100.0 * median(turns.map(|[single, node]| node / single));
            let cells = rates.into_iter().chain([format!("{kept:.0}%")]);
            report::row(&format!("{name}, depth {depth}"), cells);
        }
        let resident = servers.each_ref().map(|it| it.peak_resident_bytes());
        let cells = resident.map(report::megabytes).into_iter();
        report::row("Peak resident MB", cells.chain([String::new()]));
    });
}

/// On three primaries with a replica each.
fn failover(program: &Path, words: &[&str]) -> Duration {
    let nodes: [Redis; 6] = std::array::from_fn(|_| {
        let (mut command, bus) = (Command::new(program), free_port().to_string());
        command.args(words);
        let flags = [
            ["--cluster-enabled", "yes"],
            ["--cluster-port", &bus],
            ["--cluster-node-timeout", NODE_TIMEOUT_MS],
            ["--repl-diskless-sync-delay", "0"],
        ];
        Redis::start_program(command, flags.as_flattened())
    });
    let mut create = Command::new(RedisVersion::V8_8.program("cli"));
    create.args(["--cluster", "create"]);
    create.args(nodes.iter().map(Redis::address));
    output_of(create.args(["--cluster-replicas", "1", "--cluster-yes"]));
    wait_until("the cluster to form", || {
        nodes.iter().all(|node| {
            let listing: String = node.query(&["CLUSTER", "NODES"]);
            let is_linked = node.info("master_link_status").as_deref() != Some("down");
            is_up(node) && is_linked && listing.matches("slave").count() == 3
        })
    });
    let port = Some(nodes[0].port().to_string());
    let heir = nodes.iter().find(|node| node.info("master_port") == port);
    let mut connection = heir.unwrap().connection();
    // The first node has this key's slot.
    let write = redis::cmd("SET").arg("b").arg(1).clone();
    write.exec(&mut nodes[0].connection()).unwrap();
    nodes[0].kill();
    let killed = Instant::now();
    while write.exec(&mut connection).is_err() {
        assert!(killed.elapsed() < unstale_tests::PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
    killed.elapsed()
}
