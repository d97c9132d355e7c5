//! The commands and the file, with Redis's Sentinel as the oracle.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use redis::Value;
use unstale_tests::{
    Make, Redis, RedisVersion, SentinelGroup, eventually, free_port, scratch, wait_until,
};

use super::{Fields, SERVICE, view};
use crate::{included, ours};

const STOCK: Make = Make::Stock(RedisVersion::V7_2);

fn file_of(sentinel: &Redis) -> String {
    fs::read_to_string(sentinel.directory().join(Redis::FILE)).unwrap()
}

/// The reply, or the first word of the error.
fn answer(sentinel: &Redis, line: &str) -> Result<Value, String> {
    let reply = sentinel.try_query(&Vec::from_iter(line.split(' ')));
    reply.map_err(|error| error.code().unwrap().to_owned())
}

/// The name of each field in the first entry of an answer, with its value unless that varies.
fn lasting_fields(sentinel: &Redis, question: &str) -> BTreeSet<(String, Option<String>)> {
    let words = Vec::from_iter(["SENTINEL"].into_iter().chain(question.split(' ')));
    let mut fields = sentinel.query::<Vec<Fields>>(&words).remove(0);
    fields.retain(|name, _| !name.starts_with("link-"));
    let varies = ["ping", "time", "refresh", "hello", "offset"];
    let is_lasting = |name: &str| match question {
        "SENTINELS main" => name == "flags",
        _ => !varies.iter().any(|it| name.contains(it)),
    };
    let entry = |(name, value): (String, String)| {
        let value = is_lasting(&name).then_some(value);
        (name, value)
    };
    fields.into_iter().map(entry).collect()
}

#[test]
fn it_answers_as_redis_does() {
    let ([included], absent) = (ours(), free_port());
    let group = SentinelGroup::of(&ours::<2>(), &[included, STOCK], "", None);
    let [own, stock] = group.sentinels.as_array().unwrap();
    let (port, [a, b]) = (group.nodes[0].port(), ["a", "b"].map(|it| it.repeat(40)));
    let script = format!(
        "PING; ROLE; GET a; CONFIG GET port; PUBLISH news a; SENTINEL; SENTINEL NOTHING
         SENTINEL get-master-addr-by-name main; SENTINEL GET-MASTER-ADDR-BY-NAME Main
         SENTINEL MASTER other; SENTINEL REPLICAS other; SENTINEL SENTINELS other
         SENTINEL FAILOVER other; SENTINEL REMOVE other; SENTINEL CKQUORUM other
         SENTINEL MONITOR main 127.0.0.1 {absent} 2; SENTINEL MONITOR other 127.0.0.1 {absent} 0
         SENTINEL MONITOR other 127.0.0.1 65536 2; SENTINEL MONITOR other localhost {absent} 2
         SENTINEL MONITOR other 127.0.0.1 {absent} 2; SENTINEL FAILOVER other
         SENTINEL CKQUORUM other; SENTINEL SENTINELS other; SENTINEL RESET oth*; SENTINEL RESET x
         SENTINEL SET other quorum 0; SENTINEL SET other quorum x; SENTINEL SET other nothing 1
         SENTINEL SET other notification-script /bin/true; SENTINEL SET other quorum 1 quorum
         SENTINEL SET other QUORUM 3 parallel-syncs 2 rename-command CONFIG SETTINGS
         SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {absent} 5 *
         SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {absent} 5 {a}
         SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {absent} 5 {b}
         SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {absent} 4 {b}
         SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {absent} 6 {b}
         SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {port} x *
         SENTINEL REMOVE other; SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {absent} 7 {a}
         SENTINEL CONFIG GET resolve-hostnames; SENTINEL CONFIG SET resolve-hostnames maybe
         SENTINEL CONFIG SET resolve-hostnames yes; SENTINEL CONFIG GET resolve*
         SENTINEL CONFIG SET deny-scripts-reconfig no; SENTINEL CONFIG GET nothing
         SENTINEL PENDING-SCRIPTS; SENTINEL FLUSHCONFIG"
    );
    for line in script.split([';', '\n']).map(str::trim) {
        let (own, stock) = (answer(own, line), answer(stock, line));
        assert_eq!(own, stock, "{line}");
    }

    for question in ["MASTERS", "REPLICAS main", "SENTINELS main"] {
        wait_until(&format!("the same answer to {question}"), || {
            let [own, stock] = [own, stock].map(|it| lasting_fields(it, question));
            let differences = Vec::from_iter(own.symmetric_difference(&stock));
            println!("{question}: {differences:?}");
            differences.is_empty()
        });
    }
    for field in ["redis_mode", "sentinel_masters", "master0"] {
        wait_until(field, || own.info(field) == stock.info(field));
    }
}

