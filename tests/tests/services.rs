//! The harness's own promises, which other tests would not notice breaking.

use std::path::Path;
use std::process::Command;

use unstale_tests::{MySql, MySqlVersion, Process, Redis, RedisVersion, Session, wait_until};

#[test]
fn a_failure_in_any_statement_is_reported() {
    let mut session = MySql::shared(MySqlVersion::V8_4).session();
    for sql in ["oops", "DO 1; oops", "SELECT 1; oops; SELECT 2"] {
        assert!(session.try_execute(sql).is_err(), "{sql}");
        assert_eq!(session.rows("DO 1; SELECT 7, NULL"), [["7", "NULL"]]);
    }
}

#[test]
fn the_readers_account_cannot_write() {
    let options = mysql_async::Opts::from_url(&MySql::shared(MySqlVersion::V8_4).url()).unwrap();
    let mut account = Session::connect(options).unwrap();
    let refusal = account.try_execute("CREATE DATABASE written").unwrap_err();
    assert!(refusal.to_string().contains("denied"), "{refusal}");
}

#[test]
fn a_frozen_service_dies_with_the_process_that_started_it() {
    const VICTIM: &str = "UNSTALE_TEST_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let redis = Redis::start(RedisVersion::V8_8, &[]);
        redis.freeze();
        println!("\nstarted {} {}", redis.pid(), redis.directory().display());
        loop {
            std::thread::park();
        }
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(VICTIM, "1").args(["--nocapture", "a_frozen"]);
    let victim = Process::start("victim", command, |_| true);
    let line = victim.wait_for_log("started ");
    let [_, pid, directory] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        panic!("unexpected line: {line}");
    };
    victim.kill();
    wait_until("the service and its files to go", || {
        !Path::new(&format!("/proc/{pid}/exe")).exists() && !Path::new(directory).exists()
    });
}
