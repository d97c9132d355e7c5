//! A key holds the text that SELECT gives, whatever the column's type.

use std::collections::BTreeSet;

use unstale_tests::{Kafka, MySqlVersion, Session, samples, wait_until};

use super::site::{BOTH_FAMILIES, Site, on_each, rule};

/// A value of the table `t`, under the template `cN:{id}:{cN}`.
pub struct ValueKey {
    pub column: usize,
    pub value: Vec<u8>,
    pub key: Vec<u8>,
    /// Its key with the next row's value, which only a sweep would take if the two differ.
    pub decoy: Vec<u8>,
}

pub fn value_keys(session: &mut Session, definitions: &[&str]) -> Vec<ValueKey> {
    let mut keys = Vec::new();
    for (column, definition) in definitions.iter().enumerate() {
        let number = if definition.starts_with("BIT") {
            "+ 0"
        } else {
            ""
        };
        let rows = session.raw_rows(&format!(
            "SELECT id, c{column} {number} FROM t WHERE c{column} IS NOT NULL"
        ));
        let rows: Vec<Vec<_>> = rows
            .into_iter()
            .map(|row| row.into_iter().flatten().collect())
            .collect();
        let key =
            |id: &[u8], value: &[u8]| [format!("c{column}:").as_bytes(), id, b":", value].concat();
        let pairs = rows.iter().zip(rows.iter().cycle().skip(1));
        keys.extend(pairs.map(|(row, next)| ValueKey {
            column,
            value: row[1].clone(),
            key: key(&row[0], &row[1]),
            decoy: key(&row[0], &next[1]),
        }));
    }
    keys
}

fn assert_generated_values_name_their_keys(site: &mut Site, kafka: Option<&Kafka>) {
    let columns = samples::columns(site.mysql.version());
    site.execute("SET sql_mode = '' /*M!, check_constraint_checks = OFF */");
    site.execute(&samples::create_table(&columns));
    site.execute(&samples::insert_rows(
        &columns,
        40,
        &mut fastrand::Rng::with_seed(8),
    ));
    let definitions: Vec<_> = columns
        .iter()
        .map(|(definition, _)| &**definition)
        .collect();
    let values = value_keys(&mut site.session, &definitions);
    let (keys, decoys): (BTreeSet<_>, BTreeSet<_>) =
        values.into_iter().map(|it| (it.key, it.decoy)).unzip();
    let decoys = &decoys - &keys;
    site.cache.fill(keys.iter().chain(&decoys));

    let templates: Vec<_> = (0..columns.len())
        .map(|n| format!("c{n}:{{id}}:{{c{n}}}"))
        .collect();
    site.start_with(
        &rule("shop.t", &templates.join(" ")),
        |deployment| match kafka {
            Some(kafka) => deployment.with_kafka(kafka),
            None => deployment,
        },
    );
    site.execute("DELETE FROM t");
    site.settle();
    let cached = || site.cache.query::<BTreeSet<Vec<u8>>>(&["KEYS", "c*"]);
    wait_until("every value's key to go", || cached().is_disjoint(&keys));
    let lost = decoys
        .difference(&cached())
        .next()
        .map(|key| key.escape_ascii().to_string());
    assert_eq!(lost, None);
}

#[test]
fn generated_values_of_every_type_name_exactly_their_keys() {
    on_each(&MySqlVersion::ALL, |site| {
        assert_generated_values_name_their_keys(site, None)
    });
}

#[test]
fn generated_values_survive_kafka_and_full_metadata() {
    on_each(&BOTH_FAMILIES, |site| {
        site.execute("SET GLOBAL binlog_row_metadata = FULL");
        assert_generated_values_name_their_keys(site, Some(Kafka::shared()));
    });
}

