//! `maxmemory`, its policies, and memory going back to the system.

use std::ops::Range;

use unstale_tests::wait_until;

use crate::fixture::{Client, start};

const LIMIT: usize = 3 << 20;

fn fill(client: &mut Client, prefix: &str, keys: Range<usize>, bytes: usize, options: &str) {
    let value = vec![b'v'; bytes];
    let command = |n| {
        let key = format!("{prefix}:{n}").into_bytes();
        let options = options.split_whitespace().map(Vec::from);
        Vec::from_iter(
            [b"SET".to_vec(), key, value.clone()]
                .into_iter()
                .chain(options),
        )
    };
    client.0.run(Vec::from_iter(keys.map(command)).iter());
}

fn count(client: &mut Client, prefix: &str) -> usize {
    client.call(&format!("KEYS {prefix}:*")).items().len()
}

#[test]
fn each_policy_keeps_what_it_should_within_the_limit() {
    // Holds four rounds, so that nearly every sample has a key older than the favoured ones.
    const LIMIT: usize = 4 << 20;
    for (policy, keeps_favoured) in [
        ("allkeys-lru", true),
        ("allkeys-lfu", true),
        ("allkeys-lhd", true),
        ("allkeys-random", false),
        ("volatile-lru", true),
        ("volatile-lfu", true),
        ("volatile-ttl", true),
        ("volatile-random", false),
    ] {
        let fixture = start(&format!("--maxmemory {LIMIT} --maxmemory-policy {policy}"));
        let mut client = fixture.client();
        fill(&mut client, "permanent", 0..100, 2000, "");
        fill(&mut client, "favoured", 0..100, 1000, "EX 9000");
        for round in 0..10 {
            fill(
                &mut client,
                "filler",
                round * 800..(round + 1) * 800,
                1000,
                "EX 1000",
            );
            // The clock that records use ticks every 64 ms.
            client.check("WAIT 1 64", ":0");
            client.pipeline((0..100).map(|n| format!("TOUCH favoured:{n}")));
        }
        let [favoured, permanent] = ["favoured", "permanent"].map(|own| count(&mut client, own));
        assert_eq!(favoured > 95, keeps_favoured, "{policy}: {favoured}");
        assert_eq!(permanent == 100, policy.starts_with("volatile"), "{policy}");
        let used = client.stat("used_memory") as f64 / LIMIT as f64;
        assert!((0.8..1.05).contains(&used), "{policy}: {used}");
    }
}

#[test]
fn resident_memory_stays_near_the_limit_when_value_sizes_shift() {
    const LIMIT: usize = 24 << 20;
    let fixture = start(&format!(
        "--maxmemory {LIMIT} --maxmemory-policy allkeys-random"
    ));
    let mut client = fixture.client();
    let idle = client.stat("allocator_resident");
    for bytes in [900, 5_000, 2_200] {
        let count = LIMIT / 25 / bytes;
        for round in 0..30 {
            fill(
                &mut client,
                &bytes.to_string(),
                round * count..(round + 1) * count,
                bytes,
                "",
            );
            let resident = client.stat("allocator_resident");
            // The allocator's slack has a floor, which a limit this small feels.
            assert!(
                resident < idle + LIMIT * 125 / 100,
                "{resident} at {bytes} bytes"
            );
        }
    }
}

#[test]
fn with_nothing_to_evict_only_commands_that_need_no_room_run() {
    for policy in ["noeviction", "volatile-lru"] {
        let fixture = start(&format!("--maxmemory {LIMIT} --maxmemory-policy {policy}"));
        let mut client = fixture.client();
        client.check("SETRANGE big 4000000 x", ":4000001");
        let refusal = "-OOM command not allowed when used memory > \\'maxmemory\\'.";
        client.check("SET a 1", refusal);
        client.check("STRLEN big", ":4000001");
        client.check("DEL big", ":1");
        client.check("SET a 1", "+OK");
    }
}

#[test]
fn memory_returns_after_a_flush_an_unlink_or_scattered_deletions() {
    let fixture = start("");
    let mut client = fixture.client();
    let idle = client.stat("allocator_resident");
    let settle = |client: &mut Client, bytes: usize| {
        wait_until("memory is returned", || {
            client.stat("allocator_resident") < idle + bytes
        });
    };
    fill(&mut client, "key", 0..40_000, 900, "");
    assert!(client.stat("allocator_resident") > idle + (36 << 20));
    // A quarter of the entries stay, which is nearly one in each page.
    client.pipeline(
        (0..40_000)
            .filter(|n| n % 4 != 0)
            .map(|n| format!("DEL key:{n}")),
    );
    settle(&mut client, 18 << 20);
    assert_eq!(count(&mut client, "key"), 10_000);
    assert_eq!(client.text("GET key:400"), "v".repeat(900));

    client.check("FLUSHALL", "+OK");
    client.wait_for("lazyfreed_objects", 10_000);
    client.pipeline(vec![format!("RPUSH list {}", "v".repeat(4000)); 4_000]);
    client.check("UNLINK list", ":1");
    client.wait_for("lazyfreed_objects", 10_001);
    settle(&mut client, 9 << 20);
    assert!(client.stat("used_memory") < 2 << 20);
}

#[test]
fn a_short_request_cannot_repeat_a_large_value_without_end() {
    let fixture = start("");
    let mut client = fixture.client();
    client.pipeline(["SETRANGE big 40000000 x", "RPUSH names big"]);
    let (keys, gets) = (" big".repeat(5000), " GET *".repeat(5000));
    for command in [
        format!("MGET{keys}"),
        format!("SORT names BY none{gets} STORE all"),
    ] {
        assert!(client.text(&command).contains("larger than 512 MiB"));
    }
}