#[test]
fn a_setting_that_changes_no_login_drops_no_connection() {
    let server = included().server("", None);
    let settings = format!("sentinel monitor main 127.0.0.1 {} 2", server.port());
    let sentinel = included().sentinel(&settings, None);
    wait_until("a connection", || view(&sentinel)["flags"] == "master");
    let mut commands = redis::pipe();
    for words in [
        "CONFIG SET resolve-hostnames yes announce-port 1",
        "SET main quorum 3 down-after-milliseconds 60000",
    ] {
        let words = Vec::from_iter(words.split(' '));
        commands.cmd("SENTINEL").arg(words).ignore();
    }
    commands.cmd("SENTINEL").arg(&["MASTER", SERVICE]);
    let (fields,): (Fields,) = commands.query(&mut sentinel.connection()).unwrap();
    assert_eq!((&*fields["flags"], &*fields["quorum"]), ("master", "3"));
}

#[test]
fn each_make_carries_on_from_the_file_of_the_other() {
    let [included] = ours();
    let group = SentinelGroup::of(&ours::<2>(), &[included.clone(), STOCK], "", None);
    let sentinels = &group.sentinels;
    group.fail_over(&group.nodes[0]);
    group.successor(&group.nodes[0], &sentinels[1]);
    group.nodes.iter().for_each(|node| node.kill());
    let state = |sentinel: &Redis| {
        let names = "port config-epoch num-slaves num-other-sentinels quorum failover-timeout";
        let (view, id) = (view(sentinel), sentinel.query(&["SENTINEL", "MYID"]));
        Vec::from_iter(names.split(' ').map(|it| view[it].clone()).chain([id]))
    };
    let before = Vec::from_iter(sentinels.iter().map(state));
    sentinels.iter().for_each(|sentinel| sentinel.kill());
    for (index, make) in [STOCK, included].iter().enumerate() {
        let heir = make.sentinel(&file_of(&sentinels[index]), None);
        assert_eq!(state(&heir), before[index]);
    }
}

#[test]
fn a_vote_is_told_only_once_it_is_on_disk() {
    let ([included], port) = (ours(), free_port());
    let settings = format!("# Mine\r\n{}", SentinelGroup::sentinel_settings(port));
    let sentinel = included.sentinel(&format!("\u{feff}{}", settings.to_uppercase()), None);
    let vote = |epoch: &str, candidate: &str| {
        let (port, candidate) = (port.to_string(), candidate.repeat(40));
        let words = [
            "SENTINEL",
            "is-master-down-by-addr",
            "127.0.0.1",
            &port,
            epoch,
            &candidate,
        ];
        let (_, leader, _): (u8, String, u64) = sentinel.query(&words);
        leader[..1].to_owned()
    };
    assert_eq!(vote("1", "a"), "a");
    sentinel.restart();
    assert_eq!(vote("1", "b"), "*");
    assert!(file_of(&sentinel).starts_with("# MINE\n"));

    let file = sentinel.directory().join(Redis::FILE);
    fs::rename(&file, file.with_extension("away")).unwrap();
    assert_eq!(vote("2", "b"), "*");
    sentinel.wait_for_log("cannot vote until it can write");
    assert!(answer(&sentinel, "SENTINEL SET MAIN quorum 3").is_err());
    fs::rename(file.with_extension("away"), &file).unwrap();
    wait_until("the vote", || vote("2", "c") == "b");

    let watch_again = format!("SENTINEL MONITOR MAIN 127.0.0.1 {port} 2");
    answer(&sentinel, "SENTINEL REMOVE MAIN").unwrap();
    answer(&sentinel, &watch_again).unwrap();
    assert_eq!(vote("2", "c"), "*");

    answer(&sentinel, "ACL SETUSER app on >secret +sentinel|masters").unwrap();
    answer(&sentinel, "SENTINEL FLUSHCONFIG").unwrap();
    assert!(sentinel.terminate().success());
    sentinel.restart();
    assert!(answer(&sentinel, "AUTH app secret").is_ok());
}

