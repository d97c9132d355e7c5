//! What the pipeline did to a primary that was about to be replaced is done to its successor.

use unstale_tests::{Network, Redis, SentinelGroup, wait_until};

use crate::guard::is_kept;
use crate::ours;
use crate::shop::{database_with_gtids, deploy};

const MAPPING: &str = "
    [[rule]]
    table = 'DB.users'
    delete = ['user:{id}', 'page:{id}:*']
    [[rule]]
    table = 'DB.notes'
    delete = ['note:{id}']
    [[rule]]
    table = 'DB.users'
    bloom = { key = 'known', item = '{id}' }
";

#[test]
fn a_worker_on_the_losing_side_repeats_its_work_on_the_new_primary() {
    let database = database_with_gtids(
        "CREATE TABLE users (id INT PRIMARY KEY); CREATE TABLE notes (id INT PRIMARY KEY)",
    );
    let network = Network::default();
    let group = SentinelGroup::of(&ours::<2>(), &ours::<3>(), "", Some(&network));
    let deployment =
        deploy(&database, &group.nodes[0], MAPPING).with(&group.cache_settings("watched"));
    let unstale = deployment.start("run");
    let (old, mapped) = (&group.nodes[0], ["user:1", "page:1:a", "note:1"]);
    // A lookup would count as a miss, which a fill may then answer.
    let count = |node: &Redis| mapped.iter().flat_map(|key| node.keys(key)).count();
    old.fill(mapped.into_iter().chain(["user:2", "note:1:draft"]));
    database.execute("INSERT INTO DB.users VALUES (3)");
    assert!(deployment.run(&["warm"]).status.success());
    let knows = |node: &Redis, id| node.try_query(&["BF.EXISTS", "known", id]) == Ok(true);
    old.await_replicas(1);

    network.isolate([old.pid(), group.sentinels[0].pid(), unstale.pid()]);
    let new = group.successor(old, &group.sentinels[1]);
    database.execute("INSERT INTO DB.users VALUES (1); TRUNCATE DB.notes");
    wait_until("the old primary to lose them", || count(old) == 0);
    wait_until("its filter to gain the row", || knows(old, "1"));
    assert_eq!((count(new), knows(new, "1")), (3, false));

    network.heal();
    wait_until("the new primary to lose them", || count(new) == 0);
    for key in mapped {
        assert!(!is_kept(new, key), "a late fill of {key} is kept");
    }
    assert!(new.exists("user:2") && new.exists("note:1:draft"));
    wait_until("its filter to gain the row", || knows(new, "1"));
    assert!(knows(new, "3"));
}
