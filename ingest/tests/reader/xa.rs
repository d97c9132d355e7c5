//! XA transactions count when they commit.

use unstale_tests::{MySql, MySqlVersion, Session};

use crate::rig::{Rig, USER_RULE, USERS};

/// Names are global, so they carry the database's. MariaDB ties a session to its transaction.
fn prepare(rig: &Rig, mysql: &MySql, name: &str, sql: &str) -> (Session, String) {
    let xid = format!("'{}', '{name}'", rig.database);
    let mut session = rig.session(mysql);
    session.execute(&format!(
        "XA START {xid}; {sql}; XA END {xid}; XA PREPARE {xid}"
    ));
    (session, xid)
}

fn end((mut session, xid): (Session, String), how: &str) {
    session.execute(&format!("XA {how} {xid}"));
}

#[test]
fn keys_wait_for_the_commit_even_across_a_restart() {
    for version in [MySqlVersion::V8_4, MySqlVersion::MariaDb] {
        let mysql = MySql::start(version, &[]);
        let schema = format!("{USERS}; CREATE TABLE other (id INT PRIMARY KEY)");
        let mut rig = Rig::new(&mysql, &schema, USER_RULE);
        let unseen = prepare(&rig, &mysql, "unseen", "INSERT INTO users (id) VALUES (9)");
        rig.start();
        let kept = prepare(&rig, &mysql, "kept", "INSERT INTO users (id) VALUES (1)");
        let undone = prepare(&rig, &mysql, "undone", "INSERT INTO users (id) VALUES (2)");
        let unmapped = prepare(&rig, &mysql, "unmapped", "INSERT INTO other VALUES (1)");
        rig.session(&mysql).execute(
            "INSERT INTO users (id) VALUES (3);
             XA START 'one'; INSERT INTO users (id) VALUES (4); XA END 'one'; XA COMMIT 'one' ONE PHASE",
        );
        end(
            prepare(&rig, &mysql, "idle", "SELECT * FROM users"),
            "COMMIT",
        );
        rig.settle().assert_exactly(&["user:3", "user:4"]);

        rig.kill();
        rig.start();
        end(kept, "COMMIT");
        end(undone, "ROLLBACK");
        end(unmapped, "COMMIT");
        rig.settle().assert_exactly(&["user:1"]);
        assert_eq!(rig.checkpoint()["prepared"], serde_json::json!([]));

        end(unseen, "COMMIT");
        assert_eq!(rig.settle().swept_tables(), ["users"]);
    }
}

#[test]
fn a_large_transaction_is_exact_unless_the_reader_restarts() {
    // Not a shared server, whose other readers would take these commits for unknown ones.
    let mysql = MySql::start(MySqlVersion::MariaDb, &[]);
    let mut rig = Rig::users(&mysql);
    let fill = "INSERT INTO users (id) SELECT seq FROM seq_1_to_20000";
    let large = prepare(&rig, &mysql, "fill", fill);
    rig.settle().assert_exactly(&[]);
    end(large, "COMMIT");
    let seen = rig.settle();
    assert_eq!((seen.keys.len(), seen.patterns.len()), (20_000, 0));

    let large = prepare(&rig, &mysql, "empty", "DELETE FROM users");
    rig.settle().assert_exactly(&[]);
    rig.stop();
    rig.start();
    end(large, "COMMIT");
    assert_eq!(rig.settle().swept_tables(), ["users"]);
}
