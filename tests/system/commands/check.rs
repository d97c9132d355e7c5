use std::fs;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use unstale_tests::{Kafka, PATIENCE, free_port};

use super::{PRODUCTS, Shop, assert_refused, results};

#[test]
fn it_lists_tables_and_claims_and_changes_nothing() {
    let shop = Shop::open();
    let mapping = "[[rule]]\ntable = 'DB.*s'\ndelete = ['row:{id}:*']\nkeep = ['row:1:x']\n
                   [[rule]]\ntable = 'DB.products'\ndelete = ['sku:{sku}']\nmode = 'shadow'";
    let expected = shop.spell(
        "\nrule DB.*s matches 2 tables\n  table   DB.products\n  table   DB.users\n  claims  row:",
    );
    for deployment in [shop.deploy(mapping), shop.deploy_on_kafka(mapping)] {
        let report = results(deployment.run(&["check"]));
        assert!(report.contains(&expected), "{report}");
        assert!(
            report.contains("<digits>:*\n  keeps   row:1:x\n"),
            "{report}"
        );
        assert!(
            report.contains("in shadow mode") && report.contains("sku:<text without :>"),
            "{report}"
        );
        assert!(report.contains("will be set up") && report.ends_with("ready to run\n"));
        assert!(!deployment.directory().join("state").exists());
    }
    assert_eq!(shop.cache.keys("*").len(), 0);
}

#[test]
fn it_makes_no_topic() {
    let shop = Shop::open();
    let deployment = shop.deploy_on_kafka(PRODUCTS);
    results(deployment.run(&["check"]));
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", Kafka::shared().brokers());
    let metadata = config
        .create::<BaseConsumer>()
        .unwrap()
        .fetch_metadata(None, PATIENCE)
        .unwrap();
    assert!(
        metadata
            .topics()
            .iter()
            .all(|it| it.name() != deployment.topic())
    );
}

#[test]
fn it_shows_every_failure_at_once() {
    let shop = Shop::open();
    let deployment = shop.deploy(PRODUCTS).with(&format!(
        "state_dir = 'mapping.toml/state'
         source.url = 'mysql://nobody:hunter2@127.0.0.1:{}'
         cache.url = 'redis://:hunter2@127.0.0.1:{}'",
        shop.mysql.port(),
        free_port()
    ));
    let outcome = deployment.run(&["check"]);
    assert_eq!(outcome.stdout.matches("FAILED").count(), 3, "{outcome:#?}");
    assert!(!format!("{outcome:?}").contains("hunter2"));
    assert_refused(outcome, "not ready to run");
}

#[test]
fn mapping_files_are_found_once_and_read_however_they_were_saved() {
    let shop = Shop::open();
    let deployment = shop.deploy(PRODUCTS);
    let clean = results(deployment.run(&["check"]));
    let rules = deployment.directory().join("rules [1]");
    fs::create_dir(&rules).unwrap();
    let saved = format!("\u{feff}{}", shop.spell(PRODUCTS).replace('\n', "\r\n"));
    fs::write(rules.join("shop.toml"), saved).unwrap();
    fs::write(rules.join(".#shop.toml"), "an editor's lock").unwrap();
    let deployment = deployment.with("mappings = ['*/*.toml', 'rules [1]/shop.toml']");
    assert_eq!(results(deployment.run(&["check"])), clean);

    let deployment = deployment.with("mappings = ['mapping.toml', 'rulez/*.toml']");
    assert_refused(
        deployment.run(&["check"]),
        ".toml:1: no mapping file matches `rulez/*.toml`",
    );
}
