use std::collections::BTreeMap;

use super::*;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

#[test]
fn a_hash_with_deadlines_behaves_as_a_map() {
    for_each_seed(|rng| {
        for (universe, steps) in [(12, 500), (900, 3000)] {
            let (mut hash, mut model) = (Hash::default(), Model::new());
            for step in 0..steps {
                let field = text(rng.usize(..universe));
                if should_add(rng, step, steps) {
                    let value = text(rng.usize(..universe));
                    add(rng, &mut hash, &mut model, &field, value);
                } else {
                    assert_eq!(hash.remove(&field), model.remove(&field).is_some());
                }
                let found = hash.get(&field);
                let found = found.map(|value| (value.to_vec(), hash.deadline(&field)));
                assert_eq!(found.as_ref(), model.get(&field));
                if step % 100 == 0 {
                    expire(&mut hash, &mut model, rng.i64(0..300));
                    compare(&hash, &model);
                }
            }
        }
    });
}

fn add(rng: &mut Rng, hash: &mut Hash, model: &mut Model, field: &[u8], value: Vec<u8>) {
    let limits = Limits::default();
    let mut deadline = None;
    let is_new = if rng.bool() {
        hash.insert(field, &value, &limits)
    } else {
        deadline = model.get(field).and_then(|(_, deadline)| *deadline);
        hash.insert_keeping_deadline(field, &value, &limits)
    };
    if rng.u8(..3) == 0 {
        hash.set_deadline(field, *deadline.insert(rng.i64(0..1000)));
    }
    assert_eq!(is_new, !model.contains_key(field));
    model.insert(field.to_vec(), (value, deadline));
}

fn expire(hash: &mut Hash, model: &mut Model, now: i64) {
    let due = model.extract_if(.., |_, (_, deadline)| deadline.is_some_and(|at| at < now));
    let due: Vec<_> = due.map(|(field, _)| field).collect();
    let mut removed = hash.remove_expired(now);
    removed.sort();
    assert_eq!(removed, due);
}

fn compare(hash: &Hash, model: &Model) {
    let listed = hash.iter();
    let listed =
        listed.map(|(field, value)| (field.to_vec(), (value.to_vec(), hash.deadline(&field))));
    assert_eq!(&listed.collect::<Model>(), model);
    assert_eq!(
        (hash.len(), hash.iter().count()),
        (model.len(), model.len())
    );
    let next_deadline = model.values().filter_map(|(_, deadline)| *deadline).min();
    assert_eq!(hash.next_deadline(), next_deadline);
    if let Some((field, value)) = hash.random() {
        assert_eq!(model[&*field].0, *value);
    }
}

#[test]
fn a_small_hash_keeps_the_order_of_insertion() {
    let mut hash = Hash::default();
    for field in ["b", "7", "a", "b"] {
        hash.insert(field.as_bytes(), b"value", &Limits::default());
    }
    let fields: Vec<_> = hash.iter().map(|(field, _)| field.to_vec()).collect();
    assert_eq!(fields, [b"b", b"7", b"a"]);
}
