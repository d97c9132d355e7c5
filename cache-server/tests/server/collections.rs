//! What comparing single replies with Redis cannot show: waiting, expiry and the log of effects.

use unstale_tests::{Redis, RedisVersion, wait_until};

use crate::fixture::{Client, Fixture, start};
use crate::wire::{Frame, Wire};

/// A client that has sent `command` and is now waiting.
fn waiter(fixture: &Fixture, command: &str) -> Client {
    let (mut observer, mut client) = (fixture.client(), fixture.client());
    let waiting = observer.stat("blocked_clients");
    client.send(command);
    observer.wait_for("blocked_clients", waiting + 1);
    client
}

#[test]
fn one_push_runs_down_a_chain_of_blocked_moves() {
    let fixture = start("");
    let mut last = waiter(&fixture, "BLMPOP 0 2 other c LEFT COUNT 5");
    let mut second = waiter(&fixture, "BRPOPLPUSH b c 0");
    let mut first = waiter(&fixture, "BLMOVE a b LEFT RIGHT 0");
    fixture.client().check("RPUSH a job", ":1");
    first.expect("$job");
    second.expect("$job");
    last.expect("*[$c, *[$job]]");
    last.check("DBSIZE", ":0");
}

#[test]
fn a_blocked_pop_waits_for_a_key_of_its_own_type() {
    let fixture = start("");
    let mut lowest = waiter(&fixture, "BZPOPMIN key 0");
    let mut highest = waiter(&fixture, "BZMPOP 0 1 key MAX");
    let writes = ["RPUSH key a", "DEL key", "ZADD key 1 a 2 b 3 c"];
    fixture.client().pipeline(writes);
    lowest.expect("*[$key, $a, $1]");
    highest.expect("*[$key, *[*[$c, $3]]]");
}

#[test]
fn a_new_entry_reaches_every_plain_reader_and_one_reader_of_a_group() {
    let fixture = start("");
    let mut writer = fixture.client();
    writer.pipeline(["XADD log 1 a 1", "XGROUP CREATE log streams $"]);
    let read_group = "XREADGROUP GROUP streams reader BLOCK 0 STREAMS log >";
    let read = "XREAD BLOCK 0 STREAMS log $";
    let served = [read_group, read, read].map(|command| waiter(&fixture, command));
    let mut unserved = waiter(&fixture, read_group);
    writer.check("XADD log 2 b 2", "$2-0");
    for mut reader in served {
        reader.expect("*[*[$log, *[*[$2-0, *[$b, $2]]]]]");
    }
    writer.check("XGROUP DESTROY log streams", ":1");
    assert!(unserved.0.receive().unwrap().text().starts_with(b"NOGROUP"));
}

#[test]
fn fields_expire_unread_and_the_last_takes_the_key() {
    let fixture = start("");
    let mut client = fixture.client();
    client.pipeline([
        "HSET partly lasting 1",
        "HSETEX partly PX 20 FIELDS 1 brief 2",
        "HSETEX wholly PX 30 FIELDS 2 a 1 b 2",
    ]);
    wait_until("one key is left", || client.number("DBSIZE") == 1);
    client.check("HGETALL partly", "*[$lasting, $1]");
}

/// Each depends on chance, the clock, rounding or the way that this server lays data out.
const UNREPEATABLE: &str = "
    SADD set a b c d e f g h; SPOP set; SPOP set 3; SADD gone a; SPOP gone 5
    RPUSH list a b c d e f; BRPOP none list 0; BLMPOP 0 1 list LEFT COUNT 2; BLMOVE list list LEFT RIGHT 0
    ZADD zset 1 a 2 b 3 c 4 d; BZPOPMAX zset 0; ZMPOP 1 zset MIN COUNT 2
    HSET hash a 1 b 2 c 3 d 4 e 5; HEXPIRE hash 9000 NX FIELDS 3 a b none; HINCRBYFLOAT hash a 0.1
    HINCRBYFLOAT hash c 0.1; HGETEX hash PERSIST FIELDS 1 b; HGETEX hash EX 0 FIELDS 1 d
    HGETDEL hash FIELDS 1 e; HSETEX hash XX FNX EX 8000 FIELDS 1 f 6; HSETEX hash KEEPTTL FIELDS 1 f 7
    XADD log 1 n 1; XADD log 1-* n 2; XADD log 2 n 3; XADD log 3 n 4; XADD log 4 n 5; XADD log 5 n 6
    XADD log MAXLEN ~ 5 * n 7; XADD log IDMP p m * n 8; XADD log IDMP p m * n 8; XGROUP CREATE log g 0
    XREADGROUP GROUP g one COUNT 4 STREAMS log >; XREADGROUP GROUP g one COUNT 1 STREAMS log 0
    XREADGROUP GROUP g two NOACK COUNT 1 STREAMS log >; XCLAIM log g two 0 3 IDLE 5000; XDEL log 4
    XAUTOCLAIM log g three 0 4; XACK log g 2; XTRIM log MAXLEN 3 ACKED";

const READS: [&str; 9] = [
    "DBSIZE",
    "SORT set ALPHA",
    "LRANGE list 0 -1",
    "ZRANGE zset 0 -1 WITHSCORES",
    "HMGET hash a b c d e f",
    "HPEXPIRETIME hash FIELDS 6 a b c d e f",
    "XRANGE log - +",
    "XPENDING log g",
    "XREADGROUP GROUP g one STREAMS log >",
];

fn assert_no_errors(replies: &[Frame]) {
    let text = format!("{replies:?}");
    assert!(
        !text.contains("-ERR") && !text.contains("-NOGROUP"),
        "{text}"
    );
}

#[test]
fn effects_repeat_the_data_here_and_in_redis() {
    let (fixture, replica) = (start("--stream-node-max-entries 2"), start(""));
    let redis = Redis::start(RedisVersion::V8_8, &[]);
    let mut client = fixture.client();
    let effects = fixture.effects_of(|| {
        assert_no_errors(&client.pipeline(UNREPEATABLE.trim().split([';', '\n'])));
    });
    let expected = client.pipeline(READS);
    for port in [replica.port(), redis.port()] {
        let mut follower = Client(Wire::connect(port));
        assert_no_errors(&follower.0.run(effects.iter()));
        assert_eq!(follower.pipeline(READS), expected);
    }
}
