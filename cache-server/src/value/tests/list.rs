use super::*;

#[test]
fn a_list_behaves_as_a_vector() {
    for_each_seed(|rng| {
        for (universe, steps) in [(4, 3000), (20, 300), (500, 3000)] {
            let (mut list, mut model) = (List::default(), Vec::new());
            for step in 0..steps {
                let element = text(rng.usize(..universe));
                if should_add(rng, step, steps) {
                    add(rng, &mut list, &mut model, element);
                } else {
                    remove(rng, &mut list, &mut model, &element);
                }
                assert_eq!(list.len(), model.len());
                if step % 20 == 0 {
                    compare(rng, &list, &model);
                }
            }
        }
    });
}

fn add(rng: &mut Rng, list: &mut List, model: &mut Vec<Vec<u8>>, element: Vec<u8>) {
    let index = rng.usize(..=model.len());
    match rng.u8(..8) {
        0 if index < model.len() => {
            list.set(index, &element);
            model[index] = element;
        }
        0 | 1 => {
            list.insert(index, &element);
            model.insert(index, element);
        }
        2..5 => {
            list.push(End::Front, &element);
            model.insert(0, element);
        }
        _ => {
            list.push(End::Back, &element);
            model.push(element);
        }
    }
}

fn remove(rng: &mut Rng, list: &mut List, model: &mut Vec<Vec<u8>>, element: &[u8]) {
    let most = if rng.u8(..20) == 0 { 200 } else { 2 };
    let count = rng.usize(..=most).min(model.len());
    match rng.u8(..12) {
        0 => {
            list.truncate(End::Front, count);
            model.drain(..count);
        }
        1 => {
            list.truncate(End::Back, count);
            model.truncate(model.len() - count);
        }
        2 | 3 => {
            let direction = random_direction(rng);
            let mut kept = in_direction(model, direction);
            let removed = kept
                .extract_if(.., |held| held == element)
                .take(count)
                .count();
            assert_eq!(list.remove(element, direction, count), removed);
            *model = in_direction(&kept, direction);
        }
        4..8 => assert_eq!(list.pop(End::Back, <[u8]>::to_vec), model.pop()),
        _ => {
            let first = (!model.is_empty()).then(|| model.remove(0));
            assert_eq!(list.pop(End::Front, <[u8]>::to_vec), first);
        }
    }
}

fn compare(rng: &mut Rng, list: &List, model: &[Vec<u8>]) {
    assert!(
        list.iter()
            .map(|held| held.to_vec())
            .eq(model.iter().cloned())
    );
    let (range, direction) = (random_range(rng, model.len(), 300), random_direction(rng));
    let walked = list
        .range(range.clone(), direction)
        .map(|held| held.to_vec());
    assert!(walked.eq(in_direction(&model[range.clone()], direction)));
    let element = list.get(range.start).map(|held| held.to_vec());
    assert_eq!(element.as_ref(), model.get(range.start));
}
