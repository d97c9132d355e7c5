use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::value::bucket::Bucket;
use crate::value::item::Item;

fn set_of(members: impl Iterator<Item = Vec<u8>>) -> Set {
    let mut set = Set::default();
    for member in members {
        set.insert(&member, &Limits::default());
    }
    set
}

#[test]
fn a_set_behaves_as_a_set_in_every_form() {
    for_each_seed(|rng| {
        // Every eighth text is an integer.
        for (universe, stride) in [(30, 1), (300, 8), (2000, 8), (1000, 1)] {
            let (mut set, mut model) = (Set::default(), BTreeSet::new());
            let steps = 3 * universe;
            for step in 0..steps {
                let member = text(rng.usize(..universe) * stride);
                assert_eq!(set.contains(&member), model.contains(&member));
                if should_add(rng, step, steps) {
                    assert_eq!(
                        set.insert(&member, &Limits::default()),
                        model.insert(member)
                    );
                } else if rng.bool() {
                    assert_eq!(set.remove(&member), model.remove(&member));
                } else {
                    assert_ne!(set.pop_random(|member| model.remove(member)), Some(false));
                }
                assert_eq!(set.len(), model.len());
                if step % 500 == 50 {
                    set = Set::from_distinct(&set.iter().collect::<Vec<_>>(), &Limits::default());
                }
                if step % 200 == 0 {
                    let mut listed: Vec<_> = set.iter().map(|member| member.to_vec()).collect();
                    listed.sort();
                    assert!(listed.iter().eq(&model));
                }
            }
        }
    });
}

#[test]
fn a_scan_finds_every_lasting_member_while_the_table_grows_and_shrinks() {
    for_each_seed(|rng| {
        let lasting = 0..200;
        let mut set = set_of(lasting.clone().map(text));
        let (mut seen, mut cursor, mut end) = (BTreeSet::new(), 0, lasting.end);
        loop {
            cursor = set.scan(cursor, 1, |member| seen.extend([member.to_vec()]));
            if cursor == 0 {
                break;
            }
            let new_end = lasting.end + rng.usize(..20).pow(2);
            (new_end..end).for_each(|number| assert!(set.remove(&text(number))));
            (end..new_end)
                .for_each(|number| assert!(set.insert(&text(number), &Limits::default())));
            end = new_end;
        }
        assert!(lasting.map(text).all(|member| seen.contains(&member)));
    });
}

#[test]
fn a_scan_of_a_still_table_repeats_nothing() {
    for size in [200, 333, 1000] {
        let set = set_of((0..size).map(text));
        let (mut visits, mut cursor) = (0, None);
        while cursor != Some(0) {
            cursor = Some(set.scan(cursor.unwrap_or(0), 10, |_| visits += 1));
        }
        assert_eq!(visits, size);
    }
}

#[test]
fn a_bucket_finds_records_beyond_its_tags_and_with_equal_tags() {
    let hash = |number: i64| (number as u64 % 7) << 56;
    let (mut bucket, mut other) = (Bucket::<1>::default(), Bucket::default());
    (0..10).for_each(|number| bucket.push(&[Item::Int(number)], hash(number)));
    (10..40).for_each(|number| other.push(&[Item::Int(number)], hash(number)));
    bucket.append(&other);
    for gone in 0..40 {
        let (index, at) = bucket.find(Item::Int(gone), hash(gone)).unwrap();
        bucket.remove(index, at);
        for number in 0..40 {
            assert_eq!(
                bucket.find(Item::Int(number), hash(number)).is_some(),
                number > gone
            );
        }
    }
}

#[test]
fn members_of_a_table_are_drawn_evenly() {
    let set = set_of((0..280).map(|number| format!("member:{number}").into()));
    let mut draws = BTreeMap::new();
    for _ in 0..280 * 400 {
        *draws.entry(set.random().unwrap().to_vec()).or_insert(0) += 1;
    }
    assert_eq!(draws.len(), 280);
    assert!(draws.values().all(|count| (200..600).contains(count)));
}
