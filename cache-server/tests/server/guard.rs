//! The fill guard through its commands. A race is sent as one pipeline, so that it fits within F.

use std::time::Duration;

use unstale_schemas::guard::{Explanation, GuardedRule, PatternOrder, Registration, RuleStats};
use unstale_schemas::mapping::{Mappings, Rule};
use unstale_schemas::pattern::{Part, Pattern};
use unstale_schemas::plan::Planner;
use unstale_schemas::problem::SourceFile;
use unstale_schemas::record::encode;
use unstale_schemas::table::{Column, Table, TableName};
use unstale_tests::wait_until;

use crate::fixture::{Client, Fixture, start};

/// A little over F.
const SETTLE: Duration = Duration::from_millis(300);
/// A miss in the same millisecond as an invalidation by pattern counts as doomed.
const NEXT_MILLISECOND: &str = "WAIT 1 2";
const RULE_HEAD: &str = "\n[[rule]]\ntable = 'shop.users'\n";
pub const RULE: &str = "delete = ['user:{id}', 'Mail:{email}', 'list:{id}:*', 'find:{email}:*']";

/// `rule` may go on with more rules for the same table.
fn registration(rule: &str) -> Registration {
    let text = format!("{RULE_HEAD}{rule}");
    let mappings = Mappings::parse(&[SourceFile::new("test", text)]).unwrap();
    let email = Column {
        folds_case: true,
        ..Column::new("email", "varchar(9)")
    };
    let table = Table {
        name: TableName::new("shop", "users"),
        columns: vec![Column::new("id", "int"), email],
    };
    let bare = |rule: &Rule| GuardedRule {
        name: rule.name.clone(),
        source: "main".into(),
        db: 0,
        keep: rule.keep.clone(),
        protection: rule.protection.clone(),
        templates: Vec::new(),
    };
    let mut rules: Vec<_> = mappings.rules().iter().map(bare).collect();
    Planner::new(&mappings).guarded_templates("main", &table, |rule, template| {
        rules[rule.index].templates.push(template);
    });
    Registration {
        rules,
        lanes: vec!["a".into(), "b".into()],
    }
}

fn json(value: &impl serde::Serialize) -> String {
    format!("'{}'", String::from_utf8(encode(value)).unwrap())
}

pub fn register(client: &mut Client, rule: &str) {
    client.check(
        &format!("UNSTALE REGISTER test {}", json(&registration(rule))),
        "+OK",
    );
    // For F, the guard assumes that misses came before it.
    std::thread::sleep(SETTLE);
}

pub fn guarded(rule: &str) -> (Fixture, Client) {
    let server = start("");
    let mut client = server.client();
    register(&mut client, rule);
    (server, client)
}

/// The command that invalidates one of `RULE`'s templates, or only its keys with a prefix.
pub fn sweep(template: usize, prefix: Option<&str>) -> String {
    let whole = registration(RULE)
        .rules
        .remove(0)
        .templates
        .remove(template)
        .pattern;
    let narrow = |prefix: &str| Pattern::from_iter([Part::Literal(prefix.into()), Part::ANYTHING]);
    let pattern = prefix.map_or(whole.clone(), narrow);
    format!(
        "UNSTALE SWEEP why {}",
        json(&PatternOrder {
            pattern,
            whole,
            keep: Vec::new()
        })
    )
}

/// Runs commands that are separated by `;`, and checks the last reply.
#[track_caller]
pub fn play(client: &mut Client, commands: &str, expected: &str) {
    let commands = commands.replace("INVALIDATE", "UNSTALE INVALIDATE why");
    let replies = client.pipeline(commands.split(';'));
    assert_eq!(
        format!("{:?}", replies.last().unwrap()),
        expected,
        "{commands}: {replies:?}"
    );
}

fn explain(client: &mut Client, key: &str) -> Explanation {
    serde_json::from_str(&client.text(&format!("UNSTALE WHY {key}"))).unwrap()
}

