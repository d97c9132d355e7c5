//! Blocks are filled with a byte of their own, so any that overlap or lose their pages show.

use std::sync::Mutex;
use std::thread;

use fastrand::Rng;

use super::classes::{CLASSES, MOST_SLOTS};
use super::*;

/// Each test has a pool to itself, under a number that no arena has.
const FIRST_POOL: u32 = 1 << 20;

fn marked(random: &mut Rng) -> Buffer {
    let most = [40, 200, 200, LARGEST_SLOT + 200][random.usize(..4)];
    let contents = vec![random.u8(1..); random.usize(1..most)];
    Buffer::new(&contents, contents.len())
}

fn is_intact(buffer: &Buffer) -> bool {
    buffer[0] != 0 && buffer[1..] == buffer[..buffer.len() - 1]
}

#[test]
fn every_size_gets_a_close_and_aligned_slot() {
    for bytes in 0..=LARGEST_SLOT {
        let class = Class::holding(bytes).unwrap();
        let slot = class.slot_bytes();
        assert!(slot >= bytes && slot <= (bytes * 8 / 7).max(24), "{bytes}");
        assert!(slot.is_multiple_of(if bytes.is_multiple_of(ALIGN) {
            ALIGN
        } else {
            2
        }));
        assert!(class.slots() * slot <= SLAB_BYTES && class.slots() <= MOST_SLOTS);
        assert!(class.index() < CLASSES && capacity_for(slot) == slot);
    }
    assert!(capacity_for(LARGEST_SLOT + 1) > LARGEST_SLOT);
}

#[test]
fn blocks_stay_apart_and_all_return_whichever_thread_frees_them() {
    let pools = [FIRST_POOL, FIRST_POOL + 1];
    let shared = Mutex::new(Vec::new());
    let churn = |seed: u64| {
        let (random, pool) = (&mut Rng::with_seed(seed), pools[seed as usize % 2]);
        enter(pool);
        for step in 0..30_000 {
            let grows = step / 5000 % 2 == 0;
            match random.u16(..1000) {
                0 => release_unused(pool),
                1 => _ = switch_cache(random.u8(..4) != 0),
                draw if draw < if grows { 800 } else { 200 } => {
                    let buffer = marked(random);
                    shared.lock().unwrap().push(buffer);
                }
                _ => {
                    let mut all = shared.lock().unwrap();
                    let index = random.usize(..all.len().max(1));
                    let buffer = (!all.is_empty()).then(|| all.swap_remove(index));
                    drop(all);
                    assert!(buffer.iter().all(is_intact), "seed {seed}");
                }
            }
        }
    };
    thread::scope(|scope| {
        // Only an explicit join waits for a thread's cache to be dropped.
        let threads = [0, 1, 2].map(|seed| scope.spawn(move || churn(seed)));
        threads.into_iter().for_each(|own| own.join().unwrap());
    });
    assert!(shared.into_inner().unwrap().iter().all(is_intact));
    flush_cache();
    for pool in pools {
        release_unused(pool);
        let left = tally(pool);
        assert_eq!((left.taken, left.active, left.dirty), (0, 0, 0));
    }
}

#[test]
fn allocating_every_block_anew_closes_the_gaps() {
    let (pool, random) = (FIRST_POOL + 2, &mut Rng::with_seed(1));
    enter(pool);
    // More than one region.
    let mut buffers = Vec::from_iter((0..40_000).map(|n| Buffer::new(&[(n | 1) as u8; 256], 256)));
    random.shuffle(&mut buffers);
    buffers.truncate(4000);
    assert!(tally(pool).active > 9 * tally(pool).taken);
    assert_eq!(tally(pool).play, SLAB_BYTES);

    switch_cache(false);
    buffers.iter_mut().for_each(|own| *own = own.clone());
    release_unused(pool);
    assert_eq!(tally(pool).taken, 4000 * 256);
    assert!(tally(pool).active <= 4000 * 256 + 2 * SLAB_BYTES);
    assert!(buffers.iter().all(is_intact));
}

#[test]
fn a_mass_deletion_leaves_few_slabs_to_the_threads_cache() {
    let (pool, random) = (FIRST_POOL + 3, &mut Rng::with_seed(1));
    enter(pool);
    let mut buffers = Vec::from_iter((0..30_000).map(|_| marked(random)));
    random.shuffle(&mut buffers);
    drop(buffers);
    assert!(tally(pool).active <= 128 * SLAB_BYTES);
}
