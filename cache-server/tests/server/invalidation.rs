//! How clients learn that a key has changed or gone: notifications, tracking and WATCH.

use crate::fixture::{Client, Fixture, start};

fn tracking(fixture: &Fixture, options: &str) -> Client {
    let mut client = fixture.client();
    client.call("HELLO 3");
    client.check(&format!("CLIENT TRACKING on {options}"), "+OK");
    client
}

#[test]
fn keys_and_fields_expire_without_being_read() {
    let fixture = start("--notify-keyspace-events KEgxh");
    let (mut client, mut listener) = (fixture.client(), fixture.client());
    client.pipeline((0..3_000).map(|n| format!("SET lasting:{n} 1 EX 1000")));
    client.pipeline((0..3_000).map(|n| format!("SET brief:{n} 1 PX {}", 1 + n % 50)));
    client.wait_for("expired_keys", 3_000);
    client.check("DBSIZE", ":3000");

    client.pipeline(["SELECT 5", "HSET h f 1"]);
    listener.call("SUBSCRIBE __keyspace@5__:h");
    client.check("HPEXPIRE h 5 FIELDS 1 f", "*[:1]");
    for event in ["hexpire", "hexpired", "del"] {
        listener.expect(&format!("*[$message, $__keyspace@5__:h, ${event}]"));
    }
    client.check("DBSIZE", ":0");
}

#[test]
fn misses_and_new_keys_are_announced_on_request() {
    let fixture = start("--notify-keyspace-events Emn");
    let (mut client, mut listener) = (fixture.client(), fixture.client());
    listener.call("PSUBSCRIBE *");
    client.pipeline(["GET a", "SET a 1", "SET a 2", "ZADD z XX 1 m", "RPUSH l x"]);
    for (event, key) in [("keymiss", "a"), ("new", "a"), ("new", "l")] {
        listener.expect(&format!(
            "*[$pmessage, $*, $__keyevent@0__:{event}, ${key}]"
        ));
    }
}

#[test]
fn every_way_of_losing_a_key_reaches_its_readers_and_watchers() {
    for cause in [
        "DEL a",
        "RENAME a b",
        "MOVE a 1",
        "PEXPIRE a 1",
        "CONFIG SET maxmemory 1",
        "FLUSHDB",
        "SWAPDB 0 1",
    ] {
        let fixture = start("--maxmemory-policy allkeys-random");
        let (mut writer, mut reader) = (fixture.client(), tracking(&fixture, ""));
        writer.check("SET a 1", "+OK");
        reader.pipeline(["WATCH a", "GET a"]);
        writer.call(cause);
        reader.expect(match cause.contains("DB") {
            true => ">[$invalidate, _]",
            false => ">[$invalidate, *[$a]]",
        });
        writer.check("CONFIG SET maxmemory 0", "+OK");
        reader.check("MULTI", "+OK");
        reader.check("EXEC", "_");
    }
}

#[test]
fn a_tracking_client_that_races_a_writer_ends_up_with_the_last_value() {
    let fixture = start("");
    let (mut writer, mut reader) = (fixture.client(), tracking(&fixture, ""));
    let writes = std::thread::spawn(move || (0..2_000).for_each(|_| _ = writer.call("INCR a")));
    // It reads only when told to, so a lost or overtaken message would leave it waiting.
    while reader.text("GET a") != "2000" {
        reader.expect(">[$invalidate, *[$a]]");
    }
    writes.join().unwrap();
}

#[test]
fn tracking_modes_choose_which_changes_are_sent() {
    let fixture = start("");
    let mut opted = tracking(&fixture, "OPTIN");
    opted.pipeline([
        "GET user:1",
        "CLIENT CACHING yes",
        "GET user:2",
        "GET other",
    ]);
    let mut broadcast = tracking(&fixture, "BCAST PREFIX user: NOLOOP");
    broadcast.check("SET user:0 1", "+OK");

    let (mut redirected, mut listener) = (fixture.client(), fixture.client());
    let id = listener.number("CLIENT ID");
    listener.call("SUBSCRIBE __redis__:invalidate");
    redirected.pipeline([&format!("CLIENT TRACKING on REDIRECT {id}"), "GET other"]);

    (fixture.client()).check("MSET user:1 1 user:2 1 other 1", "+OK");
    opted.expect(">[$invalidate, *[$user:2]]");
    opted.check("PING", "+PONG");
    broadcast.expect(">[$invalidate, *[$user:1, $user:2]]");
    listener.expect("*[$message, $__redis__:invalidate, *[$other]]");
}

#[test]
fn keys_beyond_the_tracking_limit_are_invalidated() {
    let fixture = start("--tracking-table-max-keys 2");
    let mut reader = tracking(&fixture, "");
    reader.call("MGET a b c");
    assert_eq!(reader.0.receive().unwrap().items()[0].text(), b"invalidate");
    assert_eq!(reader.stat("tracking_total_keys"), 2);
}

#[test]
fn a_blocked_command_is_answered_before_the_invalidation_that_it_causes() {
    let fixture = start("");
    let (mut mover, mut producer) = (fixture.client(), fixture.client());
    mover.pipeline(["HELLO 3", "CLIENT TRACKING on", "LLEN taken"]);
    mover.send("BLMOVE jobs taken LEFT LEFT 0");
    producer.wait_for("blocked_clients", 1);
    producer.check("RPUSH jobs first", ":1");
    mover.expect("$first");
    mover.expect(">[$invalidate, *[$taken]]");
}
