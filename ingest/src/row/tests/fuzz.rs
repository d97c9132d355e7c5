//! Mutated real events must be refused or decoded, without a panic and in bounded time.

use fastrand::Rng;
use unstale_schemas::value::ColumnType;
use unstale_tests::MySqlVersion::{MariaDb, V9};
use unstale_tests::samples;

use super::images;
use crate::row::{Flavor, Layout, Plan, RowsEvent, Scratch, TableMap, Value};
use crate::testing::mutation::{mutate, rounds};
use crate::testing::recorder::{Event, Recorder, TABLE_MAP, on_each};

/// How many rows were read; `None` when either event is refused.
fn read(map: &[u8], event: &Event, known: &Layout, flavor: Flavor) -> Option<usize> {
    let map = TableMap::parse(map, flavor).ok()?;
    let layout = map.layout(None).unwrap_or_else(|| known.clone());
    let all: Vec<_> = (0..layout.columns.len()).collect();
    let plan = Plan::compile(&map, &layout, &all).ok()?;
    let event = RowsEvent::parse(event.kind, &event.body).ok()?;
    let (mut scratch, mut buffer, mut count) = (Scratch::default(), String::new(), 0);
    let mut rows = plan.rows(&event, &mut scratch).ok()?;
    while let Some(row) = rows.next_row().ok()? {
        for (slot, column) in layout.columns.iter().enumerate() {
            row.before(slot, &mut buffer);
            if let Value::Text(text) = row.after(slot, &mut buffer) {
                ColumnType::parse(&column.mysql_type).key_text(text, &mut Vec::new());
            }
        }
        assert!(row.changed().all(|column| column < all.len()));
        count += 1;
    }
    Some(count)
}

fn fuzz(db: &mut Recorder, sql: &str, rng: &mut Rng, rounds: usize) {
    let (events, layout) = (db.record(sql), db.layout("t"));
    let map = &events
        .iter()
        .find(|event| event.kind == TABLE_MAP)
        .unwrap()
        .body;
    let seeds: Vec<_> = events
        .iter()
        .filter(|event| RowsEvent::handles(event.kind))
        .collect();
    let mut accepted = 0;
    for round in 0..rounds {
        let mut event = seeds[round % seeds.len()].clone();
        let rows = if round % 4 == 0 {
            read(&mutate(rng, map), &event, &layout, db.flavor)
        } else {
            event.body = mutate(rng, &event.body);
            read(map, &event, &layout, db.flavor)
        };
        accepted += usize::from(rows.is_some());
    }
    assert!(
        (1..rounds).contains(&accepted),
        "{accepted} of {rounds} mutants were read"
    );
    db.execute("DROP TABLE t");
}

#[test]
fn mutated_table_maps_and_rows_of_every_type_cause_no_panic() {
    on_each(&[V9, MariaDb], |db| {
        let mut rng = Rng::with_seed(5);
        for (index, columns) in samples::columns(db.version).chunks(6).enumerate() {
            let metadata = ["FULL", "MINIMAL"][index % 2];
            db.execute(&format!("SET GLOBAL binlog_row_metadata = {metadata}"));
            db.execute(&samples::create_table(columns));
            let insert = samples::insert_rows(columns, 3, &mut rng);
            fuzz(
                db,
                &format!("{insert}; UPDATE t SET id = id + 9"),
                &mut rng,
                rounds(500),
            );
        }
    });
}

#[test]
fn mutated_json_differences_and_compressed_events_cause_no_panic() {
    on_each(&[V9, MariaDb], |db| {
        let mut rng = Rng::with_seed(6);
        db.execute(&images::DOCUMENTS.replace("500", "60"));
        db.execute(match db.flavor {
            Flavor::MySql => "SET binlog_row_value_options = PARTIAL_JSON",
            Flavor::MariaDb => "SET GLOBAL log_bin_compress = ON",
        });
        let edit = |_| format!("UPDATE t SET j = {};", images::json_edit(&mut rng));
        let edits: String = (0..20).map(edit).collect();
        fuzz(db, &edits, &mut rng, rounds(6000));
    });
}
