//! Resident memory for each key, beyond the bytes of keys and values themselves.

use std::thread::sleep;
use std::time::Duration;

use rand::prelude::*;
use redis::{Cmd, cmd};
use unstale_tests::Redis;

use super::contest::COLUMNS;
use super::pinning::with_servers;
use crate::{Options, report};

const KEY_BYTES: usize = 16;
const BATCH: usize = 500;
const VALUE: &str = "vvvvvvvvvvvvvvvv";

/// The arguments that add the member of this number.
type Member = fn(usize) -> Vec<String>;

const COLLECTIONS: [(&str, &str, Member); 5] = [
    ("Hash", "HSET", |n| vec![format!("field{n}"), VALUE.into()]),
    ("List", "RPUSH", |_| vec![VALUE.into()]),
    ("Set", "SADD", |n| vec![format!("member{n}")]),
    ("Sorted set", "ZADD", |n| {
        vec![n.to_string(), format!("member{n}")]
    }),
    ("Stream", "XADD", |_| {
        vec!["*".into(), "field".into(), VALUE.into()]
    }),
];

pub fn compare(options: &Options) {
    let items = options.scaled(1_000_000);
    report::table("Resident bytes a key beyond its payload", &COLUMNS);
    let mut savings = Vec::new();
    for (sizes, most_bytes) in [("8 to 128", 128), ("8 to 1,024", 1024)] {
        for (name, expiry) in [("no TTL", &[][..]), ("with a TTL", &["EX", "9000"])] {
            let name = format!("Strings of {sizes} bytes, {name}");
            savings.push(measure(options, &name, items, strings(most_bytes, expiry)));
        }
    }
    score_least("Memory beyond the payload, the worst mix", 2.0, savings);

    report::table("Resident bytes a member, payload included", &COLUMNS);
    let mut savings = Vec::new();
    for (name, command, member) in COLLECTIONS {
        for members in [10, 1000] {
            let name = format!("{name} of {members}");
            savings.push(measure(options, &name, items, |n| {
                let mut add = cmd(command);
                add.arg(key(n / members)).arg(member(n % members));
                (add, 0)
            }));
        }
    }
    score_least("Memory of collections, the worst type", 1.0, savings);
}

fn score_least(work: &str, target: f64, savings: Vec<f64>) {
    let least = savings.into_iter().fold(f64::INFINITY, f64::min);
    report::score(work, "Valkey 9.1", target, &[least]);
}

fn key(number: usize) -> String {
    format!("key:{number:012}")
}

/// Sizes are spread evenly on a logarithmic scale.
fn strings(most_bytes: usize, expiry: &[&str]) -> impl FnMut(usize) -> (Cmd, usize) + Send {
    let (mut random, value) = (StdRng::seed_from_u64(1), vec![b'v'; most_bytes]);
    move |number| {
        let bytes = (8.0 * (most_bytes as f64 / 8.0).powf(random.random())) as usize;
        let mut set = cmd("SET");
        set.arg(key(number)).arg(&value[..bytes]).arg(expiry);
        (set, KEY_BYTES + bytes)
    }
}

/// `item` gives the command that stores an item, and the bytes of it that do not count. Returns
/// how many times as much Valkey takes.
fn measure(
    options: &Options,
    name: &str,
    items: usize,
    item: impl FnMut(usize) -> (Cmd, usize) + Send,
) -> f64 {
    let mut each = [0.0; 3];
    with_servers(options, |servers| {
        let idle = servers.each_ref().map(bytes_in_use);
        let payload = store(servers, items, item);
        // Tables finish growing in the background.
        sleep(Duration::from_secs(1));
        each = std::array::from_fn(|at| {
            (bytes_in_use(&servers[at]) - idle[at] - payload as u64) as f64 / items as f64
        });
    });
    let saving = report::ratio(each[1].min(each[2]), each[0]);
    let cells = each.map(|bytes| format!("{bytes:.1}"));
    report::row(name, cells.into_iter().chain([saving]));
    each[2] / each[0]
}

/// Without the free pages that an allocator would give back in its own time.
fn bytes_in_use(server: &Redis) -> u64 {
    server.query::<()>(&["MEMORY", "PURGE"]);
    server.resident_bytes()
}

/// Sends each batch to all servers at once, and returns the bytes that do not count.
fn store(servers: &[Redis; 3], items: usize, mut item: impl FnMut(usize) -> (Cmd, usize)) -> usize {
    let (mut connections, mut payload) = (servers.each_ref().map(Redis::connection), 0);
    for first in (0..items).step_by(BATCH) {
        let (numbers, mut batch) = (first..items.min(first + BATCH), Vec::new());
        for (command, bytes) in numbers.clone().map(&mut item) {
            command.write_packed_command(&mut batch);
            payload += bytes;
        }
        for connection in &mut connections {
            connection.send_packed_command(&batch).unwrap();
        }
        for connection in &mut connections {
            for _ in numbers.clone() {
                connection.recv_response().unwrap().extract_error().unwrap();
            }
        }
    }
    payload
}
