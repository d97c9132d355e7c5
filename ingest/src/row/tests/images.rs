use fastrand::Rng;
use unstale_tests::MySqlVersion::{self, MariaDb, V8_0, V8_4, V9};
use unstale_tests::samples;

use crate::testing::mutation::rounds;
use crate::testing::recorder::{Change, Recorder, Seen, on_each};

const MYSQL: [MySqlVersion; 3] = [V8_0, V8_4, V9];

/// Each row as `[before] [after] [changed]`.
#[track_caller]
fn describe(db: &mut Recorder, sql: &str) -> String {
    let line = |c: &Change| format!("{:?} {:?} {:?}", c.before, c.after, c.changed);
    Vec::from_iter(db.changes(sql).iter().map(line)).join("; ")
}

#[test]
fn an_update_names_the_columns_that_changed() {
    on_each(&MySqlVersion::ALL, |db| {
        db.execute(
            "CREATE TABLE t (id INT PRIMARY KEY, a INT, b TEXT, c INT);
             INSERT INTO t VALUES (1, NULL, 'x', 5), (2, 7, '', NULL)",
        );
        assert_eq!(
            describe(db, "UPDATE t SET a = 7, b = IF(id = 1, b, NULL)"),
            "[1, NULL, x, 5] [1, 7, x, 5] [1]; [2, 7, , NULL] [2, 7, NULL, NULL] [2]"
        );
        assert_eq!(
            describe(db, "DELETE FROM t WHERE id = 1"),
            "[1, 7, x, 5] [?, ?, ?, ?] []"
        );
    });
}

#[test]
fn a_column_that_an_image_leaves_out_is_unknown_and_not_null() {
    on_each(&MySqlVersion::ALL, |db| {
        db.execute(
            "CREATE TABLE t (a INT DEFAULT 3, b TEXT, id INT PRIMARY KEY DEFAULT 1, c INT);
             SET binlog_row_image = MINIMAL",
        );
        assert!(
            matches!(&db.changes("INSERT INTO t () VALUES ()")[..], [row] if row.after[0] == Seen::Unknown)
        );
        assert_eq!(
            describe(db, "UPDATE t SET c = 2"),
            "[?, ?, 1, ?] [?, ?, 1, 2] [3]"
        );
        assert_eq!(
            describe(db, "UPDATE t SET id = 4"),
            "[?, ?, 1, ?] [?, ?, 4, ?] [2]"
        );
        db.execute("SET binlog_row_image = NOBLOB");
        assert_eq!(
            describe(db, "UPDATE t SET c = NULL"),
            "[3, ?, 4, 2] [3, ?, 4, NULL] [3]"
        );
        assert_eq!(
            describe(db, "UPDATE t SET b = 'x'"),
            "[3, ?, 4, NULL] [3, x, 4, NULL] [1]"
        );
    });
}

#[test]
fn generated_and_invisible_columns_have_their_values() {
    on_each(&MySqlVersion::ALL, |db| {
        db.execute(
            "CREATE TABLE t (id INT PRIMARY KEY, i INT DEFAULT 9 INVISIBLE, a INT,
                             v INT AS (a + 1) VIRTUAL, s INT AS (a + 2) STORED, w TEXT AS (a) VIRTUAL);
             INSERT INTO t (id, a) VALUES (1, 10)",
        );
        assert_eq!(
            describe(db, "UPDATE t SET a = 20"),
            "[1, 9, 10, 11, 12, 10] [1, 9, 20, 21, 22, 20] [2, 3, 4, 5]"
        );
        for (image, value) in [
            ("NOBLOB", 30),
            ("MINIMAL", 40),
            ("MINIMAL; ALTER TABLE t DROP PRIMARY KEY", 50),
        ] {
            let changes = db.changes(&format!(
                "SET binlog_row_image = {image}; UPDATE t SET a = {value}"
            ));
            for (ours, theirs) in changes[0].after.iter().zip(&db.select("t")[0]) {
                assert!(
                    ours == theirs || *ours == Seen::Unknown,
                    "{ours:?} is not {theirs:?}"
                );
            }
            assert_eq!(changes[0].changed, [2, 3, 4, 5], "{image}");
        }
        db.execute("SET binlog_row_image = FULL");
        assert_eq!(db.changes("DELETE FROM t").len(), 1);
    });
}

#[test]
fn hidden_columns_stay_behind_columns_added_later() {
    on_each(&MySqlVersion::ALL, |db| {
        let indexes = match db.version {
            MariaDb => {
                "UNIQUE (b)) WITH SYSTEM VERSIONING; SET system_versioning_alter_history = KEEP"
            }
            _ => {
                "INDEX ((id + 1)), INDEX ((LEFT(b, 3))), INDEX ((CAST(j AS CHAR(9) ARRAY))), INDEX ((CAST(j->'$[5]' AS DECIMAL(5,2) ARRAY))))"
            }
        };
        db.execute(&format!(
            "CREATE TABLE t (id INT, b TEXT, j JSON, {indexes}; ALTER TABLE t ADD z INT"
        ));
        for metadata in ["MINIMAL", "FULL"] {
            db.execute(&format!("SET GLOBAL binlog_row_metadata = {metadata}"));
            let events = db.record(&format!(
                r#"INSERT INTO t VALUES (1, '{metadata}', '["k"]', 5), (2, NULL, NULL, 6)"#
            ));
            let (known, map) = (db.layout("t"), db.table_map(&events));
            // Current MySQL versions leave their hidden columns out of the binlog.
            assert_eq!(
                map.column_count() > known.columns.len(),
                db.version == MariaDb
            );
            let changes = db.decode(&events, &map.layout(Some(&known)).unwrap_or(known));
            assert_eq!(
                format!("{:?}", &changes[1].after[..4]),
                "[2, NULL, NULL, 6]"
            );
        }
    });
}

