//! Each kind of change deletes its mapped keys and no others, by both transports and in both caches.

use std::collections::BTreeSet;

use unstale_tests::{
    Deployment, Kafka, MySql, MySqlVersion, Redis, RedisVersion, unique, wait_until,
};

use crate::UNSTALE;

const SCHEMA: &str = "
    CREATE TABLE products (id INT PRIMARY KEY, sku VARCHAR(20), price INT, views INT DEFAULT 0);
    CREATE TABLE reviews (product_id INT, topic VARCHAR(20));
    CREATE TABLE shadowed (id INT);
    CREATE TABLE unmapped (id INT);
    INSERT INTO products (id, sku, price) VALUES
      (1, 'A', 0), (2, 'B', 0), (3, 'C', 0), (4, 'D', 0), (5, 'E', 0), (6, 'F', 0), (7, 'G', 0)";

const MAPPING: &str = "
    [[rule]]
    table = 'DATABASE.products'
    delete = ['product:{id}', 'sku:{sku|lower}']
    ignore_changes = ['views']

    [[rule]]
    table = 'DATABASE.reviews'
    delete = ['reviews:{product_id}:page:{1..2}', 'topic:{topic}:*']

    [[rule]]
    table = 'DATABASE.shadowed'
    delete = ['shadowed:{id}']
    mode = 'shadow'";

/// Statements, and the keys that each must delete. No key is named twice, so a repeated deletion
/// cannot stand in for a missing one. Those that must delete nothing come first.
const STEPS: &[(&str, &[&str])] = &[
    ("BEGIN; DELETE FROM products WHERE id = 1; ROLLBACK", &[]),
    ("UPDATE products SET views = 9 WHERE id = 1", &[]),
    ("INSERT INTO unmapped VALUES (1)", &[]),
    ("INSERT INTO shadowed VALUES (1)", &[]),
    (
        "INSERT INTO products (id, sku) VALUES (10, 'New'), (11, NULL)",
        &["product:10", "sku:new", "product:11"],
    ),
    (
        "UPDATE products SET price = 5 WHERE id = 2",
        &["product:2", "sku:b"],
    ),
    ("DELETE FROM products WHERE id = 3", &["product:3", "sku:c"]),
    (
        "UPDATE products SET id = 40 WHERE id = 4",
        &["product:4", "product:40", "sku:d"],
    ),
    (
        "UPDATE products SET sku = 'Z' WHERE id = 5",
        &["product:5", "sku:e", "sku:z"],
    ),
    (
        "BEGIN; DELETE FROM products WHERE id = 6; SAVEPOINT kept;
         DELETE FROM products WHERE id = 7; ROLLBACK TO kept; COMMIT",
        &["product:6", "sku:f"],
    ),
    (
        "INSERT INTO reviews VALUES (1, 't*')",
        &["reviews:1:page:1", "reviews:1:page:2", "topic:t*:recent"],
    ),
];

const BYSTANDERS: &[&str] = &[
    "product:1",
    "sku:a",
    "product:7",
    "sku:g",
    "product:2:session",
    "product:20",
    "sku:B",
    "sku:",
    "sku:null",
    "shadowed:1",
    "reviews:1:page:3",
    "topic:tea:recent",
];

fn changes_delete_exactly_their_keys(cache: Redis, broker: Option<&Kafka>) {
    let (mysql, database) = (MySql::shared(MySqlVersion::V8_4), unique("exact"));
    let mut session = mysql.session();
    session.execute(&format!(
        "CREATE DATABASE {database}; USE {database}; {SCHEMA}"
    ));
    let doomed = STEPS.iter().flat_map(|(_, keys)| *keys);
    let mut expected: BTreeSet<String> = doomed.chain(BYSTANDERS).map(|&key| key.into()).collect();
    cache.fill(&expected);

    let mapping = MAPPING.replace("DATABASE", &database);
    let mut deployment = Deployment::new(UNSTALE, mysql, &cache.url(), &mapping);
    if let Some(broker) = broker {
        deployment = deployment.with_kafka(broker);
    }
    let roles = deployment.start_pipeline();

    for (statement, keys) in STEPS {
        session.execute(statement);
        wait_until(statement, || {
            let cached = application_keys(&cache);
            !keys.iter().any(|key| cached.contains(*key))
        });
        expected.retain(|key| !keys.contains(&key.as_str()));
        assert_eq!(application_keys(&cache), expected, "after {statement}");
    }
    for role in &roles {
        assert!(role.terminate().success());
    }
    assert_eq!(application_keys(&cache), expected);
}

/// All keys but the worker's own marker.
fn application_keys(cache: &Redis) -> BTreeSet<String> {
    let mut keys = cache.keys("*");
    keys.retain(|key| !key.starts_with("unstale:"));
    keys
}

#[test]
fn in_redis_without_a_broker() {
    changes_delete_exactly_their_keys(Redis::start(RedisVersion::V7_2, &[]), None);
}

#[test]
fn in_redis_through_kafka() {
    let cache = Redis::start(RedisVersion::V8_8, &[]);
    changes_delete_exactly_their_keys(cache, Some(Kafka::shared()));
}

#[test]
fn in_the_included_server_without_a_broker() {
    changes_delete_exactly_their_keys(Redis::start_included(UNSTALE, &[]), None);
}

#[test]
fn in_the_included_server_through_kafka() {
    let cache = Redis::start_included(UNSTALE, &[]);
    changes_delete_exactly_their_keys(cache, Some(Kafka::shared()));
}
