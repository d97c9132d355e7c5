//! The database and broker that all pipeline measurements share.

use std::ops::Range;
use std::time::Duration;

use unstale_tests::{Deployment, Kafka, MySql, MySqlVersion, Redis};

use crate::Options;

/// By then Unstale has sent the last repeat of a deletion, and a key can be cached again.
pub const REPEATS: Duration = Duration::from_secs(11);
pub const EXACT_KEY: &str = "item:{id}";

/// Without fsync, so that MySQL can write faster than anything reads, and patient with a frozen reader.
const FLAGS: &[&str] = &[
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=OFF",
    "--innodb-buffer-pool-size=2G",
    "--innodb-redo-log-capacity=2G",
    "--net-write-timeout=3600",
    "--max-allowed-packet=1G",
    "--cte-max-recursion-depth=100000000",
];

const SCHEMA: &str = "
    CREATE DATABASE shop;
    CREATE TABLE shop.items (
      id INT PRIMARY KEY,
      sku VARCHAR(32) DEFAULT 'SKU-000123',
      name VARCHAR(100) DEFAULT 'Copper kettle, two litres',
      category_id INT DEFAULT 7,
      price DECIMAL(10, 2) DEFAULT 49.95,
      stock INT DEFAULT 0,
      weight DOUBLE DEFAULT 1.25,
      active TINYINT DEFAULT 1,
      created DATETIME DEFAULT '2024-05-06 07:08:09',
      notes TEXT
    );
    CREATE PROCEDURE shop.touch(first INT, past INT, step INT)
      WHILE first < past DO
        IF step = 1 THEN
          UPDATE shop.items SET stock = stock + 1 WHERE id = first;
        ELSE
          UPDATE shop.items SET stock = stock + 1 WHERE id >= first AND id < LEAST(first + step, past);
        END IF;
        SET first = first + step;
      END WHILE";

pub struct Shop<'a> {
    pub mysql: MySql,
    pub kafka: Kafka,
    options: &'a Options,
}

impl<'a> Shop<'a> {
    pub fn with_rows(options: &'a Options, rows: usize) -> Self {
        let mysql = MySql::start(MySqlVersion::V8_4, FLAGS);
        mysql.execute(SCHEMA);
        let shop = Self {
            mysql,
            kafka: Kafka::start_for_benchmark(),
            options,
        };
        shop.insert(0..rows);
        shop
    }

    /// In one transaction.
    pub fn insert(&self, ids: Range<usize>) {
        let Range { start, end } = ids;
        self.mysql.execute(&format!(
            "INSERT INTO shop.items (id)
             WITH RECURSIVE n (id) AS (SELECT {start} UNION ALL SELECT id + 1 FROM n WHERE id + 1 < {end})
             SELECT id FROM n"
        ));
    }

    /// Changes each of the first `rows` rows once, as fast as MySQL can.
    pub fn update(&self, rows: usize, rows_per_transaction: usize) {
        let call = format!("CALL shop.touch(0, {rows}, {rows_per_transaction})");
        self.mysql.execute(&call);
    }

    /// Unstale with default settings and no broker, and `key` as the items' one template.
    pub fn deployment(&self, cache: &Redis, key: &str) -> Deployment {
        Deployment::new(
            &self.options.binary,
            &self.mysql,
            &cache.url(),
            &rule("items", key),
        )
    }
}

pub fn rule(table: &str, key: &str) -> String {
    format!("[[rule]]\ntable = 'shop.{table}'\ndelete = ['{key}']\n")
}

pub fn cache_items(cache: &Redis, ids: impl Iterator<Item = usize>) {
    cache.fill(ids.map(|id| format!("item:{id}")));
}
