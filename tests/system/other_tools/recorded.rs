//! One row with a column of each type: as Canal sent it, and as Maxwell's documentation spells it.
//! Canal's recording also shows what its consumers expect of our topic.

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::Message;
use serde_json::{Value, json};
use unstale_tests::{
    Deployment, Kafka, MySql, MySqlVersion, Redis, RedisVersion, unique, wait_until,
};

use super::{Tool, consumer_of, deploy, wait_for_watermark, without_mysql};

const SQL: &str = include_str!("../../../schemas/tests/schemas/fixtures/canal-messages.sql");
const CANAL: &str = include_str!("../../../schemas/tests/schemas/fixtures/canal-messages.jsonl");
const MAXWELL: &str =
    include_str!("../../../schemas/tests/schemas/fixtures/maxwell-messages.jsonl");

/// Each column, and another value that it could have.
const DECOYS: [(&str, &str); 20] = [
    ("id", "3"),
    ("i", "3"),
    ("z", "00003"),
    ("d", "3.00"),
    ("f", "3"),
    ("g", "3"),
    ("b", "3"),
    ("e", "a"),
    ("s", "b"),
    ("c", "x"),
    ("l", "x"),
    ("t", "x"),
    ("bi", "xxxx"),
    ("bl", "x"),
    ("j", "[]"),
    ("da", "2001-01-01"),
    ("dt", "2001-01-01 01:01:01.000"),
    ("ts", "2001-01-01 01:01:01"),
    ("ti", "01:01:01.0"),
    ("y", "2001"),
];

/// The row's keys must all go, and the decoys of the `widened` columns alone with them.
/// `drop` is a later message, which must take the rest.
fn assert_keys(format: &str, [insert, drop]: [&str; 2], asks_mysql: bool, widened: &[&str]) {
    let (mysql, database) = (MySql::shared(MySqlVersion::V8_4), unique("app"));
    let mut session = mysql.session();
    let statements: String = SQL.lines().take(2).collect();
    session.execute(&format!(
        "CREATE DATABASE {database}; USE {database}; SET NAMES utf8mb4, time_zone = '+00:00';
         {statements}"
    ));
    let names = DECOYS.map(|(name, _)| name);
    let select = names.join(",").replace(",b,", ",b + 0,");
    let row = session
        .raw_rows(&format!("SELECT {select} FROM kinds"))
        .remove(0);
    let key = |name: &str, value: &[u8]| [b"k/", name.as_bytes(), b"/", value].concat();
    let keys = names
        .iter()
        .zip(row)
        .map(|(name, it)| key(name, &it.unwrap()));
    let cache = Redis::start(RedisVersion::V8_8, &[]);
    cache.fill(keys.chain(DECOYS.map(|(name, value)| key(name, value.as_bytes()))));

    let templates = names.map(|name| format!("k/{name}/{{{name}}}"));
    let mapping = format!("[[rule]]\ntable = '{database}.kinds'\ndelete = {templates:?}");
    let tool = Tool::new();
    tool.create("all");
    let mut deployment = deploy(mysql, &cache, &mapping, format, &tool.topic("all"));
    if !asks_mysql {
        deployment = without_mysql(deployment, mysql);
    }
    let _worker = deployment.start("worker");
    let send =
        |message: &str| tool.send("all", &message.replace("\"app\"", &format!("{database:?}")));
    let cached = || cache.query::<BTreeSet<Vec<u8>>>(&["KEYS", "k/*"]);

    send(insert);
    let kept = DECOYS.iter().filter(|(name, _)| !widened.contains(name));
    let kept: BTreeSet<_> = kept
        .map(|(name, value)| key(name, value.as_bytes()))
        .collect();
    wait_until("the row's keys to go", || cached().is_subset(&kept));
    assert_eq!(cached(), kept);
    send(drop);
    wait_until("the table's keys to go", || cached().is_empty());
}

fn lines(text: &'static str, numbers: [usize; 2]) -> [&'static str; 2] {
    numbers.map(|number| text.lines().nth(number).unwrap())
}

#[test]
fn canal_loses_only_foreign_text_and_the_time_zone() {
    // gh-ost's swap, which Canal reports under another table's name, and then TRUNCATE.
    assert_keys("canal", lines(CANAL, [1, 9]), true, &["l", "ts"]);
    assert_keys("canal", lines(CANAL, [1, 10]), false, &["l", "ts"]);
}

#[test]
fn maxwell_loses_only_a_time() {
    assert_keys("maxwell", lines(MAXWELL, [0, 4]), true, &["ti"]);
}

/// A line for each row or statement, without what differs from run to run.
fn changes(message: &str) -> Vec<Value> {
    let mut message: Value = serde_json::from_str(message).unwrap();
    let fields = message.as_object_mut().unwrap();
    for varying in ["database", "es", "id", "ts", "sqlType"] {
        fields.remove(varying).unwrap();
    }
    let Value::Array(rows) = message["data"].take() else {
        return vec![message];
    };
    let old = message["old"].take();
    let change = |(index, mut row): (usize, Value)| {
        // Canal ruins latin1.
        row["l"].take();
        json!([message, row, old[index]])
    };
    rows.into_iter().enumerate().map(change).collect()
}

#[test]
fn with_all_columns_our_topic_says_what_canal_did() {
    let (mysql, database) = (MySql::shared(MySqlVersion::V8_4), unique("app"));
    let (sql, recorded) = (Vec::from_iter(SQL.lines()), Vec::from_iter(CANAL.lines()));
    let mut session = mysql.session();
    session.execute(&format!(
        "CREATE DATABASE {database}; USE {database}; SET NAMES utf8mb4, time_zone = '+00:00'; {}",
        sql[0]
    ));
    let cache = Redis::start(RedisVersion::V8_8, &[]);
    let mapping = format!("[[rule]]\ntable = '{database}.kinds'\ndelete = ['k:{{id}}']");
    let deployment = Deployment::new(crate::UNSTALE, mysql, &cache.url(), &mapping)
        .with_kafka(Kafka::shared())
        .with("[kafka]\npartitions = 1\ncolumns = 'all'");
    let run = deployment.start("run");
    let consumer = consumer_of(deployment.topic());

    // Left out are the partial images, and the table that no rule maps.
    for (statements, messages) in [(1..5, &[1, 2, 3, 4][..]), (9..14, &[7, 9, 10, 11])] {
        sql[statements]
            .iter()
            .for_each(|it| session.execute(it.trim_end_matches(';')));
        let expected = Vec::from_iter(messages.iter().flat_map(|it| changes(recorded[*it])));
        let mut ours = Vec::new();
        wait_until("the changes", || {
            if let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
                ours.extend(changes(message.payload_view().unwrap().unwrap()));
            }
            ours.len() >= expected.len()
        });
        assert_eq!(ours, expected);
    }
    wait_for_watermark(&run);
    assert_eq!(run.metric("unstale_worker_dead_letters_total"), 0.0);
}