#[test]
fn a_late_fill_is_refused_by_every_write_path() {
    let (_server, mut client) = guarded(RULE);
    let fills = [
        "SET KEY old",
        "SET KEY old NX PX 90000",
        "SETEX KEY 90 old",
        "MSET other 1 KEY old",
        "GETSET KEY old",
        "APPEND KEY old",
        "INCRBY KEY 5",
        "SETBIT KEY 7 1",
        "PFADD KEY old",
        "HSET KEY field old",
        "RPUSH KEY old",
        "SADD KEY old",
        "ZADD KEY 1 old",
        "XADD KEY * field old",
        "SET draft old; RENAME draft KEY",
        "SET draft old; COPY draft KEY",
        "SADD members old; SUNIONSTORE KEY members",
        "MULTI; DEL KEY; HSET KEY a old; HSET KEY b old; EXPIRE KEY 90; EXEC",
        "EVAL \"return redis.call('set', KEYS[1], 'old')\" 1 KEY",
    ];
    for (id, fill) in fills.iter().enumerate() {
        let race = format!("GET KEY; INVALIDATE KEY; {fill}; EXISTS KEY");
        play(
            &mut client,
            &race
                .replace("KEYS", "ALL")
                .replace("KEY", &format!("user:{id}"))
                .replace("ALL", "KEYS"),
            ":0",
        );
        let calm = format!("INVALIDATE KEY; GET KEY; {fill}; EXISTS KEY");
        play(
            &mut client,
            &calm
                .replace("KEYS", "ALL")
                .replace("KEY", &format!("user:{}", id + 100))
                .replace("ALL", "KEYS"),
            ":1",
        );
    }
}

#[test]
fn a_refusal_looks_like_a_write_and_an_eviction() {
    let (server, mut client) = guarded(RULE);
    client.check("CONFIG SET notify-keyspace-events KA", "+OK");
    let mut listener = server.client();
    listener.call("SUBSCRIBE __keyspace@0__:user:1");
    play(
        &mut client,
        "SET user:1 a; INVALIDATE user:1; SET user:1 b",
        "+OK",
    );
    for event in ["set", "del", "set", "evicted"] {
        listener.expect(&format!("*[$message, $__keyspace@0__:user:1, ${event}]"));
    }
}

#[test]
fn equal_fills_prove_a_value_and_a_straggler_does_not_replace_it() {
    let (_server, mut client) = guarded(RULE);
    let race = "GET user:1; INVALIDATE user:1; GET user:1; GET user:1";
    play(
        &mut client,
        &format!("{race}; SET user:1 new; SET user:1 new; STRLEN user:1"),
        ":3",
    );
    let race = race.replace("user:1", "user:2");
    play(
        &mut client,
        &format!("{race}; SET user:2 new; SET user:2 new; SET user:2 old; GET user:2"),
        "$-1",
    );
}

#[test]
fn keys_that_no_invalidation_named_are_left_alone() {
    let (_server, mut client) = guarded(RULE);
    let others = "SET lock:1 a NX; INCR hits; HSET user:1:session a b; SET user:list a; SELECT 1; SET user:1 a; SELECT 0";
    let invalidations = format!("INVALIDATE user:1; {}", sweep(0, None));
    play(
        &mut client,
        &format!(
            "{invalidations}; {others}; {invalidations}; EXISTS lock:1 hits user:1:session user:list"
        ),
        ":4",
    );
    play(&mut client, "SELECT 1; GET user:1", "$a");
}

#[test]
fn a_hash_that_lost_its_start_absorbs_the_rest() {
    let (_server, mut client) = guarded(RULE);
    play(
        &mut client,
        "HGETALL user:1; HSET user:1 a 1; INVALIDATE user:1; HSET user:1 b 1; HSET user:1 c 1; HLEN user:1",
        ":0",
    );
    std::thread::sleep(SETTLE);
    play(
        &mut client,
        "HGETALL user:1; HSET user:1 a 2; HSET user:1 b 2; HSET user:1 c 2; HLEN user:1",
        ":3",
    );
}

#[test]
fn the_rest_of_a_string_does_not_answer_another_readers_miss() {
    let (_server, mut client) = guarded(RULE);
    let race =
        "GET KEY; APPEND KEY a; APPEND KEY b; INVALIDATE KEY; GET KEY; APPEND KEY c; GET KEY";
    play(&mut client, &race.replace("KEY", "user:1"), "$-1");
}

