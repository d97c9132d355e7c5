//! What another tool's messages do not tell: a column's padding, and a NULL behind a default.

use unstale_tests::{Deployment, MySql, free_port, wait_until};

use super::{Tool, deploy};
use crate::shop::Shop;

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

fn items() -> (Shop<'static>, Tool, Deployment) {
    let shop = Shop::on_redis(
        "CREATE TABLE items (id INT(3) ZEROFILL PRIMARY KEY, shelf INT DEFAULT 1, views INT NOT NULL)",
    );
    let tool = Tool::new();
    tool.create("items");
    let (mapping, topic) = (shop.spell(MAPPING), tool.topic("items"));
    let deployment = deploy(shop.mysql, &shop.cache, &mapping, "debezium", &topic);
    (shop, tool, deployment)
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
    let (shop, tool, deployment) = items();
    let cache = &shop.cache;
    let worker = deployment.start("worker");
    let wait_until_gone = |keys: &[String]| {
        wait_until("the keys to go", || !keys.iter().any(|it| cache.exists(it)));
    };

    for (shelf, schema) in [(2, "null"), (3, SCHEMA)] {
        let keys = [format!("shelf:{shelf}")];
        cache.fill(&keys);
        cache.fill(["item:001", "loose:001"]);
        tool.send("items", &viewed(&shop.name, 1, shelf, schema));
        wait_until_gone(&keys);
        assert!(cache.exists("item:001") && cache.exists("loose:001"));
        assert_eq!(worker.metric("unstale_worker_rule_patterns_total"), 0.0);
    }
    for (id, schema) in [(2, "null"), (3, SCHEMA)] {
        let keys = [format!("item:00{id}"), format!("loose:00{id}")];
        let keys = [&keys[..], &["shelf:none".into(), "shelf:1".into()]].concat();
        cache.fill(&keys);
        tool.send("items", &viewed(&shop.name, id, 1, schema));
        wait_until_gone(&keys);
    }
}

#[test]
fn a_worker_does_not_pass_for_sound_without_definitions() {
    let (shop, tool, deployment) = items();
    let url = shop.mysql.url().replace(MySql::PASSWORD, "wrong");
    let deployment = deployment.with(&format!("source.url = '{url}'"));
    let refused = deployment.run(&["worker"]);
    let says = |words| refused.stderr.contains(words);
    assert!(!refused.status.success(), "{refused:#?}");
    assert!(says("Access denied") && says("ZEROFILL"), "{refused:#?}");

    let unused = format!("source.url = 'mysql://unstale@127.0.0.1:{}'", free_port());
    let deployment = deployment.with(&unused);
    let worker = deployment.start("worker");
    tool.send("items", &viewed(&shop.name, 1, 2, SCHEMA));
    let objects =
        || (worker.get("/readyz")).is_ok_and(|(_, page)| page.contains("has not defined"));
    wait_until("the worker to object", objects);
    worker.terminate();
    worker.spawn();
    wait_until("the next worker to object", objects);
}
