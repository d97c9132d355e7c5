use std::collections::BTreeMap;

use super::*;

type Model = BTreeMap<StreamId, Vec<Vec<u8>>>;

#[test]
fn a_stream_behaves_as_an_ordered_map() {
    for_each_seed(|rng| {
        let limits = Limits {
            stream_block_entries: rng.usize(..20),
            ..Limits::default()
        };
        let (mut history, mut model) = (History::default(), Model::new());
        let mut ids = vec![StreamId::MIN];
        for step in 0..1500 {
            let known_id = ids[rng.usize(..ids.len())];
            if should_add(rng, step, 1500) {
                let id = later_id(rng, history.last_id);
                let pairs = random_pairs(rng);
                let borrowed: Vec<_> = pairs.iter().map(Vec::as_slice).collect();
                history.append(id, &borrowed, &limits);
                model.insert(id, pairs);
                ids.push(id);
            } else if rng.u8(..30) > 0 {
                assert_eq!(history.delete(known_id), model.remove(&known_id).is_some());
            } else {
                trim(rng, &mut history, &mut model);
            }
            assert_eq!(history.log.len(), model.len());
            if step % 10 == 0 {
                let end = ids[rng.usize(..ids.len())].max(known_id);
                compare(&history.log, &model, known_id, end);
            }
        }
    });
}

fn later_id(rng: &mut Rng, last: StreamId) -> StreamId {
    match rng.u8(..4) {
        0 => StreamId::new(last.ms + rng.u64(1..1 << 50), rng.u64(..)),
        1 => StreamId::new(last.ms + 1, 0),
        _ => last.next().unwrap(),
    }
}

fn random_pairs(rng: &mut Rng) -> Vec<Vec<u8>> {
    let names = 0..if rng.bool() { 2 } else { rng.usize(1..5) };
    let pairs = names.flat_map(|name| [text(name), text(rng.usize(..500))]);
    pairs.collect()
}

fn trim(rng: &mut Rng, history: &mut History, model: &mut Model) {
    let excess = rng.usize(..=model.len().min(30));
    let to = match model.keys().nth(excess) {
        Some(&id) if rng.bool() => TrimTo::MinId(id),
        _ => TrimTo::MaxLen(model.len() - excess),
    };
    let approximate = rng.bool();
    let count = history.log.excess(Trim {
        to,
        approximate,
        limit: usize::MAX,
    });
    assert!(count == excess || (approximate && count < excess));
    history.log.remove_oldest(count);
    for _ in 0..count {
        model.pop_first();
    }
}

fn compare(log: &Log, model: &Model, start: StreamId, end: StreamId) {
    let owned = |entry: StreamEntry| {
        let pairs = entry.pairs();
        let pairs = pairs.flat_map(|(name, value)| [name.to_vec(), value.to_vec()]);
        (entry.id, pairs.collect::<Vec<_>>())
    };
    let expected = model.range(start..=end);
    let expected = expected.map(|(id, pairs)| (*id, pairs.clone()));
    assert!(log.range(start, end).map(owned).eq(expected.clone()));
    assert!(log.range_reversed(start, end).map(owned).eq(expected.rev()));
    assert_eq!(
        log.last().map(|entry| entry.id).as_ref(),
        model.keys().last()
    );
}

#[test]
fn a_delivery_belongs_to_one_consumer_at_a_time() {
    for_each_seed(|rng| {
        let mut group = Group::default();
        for _ in 0..500 {
            let (id, name) = (StreamId::new(rng.u64(..20), 0), [rng.u8(..4)]);
            match rng.u8(..10) {
                0 => _ = group.remove_consumer(&name),
                1..4 => _ = group.add_consumer(&name, 0),
                4..6 => _ = group.acknowledge(id),
                _ => group.assign(id, Some(&name), 0, 1),
            }
            for consumer in group.consumers() {
                let owned = group.pending().iter();
                let owned = owned.filter(|(_, pending)| pending.owner() == Some(consumer.name()));
                assert!(owned.map(|(id, _)| id).eq(consumer.pending()));
            }
        }
    });
}
