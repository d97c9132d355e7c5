//! The cache server beside Redis and Valkey, in commands per second of server CPU time.
//!
//! Each server is pinned to one core and the client to another. The servers take turns in short
//! runs, so that a machine whose speed drifts favours none of them.

pub mod eviction;
pub mod failover;
mod families;
pub mod guard;
mod load;
pub mod persistence;

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use unstale_tests::{Redis, RedisVersion, output_of};

use self::families::{FAMILIES, LARGE, SMALL};
use self::load::{Load, Size};
use crate::{Options, report};

const COLUMNS: [&str; 5] = ["", "Unstale", "Redis 8.8", "Valkey 9.1", "To the better"];
const TURNS: usize = 3;

pub fn get_and_set(options: &Options) {
    let size = Size {
        keys: options.scaled(1_000_000),
        members: 1,
        value_bytes: 64,
    };
    with_servers(options, |servers| {
        for server in servers {
            load::populate(server, "SET key:{k} {v}", size).unwrap();
        }
        report::table("GET and SET per server CPU-second", &COLUMNS);
        let turn = Duration::from_millis(options.scaled(700) as u64);
        for depth in [1, 16, 64] {
            for template in ["GET key:{k}", "SET key:{k} {v}"] {
                let name = format!("{}, depth {depth}", &template[..3]);
                compare(&name, servers, &Load::new(template, size, depth), turn);
            }
        }
        let resident = servers.iter().map(|server| server.peak_resident_bytes());
        let resident: Vec<u64> = resident.collect();
        let saving = report::ratio(resident[1].min(resident[2]) as f64, resident[0] as f64);
        let cells = resident.into_iter().map(report::megabytes);
        report::row("Peak resident MB", cells.chain([saving]));
    });
}

pub fn families(options: &Options) {
    let turn = Duration::from_millis(options.scaled(80) as u64);
    let chosen = FAMILIES
        .iter()
        .filter(|it| it.name.contains(&options.family));
    with_servers(options, |servers| {
        servers.iter().for_each(subscribe);
        for (values, size) in [("small", SMALL), ("large", LARGE)] {
            let title = format!("Commands per server CPU-second, {values} values, depth 16");
            report::table(&title, &COLUMNS);
            for family in chosen.clone() {
                let size = (family.size)(size);
                for server in servers {
                    server.query::<()>(&["FLUSHALL", "SYNC"]);
                    // A server that lacks the family fails again below, where it is reported.
                    let _ = load::populate(server, family.setup, size);
                }
                for (command, template) in family.commands {
                    let name = format!("{}: {command}", family.name);
                    compare(&name, servers, &Load::new(template, size, 16), turn);
                }
            }
        }
    });
}

/// Runs `measure` on a pinned thread, with Unstale, Redis and Valkey in that order.
fn with_servers(options: &Options, measure: impl FnOnce(&[Redis; 3]) + Send) {
    let servers = [
        pinned(options.binary.clone(), &["cache"]),
        pinned(RedisVersion::V8_8.program("server"), &[]),
        pinned(RedisVersion::Valkey.program("server"), &[]),
    ];
    on_client_core(|| measure(&servers));
}

fn pinned(program: PathBuf, arguments: &[&str]) -> Redis {
    pinned_to("0", program, arguments)
}

fn pinned_to(core: &str, program: PathBuf, arguments: &[&str]) -> Redis {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program).args(arguments);
    Redis::start_program(command, &[])
}

fn on_client_core(measure: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let thread = std::fs::read_link("/proc/thread-self").unwrap();
            let id = thread.file_name().unwrap();
            output_of(Command::new("taskset").args(["-pc", "1"]).arg(id));
            measure();
        });
    });
}

/// Gives PUBLISH a listener, for as long as the server lives.
fn subscribe(server: &Redis) {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.write_all(b"SUBSCRIBE news\r\n").unwrap();
    std::thread::spawn(move || io::copy(&mut stream, &mut io::sink()));
}

fn compare(name: &str, servers: &[Redis; 3], load: &Load, turn: Duration) {
    let turns: [_; TURNS] =
        std::array::from_fn(|_| servers.each_ref().map(|server| load.run(server, turn)));
    let [ours, redis, valkey] = std::array::from_fn(|server| {
        let rates = turns.iter().map(|turn| turn[server].clone());
        let rates: Result<Vec<f64>, String> = rates.collect();
        let rates = rates.inspect_err(|error| eprintln!("{}: {error}", COLUMNS[server + 1]));
        rates.ok().map(|rates| report::percentile(&rates, 0.5))
    });
    let better = redis.into_iter().chain(valkey).reduce(f64::max);
    let ratio = ours.zip(better).map(|(a, b)| report::ratio(a, b));
    let cells = [ours, redis, valkey].map(|rate| rate.map(report::count));
    let cells = cells.into_iter().chain([ratio]);
    report::row(name, cells.map(|cell| cell.unwrap_or("refused".into())));
}
