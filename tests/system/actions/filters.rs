//! MySQL's own functions are the oracle for the filters that it also has.

use std::collections::BTreeSet;

use unstale_tests::wait_until;

use crate::shop::Shop;

const KEYS: [(&str, &str); 10] = [
    ("{'{id}:{name}:'|md5}", "MD5(CONCAT(id, ':', name, ':'))"),
    ("{name|lower|sha1}", "SHA1(LOWER(name))"),
    ("{name|sha256|substr(4,9)}", "SUBSTR(SHA2(name, 256), 5, 9)"),
    ("{name|crc32|mod(64)}", "CRC32(name) % 64"),
    ("{id|div(7)|pad(4)}", "LPAD(id DIV 7, 4, '0')"),
    ("{token|uuid(swap)}", "BIN_TO_UUID(token, 1)"),
    (
        "{token|hex|upper}/{token|base64}",
        "CONCAT(HEX(token), '/', TO_BASE64(token))",
    ),
    (
        "{at|tz('-07:00')|date('%Y%m%d-%H')}",
        "DATE_FORMAT(CONVERT_TZ(at, '+00:00', '-07:00'), '%Y%m%d-%H')",
    ),
    ("{doc|json('$.ids[1]')|int}", "doc->>'$.ids[1]'"),
    (
        "{flag|bool|default(none)}",
        "IFNULL(ELT(flag + 1, 'false', 'true'), 'none')",
    ),
];

#[test]
fn filters_name_the_keys_that_sql_does_and_sweep_no_others() {
    let shop = Shop::on_redis(
        "CREATE TABLE items (id INT PRIMARY KEY, name TEXT, token BINARY(16), at DATETIME, doc JSON, flag BOOL);
         CREATE TABLE drafts LIKE items;
         INSERT INTO drafts WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30)
         SELECT i * 37, CONCAT('Zoë:', i), UNHEX(MD5(i)), '2024-02-28' + INTERVAL i * 5 HOUR,
                JSON_OBJECT('ids', JSON_ARRAY(0, i)), NULLIF(i % 3, 2) FROM n",
    );
    let (mut templates, mut keys) = (Vec::new(), Vec::new());
    for (number, (template, sql)) in KEYS.iter().enumerate() {
        templates.push(format!("k{number}:{template}"));
        let select = format!("SELECT CONCAT('app:k{number}:', {sql}) FROM drafts");
        keys.extend(shop.rows(&select).concat());
    }
    let others = (0..KEYS.len()).flat_map(|it| [format!("app:k{it}:lock"), format!("k{it}:1")]);
    let others: BTreeSet<String> = others.collect();
    shop.cache.fill(&others);
    let mapping = format!("prefix = 'app:'\n[[rule]]\ntable = 'DB.items'\ndelete = {templates:?}");
    let deployment = shop.deploy(&mapping);
    let run = deployment.start("run");

    shop.cache.fill(&keys);
    shop.execute("INSERT INTO items SELECT * FROM drafts");
    wait_until("the exact keys to go", || {
        shop.cache.keys("*k?:*") == others
    });
    assert_eq!(run.metric("unstale_worker_rule_patterns_total"), 0.0);

    // A new deployment has no repeats of the exact deletions left to send.
    drop(run);
    let deployment = shop.deploy(&mapping);
    let _run = deployment.start("run");
    shop.cache.fill(&keys);
    shop.execute("TRUNCATE items");
    wait_until("the sweep", || shop.cache.keys("*k?:*") == others);
}
