use fastrand::Rng;
use unstale_schemas::pattern::Pattern;
use unstale_schemas::value::ColumnType;
use unstale_tests::MySqlVersion;
use unstale_tests::samples::{self, Generator};

use crate::row::{Layout, Plan};
use crate::testing::mutation::rounds;
use crate::testing::recorder::{Change, Recorder, Seen, on_each};

#[track_caller]
fn assert_same(layout: &Layout, changes: &[Change], selected: &[Vec<Seen>]) {
    assert_eq!(changes.len(), selected.len());
    let mut faults = Vec::new();
    for (index, column) in layout.columns.iter().enumerate() {
        let pairs = changes
            .iter()
            .zip(selected)
            .map(|(c, row)| (&c.after[index], &row[index]));
        for (ours, theirs) in pairs.filter(|(ours, theirs)| ours != theirs).take(1) {
            faults.push(format!(
                "{:.40}: {ours:?} is not {theirs:?}",
                column.mysql_type
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_shapes_fit(layout, selected);
}

/// A sweep must find the key of any value, from the column's type alone.
#[track_caller]
fn assert_shapes_fit(layout: &Layout, selected: &[Vec<Seen>]) {
    for (index, column) in layout.columns.iter().enumerate() {
        let mut shape = Pattern::default();
        shape.extend(ColumnType::parse(&column.mysql_type).shape(b""));
        for value in selected.iter().map(|row| &row[index]) {
            let fits = !matches!(value, Seen::Key(key) if !shape.matches(key));
            assert!(fits, "{value:?} lacks the shape of {}", column.mysql_type);
        }
    }
}

#[test]
fn key_text_is_what_select_returns_for_every_type() {
    on_each(&MySqlVersion::ALL, |db| {
        let columns = samples::columns(db.version);
        db.execute(&samples::create_table(&columns));
        for seed in 0..rounds(1) {
            db.execute("TRUNCATE t");
            let changes = db.changes(&samples::insert_rows(
                &columns,
                250,
                &mut Rng::with_seed(seed as u64),
            ));
            assert_same(&db.layout("t"), &changes, &db.select("t"));
        }
    });
}

#[test]
fn full_metadata_gives_the_layout_of_a_table_that_is_gone() {
    on_each(&MySqlVersion::ALL, |db| {
        let columns = samples::columns(db.version);
        db.execute(&samples::create_table(&columns));
        db.execute("SET GLOBAL binlog_row_metadata = FULL");
        let events = db.record(&samples::insert_rows(&columns, 30, &mut Rng::with_seed(1)));
        let (map, known, selected) = (db.table_map(&events), db.layout("t"), db.select("t"));

        let lent = map.layout(Some(&known)).unwrap();
        assert_same(&lent, &db.decode(&events, &lent), &selected);

        let alone = map.layout(None).unwrap();
        for (ours, theirs) in alone.columns.iter().zip(&known.columns) {
            let lost = ["zerofill", "float(", "double(", "uuid", "inet"];
            if !lost.iter().any(|word| theirs.mysql_type.contains(word)) {
                let types = [ours, theirs].map(|column| ColumnType::parse(&column.mysql_type));
                assert_eq!(types[0], types[1]);
                assert_eq!(
                    (&ours.name, ours.charset_name()),
                    (&theirs.name, theirs.charset_name())
                );
            }
        }
        assert_eq!(db.decode(&events, &alone).len(), 30);
    });
}

#[test]
fn the_temporal_formats_of_old_tables_are_read() {
    on_each(&[MySqlVersion::MariaDb], |db| {
        let kinds: [(_, Generator); 3] = [
            ("TIME", samples::time),
            ("DATETIME", samples::datetime),
            ("TIMESTAMP", samples::timestamp),
        ];
        let mut columns = Vec::new();
        for (name, generator) in kinds {
            columns.extend(
                samples::clocks(name)
                    .split(';')
                    .map(|d| (d.to_owned(), generator)),
            );
        }
        db.execute("SET GLOBAL mysql56_temporal_format = OFF");
        db.execute(&samples::create_table(&columns));
        let changes = db.changes(&samples::insert_rows(&columns, 200, &mut Rng::with_seed(2)));
        assert_same(&db.layout("t"), &changes, &db.select("t"));
    });
}

#[test]
fn a_label_that_information_schema_cannot_spell_is_unknown_without_full_metadata() {
    on_each(&MySqlVersion::ALL, |db| {
        db.execute("CREATE TABLE t (id INT, e ENUM('a','😀'), s SET('a','b😀'))");
        let insert = "INSERT INTO t VALUES (1, 'a', 'a'), (2, '😀', 'a,b😀')";
        let changes = db.changes(insert);
        assert_eq!(
            format!("{:?} {:?}", changes[0].after, changes[1].after),
            "[1, a, a] [2, ?, ?]"
        );
        assert_shapes_fit(&db.layout("t"), &db.select("t"));

        let events = db.record(&format!(
            "TRUNCATE t; SET GLOBAL binlog_row_metadata = FULL; {insert}"
        ));
        let layout = db.table_map(&events).layout(Some(&db.layout("t"))).unwrap();
        assert_same(&layout, &db.decode(&events, &layout), &db.select("t"));
    });
}

fn fits_after(db: &mut Recorder, alteration: &str) -> bool {
    db.execute(
        "DROP TABLE IF EXISTS t;
         CREATE TABLE t (id INT, a INT, b VARCHAR(9), c DECIMAL(5,2), d DATETIME, e TEXT)",
    );
    let events = db.record("INSERT INTO t (id) VALUES (1)");
    db.execute(&format!("ALTER TABLE t {alteration}"));
    Plan::compile(&db.table_map(&events), &db.layout("t"), &[0]).is_ok()
}

#[test]
fn a_later_layout_is_refused_where_the_table_map_contradicts_it() {
    on_each(&[MySqlVersion::V8_4, MySqlVersion::MariaDb], |db| {
        db.execute("SET GLOBAL binlog_row_metadata = MINIMAL");
        for alteration in [
            "DROP a",
            "ADD z INT FIRST",
            "MODIFY a BIGINT",
            "MODIFY a INT UNSIGNED",
            "MODIFY b VARCHAR(10)",
            "MODIFY b VARCHAR(9) CHARSET utf16",
            "MODIFY c DECIMAL(5,1)",
            "MODIFY d DATETIME(3)",
            "MODIFY e BLOB",
        ] {
            assert!(!fits_after(db, alteration), "{alteration}");
        }
        assert!(fits_after(db, "ADD z INT"));
        assert!(fits_after(db, "MODIFY a INT FIRST"), "only names show this");
        db.execute("SET GLOBAL binlog_row_metadata = FULL");
        assert!(!fits_after(db, "MODIFY a INT FIRST"));
    });
}
