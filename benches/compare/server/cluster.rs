//! What cluster mode costs a node, and how long a slot goes unserved when its primary dies.

use std::thread::sleep;
use std::time::{Duration, Instant};

use unstale_tests::{Cluster, Make, PATIENCE, wait_until};

use super::contest::{NAMES, compare_pair};
use super::load::{self, Load, Size};
use super::pinning::{CLIENT_CORE, SERVER_CORE, makes, on_core};
use crate::{Options, report};

const NODE_TIMEOUT_MS: u32 = 2000;
const TRIALS: usize = 5;
/// Names, templates and depths.
const LOADS: [(&str, &str, usize); 5] = [
    ("GET", "GET key:{k}", 1),
    ("SET", "SET key:{k} {v}", 1),
    ("GET", "GET key:{k}", 16),
    ("SET", "SET key:{k} {v}", 16),
    ("DEL and SET", "DEL key:{k} ; SET key:{k} {v}", 8),
];

pub fn compare(options: &Options) {
    throughput(options);
    if !options.wants("failover") {
        return;
    }
    let title = format!("Failover after kill -9, with a node timeout of {NODE_TIMEOUT_MS} ms");
    report::table(&title, &["", "Milliseconds to the next write"]);
    let contenders = NAMES.into_iter().zip(makes(options)).take(2);
    for (name, make) in contenders.filter(|(name, _)| options.admits(name)) {
        let times = (0..options.scaled(TRIALS)).map(|_| outage(&make).as_secs_f64() * 1e3);
        report::row(name, [report::spread(&Vec::from_iter(times))]);
    }
}

/// The node in cluster mode has every slot, so that both servers get the same requests.
fn throughput(options: &Options) {
    let size = Size::strings(options.scaled(1_000_000), 64);
    let make = Make::Included(options.binary.clone());
    let start = || [make.server("", None), make.cluster_node("", None)];
    let servers = on_core(SERVER_CORE, start);
    servers[1].query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    wait_until("the node to serve", || {
        let state: String = servers[1].query(&["CLUSTER", "INFO"]);
        state.contains("cluster_state:ok")
    });
    on_core(CLIENT_CORE, || {
        for server in &servers {
            load::populate(server, "SET key:{k} {v}", size).unwrap();
        }
        let columns = ["", "Single node", "Cluster mode", "Share kept"];
        report::table("Commands per server CPU-second", &columns);
        for (command, template, depth) in LOADS {
            let name = format!("{command}, depth {depth}");
            if options.wants(&name) {
                let load = Load::new(template, size, depth);
                compare_pair(&name, &servers, &load, options.scaled_ms(200));
            }
        }
    });
    let cells = servers
        .iter()
        .map(|it| report::megabytes(it.peak_resident_bytes()));
    report::row("Peak resident MB", cells.chain([String::new()]));
}

/// On three primaries with a replica each.
fn outage(make: &Make) -> Duration {
    let cluster = Cluster::of(
        make,
        &format!("cluster-node-timeout {NODE_TIMEOUT_MS}"),
        None,
    );
    let (primary, write) = (cluster.owner("key"), redis::Cmd::set("key", 1));
    let port = Some(primary.port().to_string());
    let mut nodes = cluster.nodes.iter();
    let heir = nodes.find(|node| node.info("master_port") == port).unwrap();
    let mut connection = heir.connection();
    write.exec(&mut primary.connection()).unwrap();
    primary.kill();
    let killed = Instant::now();
    while write.exec(&mut connection).is_err() {
        assert!(killed.elapsed() < PATIENCE, "no failover");
        sleep(Duration::from_millis(5));
    }
    killed.elapsed()
}