#[test]
fn a_script_that_asks_for_another_try_is_listed() {
    let ([included], directory) = (ours(), scratch("scripts"));
    let script = directory.path().join("again");
    fs::write(&script, "#!/bin/sh\nexit 1\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700)).unwrap();
    let settings = SentinelGroup::sentinel_settings(free_port());
    let settings = format!("{settings}sentinel notification-script main {script:?}");
    let sentinel = included.sentinel(&settings, None);
    let job = eventually("a retry", || {
        let jobs: Vec<HashMap<String, Value>> = sentinel.query(&["SENTINEL", "PENDING-SCRIPTS"]);
        let is = |value: &Value, text: &str| *value == Value::BulkString(text.into());
        (jobs.into_iter()).find(|it| is(&it["flags"], "scheduled") && is(&it["retry-num"], "1"))
    });
    let words: Vec<String> = redis::from_redis_value_ref(&job["argv"]).unwrap();
    assert_eq!((Path::new(&words[0]), &*words[1]), (&*script, "+sdown"));
}

#[test]
fn it_says_why_a_server_cannot_be_watched() {
    let ([included], port) = (ours(), free_port());
    let server = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let sentinel = included.sentinel(&SentinelGroup::sentinel_settings(port), None);
    for (reply, cause) in [
        ("-DENIED go away", "protected mode"),
        ("HTTP/1.1 400", "not a Redis"),
    ] {
        wait_until(cause, || {
            let (mut client, _) = server.accept().unwrap();
            let _ = client.read(&mut [0; 256]);
            let _ = client.write_all(format!("{reply}\r\n").as_bytes());
            sentinel.log().contains(cause)
        });
    }
    sentinel.wait_for_log("+sdown");
}

#[test]
fn a_wrong_file_is_refused_with_its_line() {
    let (directory, port) = (scratch("sentinel"), free_port());
    let refusal = |arguments: &[&str]| {
        let mut unstale = Command::new(crate::UNSTALE);
        let output = (unstale.args(arguments).current_dir(&directory)).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8_lossy(&output.stderr).into_owned()
    };
    for (line, cause) in [
        ("monitor main 127.0.0.1 PORT 2", "Duplicate"),
        ("monitor other localhost PORT 2", "resolve-hostnames"),
        ("monitor other 127.0.0.1 PORT", "number of arguments"),
        ("monitor a,b 127.0.0.1 PORT 2", "no comma"),
        ("monitor other 127.0.0.1 PORT 0", "Quorum"),
        ("auth-pass mian s3cret", "no `sentinel monitor` line"),
        ("auth-pass main s3cret word", "number of arguments"),
        ("down-after-milliseconds main 5s", "expected a number"),
        ("notification-script main nothing", "not executable"),
        ("myid abc", "40 letters"),
        ("", "unknown directive"),
    ] {
        let text = format!("sentinel monitor main 127.0.0.1 PORT 2\nsentinel {line}\nport PORT");
        let text = text.replace("PORT", &port.to_string());
        fs::write(directory.path().join("s.conf"), text).unwrap();
        let error = refusal(&["sentinel", "s.conf"]);
        assert!(
            error.contains("s.conf:2") && error.contains(cause),
            "{error}"
        );
        assert!(!error.contains("s3cret"), "{error}");
    }
    assert!(refusal(&["cache", "s.conf"]).contains("unstale sentinel FILE"));
    fs::write(
        directory.path().join("s.conf"),
        format!("port {port}\ncluster-enabled yes"),
    )
    .unwrap();
    let error = refusal(&["sentinel", "s.conf"]);
    assert!(error.contains("Sentinel"), "{error}");
    let error = refusal(&["sentinel", "--port", &port.to_string()]);
    assert!(error.contains("needs a configuration file"), "{error}");
}
