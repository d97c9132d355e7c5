//! The worker and the fill guard, through failovers and moving slots.

use unstale_schemas::slot::slot_of;
use unstale_tests::{
    Cluster, Database, Deployment, Make::Stock, Redis, RedisVersion, Role, wait_until,
};

use super::load::Router;
use crate::shop::{database_with_gtids, deploy};
use crate::{included, ours};

const MAPPING: &str = "
    [[rule]]
    table = 'DB.users'
    delete = ['user:{id}', 'page:{id}:*']
";
/// In the first node's slots.
const USER: &str = "user:3";

struct Site {
    database: Database<'static>,
    unstale: Role,
    deployment: Deployment,
}

impl Site {
    fn open(cluster: &Cluster, mapping: &str) -> Self {
        let database = database_with_gtids(
            "CREATE TABLE users (id INT PRIMARY KEY, age INT DEFAULT 0);
             INSERT INTO users (id) VALUES (3), (4)",
        );
        let deployment = deploy(&database, &cluster.nodes[2], mapping);
        let unstale = deployment.start("run");
        let primaries = cluster.nodes.iter().filter(|node| node.is_primary());
        primaries.for_each(wait_until_guarded);
        Self {
            database,
            unstale,
            deployment,
        }
    }

    fn change(&self, id: u32) {
        self.database.execute(&format!(
            "UPDATE DB.users SET age = age + 1 WHERE id = {id}"
        ));
    }

    fn wait_until_paid(&self) {
        wait_until("every debt to be paid", || {
            self.unstale.metric("unstale_worker_debts") == 0.0
        });
    }
}

fn wait_until_guarded(node: &Redis) {
    wait_until("the rules to be registered", || {
        !(node.query::<Vec<String>>(&["UNSTALE", "DEPLOYMENTS"])).is_empty()
    });
}

fn wait_until_invalidated(node: &Redis, key: &str) {
    wait_until("the guard to know of the change", || {
        (node.query::<String>(&["UNSTALE", "WHY", key])).contains(" on shop")
    });
}

/// Leaves the slot open, with the key on `to`.
fn carry(key: &str, from: &Redis, to: &Redis) {
    let (slot, port) = (slot_of(key.as_bytes()).to_string(), to.port().to_string());
    to.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from.node_id()]);
    from.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to.node_id()]);
    from.query::<()>(&["MIGRATE", "127.0.0.1", &port, key, "0", "60000"]);
}

fn hand_over(key: &str, from: &Redis, to: &Redis) {
    let slot = slot_of(key.as_bytes()).to_string();
    for node in [to, from] {
        node.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &to.node_id()]);
    }
}

/// A wrong password keeps the replica from coming back for what it misses.
fn cut_off(replica: &Redis, primary: &Redis) {
    let lock_out = ["masteruser", "nobody", "masterauth", "wrong"];
    replica.query::<()>(&[&["CONFIG", "SET"], &lock_out[..]].concat());
    primary.query::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
}

#[test]
fn a_promoted_replica_loses_what_it_should_have_and_guards_against_late_fills() {
    let mut cluster = Cluster::of_primaries(RedisVersion::V7_2, &ours::<3>());
    let replica = cluster.add(&included(), Some(0));
    let site = Site::open(&cluster, MAPPING);
    let (primary, replica) = (&cluster.nodes[0], &cluster.nodes[replica]);
    primary.fill([USER, "page:3:{b}", "page:4:{b}"]);
    wait_until("the keys and the marker to be replicated", || {
        replica.keys("*").len() == 4
    });
    cut_off(replica, primary);
    site.change(3);
    wait_until("the deletions", || primary.keys("[pu][as]*").len() == 1);
    primary.kill();

    wait_until("the replay", || replica.keys("[pu][as]*").len() <= 1);
    wait_until_invalidated(replica, USER);
    assert!(replica.exists("page:4:{b}"));
}

