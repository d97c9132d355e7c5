//! A live Debezium, with and without schemas, each read with and without MySQL's help.

use std::collections::BTreeSet;

use unstale_tests::{
    Debezium, FRUGAL_JVM, Kafka, MySql, MySqlVersion, Redis, RedisVersion, Role,
    on_exclusive_servers, samples, unique, wait_until,
};

use super::{deploy, wait_for_watermark, without_mysql};
use crate::binlog::value_keys;

const CONNECTOR: &str = "poll.interval.ms=20\ndatabase.include.list=shop\nskipped.operations=none\nenable.time.adjuster=false\n";
const WITH_SCHEMAS: &str = "value.converter=org.apache.kafka.connect.json.JsonConverter
                            value.converter.schemas.enable=true";

fn is_wide(definition: &str) -> bool {
    ["ucs2", "utf16", "utf32"]
        .iter()
        .any(|it| definition.contains(it))
}

struct Reading {
    has_schemas: bool,
    asks_mysql: bool,
    cache: Redis,
    worker: Role,
}

impl Reading {
    /// Whether the format and MySQL together may not tell this value.
    fn may_widen(&self, definition: &str, value: &[u8]) -> bool {
        let value = String::from_utf8_lossy(value);
        let is = |names: &str| names.split(' ').any(|name| definition.starts_with(name));
        let is_lost = match () {
            () if is("DATE TIMESTAMP") => {
                value.contains("-00") || ["0000", "1970"].contains(&&value[..4])
            }
            () if is("TIME") => value.starts_with('-'),
            () if is("ENUM SET") => value.contains(['\\', '\n', '\0']) || value == "a,b",
            () => is("JSON") || is_wide(definition),
        };
        let needs_mysql = match self.has_schemas {
            true => is("BIGINT BIT(1) FLOAT DOUBLE DATETIME TIME"),
            false => true,
        };
        is_lost || needs_mysql && !self.asks_mysql
    }

    fn cached(&self) -> BTreeSet<Vec<u8>> {
        self.cache.query(&["KEYS", "c*"])
    }
}

#[test]
fn live_messages_name_the_keys_of_every_type_or_widen() {
    on_exclusive_servers(&[MySqlVersion::V8_4], read_live_messages);
}

fn read_live_messages(mysql: &MySql) {
    let columns = samples::columns(mysql.version());
    let mut session = mysql.session();
    session.execute(
        "DROP DATABASE IF EXISTS shop; CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;
         SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '';
         CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO users VALUES (1, 'ann');
         CREATE TABLE log_1 (id INT); CREATE TABLE log_2 (id INT)",
    );
    session.execute(&samples::create_table(&columns));
    session.execute(&samples::insert_rows(
        &columns,
        30,
        &mut fastrand::Rng::with_seed(8),
    ));
    let definitions: Vec<&str> = columns.iter().map(|(it, _)| &**it).collect();
    let values = value_keys(&mut session, &definitions);

    let templates = (0..columns.len()).map(|n| format!("c{n}:{{id}}:{{c{n}}}"));
    let mapping = format!(
        "[[rule]]\ntable = 'shop.t'\ndelete = {:?}
         [[rule]]\ntable = 'shop.users'\ndelete = ['user:{{id}}', 'name:{{name}}']
         [[rule]]\ntable = 'shop.log_{{n:int}}'\ndelete = ['log:{{n}}:{{id}}']",
        Vec::from_iter(templates)
    );
    let prefixes = [unique("plain"), unique("schemas")];
    let readings = [(0, true), (1, true), (0, false), (1, false)].map(|(index, asks_mysql)| {
        let cache = Redis::start(RedisVersion::V8_8, &[]);
        cache.fill(values.iter().flat_map(|it| [&it.key, &it.decoy]));
        cache.fill([
            "user:1", "user:2", "user:1:x", "name:ann", "name:bob", "name:cy", "log:1:1", "log:2:1",
        ]);
        let glob = format!("{}.shop.*", prefixes[index]);
        let mut deployment = deploy(mysql, &cache, &mapping, "debezium", &glob);
        if !asks_mysql {
            deployment = without_mysql(deployment, mysql);
        }
        let worker = deployment.start("worker");
        (
            Reading {
                has_schemas: index == 1,
                asks_mysql,
                cache,
                worker,
            },
            deployment,
        )
    });
    let with_schemas = format!("{CONNECTOR}{WITH_SCHEMAS}");
    let connectors = [(&*prefixes[0], CONNECTOR), (&*prefixes[1], &*with_schemas)];
    let _debezium = Debezium::start(mysql, Kafka::shared(), FRUGAL_JVM, "", &connectors);

    session.execute(
        "DELETE FROM t; UPDATE users SET name = 'bob'; UPDATE users SET id = 2;
         TRUNCATE log_1; DROP TABLE log_2",
    );
    let mut faults = Vec::new();
    for (reading, _) in &readings {
        let what = format!(
            "schemas {}, MySQL {}",
            reading.has_schemas, reading.asks_mysql
        );
        for key in [
            "user:1", "user:2", "name:ann", "name:bob", "log:1:1", "log:2:1",
        ] {
            wait_until(&format!("{key} to go ({what})"), || {
                !reading.cache.exists(key)
            });
        }
        let metric = |name| reading.worker.metric(name);
        wait_until("every row", || metric("unstale_reader_rows_total") >= 33.0);
        wait_for_watermark(&reading.worker);
        let cached = reading.cached();
        for it in &values {
            let definition = definitions[it.column];
            let key = it.key[..it.key.len().min(200)].escape_ascii();
            let is_swept = it.decoy != it.key && !cached.contains(&it.decoy);
            // No message tells of these.
            let is_untold = definition.contains("ZEROFILL") || is_wide(definition);
            if cached.contains(&it.key) && (reading.asks_mysql || !is_untold) {
                faults.push(format!("STALE {what}: {definition:.40} {key}"));
            } else if is_swept && !reading.may_widen(definition, &it.value) {
                faults.push(format!("WIDE {what}: {definition:.40} {key}"));
            }
        }
        assert!(reading.cache.exists("user:1:x") && reading.cache.exists("name:cy"));
        assert!(!reading.worker.log().contains("set aside"));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
