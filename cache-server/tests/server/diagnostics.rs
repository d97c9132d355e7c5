//! SLOWLOG, LATENCY and MONITOR.

use crate::fixture::{Client, start};

/// The commands in the slow log, oldest first.
fn slow_commands(client: &mut Client) -> Vec<String> {
    let log = client.call("SLOWLOG GET -1");
    let commands = log.items().iter().rev().map(|entry| &entry.items()[3]);
    commands.map(|command| format!("{command:?}")).collect()
}

#[test]
fn the_slow_log_is_bounded_and_holds_no_secret() {
    let server = start("--slowlog-log-slower-than 0 --slowlog-max-len 5");
    let mut client = server.client();
    client.pipeline([
        "PING",
        &format!("ECHO {}", "a".repeat(130)),
        "AUTH user secret",
        "HELLO 2 AUTH user secret SETNAME me",
        "ACL SETUSER user >secret",
        "CONFIG SET timeout 0 masterauth secret requirpass secret",
    ]);
    assert_eq!(
        slow_commands(&mut client),
        [
            "*[$ECHO, $aaaaaaaaaaaa…(146)]",
            "*[$AUTH, $(redacted), $(redacted)]",
            "*[$HELLO, $2, $AUTH, $(redacted), $(redacted), $SETNAME, $me]",
            "*[$ACL, $SETUSER, $(redacted), $(redacted)]",
            "*[$CONFIG, $SET, $timeout, $0, $masterauth, $(redacted), $requirpass, $(redacted)]",
        ]
    );
}

#[test]
fn a_slow_command_is_seen_by_every_tool() {
    let server = start("--enable-debug-command yes --latency-monitor-threshold 15");
    let mut client = server.client();
    client.check("DEBUG SLEEP 0.02", "+OK");
    assert!(slow_commands(&mut client).contains(&"*[$DEBUG, $SLEEP, $0.02]".to_owned()));
    let history = client.call("LATENCY HISTORY command");
    assert!(history.items()[0].items()[1].integer() >= Some(20));
    assert_eq!(
        client.call("LATENCY LATEST").items()[0].items()[0].text(),
        b"command"
    );
    for command in ["LATENCY GRAPH command", "LATENCY DOCTOR"] {
        assert!(client.text(command).starts_with("command - high"));
    }
    let histogram = client.call("LATENCY HISTOGRAM debug");
    let [bound_micros, calls] = histogram.items()[1].items()[3].items() else {
        panic!("{histogram:?}");
    };
    assert!(bound_micros.integer() >= Some(32_768) && calls.integer() == Some(1));
    client.check("LATENCY RESET command other", ":1");
}

#[test]
fn a_monitor_sees_commands_in_order_until_it_resets() {
    let server = start("");
    let (mut monitor, mut client) = (server.client(), server.client());
    monitor.check("MONITOR", "+OK");
    client.pipeline([
        "SELECT 1",
        r#"SET k "a\r\n\xff""#,
        "CONFIG GET port",
        "AUTH secret",
        r#"EVAL "redis.call('get', 'k')" 0"#,
    ]);
    for (source, command) in [
        ("[1 127.0.0.1:", r#"] "SELECT" "1""#),
        ("[1 127.0.0.1:", r#"] "SET" "k" "a\r\n\xff""#),
        ("[1 127.0.0.1:", r#"] "AUTH" "(redacted)""#),
        ("[1 127.0.0.1:", r#"] "EVAL" "redis.call('get', 'k')" "0""#),
        ("[1 lua]", r#"] "get" "k""#),
    ] {
        let line = String::from_utf8(monitor.0.receive().unwrap().text().to_vec()).unwrap();
        assert!(line.contains(source) && line.ends_with(command), "{line}");
    }
    monitor.check("RESET", "+RESET");
    client.check("PING", "+PONG");
    monitor.check("ECHO quiet", "$quiet");
}
