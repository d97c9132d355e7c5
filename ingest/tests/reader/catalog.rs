//! Which DDL sweeps, what workers are told of tables, and following new mappings.

use unstale_schemas::state::{Published, published_key};
use unstale_tests::{MySql, MySqlVersion, on_exclusive_servers, wait_until};

use crate::rig::{Rig, SOURCE, USER_RULE, USERS, insert};

const NAME_RULE: &str = "[[rule]]\ntable = '$db.users'\ndelete = ['name:{name}']\n";

fn holds(rig: &Rig) -> String {
    rig.table("users")
        .unwrap()
        .column("name")
        .unwrap()
        .holds
        .clone()
}

#[test]
fn redefining_a_column_sweeps_only_if_its_values_may_change() {
    let mysql = MySql::shared(MySqlVersion::V8_4);
    let mut rig = Rig::users(mysql);
    for (alteration, sweeps) in [
        (
            "MODIFY name VARCHAR(90) COMMENT 'wider' FIRST, MODIFY id BIGINT",
            false,
        ),
        ("MODIFY name VARCHAR(5)", true),
        ("MODIFY id INT(4) ZEROFILL", true),
        ("RENAME COLUMN name TO title", true),
    ] {
        rig.session(mysql)
            .execute(&format!("ALTER TABLE users {alteration}"));
        assert_eq!(rig.settle().deletes("user:7"), sweeps, "{alteration}");
    }
}

#[test]
fn a_statement_sweeps_its_table_and_a_view_sweeps_all() {
    // Not a shared server, where every other test's tables would be swept too.
    on_exclusive_servers(&[MySqlVersion::V8_4], |mysql| {
        let schema = format!(
            "{USERS}; CREATE TABLE teams LIKE users; CREATE TABLE other LIKE users;
             CREATE TABLE hidden LIKE users; CREATE VIEW shown AS SELECT * FROM hidden;
             GRANT TRIGGER ON * TO {}",
            MySql::USER
        );
        let rules = format!("{USER_RULE}[[rule]]\ntable = '$db.teams'\ndelete = ['team:{{id}}']");
        let mut rig = Rig::new(mysql, &schema, &rules).started();
        let mut session = rig.session(mysql);
        session.execute("SET binlog_format = STATEMENT; INSERT INTO other (id) VALUES (1); INSERT INTO users (id) VALUES (1)");
        assert_eq!(rig.settle().swept_tables(), ["users"]);
        session.execute("INSERT INTO shown (id) VALUES (1)");
        assert_eq!(rig.settle().swept_tables(), ["teams", "users"]);
    });
}

#[test]
fn a_layout_changed_behind_the_binlogs_back_is_noticed() {
    let mysql = MySql::shared(MySqlVersion::V8_4);
    let mut rig = Rig::users(mysql);
    rig.session(mysql)
        .execute("SET sql_log_bin = 0; ALTER TABLE users ADD first INT FIRST");
    insert(&rig, mysql, 1);
    let seen = rig.settle();
    assert!(seen.keys.contains("user:1") && seen.swept_tables() == ["users"]);
}

#[test]
fn separators_are_found_by_a_pass_and_then_by_the_stream() {
    let mysql = MySql::shared(MySqlVersion::MariaDb);
    // The one such value is beyond the first pages of a composite key.
    let schema = "CREATE TABLE users (a VARCHAR(9), b INT, name VARCHAR(40), PRIMARY KEY (a, b));
        INSERT INTO users SELECT CONCAT('é', seq MOD 3), seq, 'plain' FROM seq_1_to_12000;
        UPDATE users SET name = 'a:b' WHERE b = 11999";
    let rules = "[[rule]]\ntable = '$db.users'\ndelete = ['name:{name}', 'url/{name}']";
    let mut rig = Rig::new(mysql, schema, rules).started();
    wait_until("the pass", || holds(&rig) == ":");
    rig.session(mysql)
        .execute("INSERT INTO users VALUES ('', 0, 'x/y.z')");
    rig.settle().assert_exactly(&["name:x/y.z", "url/x/y.z"]);
    assert_eq!(holds(&rig), "/:");
}

#[test]
fn a_sweep_goes_out_again_when_a_pass_finds_that_it_fell_short() {
    on_exclusive_servers(&[MySqlVersion::V8_4], |mysql| {
        let mut rig = Rig::new(mysql, USERS, NAME_RULE).started();
        let mut session = rig.session(mysql);
        session.execute("TRUNCATE users");
        let seen = rig.settle();
        assert!(seen.deletes("name:bob") && !seen.deletes("name:bob:session"));

        session.execute("SET binlog_format = STATEMENT; INSERT INTO users VALUES (1, 'a:b', 0)");
        rig.until("the wider sweep", |seen| seen.deletes("name:a:b"));
    });
}

#[test]
fn new_mappings_are_followed_and_announced() {
    let mysql = MySql::shared(MySqlVersion::V8_4);
    let mut rig = Rig::users(mysql);
    rig.set_rules(&format!("{USER_RULE}{NAME_RULE}"));
    rig.session(mysql)
        .execute("INSERT INTO users VALUES (1, 'ann', 0)");
    rig.settle().assert_exactly(&["user:1", "name:ann"]);
    let published: Option<Published> = rig.log.store().get(&published_key(SOURCE)).unwrap();
    assert!(published.unwrap().tables.into_values().eq([["id", "name"]]));
}

#[test]
fn a_dropped_table_is_swept_and_remembered() {
    let mysql = MySql::shared(MySqlVersion::V8_4);
    let mut rig = Rig::users(mysql);
    rig.stop();
    mysql.execute(&format!("DROP DATABASE {}", rig.database));
    assert_eq!(rig.inspect().unwrap().dropped[0].table, "users");
    rig.start();
    let seen = rig.settle();
    assert!(seen.deletes("user:1") && !seen.deletes("user:settings"));
}

#[test]
fn a_table_that_came_and_went_unseen_sweeps_only_keys_of_its_rules_shape() {
    let mysql = MySql::shared(MySqlVersion::V8_4);
    let rules = "[[rule]]\ntable = '$db.users*'\ndelete = ['user:{id}']";
    let mut rig = Rig::new(mysql, USERS, rules).started();
    rig.stop();
    rig.session(mysql).execute(
        "CREATE TABLE users2 LIKE users; INSERT INTO users2 (id) VALUES (1); DROP TABLE users2",
    );
    rig.start();
    let seen = rig.settle();
    assert!(seen.deletes("user:1") && !seen.deletes("user:settings"));
}

#[test]
fn a_server_that_ignores_the_case_of_names_is_followed_in_any_case() {
    let mysql = MySql::start(MySqlVersion::MariaDb, &["--lower-case-table-names=1"]);
    let mut rig = Rig::users(&mysql);
    let table = format!("{}.Users", rig.database.to_uppercase());
    mysql.execute(&format!(
        "ALTER TABLE {table} ADD first INT FIRST; INSERT INTO {table} (id) VALUES (1)"
    ));
    rig.settle().assert_exactly(&["user:1"]);
    mysql.execute(&format!("TRUNCATE {table}"));
    assert_eq!(rig.settle().swept_tables(), ["users"]);
}