#[test]
fn binary_is_padded_to_its_width_and_varbinary_is_not() {
    on_each(&BOTH_FAMILIES, |site| {
        site.execute("CREATE TABLE t (b BINARY(4), v VARBINARY(4))");
        site.start(&rule("shop.t", "b:{b} v:{v}"));
        site.check(
            "INSERT INTO t VALUES (x'61620000', x'616200')",
            "b:ab\0\0 v:ab\0",
            "b:ab v:ab v:ab\0\0",
        );
    });
}

#[test]
fn the_greatest_unsigned_values_stay_positive() {
    on_each(&BOTH_FAMILIES, |site| {
        site.execute("CREATE TABLE t (a TINYINT UNSIGNED, b SMALLINT UNSIGNED, c MEDIUMINT UNSIGNED, d INT UNSIGNED, e BIGINT UNSIGNED, s MEDIUMINT)");
        site.start(&rule("shop.t", "u:{a} u:{b} u:{c} u:{d} u:{e} s:{s}"));
        site.check(
            "INSERT INTO t VALUES (255, 65535, 16777215, 4294967295, 18446744073709551615, -1)",
            "u:255 u:65535 u:16777215 u:4294967295 u:18446744073709551615 s:-1",
            "u:-1 s:16777215",
        );
    });
}

#[test]
fn columns_in_different_character_sets_each_give_utf8_keys() {
    on_each(&BOTH_FAMILIES, |site| {
        site.execute("CREATE TABLE t (g VARCHAR(9) CHARSET gbk, l VARCHAR(9) CHARSET latin1, u VARCHAR(9), d VARCHAR(9) CHARSET cp850)");
        site.start(&rule("shop.t", "g:{g} l:{l} u:{u} d:{d}:page"));
        site.check(
            "INSERT INTO t VALUES ('汉字', 'é€', '😀', 'a')",
            "g:汉字 l:é€ u:😀 d:a:page",
            "g:x l:x u:x d:x:page",
        );
        // A client that stores UTF-8 in latin1 is read as a utf8mb4 client would see it.
        site.check("INSERT INTO t (l) VALUES (_latin1 x'c3a9')", "l:Ã©", "l:x");
        // There is no table for this set, so the key is widened, past any separator in the value.
        site.check(
            "INSERT INTO t (d) VALUES ('é:1')",
            "d:é:1:page",
            "d:é:other",
        );
    });
}

#[test]
fn zero_dates_and_zero_parts_keep_their_zeros() {
    on_each(&BOTH_FAMILIES, |site| {
        site.execute("SET sql_mode = ''; CREATE TABLE t (d DATE, s TIMESTAMP NULL, y YEAR)");
        site.start(&rule("shop.t", "d:{d} s:{s} y:{y}"));
        site.cache
            .fill(["s:0000-00-00 00:00:00", "s:1970-01-01 00:00:00"]);
        site.check(
            "INSERT INTO t VALUES ('0000-00-00', 0, 0), ('2024-00-15', NULL, NULL)",
            "d:0000-00-00 d:2024-00-15 y:0000",
            "d:2023-12-15 y:1900",
        );
        assert_eq!(
            Vec::from_iter(site.cache.keys("s:*")),
            ["s:1970-01-01 00:00:00"]
        );
    });
}

#[test]
fn a_timestamp_is_in_utc_whatever_the_zones_of_the_host_and_the_writer() {
    for zone in ["EST5", "JST-9"] {
        on_each(&[MySqlVersion::V8_4], |site| {
            site.execute("CREATE TABLE t (s TIMESTAMP)");
            site.start_with(&rule("shop.t", "s:{s}"), |deployment| {
                deployment.with_variable("TZ", zone)
            });
            site.cache
                .fill((0..24).map(|hour| format!("s:2024-03-05 {hour:02}:07:08")));
            site.check(
                "SET time_zone = '+02:00'; INSERT INTO t VALUES ('2024-03-05 08:07:08')",
                "",
                "",
            );
            assert!(!site.cache.exists("s:2024-03-05 06:07:08"));
            assert_eq!(site.cache.keys("s:*").len(), 23);
        });
    }
}