#[test]
fn changes_and_sweeps_follow_keys_to_a_node_that_has_no_slot_yet() {
    for make in [included(), Stock(RedisVersion::V7_2)] {
        let mut cluster = Cluster::of_primaries(RedisVersion::V7_2, &ours::<3>());
        let site = Site::open(&cluster, MAPPING);
        let new = cluster.add(&make, None);
        let (from, to) = (&cluster.nodes[0], &cluster.nodes[new]);
        let address = to.address();
        wait_until("the worker to find the node", || {
            site.unstale.log().contains(&address)
        });
        let keys = [USER, "page:3:{b}", "page:4:{f}"];
        from.fill(keys);
        keys.iter().for_each(|key| carry(key, from, to));
        assert_eq!(to.keys("*").len(), 3);
        site.change(3);
        wait_until("the deletions", || to.keys("*").len() == 1);
        site.database.execute("TRUNCATE DB.users");
        wait_until("the sweep", || to.keys("*").is_empty());
    }
}

#[test]
fn a_late_fill_that_follows_its_slot_is_deleted_and_nothing_is_swept() {
    let cluster = Cluster::of_primaries(RedisVersion::V7_2, &ours::<3>());
    let site = Site::open(&cluster, MAPPING);
    let (from, to) = (&cluster.nodes[0], &cluster.nodes[1]);
    let mut router = Router::new(cluster.entry());
    let bystanders = Vec::from_iter((100..400).map(|id| format!("user:{id}")));
    for key in &bystanders {
        router.call::<()>(&["SET", key, "good"]);
    }
    site.change(3);
    wait_until_invalidated(from, USER);

    // The worker is held still, so that the fill comes before it has seen the slot move.
    site.unstale.freeze();
    carry(USER, from, to);
    hand_over(USER, from, to);
    to.fill([USER]);
    site.unstale.thaw();
    wait_until("the replay", || !to.exists(USER));
    wait_until_invalidated(to, USER);

    cluster.reshard(&cluster.nodes[0], &cluster.nodes[1], 100);
    site.wait_until_paid();
    let is_there = |key: &String| router.call::<bool>(&["EXISTS", key]);
    assert!(bystanders.iter().all(is_there));
}

#[test]
fn a_filter_has_every_row_after_its_slot_has_moved_and_after_a_failover() {
    const FILTER: &str = "b";
    let mut cluster = Cluster::of_primaries(RedisVersion::V7_2, &ours::<3>());
    let replica = cluster.add(&included(), Some(1));
    let rule =
        format!("[[rule]]\ntable = 'DB.users'\nbloom = {{ key = '{FILTER}', item = '{{id}}' }}");
    let site = Site::open(&cluster, &format!("{MAPPING}\n{rule}"));
    let (from, to, replica) = (
        &cluster.nodes[0],
        &cluster.nodes[1],
        &cluster.nodes[replica],
    );
    let warmed = site.deployment.run(&["warm"]);
    assert!(warmed.status.success(), "{warmed:#?}");
    let insert = |id: u32| {
        site.database
            .execute(&format!("INSERT INTO DB.users (id) VALUES ({id})"))
    };
    let wait_for_rows = |node: &Redis, ids: &[&str]| {
        wait_until("the filter to have the rows", || {
            let answers = node.try_query::<Vec<bool>>(&[&["BF.MEXISTS", FILTER], ids].concat());
            answers.is_ok_and(|answers| answers.iter().all(|is_there| *is_there))
        });
    };

    carry(FILTER, from, to);
    insert(7);
    wait_until_invalidated(from, "user:7");
    hand_over(FILTER, from, to);
    wait_for_rows(to, &["3", "4", "7"]);

    wait_until("the filter to be replicated", || {
        replica.keys(FILTER).len() == 1
    });
    cut_off(replica, to);
    insert(8);
    wait_for_rows(to, &["8"]);
    to.kill();
    wait_for_rows(replica, &["3", "4", "7", "8"]);
    assert!(!replica.query::<bool>(&["BF.EXISTS", FILTER, "9"]));
}
