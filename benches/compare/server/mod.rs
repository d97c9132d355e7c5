//! The cache server beside Redis and Valkey, in commands per second of server CPU time.
//!
//! Each server is pinned to one core and the client to another. The servers take turns in short
//! runs, so that a machine whose speed drifts favours none of them.

pub mod cluster;
pub mod eviction;
pub mod failover;
mod families;
pub mod floor;
pub mod footprint;
pub mod guard;
mod load;
pub mod pauses;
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
const TURNS: usize = 5;
/// DEL is followed by SET, so that it always finds its key.
const STRING_COMMANDS: [(&str, &str); 4] = [
    ("GET", "GET key:{k}"),
    ("SET", "SET key:{k} {v}"),
    ("MGET of 4", "MGET key:{k} key:{any} key:{any} key:{any}"),
    ("DEL and SET", "DEL key:{k} ; SET key:{k} {v}"),
];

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
        report::table("Commands per server CPU-second", &COLUMNS);
        let turn = Duration::from_millis(options.scaled(300) as u64);
        for depth in [1, 16, 64] {
            for (name, template) in STRING_COMMANDS {
                let name = format!("{name}, depth {depth}");
                compare(&name, servers, &Load::new(template, size, depth), turn);
            }
        }

        let columns = ["", "Unstale", "A server that only replies", "Share"];
        report::table("Beside the cost of the network alone", &columns);
        let floor = pinned(std::env::current_exe().unwrap(), &[floor::ROLE]);
        for (name, template) in &STRING_COMMANDS[..2] {
            let load = Load::new(template, size, 1);
            let rates = take_turns([&servers[0], &floor], &load, turn).map(Result::unwrap);
            let [ours, most] = rates.each_ref().map(|it| report::percentile(it, 0.5));
            let cells = rates.iter().map(|it| report::spread(it));
            let name = format!("{name}, depth 1");
            report::row(&name, cells.chain([report::ratio(ours, most)]));
        }
    });
}

pub fn families(options: &Options) {
    let turn = Duration::from_millis(options.scaled(50) as u64);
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

/// Each server's rate in each turn, or its first error.
fn take_turns<const N: usize>(
    servers: [&Redis; N],
    load: &Load,
    turn: Duration,
) -> [Result<Vec<f64>, String>; N] {
    let turns = [(); TURNS].map(|()| servers.map(|server| load.run(server, turn)));
    std::array::from_fn(|server| turns.iter().map(|turn| turn[server].clone()).collect())
}

fn compare(name: &str, servers: &[Redis; 3], load: &Load, turn: Duration) {
    let rates = take_turns(servers.each_ref(), load, turn);
    let rates = rates.map(|it| it.inspect_err(|error| eprintln!("{name}: {error}")).ok());
    let median = |rates: &Option<Vec<f64>>| Some(report::percentile(rates.as_ref()?, 0.5));
    let better = rates[1..].iter().filter_map(median).reduce(f64::max);
    let ratio = median(&rates[0]).zip(better);
    let cells = rates.iter().map(|it| it.as_deref().map(report::spread));
    let cells = cells.chain([ratio.map(|(ours, better)| report::ratio(ours, better))]);
    report::row(name, cells.map(|cell| cell.unwrap_or("refused".into())));
}