#[test]
fn a_generated_primary_key_comes_first() {
    on_each(&MYSQL, |db| {
        db.execute(
            "SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (id BIGINT UNSIGNED)",
        );
        assert_eq!(
            describe(db, "INSERT INTO t VALUES (7)"),
            "[?, ?] [1, 7] [0, 1]"
        );
    });
}

#[test]
fn a_delete_from_a_versioned_table_changes_every_column() {
    on_each(&[MariaDb], |db| {
        db.execute("CREATE TABLE t (id INT PRIMARY KEY, a INT) WITH SYSTEM VERSIONING; INSERT INTO t VALUES (1, 2)");
        assert_eq!(db.changes("UPDATE t SET a = 3")[0].changed, [1]);
        assert_eq!(describe(db, "DELETE FROM t"), "[1, 3] [1, 3] [0, 1]");
    });
}

#[test]
fn compressed_rows_events_are_inflated() {
    on_each(&[MariaDb], |db| {
        db.execute("CREATE TABLE t (id INT, b TEXT); SET GLOBAL log_bin_compress = ON");
        let events = db.record(
            "INSERT INTO t VALUES (1, REPEAT('x', 999)); UPDATE t SET id = 2; DELETE FROM t",
        );
        let kinds = events
            .iter()
            .map(|event| event.kind)
            .filter(|&kind| kind > 165);
        assert_eq!(Vec::from_iter(kinds), [166, 167, 168]);
        let layout = db.layout("t");
        let ids = |c: &Change| format!("{:?}{:?} ", c.before[0], c.after[0]);
        assert_eq!(
            String::from_iter(db.decode(&events, &layout).iter().map(ids)),
            "?1 12 2? "
        );
    });
}

pub fn json_edit(rng: &mut Rng) -> String {
    const PATHS: [&str; 10] = [
        "$.a",
        "$.new",
        r#"$."b c""#,
        r#"$."b c"[1]"#,
        r#"$."b c"[last]"#,
        r#"$."b c"[last-1].é"#,
        r#"$."b c"[9]"#,
        r#"$."q\\"\\n""#,
        "$.o.k",
        "$.o",
    ];
    let (path, value) = (rng.choice(PATHS).unwrap(), samples::json(rng, 0));
    match rng.u8(..4) {
        0 => format!("JSON_REMOVE(j, '{path}')"),
        1 => format!("JSON_REPLACE(JSON_SET(j, '$.a', 1), '{path}', {value})"),
        _ => format!("JSON_SET(j, '{path}', {value})"),
    }
}

pub const DOCUMENTS: &str = r#"
    CREATE TABLE t (id INT PRIMARY KEY, other JSON, j JSON);
    SET @j = JSON_SET('{"a": "long enough", "b c": [1, "two", {"é": 3}, 4], "o": {"k": 1e300}}', '$.pad', REPEAT('x', 500));
    INSERT INTO t VALUES (1, '[]', @j)"#;

#[test]
fn json_updated_in_place_or_logged_as_differences_reads_as_select_does() {
    on_each(&MYSQL, |db| {
        db.execute(DOCUMENTS);
        let mut rng = Rng::with_seed(4);
        for (options, kind) in [("", 31), ("PARTIAL_JSON", 39)] {
            let edit = |round| {
                let reset = if round % 5 == 0 {
                    "UPDATE t SET j = @j;"
                } else {
                    ""
                };
                format!("{reset} UPDATE t SET j = {};", json_edit(&mut rng))
            };
            let edits: String = (0..rounds(150)).map(edit).collect();
            let events = db.record(&format!(
                "SET binlog_row_value_options = '{options}'; BEGIN; {edits} COMMIT"
            ));
            assert!(events.iter().filter(|event| event.kind == kind).count() > 50);
            let layout = db.layout("t");
            let changes = db.decode(&events, &layout);
            // Each row's before-image is the server's own result of the update before it.
            for pair in changes.windows(2) {
                assert_eq!(pair[0].after, pair[1].before);
            }
            assert_eq!(changes.last().unwrap().after, db.select("t")[0]);
        }
        let minimal = "UPDATE t SET j = @j; SET binlog_row_image = MINIMAL; UPDATE t SET j = JSON_SET(j, '$.a', 'z')";
        assert!(describe(db, minimal).ends_with("[1, ?, ?] [1, ?, ?] [2]"));
    });
}
