//! The binary's commands, signals and endpoints, as an operator uses them.

mod actions;
mod audit;
mod cache;
mod check;
mod dlq;
mod init;
mod kafka;
mod lifecycle;
mod reload;
mod scale;
mod status;
mod sweep;
mod tail;
mod topologies;

use unstale_tests::{
    Deployment, Kafka, MySql, MySqlVersion, Outcome, Redis, RedisVersion, unique, wait_until,
};

const PRODUCTS: &str = "[[rule]]\ntable = 'DB.products'\ndelete = ['product:{id}']\n";

/// A database of two tables, and a cache of its own. In text given to it, `DB` is that database.
struct Shop {
    mysql: &'static MySql,
    database: String,
    cache: Redis,
}

impl Shop {
    fn open() -> Self {
        let shop = Self {
            mysql: MySql::shared(MySqlVersion::V8_4),
            database: unique("shop"),
            cache: Redis::start(RedisVersion::V7_2, &[]),
        };
        shop.execute(
            "CREATE DATABASE DB;
             CREATE TABLE DB.products (id INT PRIMARY KEY, sku VARCHAR(40), stock INT DEFAULT 0);
             CREATE TABLE DB.users (id INT PRIMARY KEY);
             INSERT INTO DB.products (id, sku) VALUES (1, 'a'), (2, 'b')",
        );
        shop
    }

    fn spell(&self, text: &str) -> String {
        text.replace("DB", &self.database)
    }

    fn execute(&self, sql: &str) {
        self.mysql.execute(&self.spell(sql));
    }

    fn deploy(&self, mapping: &str) -> Deployment {
        Deployment::new(
            crate::UNSTALE,
            self.mysql,
            &self.cache.url(),
            &self.spell(mapping),
        )
    }

    fn deploy_on_kafka(&self, mapping: &str) -> Deployment {
        self.deploy(mapping).with_kafka(Kafka::shared())
    }

    #[track_caller]
    fn wait_until_gone(&self, key: &str) {
        wait_until(&format!("{key} to go"), || !self.cache.exists(key));
    }

    /// Inserts a row whose key is cached, and waits for that key to go.
    #[track_caller]
    fn expect_invalidation(&self, table: &str, id: u32) {
        let key = format!("{}:{id}", table.trim_end_matches('s'));
        self.cache.fill([&key]);
        self.execute(&format!("INSERT INTO DB.{table} (id) VALUES ({id})"));
        self.wait_until_gone(&key);
    }
}

#[track_caller]
fn results(outcome: Outcome) -> String {
    assert!(outcome.status.success(), "{outcome:#?}");
    outcome.stdout
}

/// The one object that a command with `--json` printed.
#[track_caller]
fn object(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

#[track_caller]
fn assert_refused(outcome: Outcome, cause: &str) {
    assert_eq!(outcome.status.code(), Some(1), "{outcome:#?}");
    assert!(outcome.stderr.contains(cause), "{outcome:#?}");
}
