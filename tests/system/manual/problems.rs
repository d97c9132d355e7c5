//! The rules and commands of `docs/cache-problems.md`, all at once on the included server.

use std::process::Command;

use unstale_tests::{
    MySql, MySqlVersion, PATIENCE, Redis, RedisVersion, eventually, output_of, unique, wait_until,
};

use super::{blocks, deploy_examples};
use crate::UNSTALE;

const PAGE: &str = "docs/cache-problems.md";

const SCHEMA: &str = "
    CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(9));
    CREATE TABLE stock (sku VARCHAR(9) PRIMARY KEY, count INT);
    CREATE TABLE orders (id INT PRIMARY KEY, shop_id INT, user_id INT);
    CREATE TABLE members (id INT PRIMARY KEY, is_allowed BOOL);
    CREATE TABLE settings (name VARCHAR(9) PRIMARY KEY);
    CREATE TABLE articles (id INT PRIMARY KEY);
    CREATE TABLE categories LIKE articles;
    CREATE TABLE prices LIKE articles;
    CREATE TABLE banners LIKE articles;
    CREATE TABLE products LIKE articles;
    INSERT INTO users VALUES (7, 'First');
    INSERT INTO stock VALUES ('tea', 5);
    INSERT INTO members VALUES (7, TRUE), (8, FALSE)";

const CHANGES: &str = "
    INSERT INTO users VALUES (1007, 'Second');
    UPDATE stock SET count = 4;
    INSERT INTO orders VALUES (1, 2, 7);
    UPDATE members SET is_allowed = NOT is_allowed;
    INSERT INTO articles VALUES (1);
    INSERT INTO prices VALUES (1);
    INSERT INTO banners VALUES (1);
    INSERT INTO products VALUES (1);
    INSERT INTO settings VALUES ('theme')";

const DOOMED: [&str; 8] = [
    "user:1007",
    "article:1",
    "price:1",
    "banner:1:copy:1",
    "banner:1:copy:8",
    "product:1:page",
    "allowed:bits:0",
    "setting:theme",
];

/// Each line is a command, and its reply as a comment.
fn type_in(cache: &Redis, lines: &str) {
    for line in lines.lines() {
        let (command, expected) = line.rsplit_once(" # ").unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo "$2" | "$0" --no-raw -p "$1""#]);
        shell.arg(RedisVersion::V7_2.program("cli"));
        let reply = output_of(shell.args([&cache.port().to_string(), command]));
        assert_eq!(
            reply.trim().trim_start_matches("(integer) "),
            expected,
            "{line}"
        );
    }
}

#[test]
fn each_recipe_does_what_the_page_says() {
    let (mysql, database) = (MySql::shared(MySqlVersion::V8_4), unique("classic"));
    mysql.execute(&format!(
        "CREATE DATABASE {database}; USE {database}; {SCHEMA}"
    ));
    let cache = Redis::start_included(UNSTALE, &[]);
    let deployment = deploy_examples(PAGE, mysql, &database, &cache);
    let _run = deployment.start("run");
    let warmed = deployment.run(&["warm"]);
    assert!(warmed.status.success(), "{warmed:#?}");
    let ttl = eventually("the rules to be registered", || {
        cache.fill(["category:1"]);
        Some(cache.query::<i32>(&["TTL", "category:1"])).filter(|ttl| *ttl > 0)
    });
    assert!((19 * 3600..=24 * 3600).contains(&ttl), "{ttl}");
    type_in(&cache, &blocks(PAGE, "redis").concat());

    // `max_staleness` hides a key until the first watermark.
    wait_until("every key to be served", || {
        cache.fill(DOOMED);
        DOOMED.iter().all(|key| cache.exists(key))
    });
    cache.fill(["product:1:lock"]);
    cache.query::<()>(&["HSET", "totals:2", "7", "old", "8", "other"]);
    let mut connection = cache.connection();
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe("evict").unwrap();
    subscriber.set_read_timeout(Some(PATIENCE)).unwrap();
    mysql.execute(&format!("USE {database}; {CHANGES}"));
    assert_eq!(
        subscriber.get_message().unwrap().get_payload_bytes(),
        b"setting:theme"
    );
    assert!(!cache.exists("setting:theme"));

    wait_until("the deletions", || {
        !DOOMED.iter().any(|key| cache.exists(key))
    });
    for (question, expected) in [
        ("GET stock:tea", "4"),
        ("HGET names:1 1007", "Second"),
        ("HKEYS totals:2", "8"),
        ("SMEMBERS allowed", "8"),
    ] {
        let words = Vec::from_iter(question.split(' '));
        wait_until(question, || {
            cache.query::<Vec<String>>(&words) == [expected]
        });
    }
    wait_until("the filter", || {
        cache.query(&["BF.EXISTS", "users:known", "1007"])
    });
    assert!(cache.exists("product:1:lock"));
}
