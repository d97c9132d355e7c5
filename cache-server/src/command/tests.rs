//! Properties of the whole table, and of states that a test over the network cannot hold still.

use super::TABLE;
use crate::config::Config;
use crate::engine::acl::load_users;
use crate::engine::{Agent, Origin, Shared, gate};
use crate::error::lossy;
use crate::memory::Arena;
use crate::standing::Condition;

/// `redis.acl_check_cmd` asks for the keys of a command whose arity has not been checked.
#[test]
fn keys_are_sought_safely_among_any_number_of_arguments() {
    for command in TABLE.all() {
        for word in [&b""[..], b"1", b"99", b"get", b"keys", b"store", b"streams"] {
            for len in 1..10 {
                let in_range = |index, _| assert!(index < len, "{}", command.name);
                command.for_each_key(&vec![word; len], in_range);
            }
        }
    }
}

fn eval_on_a_replica_without_its_primary(script: &str) -> String {
    let config = Config {
        replica_serve_stale_data: false,
        ..Config::default()
    };
    let users = load_users(&config, &TABLE).unwrap();
    let server = Shared::new(config, &TABLE, users, Arena::create().unwrap());
    server.standing.set(Condition::STARTING, false);
    server
        .standing
        .set(Condition::REPLICA | Condition::LINK_DOWN, true);
    let mut agent = Agent::new(&server);
    let mut cx = agent.context();
    gate::reset(&mut cx);
    assert!(cx.enter_exclusive_mode());
    let argv = [b"EVAL", script.as_bytes(), b"0"];
    cx.call(TABLE.look_up(&argv).unwrap(), &argv, Origin::Client);
    lossy(cx.reply.bytes()).into_owned()
}

#[test]
fn a_replica_that_refuses_stale_reads_runs_only_scripts_that_allow_them() {
    let eval = eval_on_a_replica_without_its_primary;
    assert!(eval("return 1").starts_with("-MASTERDOWN"));
    assert!(eval("#!lua flags=no-writes\nreturn 1").starts_with("-MASTERDOWN"));
    let shebang = "#!lua flags=no-writes,allow-stale\n";
    assert_eq!(eval(&format!("{shebang}return 1")), ":1\r\n");
    let read = format!("{shebang}return redis.call('GET', 'k')");
    assert!(eval(&read).starts_with("-MASTERDOWN"));
}