#[test]
fn a_swept_key_is_gone_for_every_command_before_it_is_reclaimed() {
    let (_server, mut client) = guarded(RULE);
    let uses = [
        ("SET KEY old", "PFADD KEY a", ":1"),
        ("SET KEY old", "HPERSIST KEY FIELDS 1 a", "*[:-2]"),
        ("SET KEY old", "MEMORY USAGE KEY", "$-1"),
        ("SADD KEY old", "CLIENT PAUSE 9000 WRITE; SUNION KEY", "*[]"),
    ];
    for (id, (fill, command, reply)) in uses.into_iter().enumerate() {
        let fill = format!("{NEXT_MILLISECOND}; GET KEY; {fill}");
        let race = format!("{fill}; {}; {command}", sweep(0, None));
        play(
            &mut client,
            &race.replace("KEY", &format!("user:{id}")),
            reply,
        );
    }
}

#[test]
fn a_missed_field_dooms_its_late_fill() {
    let (_server, mut client) = guarded(RULE);
    let reads = [
        "HGET KEY b",
        "HMGET KEY a b",
        "HEXISTS KEY b",
        "HGETEX KEY FIELDS 1 b",
    ];
    client.pipeline((0..reads.len()).map(|id| format!("HSET user:{id} a old")));
    std::thread::sleep(SETTLE);
    for (id, read) in reads.iter().enumerate() {
        let other_fill = "HGET KEY a; HSET KEY a new";
        let race = format!("{read}; INVALIDATE KEY; {other_fill}; HSET KEY b old; HGET KEY b");
        play(
            &mut client,
            &race.replace("KEY", &format!("user:{id}")),
            "$-1",
        );
    }
}

#[test]
fn a_swapped_database_loses_only_its_recently_invalidated_keys() {
    let (_server, mut client) = guarded(RULE);
    let warm = "SELECT 1; MSET user:1 old user:2 old user:3 a list:1:a old lock a; SELECT 0";
    let refill = "GET user:2; SET user:2 new";
    let invalidate = format!("INVALIDATE user:1 user:2; {}", sweep(2, Some("list:1:")));
    let read = "MGET user:1 user:2 user:3 lock";
    play(
        &mut client,
        &format!("{warm}; {invalidate}; GET user:1; SET user:1 new; SWAPDB 0 1; {refill}; {read}"),
        "*[$-1, $new, $a, $a]",
    );
    wait_until("the pass", || client.number("DBSIZE") == 3);
    client.check("EXISTS list:1:a", ":0");
}

#[test]
fn the_options_of_every_rule_that_claims_a_key_apply() {
    let second = "name = 'second'\ndelete = ['user:{id}']\nmax_ttl = '100s'\nmax_staleness = '5m'";
    let (_server, mut client) = guarded(&format!("{RULE}\nguard = false{RULE_HEAD}{second}"));
    play(&mut client, "SET user:1 a; GET user:1", "$-1");
    client.call("UNSTALE FRESH test main 0 a b");
    client.call("SET user:1 a");
    assert!((1..=100).contains(&client.number("TTL user:1")));
    assert_eq!(explain(&mut client, "user:1").rule.unwrap(), "second");
}

#[test]
fn grace_is_refused_without_the_guard() {
    let text = format!("{RULE_HEAD}{RULE}\nguard = false\ngrace = '1s'");
    let problem = Mappings::parse(&[SourceFile::new("test", text)])
        .err()
        .unwrap();
    assert!(format!("{problem:?}").contains("`grace` needs the fill guard"));
}

#[test]
fn only_a_registered_deployment_can_be_forgotten() {
    let (_server, mut client) = guarded(&format!("{RULE}\nmax_ttl = '100s'"));
    assert!(
        client
            .text("UNSTALE FORGET tset")
            .contains("no such deployment")
    );
    client.check("UNSTALE FORGET test", "+OK");
    play(&mut client, "SET user:1 a; TTL user:1", ":-1");
}

