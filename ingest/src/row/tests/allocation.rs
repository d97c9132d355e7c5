//! Counts what the decoder allocates, on the thread that runs it.

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;

use fastrand::Rng;
use unstale_tests::MySqlVersion::V8_4;
use unstale_tests::samples;

use crate::row::{Plan, RowsEvent, Scratch};
use crate::testing::recorder::{Event, on_each};

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator as it came.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: alloc::Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes allocated in each of two passes over the events, with the same working memory.
fn allocated(plan: &Plan, slots: usize, events: &[Event]) -> [usize; 2] {
    let (mut scratch, mut buffer) = (Scratch::default(), String::new());
    [(); 2].map(|()| {
        let (start, mut changed) = (ALLOCATED.get(), 0);
        for event in events.iter().filter(|event| RowsEvent::handles(event.kind)) {
            let event = RowsEvent::parse(event.kind, &event.body).unwrap();
            let mut rows = plan.rows(&event, &mut scratch).unwrap();
            while let Some(row) = rows.next_row().unwrap() {
                (0..slots).for_each(|slot| _ = row.after(slot, &mut buffer));
                changed += row.changed().count();
            }
        }
        assert!(changed > 0);
        ALLOCATED.get() - start
    })
}

#[test]
fn rows_of_every_type_are_rendered_without_allocating() {
    on_each(&[V8_4], |db| {
        let columns = samples::columns(db.version);
        db.execute(&samples::create_table(&columns));
        let events = db.record(&samples::insert_rows(&columns, 20, &mut Rng::with_seed(7)));
        let all = Vec::from_iter(0..=columns.len());
        let plan = Plan::compile(&db.table_map(&events), &db.layout("t"), &all).unwrap();
        assert_eq!(allocated(&plan, all.len(), &events)[1], 0);
    });
}

#[test]
fn a_huge_value_in_an_unwanted_column_is_never_copied() {
    on_each(&[V8_4], |db| {
        db.execute("CREATE TABLE t (body LONGBLOB, id INT) ENGINE = BLACKHOLE");
        let events = db.record("INSERT INTO t VALUES (REPEAT('x', 100000000), 7)");
        assert!(events.iter().any(|event| event.body.len() > 100_000_000));
        let plan = Plan::compile(&db.table_map(&events), &db.layout("t"), &[1]).unwrap();
        assert!(allocated(&plan, 1, &events)[0] < 200);
    });
}
