//! What the pipeline did to a primary that was about to be replaced is done to its successor.

use unstale_tests::{
    Deployment, MySql, MySqlVersion, Network, Redis, SentinelGroup, unique, wait_until,
};

use super::{await_replicas, ours};
use crate::UNSTALE;
use crate::guard::is_kept;

const MAPPING: &str = "
    [[rule]]
    table = 'DB.users'
    delete = ['user:{id}', 'page:{id}:*']
    [[rule]]
    table = 'DB.notes'
    delete = ['note:{id}']
";

#[test]
fn a_worker_on_the_losing_side_repeats_its_work_on_the_new_primary() {
    // With GTIDs, so that no repeated deletion can stand in for the replay or the guard.
    let (mysql, database) = (MySql::shared(MySqlVersion::V9), unique("shop"));
    let execute = |sql: &str| mysql.execute(&sql.replace("DB", &database));
    execute(
        "CREATE DATABASE DB;
         CREATE TABLE DB.users (id INT PRIMARY KEY);
         CREATE TABLE DB.notes (id INT PRIMARY KEY)",
    );
    let network = Network::default();
    let group = SentinelGroup::of(&ours::<2>(), &ours::<3>(), "", Some(&network));
    let deployment = Deployment::new(UNSTALE, mysql, "", &MAPPING.replace("DB", &database))
        .with(&group.cache_settings("watched"));
    let unstale = deployment.start("run");
    let (old, mapped) = (&group.nodes[0], ["user:1", "page:1:a", "note:1"]);
    let count = |node: &Redis| node.try_query::<u8>(&[&["EXISTS"], &mapped[..]].concat());
    old.fill(mapped.into_iter().chain(["user:2", "note:1:draft"]));
    old.query::<()>(&["BF.ADD", "seen", "a"]);
    await_replicas(old, 1);

    network.isolate([old.pid(), group.sentinels[0].pid(), unstale.pid()]);
    let new = group.successor(old, &group.sentinels[1]);
    execute("INSERT INTO DB.users VALUES (1); TRUNCATE DB.notes");
    wait_until("the old primary to lose them", || count(old) == Ok(0));
    assert_eq!(count(new), Ok(3));

    network.heal();
    wait_until("the new primary to lose them", || count(new) == Ok(0));
    for key in mapped {
        assert!(!is_kept(new, key), "a late fill of {key} is kept");
    }
    assert!(new.exists("user:2") && new.exists("note:1:draft"));
    assert!(new.query::<bool>(&["BF.EXISTS", "seen", "a"]));
}
