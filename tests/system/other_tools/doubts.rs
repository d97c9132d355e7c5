//! What another tool's messages do not tell: a column's padding, and a NULL behind a default.

use unstale_tests::{MySql, MySqlVersion, Redis, RedisVersion, unique, wait_until};

use super::{Tool, deploy};

const MAPPING: &str = "
    [[rule]]
    table = 'DB.items'
    delete = ['item:{id}']
    ignore_changes = ['views']

    [[rule]]
    table = 'DB.items'
    delete = ['shelf:{shelf|default(none)}']

    [[rule]]
    table = 'DB.items'
    where = { shelf = { null = true } }
    delete = ['loose:{id}']";

const SCHEMA: &str = r#"{"fields":[{"field":"after","fields":[
    {"field":"id","type":"int64"},
    {"field":"shelf","type":"int32","optional":true,"default":1},
    {"field":"views","type":"int32"}]}]}"#;

fn items() -> (&'static MySql, String, Redis, Tool) {
    let (mysql, database) = (MySql::shared(MySqlVersion::V8_4), unique("doubt"));
    mysql.execute(&format!(
        "CREATE DATABASE {database}; CREATE TABLE {database}.items
         (id INT(3) ZEROFILL PRIMARY KEY, shelf INT DEFAULT 1, views INT NOT NULL)"
    ));
    let tool = Tool::new();
    tool.create("items");
    (mysql, database, Redis::start(RedisVersion::V8_8, &[]), tool)
}

/// An update of `views`, in Debezium's format.
fn viewed(database: &str, id: u32, shelf: u32, schema: &str) -> String {
    let row = |views: u32| format!(r#"{{"id":{id},"shelf":{shelf},"views":{views}}}"#);
    let (before, after) = (row(0), row(1));
    let source = format!(r#"{{"db":"{database}","table":"items"}}"#);
    let payload = format!(r#"{{"op":"u","before":{before},"after":{after},"source":{source}}}"#);
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
}

#[test]
fn a_default_from_debezium_also_counts_as_null() {
    let (mysql, database, cache, tool) = items();
    let mapping = MAPPING.replace("DB", &database);
    let deployment = deploy(mysql, &cache, &mapping, "debezium", &tool.topic("items"));
    let worker = deployment.start("worker");
    let wait_until_gone = |keys: &[String]| {
        wait_until("the keys to go", || !keys.iter().any(|it| cache.exists(it)));
    };

    for (shelf, schema) in [(2, "null"), (3, SCHEMA)] {
        let keys = [format!("shelf:{shelf}")];
        cache.fill(&keys);
        cache.fill(["item:001", "loose:001"]);
        tool.send("items", &viewed(&database, 1, shelf, schema));
        wait_until_gone(&keys);
        assert!(cache.exists("item:001") && cache.exists("loose:001"));
        assert_eq!(worker.metric("unstale_worker_rule_patterns_total"), 0.0);
    }
    for (id, schema) in [(2, "null"), (3, SCHEMA)] {
        let keys = [format!("item:00{id}"), format!("loose:00{id}")];
        let keys = [&keys[..], &["shelf:none".into(), "shelf:1".into()]].concat();
        cache.fill(&keys);
        tool.send("items", &viewed(&database, id, 1, schema));
        wait_until_gone(&keys);
    }
}

#[test]
fn a_worker_does_not_pass_for_sound_without_definitions() {
    let (mysql, database, cache, tool) = items();
    let mapping = MAPPING.replace("DB", &database);
    let deploy = |url: String| {
        deploy(mysql, &cache, &mapping, "debezium", &tool.topic("items"))
            .with(&format!("source.url = '{url}'"))
    };
    let refused = deploy(mysql.url().replace(MySql::PASSWORD, "wrong")).run(&["worker"]);
    let says = |words| refused.stderr.contains(words);
    assert!(!refused.status.success(), "{refused:#?}");
    assert!(says("Access denied") && says("ZEROFILL"), "{refused:#?}");

    let down = Redis::start(RedisVersion::V8_8, &[]);
    down.kill();
    let deployment = deploy(format!("mysql://unstale@{}", down.address()));
    let worker = deployment.start("worker");
    tool.send("items", &viewed(&database, 1, 2, SCHEMA));
    wait_until("the worker to object", || {
        worker.metric("unstale_ready") == 0.0
    });
}
