//! Mirrors, filters and fields on a cache that is full, or whose slots are moving.

use unstale_schemas::slot::slot_of;
use unstale_tests::{Cluster, Deployment, Redis, RedisVersion, wait_until};

use crate::shop::{database_with_gtids, deploy};
use crate::{UNSTALE, ours};

const STOCK: &str =
    "CREATE TABLE stock (id INT PRIMARY KEY, count INT); INSERT INTO stock VALUES (1, 5), (2, 5)";

#[track_caller]
fn warm(deployment: &Deployment) {
    let outcome = deployment.run(&["warm"]);
    assert!(outcome.status.success(), "{outcome:#?}");
}

#[test]
fn a_full_cache_loses_the_entries_that_it_cannot_bring_up_to_date() {
    const MIRRORS: &str = "
        [[rule]]
        table = 'DB.stock'
        mirror = { key = 'count:{id}', as = 'string', value = '{count}' }
        [[rule]]
        table = 'DB.stock'
        mirror = { key = 'counts', as = 'hash', field = '{id}', value = '{count}' }
        [[rule]]
        table = 'DB.stock'
        mirror = { key = 'top', as = 'zset', member = '{id}', score = '{count}' }";
    let flags = ["--maxmemory-policy", "noeviction"];
    let stock_redis = Redis::start(RedisVersion::V7_2, &flags);
    for cache in [stock_redis, Redis::start_included(UNSTALE, &flags)] {
        let database = database_with_gtids(STOCK);
        let deployment = deploy(&database, &cache, MIRRORS);
        let _run = deployment.start("run");
        warm(&deployment);
        let limit = |bytes| cache.query::<()>(&["CONFIG", "SET", "maxmemory", bytes]);
        let counts = |id: &str| -> [Option<u32>; 3] {
            [
                cache.query(&["GET", &format!("count:{id}")]),
                cache.query(&["HGET", "counts", id]),
                cache.query(&["ZSCORE", "top", id]),
            ]
        };

        limit("1");
        database.execute("UPDATE stock SET count = 4 WHERE id = 1");
        wait_until("the old values to go", || counts("1") == [None; 3]);
        assert_eq!(counts("2"), [Some(5); 3]);
        limit("0");
        wait_until("the retries", || counts("1") == [Some(4); 3]);
    }
}

#[test]
fn a_filter_and_a_hash_follow_their_rows_while_their_slot_is_moving() {
    const RULE: &str = "
        [[rule]]
        table = 'DB.stock'
        bloom = { key = '{{s}}known', item = '{id}' }
        delete_field = [{ key = '{{s}}totals', field = '{id}' }]";
    const FILTER: &str = "{s}known";
    const HASH: &str = "{s}totals";
    let cluster = Cluster::of_primaries(RedisVersion::V7_2, &ours::<3>());
    let (primaries, from) = (cluster.settle(), cluster.owner(FILTER));
    let to = *primaries
        .iter()
        .find(|it| it.port() != from.port())
        .unwrap();
    let database = database_with_gtids(STOCK);
    let deployment = deploy(&database, from, RULE);
    let _run = deployment.start("run");
    warm(&deployment);
    from.query::<()>(&["HSET", HASH, "1", "kept", "4", "stale"]);

    let (slot, port) = (slot_of(b"s").to_string(), to.port().to_string());
    to.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from.node_id()]);
    from.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to.node_id()]);
    let has = |node: &Redis, command: &str, key: &str, item: u32| {
        let mut question = redis::pipe();
        question.cmd("ASKING").ignore();
        question.cmd(command).arg(key).arg(item);
        question.query::<(bool,)>(&mut node.connection()).unwrap().0
    };
    database.execute("INSERT INTO stock VALUES (3, 0)");
    wait_until("the row, on the old node", || {
        has(from, "BF.EXISTS", FILTER, 3)
    });

    for key in [FILTER, HASH] {
        from.query::<()>(&["MIGRATE", "127.0.0.1", &port, key, "0", "60000"]);
    }
    database.execute("INSERT INTO stock VALUES (4, 0)");
    wait_until("the row, on the new node", || {
        has(to, "BF.EXISTS", FILTER, 4) && !has(to, "HEXISTS", HASH, 4)
    });
    assert!(has(to, "HEXISTS", HASH, 1) && !has(to, "BF.EXISTS", FILTER, 9));
}
