//! The row decoder alone, on updates to narrow and wide tables.
//!
//! Run it with `cargo bench -p unstale-ingest --bench decoder`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use unstale_ingest::row::{ColumnLayout, Flavor, Layout, Plan, Row, RowsEvent, Scratch, TableMap};

const UPDATE_ROWS: u8 = 31;
/// Where the server ends an event by default.
const EVENT_BYTES: usize = 8192;

struct Kind {
    mysql_type: &'static str,
    /// This and `metadata` are as a table map has them.
    code: u8,
    metadata: &'static [u8],
    stored_value: &'static [u8],
}

/// Tables repeat these columns.
const KINDS: [Kind; 5] = [
    Kind {
        mysql_type: "bigint",
        code: 8,
        metadata: &[],
        stored_value: &[0x15, 0xcd, 0x5b, 0x07, 0, 0, 0, 0],
    },
    Kind {
        mysql_type: "varchar(60)",
        code: 15,
        metadata: &[240, 0],
        stored_value: b"\x13someone@example.com",
    },
    Kind {
        mysql_type: "int",
        code: 3,
        metadata: &[],
        stored_value: &[42, 0, 0, 0],
    },
    Kind {
        mysql_type: "decimal(8,2)",
        code: 246,
        metadata: &[8, 2],
        stored_value: &[0x80, 0, 12, 50],
    },
    Kind {
        mysql_type: "datetime",
        code: 18,
        metadata: &[0],
        stored_value: &[0x99, 0xb2, 0xca, 0x61, 0xc8],
    },
];

struct Table {
    map: Vec<u8>,
    layout: Layout,
    event: Vec<u8>,
}

impl Table {
    fn new(width: usize, has_nulls: bool) -> Self {
        let kinds = Vec::from_iter(KINDS.iter().cycle().take(width));
        let column = |(index, kind): (usize, &&Kind)| ColumnLayout {
            name: format!("c{index}"),
            mysql_type: kind.mysql_type.into(),
            charset: (kind.mysql_type.starts_with("varchar")).then(|| "utf8mb4".into()),
            is_virtual: false,
        };
        let columns = kinds.iter().enumerate().map(column).collect();
        Self {
            map: table_map(&kinds),
            layout: Layout { columns },
            event: update_event(&kinds, has_nulls),
        }
    }
}

fn bitmap(kinds: &[&Kind], byte: u8) -> Vec<u8> {
    vec![byte; kinds.len().div_ceil(8)]
}

fn table_map(kinds: &[&Kind]) -> Vec<u8> {
    let metadata = Vec::from_iter(kinds.iter().flat_map(|kind| kind.metadata).copied());
    let mut map = b"\x01\0\0\0\0\0\0\0\x01d\0\x01t\0".to_vec();
    map.push(kinds.len() as u8);
    map.extend(kinds.iter().map(|kind| kind.code));
    map.push(metadata.len() as u8);
    map.extend([metadata, bitmap(kinds, 0xff)].concat());
    map
}

/// With `has_nulls`, a fifth of the values after the key are NULL.
fn update_event(kinds: &[&Kind], has_nulls: bool) -> Vec<u8> {
    let mut event = vec![1, 0, 0, 0, 0, 0, 0, 0, 2, 0, kinds.len() as u8];
    event.extend(bitmap(kinds, 0xff).repeat(2));
    let mut random = fastrand::Rng::with_seed(1);
    while event.len() < EVENT_BYTES {
        let (mut null_bits, mut values) = (bitmap(kinds, 0), Vec::<u8>::new());
        for (index, kind) in kinds.iter().enumerate() {
            match has_nulls && index > 0 && random.u8(..5) == 0 {
                true => null_bits[index / 8] |= 1 << (index % 8),
                false => values.extend(kind.stored_value),
            }
        }
        event.extend([null_bits, values].concat().repeat(2));
    }
    event
}

/// Nanoseconds for each of the units that `step` counts, in the best of several short runs.
fn time(mut step: impl FnMut() -> usize) -> f64 {
    let run = |_| {
        let (start, mut units) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(40) {
            units += (0..10).map(|_| step()).sum::<usize>();
        }
        start.elapsed().as_nanos() as f64 / units as f64
    };
    (0..7).map(run).fold(f64::INFINITY, f64::min)
}

fn compile(table: &Table, wanted: usize) -> Plan {
    let map = TableMap::parse(&table.map, Flavor::MySql).unwrap();
    Plan::compile(&map, &table.layout, &Vec::from_iter(0..wanted)).unwrap()
}

fn time_rows(table: &Table, wanted: usize, also: impl Fn(Row)) -> f64 {
    let (plan, mut scratch, mut text) = (compile(table, wanted), Scratch::default(), String::new());
    time(|| {
        let event = RowsEvent::parse(UPDATE_ROWS, black_box(&table.event)).unwrap();
        let (mut rows, mut count) = (plan.rows(&event, &mut scratch).unwrap(), 0);
        while let Some(row) = rows.next_row().unwrap() {
            for slot in 0..wanted {
                black_box((row.after(slot, &mut text), row.differs(slot)));
            }
            also(row);
            count += 1;
        }
        count
    })
}

fn main() {
    println!("Nanoseconds for each updated row, and for each plan compiled");
    println!("columns  NULLs  key only  and changed  all columns     plan");
    for (width, nulls) in [
        (3, false),
        (10, false),
        (10, true),
        (100, false),
        (100, true),
    ] {
        let table = Table::new(width, nulls);
        let key = time_rows(&table, 1, |_| {});
        let changed = time_rows(&table, 1, |row| _ = black_box(row.changed().count()));
        let all = time_rows(&table, width, |_| {});
        let plan = time(|| {
            black_box(compile(&table, 1));
            1
        });
        let nulls = if nulls { "20%" } else { "none" };
        println!("{width:7} {nulls:>6} {key:9.0} {changed:12.0} {all:12.0} {plan:8.0}");
    }
}
