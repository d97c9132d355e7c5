//! Servers as they are found: other people's tables, many shards, and every version's commands.

use unstale_tests::{Kafka, MySql, MySqlVersion};

use super::site::{BOTH_FAMILIES, Site, on_each, rule};

#[test]
fn writes_to_tables_that_the_account_cannot_see_are_passed_over() {
    on_each(&BOTH_FAMILIES, |site| {
        site.execute(
            "CREATE TABLE t (id INT); CREATE TABLE secret (id INT PRIMARY KEY, g GEOMETRY);
             CREATE TABLE IF NOT EXISTS mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
             DROP USER IF EXISTS narrow; CREATE USER narrow IDENTIFIED BY 'pw';
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow;
             GRANT SELECT ON shop.t TO narrow; GRANT SELECT ON fence.* TO narrow",
        );
        let url = format!(
            "source.url = 'mysql://narrow:pw@127.0.0.1:{}'",
            site.mysql.port()
        );
        site.start_with(&rule("shop.t", "t:{id}"), |deployment| {
            deployment.with(&url)
        });
        site.check("INSERT INTO secret VALUES (1, NULL); ALTER TABLE secret ADD z INT FIRST; TRUNCATE secret", "", "t:1");
        // Managed servers write their heartbeat in statement format.
        let heartbeat = "SET binlog_format = STATEMENT;
            INSERT INTO mysql.rds_heartbeat2 (id, value) VALUES (1, 5) ON DUPLICATE KEY UPDATE value = value + 1;
            SET binlog_format = ROW";
        site.check(heartbeat, "", "t:1");
        site.check_while_stopped("INSERT INTO t VALUES (1)", "t:1", "t:2");
    });
}

#[test]
fn one_rule_and_one_topic_serve_every_shard_of_a_table() {
    let shards = || (0..2).flat_map(|db| (0..50).map(move |n| (db, format!("{:02}", 50 * db + n))));
    on_each(&[MySqlVersion::V8_4], |site| {
        site.execute("DROP DATABASE IF EXISTS db_0; DROP DATABASE IF EXISTS db_1; CREATE DATABASE db_0; CREATE DATABASE db_1");
        for (db, shard) in shards() {
            site.execute(&format!("CREATE TABLE db_{db}.orders_{shard} (id INT)"));
        }
        site.start_with(
            &rule("db_{db:int}.orders_{shard:int}", "order:{db}:{id}"),
            |d| d.with_kafka(Kafka::shared()),
        );
        let inserts: String = shards()
            .map(|(db, n)| format!("INSERT INTO db_{db}.orders_{n} VALUES (1{n});"))
            .collect();
        let keys: String = shards()
            .map(|(db, n)| format!("order:{db}:1{n} "))
            .collect();
        site.check(&inserts, &keys, "order:0:199 order:1:100");

        let check = site.deployment().run(&["check"]);
        assert!(check.status.success(), "{check:?}");
        assert!(
            check.stdout.contains("100 tables") && check.stdout.contains("db_0.orders_00"),
            "{}",
            check.stdout
        );
    });
}

#[test]
fn every_version_tells_its_position_and_resumes_from_it() {
    on_each(&MySqlVersion::ALL, |site| {
        site.execute("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)");
        site.cache.fill(["t:1"]);
        site.start(&rule("shop.t", "t:{id}"));
        site.check_while_stopped("FLUSH BINARY LOGS; INSERT INTO t VALUES (2)", "t:2", "t:3");
        assert!(site.cache.exists("t:1"), "a first start deletes nothing");
    });
}

#[test]
fn names_in_any_letter_case_reach_their_table_where_the_server_folds_them() {
    let mysql = MySql::start(MySqlVersion::MariaDb, &["--lower-case-table-names=1"]);
    let site = &mut Site::new(&mysql);
    site.execute("CREATE TABLE Users (Id INT)");
    site.start(&rule("shop.users", "user:{id}"));
    site.check("INSERT INTO USERS VALUES (1)", "user:1", "user:2");
    site.check("TRUNCATE Shop.USERS", "user:2", "user:x");
}