#[test]
fn probation_is_hidden_and_ends_the_value() {
    let (_server, mut client) = guarded(RULE);
    play(
        &mut client,
        "SET user:2 a; INVALIDATE user:1; GET user:1; SET user:1 a EX 900; PERSIST user:1; TTL user:1",
        ":-1",
    );
    let explanation = explain(&mut client, "user:1");
    assert_eq!(
        (explanation.rule.as_deref(), explanation.cause.as_deref()),
        (Some("shop.users"), Some("why"))
    );
    assert!(explanation.probation_ms_left.is_some());
    wait_until("the deadline", || client.number("DBSIZE") == 1);
    play(&mut client, "SET user:1 b; EXISTS user:1 user:2", ":2");
    assert_eq!(explain(&mut client, "user:1").probation_ms_left, None);
}

#[test]
fn the_valve_lets_in_a_client_whose_misses_are_not_seen() {
    let (_server, mut client) = guarded(RULE);
    client.call("UNSTALE INVALIDATE why user:1");
    wait_until("a fill to be kept", || {
        format!("{:?}", client.pipeline(["SET user:1 a", "DBSIZE"])[1]) == ":1"
    });
    wait_until("it to go again", || client.number("DBSIZE") == 0);
    let stats: std::collections::BTreeMap<String, RuleStats> =
        serde_json::from_str(&client.text("UNSTALE STATS test")).unwrap();
    let stats = &stats["shop.users"];
    assert!(
        stats.refused >= 2 && stats.valve >= 1 && stats.without_miss == stats.fills,
        "{stats:?}"
    );
}

#[test]
fn a_wildcard_deletes_through_the_index_and_dooms_absent_keys() {
    let server = start("");
    let mut client = server.client();
    client.pipeline((0..3000).map(|page| format!("SET list:{}:{page} a", page % 100)));
    register(&mut client, RULE);
    wait_until("the index", || client.number("UNSTALE SWEPT 1") == 1);
    play(
        &mut client,
        &format!(
            "SET list:7:new a; DEL list:7:7; GET list:7:late; {}",
            sweep(2, Some("list:7:"))
        ),
        "*[:30, :1]",
    );
    assert_eq!(client.number("DBSIZE"), 2970);
    let race = format!(
        "GET list:8:late; {}; SET list:8:late old; EXISTS list:8:late",
        sweep(2, Some("list:8:"))
    );
    play(&mut client, &race, ":0");
    play(
        &mut client,
        &format!("{NEXT_MILLISECOND}; GET list:8:next; SET list:8:next new; EXISTS list:8:next"),
        ":1",
    );
    play(
        &mut client,
        &format!("FLUSHALL; SET list:9:a a; {}", sweep(2, Some("list:9:"))),
        "*[:1, :1]",
    );
}

#[test]
fn a_whole_rule_goes_at_once_and_is_reclaimed_later() {
    let (_server, mut client) = guarded(RULE);
    client.pipeline((0..20_000).map(|id| format!("SET user:{id} a")));
    let refill = format!("{NEXT_MILLISECOND}; GET user:5; SET user:5 new");
    play(
        &mut client,
        &format!(
            "{}; {refill}; MGET user:4 user:5 user:19999",
            sweep(0, None)
        ),
        "*[$-1, $new, $-1]",
    );
    wait_until("the pass", || client.number("UNSTALE SWEPT 1") == 1);
    client.check("KEYS *", "*[$user:5]");
}

#[test]
fn one_change_invalidates_every_spelling_of_a_case_insensitive_key() {
    let (_server, mut client) = guarded(RULE);
    let fill = "MSET Mail:bob@x a Mail:Bob@X a Mail:BOB@x a Mail:bob@y a mail:bob@x a find:Bob:1 a find:bob:2 a";
    play(&mut client, &format!("{fill}; INVALIDATE Mail:bOb@x"), ":3");
    play(
        &mut client,
        &format!(
            "{}; EXISTS Mail:bob@y mail:bob@x find:Bob:1 find:bob:2",
            sweep(3, Some("find:BOB:"))
        ),
        ":2",
    );
    play(
        &mut client,
        "GET Mail:Ann; INVALIDATE Mail:ann; SET Mail:Ann old; EXISTS Mail:Ann",
        ":0",
    );
}

