use std::fs;
use std::process::Command;

use unstale_tests::{Redis, scratch};

fn cache() -> Command {
    let mut command = Command::new(crate::UNSTALE);
    command.arg("cache");
    command
}

#[test]
fn it_follows_its_logfile_outlives_a_hangup_and_stops_cleanly() {
    let dir = scratch("cache");
    let logfile = dir.path().join("cache.log");
    let server = Redis::start_program(cache(), &["--logfile", logfile.to_str().unwrap()]);
    server.hang_up();
    assert_eq!(server.query::<String>(&["PING"]), "PONG");
    assert!(server.terminate().success());
    assert_eq!(server.log(), "");
    assert!(fs::read_to_string(logfile).unwrap().contains("INFO"));

    server.restart();
    assert!(
        redis::cmd("SHUTDOWN")
            .exec(&mut server.connection())
            .is_err()
    );
    assert!(server.wait_for_exit().success());
}

#[test]
fn a_wrong_flag_is_named_at_any_log_level() {
    let mut command = cache();
    let output = command
        .args(["--prot", "1"])
        .env("UNSTALE_LOG_LEVEL", "off")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("prot"),
        "{output:?}"
    );
}
