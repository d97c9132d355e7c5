//! Resident memory for each key, beyond the bytes of keys and values themselves.

use std::thread::sleep;
use std::time::Duration;

use rand::prelude::*;
use unstale_tests::Redis;

use super::load::{self, Size};
use super::{COLUMNS, with_servers};
use crate::{Options, report};

const KEY_BYTES: usize = 16;
const COLLECTIONS: [(&str, &str); 5] = [
    ("Hash", "HSET key:{k} field{m} {v}"),
    ("List", "RPUSH key:{k} {v}"),
    ("Set", "SADD key:{k} member{m}"),
    ("Sorted set", "ZADD key:{k} {m} member{m}"),
    ("Stream", "XADD key:{k} * field {v}"),
];

pub fn compare(options: &Options) {
    report::table("Resident bytes a key beyond its payload", &COLUMNS);
    let keys = options.scaled(1_000_000);
    for (sizes, most_bytes) in [("8 to 128", 128), ("8 to 1,024", 1024)] {
        for (name, expiry) in [("no TTL", &[][..]), ("with a TTL", &["EX", "9000"])] {
            let name = format!("Strings of {sizes} bytes, {name}");
            measure(options, &name, keys, |server| {
                store_strings(server, keys, most_bytes, expiry)
            });
        }
    }
    report::table("Resident bytes a member, payload included", &COLUMNS);
    for (name, template) in COLLECTIONS {
        for members in [10, 1000] {
            let size = Size {
                keys: keys.div_ceil(members),
                members,
                value_bytes: 16,
            };
            measure(options, &format!("{name} of {members}"), keys, |server| {
                load::populate(server, template, size).unwrap();
                0
            });
        }
    }
}

/// `store` returns the bytes that do not count.
fn measure(options: &Options, name: &str, items: usize, store: impl Fn(&Redis) -> usize + Sync) {
    with_servers(options, |servers| {
        let idle = servers.each_ref().map(|server| server.resident_bytes());
        let payloads = servers.each_ref().map(&store);
        // Tables finish growing in the background.
        sleep(Duration::from_secs(1));
        let each: [f64; 3] = std::array::from_fn(|at| {
            (servers[at].resident_bytes() - idle[at] - payloads[at] as u64) as f64 / items as f64
        });
        let saving = report::ratio(each[1].min(each[2]), each[0]);
        let cells = each.map(|bytes| format!("{bytes:.1}"));
        report::row(name, cells.into_iter().chain([saving]));
    });
}

/// Sizes are spread evenly on a logarithmic scale. Returns the bytes of all keys and values.
fn store_strings(server: &Redis, keys: usize, most_bytes: usize, expiry: &[&str]) -> usize {
    let (mut random, mut connection) = (StdRng::seed_from_u64(1), server.connection());
    let (value, mut payload) = (vec![b'v'; most_bytes], 0);
    for first in (0..keys).step_by(500) {
        let mut batch = redis::pipe();
        for key in first..keys.min(first + 500) {
            let bytes = (8.0 * (most_bytes as f64 / 8.0).powf(random.random())) as usize;
            payload += KEY_BYTES + bytes;
            let set = batch.cmd("SET").arg(format!("key:{key:012}"));
            set.arg(&value[..bytes]).arg(expiry).ignore();
        }
        batch.exec(&mut connection).unwrap();
    }
    payload
}
