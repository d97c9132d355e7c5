//! The fill guard, from a commit in MySQL to the included server.

use std::time::{Duration, Instant};

use unstale_schemas::FILL_WINDOW;
use unstale_tests::{Database, Deployment, Redis, RedisVersion, eventually, wait_until};

use crate::UNSTALE;
use crate::durability::Group;
use crate::shop::{self, database_with_gtids};

const MAPPING: &str = "
    [[rule]]
    name = 'users'
    table = 'DB.users'
    delete = ['user:{id}', 'mail:{email}', 'page:{id}:*']
    [[rule]]
    table = 'DB.users'
    delete = ['plain:{id}']
    guard = false
";

fn deploy(cache: &Redis, mapping: &str) -> (Deployment, Database<'static>) {
    let database = database_with_gtids(
        "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40), age INT DEFAULT 0);
         INSERT INTO users (id, email) VALUES (1, 'bob@x'), (2, 'ann@x')",
    );
    (shop::deploy(&database, cache, mapping), database)
}

fn wait_until_guarded(cache: &Redis, key: &str) {
    wait_until("the rules to be registered", || {
        let why: String = cache.query(&["UNSTALE", "WHY", key]);
        why.contains("users")
    });
}

/// Whether a value that answers no miss is there just after it is stored.
pub fn is_kept(cache: &Redis, key: &str) -> bool {
    let mut pipeline = redis::pipe();
    pipeline.set(key, "old").ignore().exists(key);
    pipeline
        .query::<(bool,)>(&mut cache.connection())
        .unwrap()
        .0
}

#[test]
fn a_change_guards_its_keys_wildcards_and_spellings() {
    let cache = Redis::start_included(UNSTALE, &[]);
    let (deployment, database) = deploy(&cache, MAPPING);
    let unstale = deployment.start("run");
    wait_until_guarded(&cache, "mail:a");
    let keys = ["user:1", "mail:BOB@x", "page:1:a", "plain:1"];
    cache.fill(keys.into_iter().chain(["user:2", "user:1:session"]));
    database.execute("UPDATE DB.users SET age = 1 WHERE id = 1");
    // Asking for a key by name would be a miss, whose fill is fresh.
    wait_until("the keys to go", || {
        let cached = cache.keys("*");
        keys.iter().all(|key| !cached.contains(*key))
    });

    let kept = [
        "user:1",
        "mail:Bob@X",
        "page:1:b",
        "plain:1",
        "user:2",
        "user:1:session",
    ];
    assert_eq!(
        kept.map(|key| is_kept(&cache, key)),
        [false, false, false, true, true, true]
    );
    let why = deployment.run(&["why", "user:1"]).stdout;
    assert!(
        why.contains("under rule users") && why.contains("UPDATE on shop"),
        "{why}"
    );
    wait_until("the counter", || {
        unstale.metric("unstale_guard_refused_fills_total") == 3.0
    });
    wait_until("the repeat for the unguarded rule", || {
        !cache.exists("plain:1")
    });

    database.execute("TRUNCATE DB.users");
    wait_until("the sweep to be reclaimed", || {
        cache.keys("user:*").len() == 1
    });
    assert!(cache.exists("user:1:session"));
}

#[test]
fn a_restarted_server_is_guarded_again_for_recent_changes() {
    let cache = Redis::start_included(UNSTALE, &[]);
    let (deployment, database) = deploy(&cache, MAPPING);
    let _unstale = deployment.start("run");
    cache.fill(["user:1"]);
    database.execute("UPDATE DB.users SET age = 1 WHERE id = 1");
    wait_until("the key to go", || !cache.exists("user:1"));
    cache.kill();
    cache.restart();
    wait_until("a late fill to be refused", || !is_kept(&cache, "user:1"));
}

#[test]
fn a_probation_outlasts_a_restart_from_files_and_a_failover() {
    let group = Group::start(UNSTALE, 1);
    let (deployment, database) = deploy(group.primary(), MAPPING);
    let deployment = deployment.with(&group.settings("pair"));
    let _unstale = deployment.start("run");
    let harms: [fn(&Group); 2] = [
        |group| group.primary().restart(),
        |group| group.replace_primary(Duration::ZERO),
    ];
    for (id, harm) in (1..).zip(harms) {
        let (key, cache) = (format!("user:{id}"), group.primary());
        group.await_link();
        wait_until_guarded(cache, &key);
        cache.fill([&key, "user:9"]);
        database.execute(&format!("UPDATE DB.users SET age = 1 WHERE id = {id}"));
        wait_until("the key to go", || !cache.exists(&key));
        wait_until("a fill to be kept", || {
            cache.query::<()>(&["GET", &key]);
            is_kept(cache, &key)
        });
        group.save_both();
        harm(&group);
        let cache = group.primary();
        wait_until("the value on probation to go", || !cache.exists(&key));
        wait_until("a late fill to be refused", || !is_kept(cache, &key));
        assert!(cache.exists("user:9"));
    }
}

#[test]
fn keys_read_as_misses_once_the_pipeline_has_been_away_too_long() {
    let cache = Redis::start_included(UNSTALE, &[]);
    let mapping = "[[rule]]\ntable = 'DB.users'\ndelete = ['user:{id}']\nmax_staleness = '5s'";
    let (deployment, _) = deploy(&cache, mapping);
    let unstale = deployment.start("run");
    wait_until_guarded(&cache, "user:1");
    wait_until("a watermark", || is_kept(&cache, "user:1"));
    unstale.freeze();
    wait_until("misses", || !is_kept(&cache, "user:1"));
    assert!(is_kept(&cache, "session:1"));
    unstale.thaw();
    wait_until("hits", || is_kept(&cache, "user:1"));
}

#[test]
fn an_option_that_redis_cannot_honour_is_refused() {
    let cache = Redis::start(RedisVersion::V7_2, &[]);
    let (deployment, _) = deploy(
        &cache,
        "[[rule]]\ntable = 'DB.users'\ndelete = ['user:{id}']\ngrace = '5s'",
    );
    let outcome = deployment.run(&["run"]);
    assert!(
        !outcome.status.success() && outcome.stderr.contains("`grace` of the rule at"),
        "{outcome:?}"
    );
}

#[test]
fn a_restarted_worker_leaves_the_marker_behind_the_probations() {
    let cache = Redis::start_included(UNSTALE, &[]);
    let mapping = "[[rule]]\ntable = 'DB.users'\ndelete = ['user:{id}']";
    let (deployment, database) = deploy(&cache, mapping);
    let unstale = deployment.start("run");
    wait_until_guarded(&cache, "user:1");
    let marker = || {
        let key = cache.keys("unstale:marker:*").pop_first()?;
        cache.query::<Option<String>>(&["HGET", &key, "changes.0"])
    };
    let (before, changed) = (eventually("the marker", marker), Instant::now());
    cache.fill(["user:1"]);
    database.execute("DELETE FROM DB.users WHERE id = 1");
    wait_until("the key to go", || cache.keys("user:*").is_empty());
    assert!(unstale.terminate().success());
    unstale.restart();
    assert!(marker() == Some(before) || changed.elapsed() > 2 * FILL_WINDOW);
}