#[test]
fn a_case_insensitive_sweep_finds_keys_that_hold_capitals() {
    let rule = "delete = ['k:{email}:{id|md5|upper}']";
    let (_server, mut client) = guarded(rule);
    let whole = registration(rule).rules[0].templates[0].pattern.clone();
    let (key, pattern, keep) = (
        format!("k:Bob:{}", "A1".repeat(16)),
        whole.clone(),
        Vec::new(),
    );
    let order = json(&PatternOrder {
        pattern,
        whole,
        keep,
    });
    play(
        &mut client,
        &format!("SET {key} a; UNSTALE SWEEP why {order}; GET {key}"),
        "$-1",
    );
}

#[test]
fn expiry_is_capped_and_spread() {
    let (_server, mut client) = guarded(&format!("{RULE}\nmax_ttl = '1000s'\nttl_jitter = 0.5"));
    let mut ttls = Vec::new();
    for id in 0..50 {
        client.pipeline([
            format!("SET user:{id} a"),
            format!("HSET user:1{id:02} a b"),
            format!("EXPIRE user:1{id:02} 9000"),
        ]);
        ttls.extend([id, 100 + id].map(|id| client.number(&format!("TTL user:{id}"))));
    }
    let (least, most) = (*ttls.iter().min().unwrap(), *ttls.iter().max().unwrap());
    assert!(
        (400..700).contains(&least) && (800..=1000).contains(&most),
        "{ttls:?}"
    );
    play(&mut client, "SET other a; TTL other", ":-1");
    client.pipeline(["MULTI", "HSET user:100 b c", "PERSIST user:100", "EXEC"]);
    assert!(client.number("TTL user:100") > 0);
    let replies = client.pipeline(["INCR user:77", "PEXPIRETIME user:77"].repeat(2));
    assert_eq!(replies[1], replies[3], "a kept deadline is not cut again");
}

#[test]
fn grace_gives_one_reader_the_miss_and_never_outlives_an_invalidation() {
    let server = start("--maxmemory-policy allkeys-lfu");
    let mut client = server.client();
    register(&mut client, &format!("{RULE}\ngrace = '5m'"));
    let keys = ["user:1", "user:2", "user:3", "list:4:a"];
    client.pipeline(keys.map(|key| format!("SET {key} valid PX 1")));
    wait_until("expiry", || client.number("DBSIZE") == 0);
    for key in keys {
        client.check(&format!("GET {key}"), "$-1");
        play(&mut client, &format!("GET {key}; MGET {key}"), "*[$valid]");
    }
    play(&mut client, "SET user:1 new NX; GET user:1", "$new");
    play(&mut client, "INVALIDATE user:2; GET user:2", "$-1");
    play(&mut client, "DEL user:3; GET user:3", "$-1");
    play(
        &mut client,
        &format!("{}; GET list:4:a", sweep(2, Some("list:4:"))),
        "$-1",
    );
}

#[test]
fn keys_read_as_misses_while_any_lane_is_too_far_behind() {
    let (_server, mut client) = guarded(&format!("{RULE}\nmax_staleness = '5m'"));
    for read in ["GETEX user:1 EX 90", "GETDEL user:1"] {
        play(&mut client, &format!("SET user:1 a; {read}"), "$-1");
    }
    let read = "MSET user:1 a other a; MGET user:1 other";
    play(
        &mut client,
        &format!("UNSTALE FRESH test main 0 a; {read}"),
        "*[$-1, $a]",
    );
    play(
        &mut client,
        &format!("UNSTALE FRESH test main 400000 b; {read}"),
        "*[$-1, $a]",
    );
    play(
        &mut client,
        &format!("UNSTALE FRESH test main 0 b; {read}"),
        "*[$a, $a]",
    );
}

#[test]
fn when_notices_overflow_the_rule_goes_on_probation() {
    let (_server, mut client) = guarded(RULE);
    client.call("UNSTALE INVALIDATE why user:1");
    let flood = |round| {
        (0..1000)
            .map(|id| format!(" user:{round}{id:03}"))
            .collect::<String>()
    };
    client.pipeline((1..=260).map(|round| format!("UNSTALE INVALIDATE why {}", flood(round))));
    assert_eq!(
        explain(&mut client, "user:1").invalidated_ms_ago,
        None,
        "it has been forgotten"
    );
    play(
        &mut client,
        "SET user:1 old; SET other a; EXISTS user:1 other",
        ":1",
    );
}
