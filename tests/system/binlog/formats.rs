//! The ways in which a server can log a change to rows.

use unstale_tests::{Kafka, MySql, MySqlVersion, wait_until};

use super::site::{BOTH_FAMILIES, MYSQL, Site, on_each, rule};

const USERS: &str =
    "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40), v INT, body LONGTEXT);
    INSERT INTO users VALUES (1, 'a', 0, ''), (2, 'b', 0, ''), (3, 'c', 0, ''), (4, 'd', 0, '')";

fn users_rule() -> String {
    rule("shop.users", "id:{id} email:{email}")
}

#[test]
fn an_update_deletes_the_keys_of_the_old_and_the_new_row() {
    on_each(&MySqlVersion::ALL, |site| {
        site.execute(USERS);
        site.start(&users_rule());
        site.check(
            "UPDATE users SET email = 'z' WHERE id = 1",
            "id:1 email:a email:z",
            "id:2 email:b",
        );
        site.check(
            "BEGIN; DELETE FROM users WHERE id = 2; ROLLBACK",
            "",
            "id:2 email:b",
        );
        site.check(
            "REPLACE users VALUES (2, 'y', 0, '')",
            "id:2 email:b email:y",
            "id:3 email:c",
        );
        site.check(
            "INSERT users (id) VALUES (3) ON DUPLICATE KEY UPDATE id = 9",
            "id:3 id:9 email:c",
            "id:4 email:d",
        );
    });
}

#[test]
fn a_key_column_that_an_image_lacks_is_widened_and_the_others_are_exact() {
    on_each(&MySqlVersion::ALL, |site| {
        site.execute(USERS);
        site.start(&users_rule());
        site.execute("SET binlog_row_image = NOBLOB");
        site.check(
            "UPDATE users SET v = 1 WHERE id = 4",
            "id:4 email:d",
            "id:1 email:a",
        );
        site.execute("SET binlog_row_image = MINIMAL");
        // The new address is logged, and the old one is not.
        site.check(
            "UPDATE users SET email = 'z' WHERE id = 1",
            "id:1 email:a email:z",
            "id:2 email:a:x",
        );
        site.check(
            "UPDATE users SET v = 2 WHERE id = 2",
            "id:2 email:b",
            "id:3",
        );
        site.check("DELETE FROM users WHERE id = 3", "id:3 email:c", "id:5");
    });
}

#[test]
fn compressed_transactions_are_unpacked() {
    on_each(&MySqlVersion::ALL, |site| {
        site.execute(USERS);
        site.start(&users_rule());
        site.execute(match site.is_mariadb() {
            true => "SET GLOBAL log_bin_compress = ON, log_bin_compress_min_len = 10",
            false => "SET binlog_transaction_compression = ON",
        });
        let update = |id| format!("UPDATE users SET body = REPEAT('x', 5000) WHERE id = {id}");
        site.check(
            &format!("BEGIN; {}; {}; COMMIT", update(1), update(2)),
            "id:1 id:2 email:b",
            "id:3",
        );
        site.check_while_stopped(&update(3), "id:3", "id:4");
        site.check("TRUNCATE TABLE users", "id:4", "id:x");
    });
}

/// Starts under an account that has TRIGGER, by a role.
fn start_seeing_triggers(site: &mut Site, mapping: &str) {
    let preposition = if site.is_mariadb() { "FOR" } else { "TO" };
    site.execute(&format!(
        "CREATE USER IF NOT EXISTS sighted IDENTIFIED BY 'pw'; CREATE ROLE IF NOT EXISTS sight;
         GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO sighted;
         GRANT TRIGGER ON shop.* TO sight; GRANT sight TO sighted;
         SET DEFAULT ROLE sight {preposition} sighted"
    ));
    let port = site.mysql.port();
    let url = format!("source.url = 'mysql://sighted:pw@127.0.0.1:{port}'");
    site.start_with(mapping, |deployment| deployment.with(&url));
}

#[test]
fn a_write_in_statement_format_sweeps_its_table_and_is_counted() {
    let writes = [
        "UPDATE $t SET v = v + 1",
        "DELETE a FROM $t AS a JOIN plain ON TRUE",
        "INSERT INTO $t SELECT id + 5, v FROM $t",
        "BEGIN; REPLACE INTO shop.$t VALUES (1, 5); COMMIT",
        "SELECT 9, 9 INTO OUTFILE '$file'; LOAD DATA INFILE '$file' INTO TABLE $t",
    ];
    on_each(&BOTH_FAMILIES, |site| {
        site.execute("CREATE TABLE plain (id INT); INSERT INTO plain VALUES (1)");
        for n in 0..=writes.len() {
            site.execute(&format!(
                "CREATE TABLE t{n} (id INT PRIMARY KEY, v INT); INSERT INTO t{n} VALUES (1, 0)"
            ));
        }
        start_seeing_triggers(site, &rule("shop.t{n:int}", "t{n}:{id}"));
        site.execute("SET binlog_format = STATEMENT");
        site.check("UPDATE plain SET id = ABS(2)", "", "t0:1");
        let file = site.mysql.data_directory().join("rows.tsv");
        for (n, write) in writes.iter().enumerate() {
            let sql = write
                .replace("$t", &format!("t{n}"))
                .replace("$file", file.to_str().unwrap());
            site.check(
                &sql,
                &format!("t{n}:1 t{n}:9"),
                &format!("t{}:1 t{n}:1:other", n + 1),
            );
        }
        let page = site.reader().get("/metrics").unwrap().1;
        assert!(page.contains(r#"reason="statement""#), "{page}");
    });
}

#[test]
fn a_statement_reaches_tables_that_it_does_not_name() {
    let routes = [
        ("CREATE VIEW w AS SELECT * FROM users", "UPDATE w SET v = 1"),
        (
            "CREATE TRIGGER g AFTER INSERT ON plain FOR EACH ROW UPDATE users SET v = 1",
            "INSERT INTO plain VALUES (1)",
        ),
        (
            "CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN UPDATE users SET v = 1; RETURN 1; END",
            "DO f()",
        ),
        (
            "CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN UPDATE users SET v = 1; RETURN 1; END",
            "INSERT INTO plain VALUES (f())",
        ),
        ("CREATE PROCEDURE p() UPDATE users SET v = 1", "CALL p()"),
    ];
    for (definition, write) in routes {
        on_each(&BOTH_FAMILIES, |site| {
            site.execute(&format!(
                "{USERS}; CREATE TABLE plain (id INT); {definition}"
            ));
            site.start(&users_rule());
            site.check(
                &format!("SET binlog_format = STATEMENT; {write}"),
                "id:1 email:d",
                "id:x",
            );
        });
    }
}

#[test]
fn a_trigger_that_the_account_can_see_sweeps_even_if_it_is_gone_by_the_time_it_is_read() {
    for afterwards in ["DO 0", "DROP TRIGGER g", "DROP TABLE plain"] {
        on_each(&BOTH_FAMILIES, |site| {
            site.execute(&format!(
                "{USERS}; CREATE TABLE plain (id INT);
                 CREATE TRIGGER g AFTER INSERT ON plain FOR EACH ROW UPDATE users SET v = 1"
            ));
            start_seeing_triggers(site, &users_rule());
            let write = "SET binlog_format = STATEMENT; INSERT INTO plain VALUES (1)";
            site.check_while_stopped(&format!("{write}; {afterwards}"), "id:1 email:d", "id:x");
        });
    }
}

#[test]
fn a_partial_json_update_gives_exact_keys() {
    on_each(&MYSQL, |site| {
        site.execute(
            r#"CREATE TABLE t (j JSON, id INT PRIMARY KEY, k JSON);
               INSERT INTO t SELECT JSON_OBJECT('a', REPEAT('x', 99)), column_0, JSON_ARRAY(CONCAT(REPEAT('y', 30), column_0))
               FROM (VALUES ROW(1), ROW(2), ROW(3)) ids"#,
        );
        site.start(&rule("shop.t", "id:{id} k:{k}"));
        let old = |id| format!(r#"k:["{}{id}"]"#, "y".repeat(30));
        for (id, options) in [(1, ""), (2, "PARTIAL_JSON")] {
            let sql = format!(
                "SET binlog_row_value_options = '{options}';
                 UPDATE t SET j = JSON_SET(j, '$.a', 'x'), k = JSON_SET(k, '$[0]', 'n{id}') WHERE id = {id}"
            );
            site.check(
                &sql,
                &format!(r#"id:{id} {} k:["n{id}"]"#, old(id)),
                &format!("id:3 {}", old(3)),
            );
        }
    });
}

#[test]
fn a_table_id_that_a_restarted_server_reuses_is_bound_again() {
    let mysql = MySql::start(MySqlVersion::MariaDb, &[]);
    let site = &mut Site::new(&mysql);
    site.execute("CREATE TABLE a (id INT); CREATE TABLE b (id INT)");
    site.start(&(rule("shop.a", "a:{id}") + &rule("shop.b", "b:{id}")));
    assert!(site.reader().terminate().success());
    site.cache.fill(["a:1", "a:2", "b:1", "b:2"]);
    let mut ids = Vec::new();
    for insert in ["a VALUES (1)", "b VALUES (2)"] {
        mysql.restart();
        mysql.execute(&format!("INSERT INTO shop.{insert}"));
        let file = site.mysql.value("SHOW MASTER STATUS");
        let events = mysql
            .session()
            .rows(&format!("SHOW BINLOG EVENTS IN '{file}'"));
        ids.extend(
            events
                .into_iter()
                .filter(|row| row[2] == "Write_rows_v1")
                .map(|row| row[5].clone()),
        );
    }
    assert_eq!(ids[0], ids[1], "both tables were given one id");
    site.reader().restart();
    site.settle();
    assert_eq!(Vec::from_iter(site.cache.keys("?:?")), ["a:2", "b:1"]);
}

#[test]
fn a_large_transaction_streams_through_in_little_memory() {
    const ROWS: usize = 1 << 17;

    on_each(&[MySqlVersion::V8_4], |site| {
        site.execute(&format!(
            "CREATE TABLE big (id INT PRIMARY KEY, v INT, pad VARCHAR(500)); SET cte_max_recursion_depth = {ROWS};
             INSERT INTO big WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
             SELECT i, 0, REPEAT('x', 500) FROM n"
        ));
        site.start(&rule("shop.big", "big:{id}"));
        site.cache.fill((0..=ROWS).map(|id| format!("big:{id}")));
        let idle = site.reader().peak_resident_bytes();
        // This writes 134 MB of binlog.
        site.execute("UPDATE big SET v = v + 1");
        wait_until("every row's key to go", || {
            site.cache.keys("big:*").len() == 1
        });
        assert!(site.cache.exists("big:0"));
        let growth = site.reader().peak_resident_bytes() - idle;
        assert!(growth < 60 << 20, "grew by {growth} bytes");
    });
}

#[test]
fn a_row_larger_than_a_kafka_message_still_loses_its_key() {
    for columns in ["mapped", "all"] {
        on_each(&[MySqlVersion::V8_4], |site| {
            site.execute(USERS);
            site.start_with(&users_rule(), |d| {
                d.with_kafka(Kafka::shared())
                    .with(&format!("kafka.columns = '{columns}'"))
            });
            site.check(
                "UPDATE users SET body = REPEAT('x', 2000000) WHERE id = 1",
                "id:1 email:a",
                "id:2 email:b",
            );
        });
    }
}
